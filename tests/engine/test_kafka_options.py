"""Kafka's options are built from the contract and the variables, and hide the password."""

import pytest

from dkops_assets.contracts.models.source import Source
from dkops_assets.engine.kafka import build_kafka_options
from dkops_assets.errors import EngineError

LOGIN = {
    "BOOTSTRAP_SERVERS": "127.0.0.1:9092",
    "SASL_USERNAME": "loader",
    "SASL_PASSWORD": 'hu"sh\\',
}


@pytest.fixture
def options_with(shop, monkeypatch):
    shop.write("dkops.yaml", {})

    def build(variables, **options):
        for name in (*LOGIN, "SASL_MECHANISM", "SECURITY_PROTOCOL"):
            monkeypatch.setenv(f"KAFKA_{name}", variables.get(name, ""))
        source = Source.model_validate(
            {"format": "kafka", "kafka": {"topic": "a, b"}, "options": options}
        )
        settings = shop.project().settings
        return build_kafka_options(source, settings), settings.redact

    return build


def test_a_login_is_quoted_encrypted_and_never_printed(options_with):
    options, redact = options_with(
        LOGIN | {"SASL_MECHANISM": "scram-sha-512"}, startingoffsets="latest"
    )
    assert options == {
        "kafka.isolation.level": "read_committed",
        "kafka.bootstrap.servers": "127.0.0.1:9092",
        "subscribe": "a,b",
        "startingoffsets": "latest",
        "kafka.security.protocol": "SASL_SSL",
        "kafka.sasl.mechanism": "SCRAM-SHA-512",
        "kafka.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required"
        ' username="loader" password="hu\\"sh\\\\";',
    }
    assert "sh\\" not in redact(" ".join([*options.values(), LOGIN["SASL_PASSWORD"]]))


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        ({}, "export KAFKA_BOOTSTRAP_SERVERS"),
        (LOGIN | {"SASL_PASSWORD": ""}, "Export KAFKA_SASL_PASSWORD too"),
        (LOGIN | {"SASL_MECHANISM": "SCRAM-256"}, 'Did you mean "SCRAM-SHA-256"'),
    ],
)
def test_what_is_missing_is_named(options_with, variables, remedy):
    with pytest.raises(EngineError, match=remedy):
        options_with(variables)
