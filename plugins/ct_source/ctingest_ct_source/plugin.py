"""The `ct` plugin: the source for Certificate Transparency logs."""

import ctingest


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    return [
        ctingest.Option("chain-der", "keep each issuer's certificate in `chain`", topic="fetching"),
    ]


@ctingest.hookimpl
def ctingest_source(settings: ctingest.Settings) -> ctingest.Source:
    from ctingest_ct_source.source import CTSource

    return CTSource(settings)
