"""Turns a project's `storage_options` into the settings that each storage client wants.

Users may spell an option as deltalake or fsspec do, or leave it to an environment variable. Each
spelling is first reduced to one canonical name: `key` and `AWS_ACCESS_KEY_ID` both become
`access_key_id`. The result is then spelled for obstore (our own client), deltalake or Spark.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from dkops_assets.errors import EngineError, did_you_mean
from dkops_assets.storage.hadoop import azure_settings, google_settings, s3_settings
from dkops_assets.storage.identities import merge_credentials

Cloud = Literal["aws", "azure", "google"]

_CLOUD_BY_SCHEME: dict[str, Cloud] = {
    "s3": "aws",
    "s3a": "aws",
    "abfs": "azure",
    "abfss": "azure",
    "gs": "google",
}
# The canonical names of the HTTP client's options, which hold for every cloud.
_CLIENT_KEYS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "timeout",
    "proxy_url",
)
# The canonical names of each cloud's own options.
_STORE_KEYS: dict[Cloud, tuple[str, ...]] = {
    "aws": (
        "access_key_id",
        "secret_access_key",
        "session_token",
        "region",
        "endpoint",
        "skip_signature",
        "virtual_hosted_style_request",
        "request_payer",
        "server_side_encryption",
        "sse_kms_key_id",
    ),
    "azure": (
        "account_name",
        "account_key",
        "sas_key",
        "client_id",
        "client_secret",
        "tenant_id",
        "authority_host",
        "endpoint",
        "msi_endpoint",
        "federated_token_file",
    ),
    "google": ("service_account", "application_credentials", "base_url", "skip_signature"),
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
# Splits off an optional prefix: "azure_storage_account_key" has the cloud "azure" and the name
# "account_key".
_SPELLING = re.compile(r"(?:(?P<cloud>aws|azure|google)_(?:storage_)?)?(?P<name>.*)", re.DOTALL)
# Accepted and ignored: deltalake needs these to write to a bucket, but there Spark writes.
_IGNORED_KEYS = ("s3_allow_unsafe_rename", "conditional_put")
# These win over other variables that give the same option.
_PREFERRED_VARIABLES = ("AWS_REGION", "AWS_ENDPOINT_URL_S3")
# A project cannot write these options. They are listed because the Python clients would read the
# variables by themselves, and prefer them to the identity that the project wrote.
_VARIABLE_ONLY_KEYS = {
    "AZURE_STORAGE_TOKEN": "token",
    "GOOGLE_SERVICE_ACCOUNT_KEY": "service_account_key",
}
_ENVIRONMENT_LOCK = threading.RLock()  # held while variables are hidden, and to read them


class Address(NamedTuple):
    """The parts of a URL such as `s3://lake/bronze/orders`."""

    cloud: Cloud  # "aws"
    bucket_url: str  # "s3://lake"
    key: str  # "bronze/orders"


def cloud_of(path: str) -> Cloud | None:
    """Return the cloud that a URL's scheme stands for, or None for any other path."""
    scheme = path.partition("://")[0]
    return _CLOUD_BY_SCHEME.get(scheme)


def parse_address(url: str) -> Address:
    """Split a URL into its cloud, bucket and key.

    A URL parser is not used, as it would end a file's name at `#` or `?`.

    Raises:
        EngineError: The scheme is not supported, or the bucket is missing.
    """
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    if scheme not in _CLOUD_BY_SCHEME or not bucket:
        raise EngineError(
            f"{url} cannot be reached. Use a local path, or s3://, abfss:// or gs:// and a bucket."
        )
    return Address(_CLOUD_BY_SCHEME[scheme], f"{scheme}://{bucket}", key.strip("/"))


@contextmanager
def hide_cloud_variables(cloud: Cloud) -> Iterator[None]:
    """Take a cloud's variables out of the environment for a block that creates a client.

    Every client reads the environment anew, and would mix it into the options that were chosen.
    """
    with _ENVIRONMENT_LOCK:
        hidden = {name: os.environ.pop(name) for name in _read_cloud_variables(cloud)}
        try:
            yield
        finally:
            os.environ.update(hidden)


def copy_environment() -> dict[str, str]:
    """Return a copy of the environment, taken while no other thread is hiding variables."""
    with _ENVIRONMENT_LOCK:
        return dict(os.environ)


