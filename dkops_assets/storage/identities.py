"""Chooses the one identity that reaches a cloud, so that Spark and the Python clients never act as different ones.

`options` calls it with keys under their plain names.
"""

import json
import os
from pathlib import Path

from dkops_assets.errors import EngineError

# The keys that say who we are. Each tuple is one way to sign in, and the first that is there is used.
_WAYS: dict[str, list[tuple[str, ...]]] = {
    "aws": [("skip_signature",), ("access_key_id", "secret_access_key", "session_token")],
    "azure": [
        ("token",),
        ("account_key",),
        ("sas_key",),
        ("client_secret",),
        ("federated_token_file",),
    ],
    "google": [
        ("skip_signature",),
        ("service_account",),
        ("service_account_key",),
        ("application_credentials",),
    ],
}


def is_on(options: dict[str, str], key: str) -> bool:
    return options.get(key, "").lower() in ("true", "1", "yes", "on")


def with_one_identity(
    cloud: str, written: dict[str, str], inherited: dict[str, str]
) -> dict[str, str]:
    """Merge the written options with the environment's, keeping one way to sign in. A written one comes first."""
    ways = _WAYS[cloud]
    merged = _without_strangers(written, inherited) | written
    present = [way for options in (written, merged) for way in ways if _has(options, way)]
    unused = {key for way in ways for key in way if present and way != present[0]}
    merged = {key: value for key, value in merged.items() if key not in unused}
    if (
        "service_account" in merged
        and _read_file(merged["service_account"])["type"] != "service_account"
    ):
        merged["application_credentials"] = merged.pop(
            "service_account"
        )  # fsspec's `token` may be any kind of file
    return merged


def google_sign_in(path: str) -> dict[str, str]:
    """Return the settings with which Spark's connector uses a Google credentials file, which depend on its type."""
    content = _read_file(path)
    if content["type"] == "service_account":
        return {
            "fs.gs.auth.type": "SERVICE_ACCOUNT_JSON_KEYFILE",
            "fs.gs.auth.service.account.json.keyfile": path,
        }
    if content["type"] == "external_account":
        return {
            "fs.gs.auth.type": "WORKLOAD_IDENTITY_FEDERATION_CREDENTIAL_CONFIG_FILE",
            "fs.gs.auth.workload.identity.federation.credential.config.file": path,
        }
    of_user = ("client_id", "client_secret", "refresh_token")
    if content["type"] == "authorized_user" and all(key in content for key in of_user):
        settings = {f"fs.gs.auth.{key.replace('_', '.')}": content[key] for key in of_user}
        return settings | {"fs.gs.auth.type": "USER_CREDENTIALS"}
    if path == os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return {
            "fs.gs.auth.type": "APPLICATION_DEFAULT"
        }  # Google's library then reads that variable itself
    raise EngineError(
        f'storage_options: Spark cannot be given {path}, whose type is "{content["type"]}". '
        "Name the file in GOOGLE_APPLICATION_CREDENTIALS instead."
    )


def _has(options: dict[str, str], way: tuple[str, ...]) -> bool:
    if way == ("skip_signature",):
        return is_on(options, "skip_signature")
    return any(key in options for key in way)


def _without_strangers(written: dict[str, str], inherited: dict[str, str]) -> dict[str, str]:
    """Drop the inherited secrets that cannot belong to a written name. Those that may complete it stay."""

    def is_of_another(name: str) -> bool:
        return name in written and inherited.get(name, written[name]) != written[name]

    dropped = set()
    if "access_key_id" in written:
        dropped.add("session_token")
    if is_of_another("access_key_id"):
        dropped.add("secret_access_key")
    if "client_id" in written or "msi_endpoint" in written:
        dropped |= {"token", "account_key", "sas_key"}
    if is_of_another("client_id"):
        dropped.add("client_secret")
    if "msi_endpoint" in written:
        dropped |= {"client_secret", "federated_token_file"}
    return {key: value for key, value in inherited.items() if key not in dropped}


def _read_file(path: str) -> dict[str, str]:
    """Return a Google credentials file's content, with its `type`. One that only a cluster has is taken for a key."""
    assumed = {"type": "service_account"}
    if not os.path.isfile(path):
        return assumed
    try:
        return assumed | dict(json.loads(Path(path).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise EngineError(
            f"storage_options: {path} cannot be read as Google credentials ({type(error).__name__}). Name a JSON file."
        ) from error
