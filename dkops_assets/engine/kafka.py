"""Reaches a Kafka source in two ways, for Bronze's streams.

Spark reads the messages with Kafka's Java client, whose options `build_kafka_options` builds.
`describe_topics` tells whether there is anything new without starting a JVM. It uses librdkafka,
to which the same options are translated.
"""

import logging
import os
import re
import time
from dataclasses import dataclass
from typing import Any

from dkops_assets.contracts.models.reader_options import get_option_value
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import ContractError, EngineError, did_you_mean

_TIMEOUT_SECONDS = 15
_LOGIN_MODULES = {
    "PLAIN": "plain.PlainLoginModule",
    "SCRAM-SHA-256": "scram.ScramLoginModule",
    "SCRAM-SHA-512": "scram.ScramLoginModule",
}
# The Java client takes its login as one line of JAAS: `Module required username="..." ...;`
_JAAS_FIELD = re.compile(r"""\b(username|password)\s*=\s*(["'])((?:\\.|(?!\2).)*)\2""")
_SAME_IN_BOTH_CLIENTS = (
    "bootstrap.servers",
    "security.protocol",
    "sasl.mechanism",
    "client.id",
    "ssl.key.password",
)
_LIBRDKAFKA_NAMES = {
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
}


def build_kafka_options(source: Source, settings: Settings) -> dict[str, str]:
    """Return all the options for Spark's Kafka reader, and register the secrets among them.

    They come from `source.kafka` and the KAFKA_* variables. `source.options` overrides both.

    A registered secret is replaced wherever a message would show it.

    Raises:
        ContractError: The source has no topic, or an unknown isolation level.
        EngineError: No broker is named, or the login's variables are wrong.
    """
    if source.kafka is None:
        raise ContractError('source.kafka is missing. Add it, with a "topic".')
    servers = source.kafka.bootstrap_servers or os.environ.get("KAFKA_BOOTSTRAP_SERVERS", "")
    defaults = {
        "kafka.bootstrap.servers": servers,
        "subscribe": ",".join(_split_topics(source.kafka.topic)),
        "startingOffsets": source.kafka.starting_offsets,
        "kafka.isolation.level": "read_committed",
        **_build_login_options(source, settings),
    }
    overridden = {key.lower() for key in source.options}
    options = {key: value for key, value in defaults.items() if key.lower() not in overridden}
    for key, value in source.options.items():
        is_for_client = key.lower().startswith("kafka.")
        options[key.lower() if is_for_client else key] = value

    secrets = settings.placeholders.secrets
    secrets.add_options(
        {key: value for key, value in options.items() if not key.endswith((".type", ".location"))}
    )
    secrets.add(_parse_credentials(options).get("password", ""))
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


def _split_topics(text: str) -> list[str]:
    """Return the distinct names in a comma-separated list, in their order."""
    return list(dict.fromkeys(topic.strip() for topic in text.split(",") if topic.strip()))


def _build_login_options(source: Source, settings: Settings) -> dict[str, str]:
    """Return the options for the login that the KAFKA_* variables describe, if they do.

    Without a user name and a password, only KAFKA_SECURITY_PROTOCOL is passed on. Raises
    EngineError if just one of the two is set, or the mechanism is unknown.
    """
    username = os.environ.get("KAFKA_SASL_USERNAME")
    password = os.environ.get("KAFKA_SASL_PASSWORD")
    protocol = os.environ.get("KAFKA_SECURITY_PROTOCOL", "").upper()
    if not username and not password:
        return {"kafka.security.protocol": protocol} if protocol else {}
    if not username or not password:
        missing = "KAFKA_SASL_PASSWORD" if username else "KAFKA_SASL_USERNAME"
        raise EngineError(f"Kafka's login is half set.\nExport {missing} too, or neither.")
    chosen = source.option("kafka.sasl.mechanism") or os.environ.get("KAFKA_SASL_MECHANISM")
    mechanism = (chosen or "PLAIN").upper()
    if mechanism not in _LOGIN_MODULES:
        hint = did_you_mean(mechanism, _LOGIN_MODULES)
        raise EngineError(f'"{mechanism}" is no SASL mechanism with a password.{hint}')
    for secret in (password, _escape_for_jaas(password)):
        settings.placeholders.secrets.add(secret, "${KAFKA_SASL_PASSWORD}")
    module = f"{settings.platform.kafka_package}.common.security.{_LOGIN_MODULES[mechanism]}"
    fields = f'username="{_escape_for_jaas(username)}" password="{_escape_for_jaas(password)}"'
    return {
        "kafka.security.protocol": protocol or "SASL_SSL",
        "kafka.sasl.mechanism": mechanism,
        "kafka.sasl.jaas.config": f"{module} required {fields};",
    }


def _escape_for_jaas(text: str) -> str:
    """Escape text for a double-quoted value in JAAS, the syntax of the Java client's login."""
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _parse_credentials(options: dict[str, str]) -> dict[str, str]:
    """Return the "username" and "password" in the options' JAAS line, as far as it has them."""
    fields = _JAAS_FIELD.findall(options.get("kafka.sasl.jaas.config", ""))
    return {name: re.sub(r"\\(.)", r"\1", text) for name, _, text in fields}