def resolve_cloud_options(options: dict[str, str], cloud: Cloud) -> dict[str, str]:
    """Return one cloud's options under their canonical names.

    Environment variables, and then defaults, fill in what the project does not write.

    Args:
        options: The project's `storage_options`, which may hold options of several clouds.

    Raises:
        EngineError: An option is not known for any cloud.
    """
    _refuse_unknown_keys(options, cloud)
    written = {}
    for spelling, value in options.items():
        key = _canonical_key(spelling, cloud)
        if key:
            written[key] = value
    resolved = merge_credentials(cloud, written, _options_from_environment(cloud))

    endpoint = resolved.get("endpoint", resolved.get("base_url", ""))
    if endpoint.startswith("http://"):
        resolved.setdefault("allow_http", "true")
    if cloud == "aws" and "endpoint" in resolved:
        resolved.setdefault("region", "us-east-1")
    return {"connect_timeout": "5s"} | resolved


def store_and_client_options(
    options: dict[str, str], cloud: Cloud
) -> tuple[dict[str, str], dict[str, str]]:
    """Return a project's options as obstore takes them: the store's, and the HTTP client's."""
    store_options = resolve_cloud_options(options, cloud)
    client_options = {}
    for key in _CLIENT_KEYS:
        if key in store_options:
            client_options[key] = store_options.pop(key)
    return store_options, client_options


def deltalake_options(options: dict[str, str], cloud: Cloud) -> dict[str, str]:
    """Return a project's options for one cloud as the deltalake library spells them."""
    store_options, client_options = store_and_client_options(options, cloud)
    renamed = {_deltalake_key(key, cloud): value for key, value in store_options.items()}
    return renamed | client_options | {"max_retries": "3", "retry_timeout": "20s"}


def hadoop_options(options: dict[str, str], cloud: Cloud) -> dict[str, str]:
    """Return the Hadoop settings that give Spark the same credentials and endpoint as Python."""
    resolved = resolve_cloud_options(options, cloud)
    if cloud == "aws":
        return s3_settings(resolved)
    if cloud == "azure":
        return azure_settings(resolved)
    return google_settings(resolved)


def _deltalake_key(key: str, cloud: Cloud) -> str:
    """Return deltalake's name for a canonical option, which mostly has the cloud as a prefix."""
    if key in ("msi_endpoint", "federated_token_file"):
        return key
    if cloud == "azure":
        return f"azure_storage_{key}"
    if cloud == "aws" and key == "endpoint":
        return "aws_endpoint_url"
    return f"{cloud}_{key}"


def _refuse_unknown_keys(options: dict[str, str], cloud: Cloud) -> None:
    """Raise EngineError for an option that no cloud knows, and suggest one of this cloud's."""
    for spelling in options:
        is_known = any(_canonical_key(spelling, any_cloud) for any_cloud in _STORE_KEYS)
        if not is_known and not spelling.lower().endswith(_IGNORED_KEYS):
            suggestion = did_you_mean(spelling, [*_STORE_KEYS[cloud], *_CLIENT_KEYS])
            raise EngineError(f"storage_options: {spelling}: unknown key.{suggestion}")


def _canonical_key(spelling: str, cloud: Cloud) -> str | None:
    """Return the canonical name of an option, or None if it is not an option of this cloud.

    For "aws", the spellings `key` and `AWS_ACCESS_KEY_ID` both give `access_key_id`, and
    `azure_client_id` gives None.
    """
    match = _SPELLING.fullmatch(spelling.lower())
    if not match or match["cloud"] not in (None, cloud):
        return None
    key = _ALIASES[cloud].get(match["name"], match["name"])
    if key in _STORE_KEYS[cloud] or key in _CLIENT_KEYS:
        return key
    return None


def _key_of_variable(name: str, cloud: Cloud) -> str | None:
    """Return the canonical option that an environment variable sets for a cloud, if any."""
    if not name.startswith(f"{cloud.upper()}_"):
        return None
    return _VARIABLE_ONLY_KEYS.get(name) or _canonical_key(name, cloud)


def _read_cloud_variables(cloud: Cloud) -> dict[str, str]:
    """Return the environment variables that set an option of a cloud."""
    return {name: value for name, value in os.environ.items() if _key_of_variable(name, cloud)}


def _options_from_environment(cloud: Cloud) -> dict[str, str]:
    """Return the options that environment variables set, by canonical name. Empty ones set none."""
    with _ENVIRONMENT_LOCK:
        variables = _read_cloud_variables(cloud)
    preferred_last = sorted(variables, key=lambda name: name in _PREFERRED_VARIABLES)
    options = {}
    for name in preferred_last:
        key = _key_of_variable(name, cloud)
        if key and variables[name]:
            options[key] = variables[name]
    return options
