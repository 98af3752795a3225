"""A sink for Kafka: a JSON message for each row, acknowledged by all in-sync replicas."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from ctingest import Error, FatalError, Retryable, UsageError, mask_secret
from ctingest_sinks.jsonl import lines

logger = logging.getLogger("ctingest.kafka")

_URL = re.compile(r"kafka://((?:[\w.\[\]:-]+,)*[\w.\[\]:-]+)/([A-Za-z0-9._-]{1,249})/?")
_SECRET = re.compile(r"password|secret|passphrase|token|key\.pem|jaas|oauthbearer\.config")
# The sink's promises rest on these. For each, the values that a user may repeat.
_FIXED = {
    "enable.idempotence": ("true", "1"),
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "bootstrap.servers": (),
    "metadata.broker.list": (),
    "transactional.id": (),
}
_SHORTEST_TIMEOUT, _LONGEST_TIMEOUT = 5.0, 300.0
_REMEDIES = {
    KafkaError.MSG_SIZE_TOO_LARGE: "raise message.max.bytes in [kafka], and the topic's own limit",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "let this user write to the topic",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "give this user the IdempotentWrite permission",
    KafkaError._UNKNOWN_TOPIC: "create the topic",
    KafkaError.UNKNOWN_TOPIC_OR_PART: "create the topic",
}


class KafkaSink:
    def __init__(self, url: str, settings: Mapping[str, object], retry_for: float) -> None:
        if not (found := _URL.fullmatch(url)):
            raise UsageError(
                f"{url} is not a Kafka URL",
                remedy="write kafka://HOST:PORT/TOPIC, with a login in [kafka] of the config file",
            )
        self._servers, self._topic = found.groups()
        self._config = _config(self._servers, settings, retry_for)
        self._last_error = ""
        self._producer: Producer | None = self._new_producer()
        self._admin: AdminClient | None = None

    def identity(self) -> str:
        return f"{','.join(sorted(self._servers.lower().split(',')))}/{self._topic}"

    def is_empty(self) -> bool | None:
        """Whether the topic has never had a message. One whose messages have expired is not new."""
        timeout = _SHORTEST_TIMEOUT
        try:
            if self._admin is None:
                self._admin = AdminClient(self._client_config())
            topic = self._admin.list_topics(self._topic, timeout).topics[self._topic]
            if topic.error or not topic.partitions:
                return None
            latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
            wanted = {TopicPartition(self._topic, n): latest for n in topic.partitions}
            ends = self._admin.list_offsets(wanted, request_timeout=timeout)
            return all(end.result().offset == 0 for end in ends.values())
        except KafkaException as error:  # the next write reports a failure that lasts
            logger.debug("cannot read the offsets of %s: %s", self._topic, error)
            return None

    def write(self, batch: pa.Table) -> None:
        try:
            producer = self._producer = self._producer or self._new_producer()
        except UsageError as error:  # the settings have worked, so a key file may be being replaced
            raise Retryable(error.cause) from None
        failures: list[KafkaError] = []

        def on_delivery(error: KafkaError | None, message: object) -> None:
            if error:
                failures.append(error)

        keys = zip(batch["source_url"].to_pylist(), batch["cert_index"].to_pylist(), strict=True)
        try:
            for (log, index), value in zip(keys, lines(batch).split(b"\n"), strict=False):
                while not self._enqueue(producer, f"{log}#{index}", value, on_delivery):
                    producer.poll(0.1)
        except KafkaException as error:
            failures.append(error.args[0])
        # Each message is reported within `message.timeout.ms`.
        with suppress(KafkaException):
            if not producer.flush() and not failures:
                return
        self._producer = None  # after some errors, an idempotent producer sends nothing more
        raise self._as_error(failures)

    def close(self) -> None:
        self._producer = self._admin = None

    def _enqueue(self, producer: Producer, key: str, value: bytes, on_delivery: Any) -> bool:
        """False if the producer's queue is full."""
        try:
            producer.produce(self._topic, value, key.encode(), on_delivery=on_delivery)
        except BufferError:
            if not len(producer):
                raise KafkaException(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE)) from None
            return False
        return True

    def _client_config(self) -> dict[str, Any]:
        return {**self._config, "error_cb": self._note_error, "logger": _DebugLogger()}

    def _new_producer(self) -> Producer:
        try:
            return Producer(self._client_config())
        except KafkaException as error:
            cause = f"[kafka] in the config file is invalid: {error.args[0].str()}"
            raise UsageError(cause, remedy="see librdkafka's CONFIGURATION.md") from None

    def _note_error(self, error: KafkaError) -> None:
        """A message only times out, so this has the reason, such as a refused password."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    def _as_error(self, failures: list[KafkaError]) -> Error:
        reason = failures[0].str() if failures else self._last_error
        if failures and failures[0].code() in _REMEDIES:
            cause = f"Kafka refuses rows for {self._topic}: {reason}"
            # A topic or a permission can be added while a service runs, but our settings cannot.
            kind = FatalError if failures[0].code() == KafkaError.MSG_SIZE_TOO_LARGE else Error
            return kind(cause, remedy=_REMEDIES[failures[0].code()])
        return Retryable(f"{reason} ({self._last_error})" if self._last_error else reason)


class _DebugLogger:
    """Without it, librdkafka writes to standard error, with no secret masked."""

    def log(self, level: int, text: str, *arguments: object) -> None:
        logger.debug(text, *arguments)


def _config(servers: str, settings: Mapping[str, object], retry_for: float) -> dict[str, str]:
    given = dict(_flattened(settings))
    for name, value in given.items():
        if _SECRET.search(name):
            mask_secret(value)
    for name, allowed in _FIXED.items():
        if name in given and given.pop(name).lower() not in allowed:
            raise UsageError(
                f"[kafka] in the config file cannot change {name}",
                remedy="remove it, since the URL names the brokers, and delivery is guaranteed",
            )
    timeout = min(max(retry_for, _SHORTEST_TIMEOUT), _LONGEST_TIMEOUT)
    defaults = {"client.id": "ctingest"}
    if "delivery.timeout.ms" not in given:
        defaults["message.timeout.ms"] = str(round(timeout * 1000))
    fixed = {"bootstrap.servers": servers, "enable.idempotence": "true", "acks": "all"}
    return defaults | given | fixed


def _flattened(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `sasl.username` as a table in a table."""
    for key, value in table.items():
        name = prefix + key.strip().lower()
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")
        elif isinstance(value, list):
            yield name, ",".join(map(str, value))
        else:
            yield name, str(value).lower() if isinstance(value, bool) else str(value)
