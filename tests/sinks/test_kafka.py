"""The Kafka sink, on librdkafka's mock cluster. Another client reads the messages back."""

import base64
import json
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import certifi
import kafka
import pyarrow as pa
import pytest
from confluent_kafka import Producer

from ctingest import Retryable
from ctingest.testing import SinkContract
from ctingest_sinks import kafka as sink
from tests.support.commands import free_port
from tests.support.replicas import received


@contextmanager
def new_topic():
    cluster = Producer({"test.mock.num.brokers": 3, "log_level": 0})
    broker, *_ = cluster.list_topics("ct", timeout=30).brokers.values()
    yield f"kafka://{broker.host}:{broker.port}/ct"
    del cluster


@pytest.fixture
def url():
    with new_topic() as url:
        yield url


def messages(url):
    server, topic = url.removeprefix("kafka://").split("/")
    with closing(kafka.KafkaConsumer(bootstrap_servers=server, api_version=(2, 1, 0))) as consumer:
        parts = [kafka.TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
        consumer.assign(parts)
        consumer.seek_to_beginning()
        found, total = [], sum(consumer.end_offsets(parts).values())
        while len(found) < total:
            found += (each for some in consumer.poll(1000).values() for each in some)
    return found


def run(log, *flags):
    return "run", "--log", log.url, "--from", 0, *flags


class TestKafka(SinkContract):
    @pytest.fixture
    def sink_url(self, url):
        return url

    def read(self, url):
        for row in (json.loads(message.value) for message in messages(url)):
            yield row | {
                "seen": datetime.fromisoformat(row["seen"]),
                "as_der": base64.b64decode(row["as_der"]),
            }


def test_a_replica_gets_each_row_as_jsonl_writes_it(cli, log, url):
    for _ in range(2):
        cli(*run(log, "--also", url, "--also", "jsonl:out"))
    found = {message.key.decode(): json.loads(message.value) for message in messages(url)}
    assert found == {f"{log.url}#{row['cert_index']}": row for row in received("out")}
    assert len(messages(url)) == 40


@pytest.mark.parametrize("flag", ["--sink", "--also"])
def test_a_topic_that_was_made_again_is_sent_every_row(cli, log, url, monkeypatch, flag):
    # The mock cannot delete a topic, so a second cluster takes the place of the first.
    monkeypatch.setattr(sink.KafkaSink, "identity", lambda self: "ct")
    cli(*run(log, flag, url))
    with new_topic() as again:
        for _ in range(2):
            cli(*run(log, flag, again))
        assert len(messages(again)) == 40


def test_the_config_file_sets_the_producer_but_not_its_guarantees(cli, log, url, monkeypatch):
    given = []
    monkeypatch.setattr(sink, "Producer", lambda config: given.append(config) or Producer(config))
    Path("ctingest.toml").write_text(
        '[kafka]\n"Linger.ms" = 1\nqueue.buffering.max.messages = 3\nacks = "ALL"'
    )
    cli(*run(log, "--sink", url))
    expected = {"linger.ms": "1", "acks": "all", "enable.idempotence": "true"}
    assert given[0].items() >= expected.items()
    assert len(messages(url)) == 40


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ("acks = 1", "cannot change acks"),
        ("enable.idempotence = false", "cannot change enable.idempotence"),
        ('sasl.pasword = "x"', 'No such configuration property: "sasl.pasword"'),
        ('sasl.password = "hunter22"\nsecurity.protocol = "hunter22"', 'Invalid value "***"'),
    ],
)
def test_a_wrong_setting_is_one_line(cli, log, config, says):
    Path("ctingest.toml").write_text(f"[kafka]\n{config}")
    assert says in cli(*run(log, "--sink", "kafka://127.0.0.1:1/ct"), code=2).line


@pytest.mark.parametrize("wrong", ["kafka://127.0.0.1:1", "kafka:///ct", "kafka://127.0.0.1:1/a b"])
def test_a_wrong_url_is_one_line(cli, log, wrong):
    assert "kafka://HOST:PORT/TOPIC" in cli(*run(log, "--sink", wrong), code=2).line


def test_rows_that_no_broker_acknowledges_stay_missing(cli, log):
    Path("ctingest.toml").write_text(
        '[kafka]\nmessage.timeout.ms = 1500\nsasl.password = "hunter22"'
    )
    flags = ("--sink", "kafka://127.0.0.1:1/ct", "--retry-for", 0, "--json", "-v")
    result = cli(*run(log, *flags), code=1)
    assert (result.json["written"], result.spans("missing")) == (0, [(0, 40)])
    assert "timed out" in result.json["error"]
    assert "hunter22" not in result.err


def test_a_row_that_is_too_large_names_the_setting(cli, log, url):
    Path("ctingest.toml").write_text("[kafka]\nmessage.max.bytes = 1000")
    assert "raise message.max.bytes" in cli(*run(log, "--sink", url, "-q"), code=1).line


def test_a_key_file_that_is_being_replaced_is_waited_for():
    Path("ca.pem").write_bytes(Path(certifi.where()).read_bytes())
    settings = {"security.protocol": "ssl", "ssl.ca.location": "ca.pem", "message.timeout.ms": 100}
    target = sink.KafkaSink(f"kafka://127.0.0.1:{free_port()}/ct", settings, 0)
    rows = pa.table({"source_url": ["https://ct.example"], "cert_index": [0]})
    with pytest.raises(Retryable, match="timed out"):
        target.write(rows)
    Path("ca.pem").unlink()
    with pytest.raises(Retryable, match=r"ssl\.ca\.location"):
        target.write(rows)
