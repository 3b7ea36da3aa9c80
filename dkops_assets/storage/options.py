"""Turns `storage_options`, spelled as deltalake or fsspec spell them, into what each client wants."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from dkops_assets.errors import EngineError, did_you_mean
from dkops_assets.storage.identities import google_sign_in, is_on, with_one_identity

Cloud = Literal["aws", "azure", "google"]
_CLOUDS: dict[str, Cloud] = {
    "s3": "aws",
    "s3a": "aws",
    "abfs": "azure",
    "abfss": "azure",
    "gs": "google",
}
_CLIENT_KEYS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "timeout",
    "proxy_url",
)
_KEYS: dict[Cloud, str] = {
    "aws": "access_key_id secret_access_key session_token region endpoint skip_signature virtual_hosted_style_request"
    " request_payer server_side_encryption sse_kms_key_id",
    "azure": "account_name account_key sas_key client_id client_secret tenant_id authority_host endpoint"
    " msi_endpoint federated_token_file",
    "google": "service_account application_credentials base_url skip_signature",
}
_ALIASES: dict[Cloud, dict[str, str]] = {
    "aws": {
        "key": "access_key_id",
        "secret": "secret_access_key",
        "token": "session_token",
        "endpoint_url": "endpoint",
        "endpoint_url_s3": "endpoint",
        "region_name": "region",
        "default_region": "region",
        "anon": "skip_signature",
        "requester_pays": "request_payer",
    },
    "azure": {"access_key": "account_key", "master_key": "account_key", "sas_token": "sas_key"},
    "google": {
        "token": "service_account",
        "service_account_path": "service_account",
        "endpoint_url": "base_url",
        "anon": "skip_signature",
    },
}
_PREFIXED = re.compile(r"(?:(aws|azure|google)_(?:storage_)?)?(.*)", re.DOTALL)
_NOT_OURS = (
    "s3_allow_unsafe_rename",
    "conditional_put",
)  # deltalake needs them to write; here Spark writes
_PREFERRED = ("AWS_REGION", "AWS_ENDPOINT_URL_S3")  # to the other variables that give the same key
# The Python clients would read these variables by themselves, and prefer them to a written identity.
_ONLY_INHERITED = {
    "AZURE_STORAGE_TOKEN": "token",
    "GOOGLE_SERVICE_ACCOUNT_KEY": "service_account_key",
}
_ENVIRONMENT = threading.RLock()


class Address(NamedTuple):
    cloud: Cloud
    bucket_url: str
    key: str


def cloud_of(path: str) -> Cloud | None:
    return _CLOUDS.get(path.partition("://")[0])


def address(url: str) -> Address:
    """Splits by hand: to a URL parser, `#` and `?` would end a file's name."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    if scheme not in _CLOUDS or not bucket:
        raise EngineError(
            f"{url} cannot be reached. Use a local path, or s3://, abfss:// or gs:// and a bucket."
        )
    return Address(_CLOUDS[scheme], f"{scheme}://{bucket}", key.strip("/"))


def _canonical(written: str, cloud: Cloud) -> str | None:
    match = _PREFIXED.fullmatch(written.lower())
    if not match or match[1] not in (None, cloud):
        return None
    key = _ALIASES[cloud].get(match[2], match[2])
    return key if key in (*_KEYS[cloud].split(), *_CLIENT_KEYS) else None


def _key_of_variable(name: str, cloud: Cloud) -> str | None:
    if not name.startswith(f"{cloud.upper()}_"):
        return None
    return _ONLY_INHERITED.get(name) or _canonical(name, cloud)


def _variables(cloud: Cloud) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _key_of_variable(name, cloud)}


@contextmanager
def without_variables(cloud: Cloud) -> Iterator[None]:
    """For making a client. Each reads the environment anew, and would mix it into the options that were chosen."""
    with _ENVIRONMENT:
        hidden = {name: os.environ.pop(name) for name in _variables(cloud)}
        try:
            yield
        finally:
            os.environ.update(hidden)


def all_variables() -> dict[str, str]:
    """Return a copy of the environment, taken at a moment when no thread is in `without_variables`."""
    with _ENVIRONMENT:
        return dict(os.environ)


def cloud_options(options: dict[str, str], cloud: Cloud) -> dict[str, str]:
    """One cloud's options under their plain names. The environment's variables fill what is not written."""
    for written in options:
        if not any(_canonical(written, other) for other in _KEYS) and not written.lower().endswith(
            _NOT_OURS
        ):
            known = [*_KEYS[cloud].split(), *_CLIENT_KEYS]
            raise EngineError(
                f"storage_options: {written}: unknown key.{did_you_mean(written, known)}"
            )
    chosen = {
        key: value for written, value in options.items() if (key := _canonical(written, cloud))
    }
    with _ENVIRONMENT:
        variables = sorted(
            _variables(cloud).items(), key=lambda variable: variable[0] in _PREFERRED
        )
    inherited = {
        key: value for name, value in variables if value and (key := _key_of_variable(name, cloud))
    }
    chosen = with_one_identity(cloud, chosen, inherited)
    if chosen.get("endpoint", chosen.get("base_url", "")).startswith("http://"):
        chosen.setdefault("allow_http", "true")
    if cloud == "aws" and "endpoint" in chosen:
        chosen.setdefault("region", "us-east-1")
    return {"connect_timeout": "5s"} | chosen


