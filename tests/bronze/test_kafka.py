"""Loading a Kafka topic into Bronze."""

import json
import subprocess

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from dkops_assets.engine.kafka import describe_topics
from dkops_assets.errors import EngineError
from tests.recipes import write_recipe
from tests.servers import KAFKA_PASSWORD, KAFKA_USER, free_port, kafka_broker, wait_until
from tests.support import DKOPS, Shop

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with kafka_broker(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.fixture(autouse=True)
def login(broker, monkeypatch):
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", broker)
    monkeypatch.setenv("KAFKA_SECURITY_PROTOCOL", "SASL_PLAINTEXT")
    monkeypatch.setenv("KAFKA_SASL_USERNAME", KAFKA_USER)
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", KAFKA_PASSWORD)


def client_settings(broker):
    login = {
        "sasl.mechanism": "PLAIN",
        "sasl.username": KAFKA_USER,
        "sasl.password": KAFKA_PASSWORD,
    }
    return {"bootstrap.servers": broker, "security.protocol": "SASL_PLAINTEXT"} | login


def producer_of(broker, **settings):
    return Producer(client_settings(broker) | {"enable.idempotence": True} | settings)


def send(broker, topic, values):
    producer = producer_of(broker)
    for number, value in enumerate(values):
        producer.produce(topic, value, partition=number % 3)
    assert producer.flush(120) == 0


def reading(root, topic, **options):
    shop, source = Shop(root), {"path": None, "kafka": {"topic": topic}, "options": options}
    shop.bronze(
        "clicks",
        "id LONG!",
        "kafka",
        source,
        ingest_type="streaming",
        metadata={"add_kafka_metadata": True},
    )
    return shop


def offsets(shop):
    project = shop.project()
    return describe_topics(
        project.entity("bronze_clicks").ingestion.source, project.settings
    ).end_offsets


def finished_batches(shop):
    return len(list(shop.root.glob(".lake/_checkpoints/*/*/stream/*/offsets/commits/[0-9]")))


def test_end_offsets_are_read_and_faults_are_named(broker, tmp_path, monkeypatch):
    send(broker, "views", ["{}"] * 4)
    assert offsets(reading(tmp_path, "views")) == {"views/0": 2, "views/1": 1, "views/2": 1}
    with pytest.raises(EngineError, match=r'no topic "veiws".*Did you mean "views"'):
        offsets(reading(tmp_path, "veiws"))
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", "wrong-hush")
    with pytest.raises(EngineError, match="refused the login"):
        offsets(reading(tmp_path, "views"))
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", f"127.0.0.1:{free_port()}")
    with pytest.raises(EngineError, match="cannot be reached"):
        offsets(reading(tmp_path, "views"))


@pytest.mark.long
def test_a_load_that_is_killed_midway_keeps_each_message_once(broker, tmp_path):
    messages = [json.dumps({"id": number}) for number in range(300)]
    messages.insert(10, '{"id": 1, broken')
    send(broker, "clicks", messages)
    shop = reading(tmp_path / "shop", "clicks", maxOffsetsPerTrigger="110")

    with subprocess.Popen([DKOPS, "run", "--project", shop.root]) as run:
        try:
            wait_until(
                lambda: run.poll() is not None or finished_batches(shop),
                "the first of three batches",
            )
        finally:
            run.kill()
    assert 0 < finished_batches(shop) < 3

    done = shop.command("run")
    assert shop.rows("bronze_clicks", "id") == [(number,) for number in range(300)]
    assert (
        len(set(shop.rows("bronze_clicks", "_kafka_topic _kafka_partition _kafka_offset"))) == 300
    )
    [malformed] = shop.quarantine("bronze_clicks")
    assert "broken" in malformed["_record"]
    assert KAFKA_PASSWORD not in done.stdout + done.stderr
    kept = [path for path in shop.root.rglob("*") if path.is_file()]
    assert [path for path in kept if KAFKA_PASSWORD.encode() in path.read_bytes()] == []

    version = shop.delta("bronze_clicks").version()
    assert [
        asset["status"] for asset in json.loads(shop.command("run", "--json").stdout)["assets"]
    ] == ["unchanged"]
    assert shop.delta("bronze_clicks").version() == version


@pytest.mark.long
def test_a_topic_that_is_created_again_is_not_read_from_the_old_offsets(broker, tmp_path):
    shop = reading(tmp_path / "shop", "taps")
    send(broker, "taps", [json.dumps({"id": number, "n": number}) for number in range(3)])
    shop.command("run")

    admin = AdminClient(client_settings(broker))
    admin.delete_topics(["taps"])["taps"].result()
    wait_until(lambda: "taps" not in admin.list_topics(timeout=30).topics, "the topic's deletion")
    send(broker, "taps", [json.dumps({"id": number, "n": number}) for number in range(3, 9)])
    refused = shop.command("run", status=1)
    assert all(
        words in refused.stdout + refused.stderr for words in ('the topic "taps"', "--full-refresh")
    )

    shop.table("bronze", "clicks", "id LONG!; n LONG")
    shop.command("run", "--full-refresh")
    assert shop.rows("bronze_clicks", "id n") == [(number, number) for number in range(9)]


def test_aborted_messages_stay_out_and_a_tombstone_deletes_its_key(broker, tmp_path):
    shop = Shop(tmp_path / "shop")
    for fate in ("delete", "skip", "invalid"):
        source = {"path": None, "kafka": {"topic": "users", "tombstones": fate}}
        shop.bronze(
            fate, "id LONG!; name STRING", "kafka", source, metadata={"add_kafka_metadata": True}
        )
    shop.silver(
        "users",
        "bronze_delete",
        "id LONG; name STRING",
        "cdc_merge",
        watermark_col="_kafka_offset",
        filter="name > ''",
    )
    producer = producer_of(broker, **{"transactional.id": "users"})
    producer.init_transactions(120)

    def transaction(end, *messages):
        producer.begin_transaction()
        for id, value in messages:
            producer.produce(
                "users",
                json.dumps({"id": id, "name": value}) if type(value) is str else value,
                f'{{"id":{id}}}',
                0,
            )
        assert producer.flush(120) == 0
        end(120)

    transaction(producer.commit_transaction, (1, "Ana"), (2, "Luis"), (4, b"\0\0\0\0\7{}"))
    transaction(producer.abort_transaction, (3, "Aborted"), (2, None))
    transaction(producer.commit_transaction, (1, None))
    report = {
        asset["entity"]: asset
        for asset in json.loads(shop.command("run", "--json").stdout)["assets"]
    }

    assert shop.rows("bronze_delete", "_kafka_key name _kafka_tombstone") == [
        ('{"id":1}', "Ana", False),
        ('{"id":1}', None, True),
        ('{"id":2}', "Luis", False),
    ]
    assert shop.rows("silver_users", "id name") == [(2, "Luis")]
    assert shop.rows("bronze_skip", "id") == shop.rows("bronze_invalid", "id") == [(1,), (2,)]
    assert (report["bronze_skip"]["rows_read"], report["bronze_skip"]["rows_quarantined"]) == (4, 1)
    reasons = " ".join(row["_reason"] for row in shop.quarantine("bronze_invalid"))
    assert "tombstone" in reasons and "Schema Registry" in reasons


@pytest.mark.long
def test_the_debezium_recipe_keeps_unchanged_values_and_follows_truncates(broker, tmp_path):
    def change(op, lsn, id=None, **after):
        row = (
            {"before": {"id": id}} if op == "d" else {"after": {"id": id} | after} if after else {}
        )
        return json.dumps(
            {"op": op, "source": {"lsn": lsn, "table": "customers"}, "ts_ms": 1} | row
        )

    shop, unchanged = Shop(tmp_path / "shop"), "__debezium_unavailable_value"
    write_recipe(shop, "debezium", **{"localhost:9092": broker})
    messages = [
        change("r", 1, 1, name="truncated", notes="old"),
        change("t", 2),
        *(change("c", 3, id, name="first", notes="long") for id in (2, 3, 4)),
        change("u", 4, 2, name=None, notes=unchanged),
        change("u", 4, 3, name="second", notes=None),
        change("d", 5, 4),
        None,
    ]
    send(broker, "shop.public.customers", reversed(messages))
    shop.command("run")
    assert shop.rows("silver_customers", "id name notes") == [
        (2, None, "long"),
        (3, "second", None),
    ]
