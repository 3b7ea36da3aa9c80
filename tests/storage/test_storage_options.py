"""Each spelling of `storage_options` reaches the Python clients and Spark alike."""

import os

import pytest

from dkops_assets.errors import EngineError
from dkops_assets.storage.bucket import Bucket
from dkops_assets.storage.options import hadoop_options, parse_address

ENDPOINT = "http://127.0.0.1:9000"
S3A = {
    "fs.s3a.access.key": "id",
    "fs.s3a.secret.key": "hush",
    "fs.s3a.endpoint": ENDPOINT,
    "fs.s3a.path.style.access": "true",
}
ABFSS = "abfss://lake@account.dfs.core.windows.net/x"


@pytest.fixture(autouse=True)
def no_cloud_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("url", "options", "hadoop"),
    [
        (
            "s3://b/x",
            {
                "AWS_ACCESS_KEY_ID": "id",
                "AWS_SECRET_ACCESS_KEY": "hush",
                "AWS_ENDPOINT_URL": ENDPOINT,
            },
            S3A,
        ),
        (
            "s3a://b/x",
            {"key": "id", "secret": "hush", "endpoint_url": ENDPOINT, "azure_account_key": "other"},
            S3A,
        ),
        (ABFSS, {"AZURE_STORAGE_ACCOUNT_KEY": "aHVzaA=="}, {"fs.azure.account.key": "aHVzaA=="}),
        (ABFSS, {"sas_token": "?sv=1&sig=x"}, {"fs.azure.sas.fixed.token": "sv=1&sig=x"}),
        (
            ABFSS,
            {
                "client_id": "app",
                "client_secret": "hush",
                "tenant_id": "t",
                "authority_host": ENDPOINT,
            },
            {"fs.azure.account.oauth2.client.endpoint": f"{ENDPOINT}/t/oauth2/token"},
        ),
        (
            "gs://b/x",
            {"anon": "true", "endpoint_url": ENDPOINT},
            {"fs.gs.auth.type": "UNAUTHENTICATED"},
        ),
    ],
)
def test_both_spellings_reach_both_clients(url, options, hadoop):
    Bucket(parse_address(url), options)  # refuses a key that it does not know; sends nothing
    assert hadoop_options(options, parse_address(url).cloud).items() >= hadoop.items()


def test_written_keys_win_over_the_environment_and_drop_its_session(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION"):
        monkeypatch.setenv(name, "inherited")
    conf = hadoop_options({"key": "id", "secret": "hush"}, "aws")
    assert (conf["fs.s3a.access.key"], conf["fs.s3a.endpoint.region"]) == ("id", "inherited")
    assert "fs.s3a.session.token" not in conf


def test_a_mistyped_key_gets_the_nearest():
    with pytest.raises(
        EngineError, match=r'aws_acces_key_id: unknown key. Did you mean "access_key_id"'
    ):
        hadoop_options({"aws_acces_key_id": "id"}, "aws")
