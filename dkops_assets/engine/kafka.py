"""How a Kafka source is reached: by Spark to read it, and without a JVM to see whether it has anything new."""

import logging
import os
import re
import time
from dataclasses import dataclass
from typing import Any

from dkops_assets.contracts.models.reader_options import option_value
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import ContractError, EngineError, did_you_mean

_PATIENCE_SECONDS = 15
_LOGIN_MODULES = {
    "PLAIN": "plain.PlainLoginModule",
    "SCRAM-SHA-256": "scram.ScramLoginModule",
    "SCRAM-SHA-512": "scram.ScramLoginModule",
}
_JAAS_FIELD = re.compile(r"""\b(username|password)\s*=\s*(["'])((?:\\.|(?!\2).)*)\2""")
_SAME_IN_BOTH_CLIENTS = (
    "bootstrap.servers",
    "security.protocol",
    "sasl.mechanism",
    "client.id",
    "ssl.key.password",
)


def kafka_options(source: Source, settings: Settings) -> dict[str, str]:
    """All the options of `readStream.format("kafka")`. Those of `source.options` win."""
    if source.kafka is None:
        raise ContractError('source.kafka is missing. Add it, with a "topic".')
    options = {
        "kafka.bootstrap.servers": source.kafka.bootstrap_servers
        or os.environ.get("KAFKA_BOOTSTRAP_SERVERS", ""),
        "subscribe": ",".join(_topics(source.kafka.topic)),
        "startingOffsets": source.kafka.starting_offsets,
        "kafka.isolation.level": "read_committed",
        **_login(source, settings),
    }
    overridden = {key.lower() for key in source.options}
    options = {key: value for key, value in options.items() if key.lower() not in overridden}
    options |= {
        key.lower() if key.lower().startswith("kafka.") else key: text
        for key, text in source.options.items()
    }
    secrets = settings.placeholders.secrets
    secrets.add_options(
        {key: text for key, text in options.items() if not key.endswith((".type", ".location"))}
    )
    secrets.add(_credentials(options).get("password", ""))
    if options["kafka.isolation.level"] not in ("read_committed", "read_uncommitted"):
        raise ContractError(
            'source.options: "kafka.isolation.level" must be read_committed or read_uncommitted.'
        )
    if not options["kafka.bootstrap.servers"].strip():
        raise EngineError(
            f'The topic "{source.kafka.topic}" has no broker.\n'
            "Set source.kafka.bootstrap_servers, or export KAFKA_BOOTSTRAP_SERVERS."
        )
    return options


def _topics(listed: str) -> list[str]:
    return list(dict.fromkeys(topic.strip() for topic in listed.split(",") if topic.strip()))


def _login(source: Source, settings: Settings) -> dict[str, str]:
    username, password = (
        os.environ.get("KAFKA_SASL_USERNAME"),
        os.environ.get("KAFKA_SASL_PASSWORD"),
    )
    protocol = os.environ.get("KAFKA_SECURITY_PROTOCOL", "").upper()
    if not username and not password:
        return {"kafka.security.protocol": protocol} if protocol else {}
    if not username or not password:
        missing = "KAFKA_SASL_PASSWORD" if username else "KAFKA_SASL_USERNAME"
        raise EngineError(f"Kafka's login is half set.\nExport {missing} too, or neither.")
    mechanism = (
        source.option("kafka.sasl.mechanism") or os.environ.get("KAFKA_SASL_MECHANISM") or "PLAIN"
    ).upper()
    if mechanism not in _LOGIN_MODULES:
        raise EngineError(
            f'"{mechanism}" is no SASL mechanism with a password.{did_you_mean(mechanism, _LOGIN_MODULES)}'
        )
    for secret in (password, _escaped(password)):
        settings.placeholders.secrets.add(secret, "${KAFKA_SASL_PASSWORD}")
    package = f"{settings.platform.kafka_package}.common.security"
    fields = f'username="{_escaped(username)}" password="{_escaped(password)}"'
    return {
        "kafka.security.protocol": protocol or "SASL_SSL",
        "kafka.sasl.mechanism": mechanism,
        "kafka.sasl.jaas.config": f"{package}.{_LOGIN_MODULES[mechanism]} required {fields};",
    }


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _credentials(options: dict[str, str]) -> dict[str, str]:
    fields = _JAAS_FIELD.findall(options.get("kafka.sasl.jaas.config", ""))
    return {name: re.sub(r"\\(.)", r"\1", text) for name, _, text in fields}