def _translate_for_librdkafka(options: dict[str, str]) -> dict[str, Any]:
    """Return librdkafka's settings for the broker, login and TLS that Spark's options name."""
    java = {
        key.removeprefix("kafka."): value
        for key, value in options.items()
        if key.startswith("kafka.")
    }
    client: dict[str, Any] = {key: java[key] for key in _SAME_IN_BOTH_CLIENTS if key in java}
    for name, value in _parse_credentials(options).items():
        client[f"sasl.{name}"] = value
    for java_name, librdkafka_name in _LIBRDKAFKA_NAMES.items():
        if java_name in java:
            client[librdkafka_name] = java[java_name]
    if java.get("ssl.endpoint.identification.algorithm") == "":
        client["ssl.endpoint.identification.algorithm"] = "none"
    if java.get("ssl.truststore.type", "").upper() == "PEM" and "ssl.truststore.location" in java:
        client["ssl.ca.location"] = java["ssl.truststore.location"]

    keystore = java.get("ssl.keystore.location")
    if keystore and java.get("ssl.keystore.type", "").upper() == "PEM":
        client["ssl.certificate.location"] = keystore
        client["ssl.key.location"] = keystore
    elif keystore:
        client["ssl.keystore.location"] = keystore
        client["ssl.keystore.password"] = java.get("ssl.keystore.password")
    return client


@dataclass(frozen=True)
class Topics:
    """What a broker says of a source's topics.

    Attributes:
        cluster_id: The id of the Kafka cluster.
        topic_ids: Each topic's id, by name. It is empty text if the broker is too old to give one.
        end_offsets: The offset after the last message, by "topic/partition".
    """

    cluster_id: str
    topic_ids: dict[str, str]
    end_offsets: dict[str, int]


def describe_topics(source: Source, settings: Settings) -> Topics:
    """Ask the broker for the ids and end offsets of a source's topics, without a JVM.

    Raises:
        EngineError: The broker cannot be reached, refuses the login, or lacks a topic.
    """
    from confluent_kafka import KafkaException
    from confluent_kafka.admin import AdminClient

    options = build_kafka_options(source, settings)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    # The client's faults are collected through its callback and raised below, so it logs nothing.
    faults: list[Any] = []
    silent_logger = logging.Logger("kafka", logging.CRITICAL + 1)
    admin = None
    try:
        client_settings = _translate_for_librdkafka(options) | {"error_cb": faults.append}
        admin = AdminClient(client_settings, logger=silent_logger)
        return _query_broker(admin, options, deadline)
    except KafkaException as error:
        if admin is not None:
            admin.poll(0)  # delivers the faults that wait for the callback
        message = _explain_faults([*faults, error.args[0]], options)
        raise EngineError(settings.redact(message)) from error


def _query_broker(admin: Any, options: dict[str, str], deadline: float) -> Topics:
    """Describe the topics that the options subscribe to, by a `time.monotonic` deadline."""
    from confluent_kafka import IsolationLevel, TopicCollection, TopicPartition
    from confluent_kafka.admin import OffsetSpec

    cluster = admin.list_topics(timeout=_TIMEOUT_SECONDS - 5)
    topics = _split_topics(get_option_value(options, "subscribe") or "")
    offset_requests = {}
    for topic in topics:
        _require_topic(topic, cluster.topics)
        for number in cluster.topics[topic].partitions:
            offset_requests[TopicPartition(topic, number)] = OffsetSpec.latest()

    level = IsolationLevel[options["kafka.isolation.level"].upper()]
    timeout = max(1, deadline - time.monotonic())
    futures = admin.list_offsets(offset_requests, isolation_level=level, request_timeout=timeout)
    end_offsets = {}
    for partition, future in futures.items():
        end_offsets[f"{partition.topic}/{partition.partition}"] = future.result().offset

    futures = admin.describe_topics(TopicCollection(topics), request_timeout=timeout)
    topic_ids = {}
    for topic, future in futures.items():
        topic_ids[topic] = _format_topic_id(future.result().topic_id)
    return Topics(cluster.cluster_id or "", topic_ids, dict(sorted(end_offsets.items())))


def _require_topic(topic: str, brokers_topics: dict[str, Any]) -> None:
    """Raise EngineError unless the broker lists a topic, and reports no error for it."""
    if topic in brokers_topics and not brokers_topics[topic].error:
        return
    # Kafka's internal topics, such as `__consumer_offsets`, are not suggested.
    users_topics = [name for name in brokers_topics if not name.startswith("__")]
    hint = did_you_mean(topic, users_topics)
    raise EngineError(
        f'Kafka has no topic "{topic}" that this login may read.{hint}\n'
        "Create it, or correct source.kafka.topic."
    )


def _format_topic_id(topic_id: Any) -> str:
    """Return a topic's UUID as text. An old broker gives none or all zeros, which is empty text."""
    if topic_id is None:
        return ""
    if topic_id.get_most_significant_bits() or topic_id.get_least_significant_bits():
        return str(topic_id)
    return ""


def _explain_faults(faults: list[Any], options: dict[str, str]) -> str:
    """Return the message for librdkafka's errors: a refused login, or else the first of them."""
    broker = f"Kafka at {options['kafka.bootstrap.servers']}"
    if any("AUTH" in fault.name() for fault in faults):
        return (
            f"{broker} refused the login.\n"
            "Check KAFKA_SASL_USERNAME, KAFKA_SASL_PASSWORD and KAFKA_SASL_MECHANISM."
        )
    # Drop a tail such as " (after 3ms in state CONNECT)".
    cause = re.sub(r" \(after \d+ms.*", "", faults[0].str())
    return (
        f"{broker} cannot be reached: {cause}\n"
        "Check the address, the network and KAFKA_SECURITY_PROTOCOL."
    )
