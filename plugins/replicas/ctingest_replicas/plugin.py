"""The `replicas` plugin."""

import ctingest
from ctingest import Option, Settings


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    return [
        Option(
            "also",
            "keep this sink up to date from the table; repeatable",
            "URL",
            repeatable=True,
            # Before a path, or a scheme that is not a host with its port.
            variable_separator=r",(?=\s*(?:[a-zA-Z][\w+.-]*:(?!\d+(?:[,/?]|$))|[~.]*/|$))",
            topic="replicas",
            is_secret=True,
        ),
        Option(
            "replica",
            "replicas with their own columns and rows",
            topic="replicas",
            is_table=True,
        ),
        Option(
            "remove",
            "forget this replica, so that --keep spares no rows for it; repeatable",
            "URL",
            repeatable=True,
            topic="removing",
            is_secret=True,
            is_flag_only=True,
        ),
        Option(
            "follow",
            "keep sending new rows until stopped, as a replica of the table",
            topic="exporting",
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    return [
        ctingest.Command(
            "export",
            "Copy the table's rows to a sink, skipping those already there",
            "ctingest_replicas.export",
            (
                *("storage", "thinning", "logs", "--from", "--to", "--retry-for", "writing"),
                *("exporting", "--poll", "--metrics"),
            ),
            hidden=("lists", "fetching"),
        ),
        ctingest.Command(
            "replicas",
            "List the table's replicas, or remove one",
            "ctingest_replicas.listing",
            ("storage", "removing", "--retry-for"),
            hidden=("--ledger",),
        ),
    ]


@ctingest.hookimpl
def ctingest_consumers(settings: Settings, command: str) -> list[ctingest.Consumer]:
    """Each sink once. A section of the config file wins over `--also`."""
    chosen = {**dict.fromkeys(settings["also"]), **(settings["replica"] or {})}
    if command == "optimize" or not chosen:
        return []
    from ctingest_replicas.replica import Replica

    replicas = [Replica(url.strip(), choices) for url, choices in chosen.items()]
    return list({replica.id: replica for replica in replicas}.values())