def _client_settings(options: dict[str, str]) -> dict[str, Any]:
    """The Java client's options in librdkafka's spelling."""
    java = {
        key.removeprefix("kafka."): text
        for key, text in options.items()
        if key.startswith("kafka.")
    }
    client: dict[str, Any] = {key: java[key] for key in _SAME_IN_BOTH_CLIENTS if key in java}
    client |= {f"sasl.{name}": text for name, text in _credentials(options).items()}
    renamed = {
        "ssl.truststore.certificates": "ssl.ca.pem",
        "ssl.keystore.certificate.chain": "ssl.certificate.pem",
        "ssl.keystore.key": "ssl.key.pem",
    }
    client |= {ours: java[theirs] for theirs, ours in renamed.items() if theirs in java}
    if java.get("ssl.endpoint.identification.algorithm") == "":
        client["ssl.endpoint.identification.algorithm"] = "none"
    if java.get("ssl.truststore.type", "").upper() == "PEM" and "ssl.truststore.location" in java:
        client["ssl.ca.location"] = java["ssl.truststore.location"]
    if keystore := java.get("ssl.keystore.location"):
        if java.get("ssl.keystore.type", "").upper() == "PEM":
            client |= {"ssl.certificate.location": keystore, "ssl.key.location": keystore}
        else:
            client |= {
                "ssl.keystore.location": keystore,
                "ssl.keystore.password": java.get("ssl.keystore.password"),
            }
    return client


@dataclass(frozen=True)
class Topics:
    """What a broker says of a source's topics."""

    cluster_id: str
    topic_ids: dict[str, str]  # by name; empty text where the broker is too old to give one
    end_offsets: dict[str, int]  # the offset after the last message, by "topic/partition"


def describe_topics(source: Source, settings: Settings) -> Topics:
    """Ask the broker, without a JVM. Raises EngineError if it cannot be reached or lacks a topic."""
    from confluent_kafka import IsolationLevel, KafkaException, TopicCollection, TopicPartition
    from confluent_kafka.admin import AdminClient, OffsetSpec

    options, deadline = kafka_options(source, settings), time.monotonic() + _PATIENCE_SECONDS
    faults: list[Any] = []
    silent = logging.Logger(
        "kafka", logging.CRITICAL + 1
    )  # faults arrive through the callback, and are raised
    admin = None
    try:
        admin = AdminClient(_client_settings(options) | {"error_cb": faults.append}, logger=silent)
        cluster = admin.list_topics(timeout=_PATIENCE_SECONDS - 5)
        known, topics = cluster.topics, _topics(option_value(options, "subscribe") or "")
        partitions: dict[Any, Any] = {}
        for topic in topics:
            if topic not in known or known[topic].error:
                hint = did_you_mean(topic, [name for name in known if not name.startswith("__")])
                raise EngineError(
                    f'Kafka has no topic "{topic}" that this login may read.{hint}\n'
                    "Create it, or correct source.kafka.topic."
                )
            partitions |= {
                TopicPartition(topic, number): OffsetSpec.latest()
                for number in known[topic].partitions
            }
        level = IsolationLevel[options["kafka.isolation.level"].upper()]
        timeout = max(1, deadline - time.monotonic())
        answers = admin.list_offsets(partitions, isolation_level=level, request_timeout=timeout)
        offsets = dict(
            sorted(
                (f"{at.topic}/{at.partition}", end.result().offset) for at, end in answers.items()
            )
        )
        descriptions = admin.describe_topics(TopicCollection(topics), request_timeout=timeout)
        ids = {
            topic: _id_text(description.result().topic_id)
            for topic, description in descriptions.items()
        }
        return Topics(cluster.cluster_id or "", ids, offsets)
    except KafkaException as error:
        if admin is not None:
            admin.poll(0)
        raise EngineError(settings.redact(_explain([*faults, error.args[0]], options))) from error


def _id_text(topic_id: Any) -> str:
    is_given = topic_id is not None and (
        topic_id.get_most_significant_bits() or topic_id.get_least_significant_bits()
    )
    return str(topic_id) if is_given else ""


def _explain(faults: list[Any], options: dict[str, str]) -> str:
    broker = f"Kafka at {options['kafka.bootstrap.servers']}"
    if any("AUTH" in fault.name() for fault in faults):
        return f"{broker} refused the login.\nCheck KAFKA_SASL_USERNAME, KAFKA_SASL_PASSWORD and KAFKA_SASL_MECHANISM."
    cause = re.sub(r" \(after \d+ms.*", "", faults[0].str())
    return f"{broker} cannot be reached: {cause}\nCheck the address, the network and KAFKA_SECURITY_PROTOCOL."
