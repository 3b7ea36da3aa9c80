"""Which identity each client is given. Only options are made here, and no client."""

import json
import os

import pytest

from dkops_assets.errors import EngineError
from dkops_assets.storage.options import hadoop_options, hide_cloud_variables, resolve_cloud_options

APP = {"client_id": "app", "tenant_id": "t"}


@pytest.fixture(autouse=True)
def no_cloud_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("cloud", "written", "variables", "inherited"),
    [
        ("azure", APP, {"AZURE_STORAGE_ACCOUNT_KEY": "k", "AZURE_STORAGE_SAS_TOKEN": "s"}, {}),
        ("azure", APP | {"federated_token_file": "/t"}, {"AZURE_STORAGE_ACCOUNT_KEY": "k"}, {}),
        ("azure", APP | {"federated_token_file": "/t"}, {"AZURE_CLIENT_SECRET": "s"}, {}),
        ("azure", APP, {"AZURE_CLIENT_ID": "other", "AZURE_CLIENT_SECRET": "s"}, {}),
        ("azure", APP, {"AZURE_CLIENT_SECRET": "s"}, {"client_secret": "s"}),
        ("azure", APP, {"AZURE_FEDERATED_TOKEN_FILE": "/t"}, {"federated_token_file": "/t"}),
        ("azure", {"account_key": "k"}, {"AZURE_STORAGE_TOKEN": "t"}, {}),
        (
            "azure",
            {},
            {"AZURE_STORAGE_ACCOUNT_KEY": "k", "AZURE_CLIENT_SECRET": "s"},
            {"account_key": "k"},
        ),
        (
            "aws",
            {"access_key_id": "a"},
            {"AWS_ACCESS_KEY_ID": "b", "AWS_SECRET_ACCESS_KEY": "s"},
            {},
        ),
        ("aws", {"access_key_id": "a"}, {"AWS_SECRET_ACCESS_KEY": "s"}, {"secret_access_key": "s"}),
        (
            "aws",
            {"skip_signature": "true"},
            {"AWS_ACCESS_KEY_ID": "b", "AWS_SECRET_ACCESS_KEY": "s"},
            {},
        ),
        ("google", {"application_credentials": "/a"}, {"GOOGLE_SERVICE_ACCOUNT_KEY": "{}"}, {}),
    ],
)
def test_the_environment_completes_a_written_identity_and_never_replaces_it(
    monkeypatch, cloud, written, variables, inherited
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert resolve_cloud_options(written, cloud) == {"connect_timeout": "5s"} | written | inherited
    with hide_cloud_variables(cloud):
        assert not set(variables) & set(os.environ)


def test_a_workload_identity_gets_its_authority():
    conf = hadoop_options(
        APP | {"federated_token_file": "/t", "authority_host": "https://login.invalid"}, "azure"
    )
    assert conf["fs.azure.account.oauth2.msi.authority"] == "https://login.invalid"
    assert conf["fs.azure.account.oauth.provider.type"].endswith("WorkloadIdentityTokenProvider")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"type": "service_account"}, {"fs.gs.auth.type": "SERVICE_ACCOUNT_JSON_KEYFILE"}),
        (
            {"type": "external_account"},
            {"fs.gs.auth.type": "WORKLOAD_IDENTITY_FEDERATION_CREDENTIAL_CONFIG_FILE"},
        ),
        (
            {
                "type": "authorized_user",
                "client_id": "i",
                "client_secret": "s",
                "refresh_token": "r",
            },
            {
                "fs.gs.auth.type": "USER_CREDENTIALS",
                "fs.gs.auth.client.id": "i",
                "fs.gs.auth.refresh.token": "r",
            },
        ),
    ],
)
@pytest.mark.parametrize("key", ["application_credentials", "token"])
def test_a_google_file_is_used_as_what_it_is(tmp_path, content, expected, key):
    (file := tmp_path / "credentials.json").write_text(json.dumps(content))
    assert hadoop_options({key: str(file)}, "google").items() >= expected.items()


def test_a_google_file_of_another_type_works_only_through_its_variable(tmp_path, monkeypatch):
    (file := tmp_path / "credentials.json").write_text('{"type": "impersonated_service_account"}')
    with pytest.raises(EngineError, match="Name the file in GOOGLE_APPLICATION_CREDENTIALS"):
        hadoop_options({"application_credentials": str(file)}, "google")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    assert hadoop_options({}, "google")["fs.gs.auth.type"] == "APPLICATION_DEFAULT"