def store_and_client_options(
    options: dict[str, str], cloud: Cloud
) -> tuple[dict[str, str], dict[str, str]]:
    chosen = cloud_options(options, cloud)
    client = {key: chosen.pop(key) for key in _CLIENT_KEYS if key in chosen}
    return chosen, client


def deltalake_options(options: dict[str, str], cloud: Cloud) -> dict[str, str]:
    store, client = store_and_client_options(options, cloud)
    names = {"endpoint": "endpoint_url"} if cloud == "aws" else {}
    prefix = "azure_storage" if cloud == "azure" else cloud
    plain = ("msi_endpoint", "federated_token_file")
    store = {
        key if key in plain else f"{prefix}_{names.get(key, key)}": value
        for key, value in store.items()
    }
    return store | client | {"max_retries": "3", "retry_timeout": "20s"}


def hadoop_options(options: dict[str, str], cloud: Cloud) -> dict[str, str]:
    """The same credentials and endpoint, for Spark's file system."""
    chosen = cloud_options(options, cloud)
    return {"aws": _s3a, "azure": _abfs, "google": _gcs}[cloud](chosen)


def _renamed(chosen: dict[str, str], prefix: str, names: dict[str, str]) -> dict[str, str]:
    return {prefix + name: chosen[key] for key, name in names.items() if key in chosen}


def _s3a(chosen: dict[str, str]) -> dict[str, str]:
    names = {
        "access_key_id": "access.key",
        "secret_access_key": "secret.key",
        "session_token": "session.token",
        "endpoint": "endpoint",
        "region": "endpoint.region",
        "request_payer": "requester.pays.enabled",
        "sse_kms_key_id": "encryption.key",
    }
    conf = _renamed(chosen, "fs.s3a.", names) | {
        "fs.s3a.attempts.maximum": "3",
        "fs.s3a.retry.limit": "3",
    }
    if "endpoint" in chosen:
        conf["fs.s3a.path.style.access"] = str(
            not is_on(chosen, "virtual_hosted_style_request")
        ).lower()
    if encryption := chosen.get("server_side_encryption"):
        algorithms = {"aws:kms": "SSE-KMS", "aws:kms:dsse": "DSSE-KMS"}
        conf["fs.s3a.encryption.algorithm"] = algorithms.get(encryption, encryption)
    if is_on(chosen, "skip_signature"):
        provider = "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"
    elif "access_key_id" in chosen:
        provider = (
            f"org.apache.hadoop.fs.s3a.{'Temporary' if 'session_token' in chosen else 'Simple'}"
        )
        provider += "AWSCredentialsProvider"
    else:
        provider = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
    return conf | {"fs.s3a.aws.credentials.provider": provider}


def _abfs(chosen: dict[str, str]) -> dict[str, str]:
    conf = {"fs.azure.io.retry.max.retries": "3"}
    if "account_key" in chosen:
        return conf | {
            "fs.azure.account.auth.type": "SharedKey",
            "fs.azure.account.key": chosen["account_key"],
        }
    if "sas_key" in chosen:
        return conf | {
            "fs.azure.account.auth.type": "SAS",
            "fs.azure.sas.fixed.token": chosen["sas_key"].lstrip("?"),
        }
    names = {
        "client_id": "client.id",
        "client_secret": "client.secret",
        "tenant_id": "msi.tenant",
        "authority_host": "msi.authority",
        "msi_endpoint": "msi.endpoint",
        "federated_token_file": "token.file",
    }
    conf |= _renamed(chosen, "fs.azure.account.oauth2.", names)
    if "client_secret" in chosen:
        if not {"client_id", "tenant_id"} <= set(chosen):
            raise EngineError(
                "storage_options: client_secret needs client_id and tenant_id. Write both."
            )
        provider = "ClientCreds"
        authority = chosen.get("authority_host", "https://login.microsoftonline.com").rstrip("/")
        conf["fs.azure.account.oauth2.client.endpoint"] = (
            f"{authority}/{chosen['tenant_id']}/oauth2/token"
        )
    elif "client_id" in chosen:
        provider = "WorkloadIdentity" if "federated_token_file" in chosen else "Msi"
    else:
        return conf  # the cluster's own settings decide
    return conf | {
        "fs.azure.account.auth.type": "OAuth",
        "fs.azure.account.oauth.provider.type": f"org.apache.hadoop.fs.azurebfs.oauth2.{provider}TokenProvider",
    }


def _gcs(chosen: dict[str, str]) -> dict[str, str]:
    conf = {
        "fs.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem",
        "fs.AbstractFileSystem.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFS",
        "fs.gs.http.max.retry": "3",
    }
    # Hadoop has defaults for these with units, such as "64m", which Google's connector cannot read.
    megabytes = {
        "block.size": 64,
        "rewrite.max.chunk.size": 512,
        "outputstream.buffer.size": 8,
        "inputstream.inplace.seek.limit": 8,
        "inputstream.min.range.request.size": 2,
    }
    conf |= {f"fs.gs.{key}": str(size << 20) for key, size in megabytes.items()}
    if "base_url" in chosen:
        conf["fs.gs.storage.root.url"] = f"{chosen['base_url'].rstrip('/')}/"
    if is_on(chosen, "skip_signature"):
        return conf | {"fs.gs.auth.type": "UNAUTHENTICATED"}
    if key_file := chosen.get("service_account") or chosen.get("application_credentials"):
        return conf | google_sign_in(key_file)
    return conf | {"fs.gs.auth.type": "APPLICATION_DEFAULT"}
