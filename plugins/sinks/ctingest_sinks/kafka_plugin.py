"""The `kafka` plugin."""

import ctingest


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    return [
        ctingest.Option(
            "kafka",
            "librdkafka's settings",
            is_table=True,
        )
    ]


@ctingest.hookimpl
def ctingest_sink(url: str, settings: ctingest.Settings) -> ctingest.Sink | None:
    if not url.startswith("kafka://"):
        return None
    try:
        from ctingest_sinks.kafka import KafkaSink
    except ImportError:
        raise ctingest.UsageError(
            "this sink needs confluent-kafka", remedy="install the `kafka` extra"
        ) from None
    return KafkaSink(url, settings["kafka"] or {}, settings["retry-for"])
