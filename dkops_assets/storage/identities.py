"""Chooses the one identity that reaches a cloud, so that Spark and Python never act as two.

`options` and `hadoop` call it, with every option under its canonical name (`access_key_id`, not
`AWS_ACCESS_KEY_ID`). "Written" options are those of the project's `storage_options`, and
"inherited" ones come from environment variables.
"""

import json
import os
from pathlib import Path

from dkops_assets.errors import EngineError

_SignInMethod = tuple[str, ...]  # the options that make up one way to sign in

_ANONYMOUS = ("skip_signature",)
# Each cloud's methods, in order of preference.
_SIGN_IN_METHODS: dict[str, list[_SignInMethod]] = {
    "aws": [_ANONYMOUS, ("access_key_id", "secret_access_key", "session_token")],
    "azure": [
        ("token",),
        ("account_key",),
        ("sas_key",),
        ("client_secret",),
        ("federated_token_file",),
    ],
    "google": [
        _ANONYMOUS,
        ("service_account",),
        ("service_account_key",),
        ("application_credentials",),
    ],
}
_GOOGLE_USER_KEYS = ("client_id", "client_secret", "refresh_token")


def is_enabled(options: dict[str, str], key: str) -> bool:
    """Tell whether a yes-or-no option is set to yes, in any of the usual spellings."""
    return options.get(key, "").lower() in ("true", "1", "yes", "on")


def merge_credentials(
    cloud: str, written: dict[str, str], inherited: dict[str, str]
) -> dict[str, str]:
    """Merge the project's options with the environment's, keeping only one way to sign in.

    Args:
        cloud: "aws", "azure" or "google".
        written: The project's options. Their values, and their way to sign in, win.
        inherited: The options that environment variables give.
    """
    methods = _SIGN_IN_METHODS[cloud]
    merged = _drop_foreign_secrets(written, inherited) | written
    chosen_method = _find_method(written, methods) or _find_method(merged, methods)
    if chosen_method:
        for method in methods:
            if method != chosen_method:
                merged = {key: value for key, value in merged.items() if key not in method}
    if "service_account" in merged:
        # fsspec's option `token` arrives under this name, and may be any kind of credentials file.
        credentials = _read_google_credentials(merged["service_account"])
        if credentials["type"] != "service_account":
            merged["application_credentials"] = merged.pop("service_account")
    return merged


def google_sign_in_settings(path: str) -> dict[str, str]:
    """Return the Hadoop settings with which Spark signs in by a Google credentials file.

    Raises:
        EngineError: The file cannot be read, or is of a type that Spark's connector does not take.
    """
    credentials = _read_google_credentials(path)
    file_type = credentials["type"]
    if file_type == "service_account":
        return {
            "fs.gs.auth.type": "SERVICE_ACCOUNT_JSON_KEYFILE",
            "fs.gs.auth.service.account.json.keyfile": path,
        }
    if file_type == "external_account":
        return {
            "fs.gs.auth.type": "WORKLOAD_IDENTITY_FEDERATION_CREDENTIAL_CONFIG_FILE",
            "fs.gs.auth.workload.identity.federation.credential.config.file": path,
        }
    if file_type == "authorized_user" and all(key in credentials for key in _GOOGLE_USER_KEYS):
        return {
            "fs.gs.auth.client.id": credentials["client_id"],
            "fs.gs.auth.client.secret": credentials["client_secret"],
            "fs.gs.auth.refresh.token": credentials["refresh_token"],
            "fs.gs.auth.type": "USER_CREDENTIALS",
        }
    if path == os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        # Google's library then reads that variable itself.
        return {"fs.gs.auth.type": "APPLICATION_DEFAULT"}
    raise EngineError(
        f'storage_options: Spark cannot be given {path}, whose type is "{file_type}". '
        "Name the file in GOOGLE_APPLICATION_CREDENTIALS instead."
    )


def _find_method(options: dict[str, str], methods: list[_SignInMethod]) -> _SignInMethod | None:
    """Return the first of the sign-in methods that the options use, or None if they use none."""
    for method in methods:
        if method == _ANONYMOUS:
            is_used = is_enabled(options, "skip_signature")
        else:
            is_used = any(key in options for key in method)
        if is_used:
            return method
    return None


def _drop_foreign_secrets(written: dict[str, str], inherited: dict[str, str]) -> dict[str, str]:
    """Return the inherited options, without secrets of another identity than the written one.

    A secret that may complete the written identity stays. For example, a project may write
    `client_id` and leave `client_secret` to the environment. But if the environment names another
    `client_id`, its `client_secret` belongs to that one, and is dropped.
    """

    def is_contradicted(key: str) -> bool:
        return key in written and key in inherited and inherited[key] != written[key]

    dropped = set()
    if "access_key_id" in written:
        dropped.add("session_token")
    if is_contradicted("access_key_id"):
        dropped.add("secret_access_key")
    if "client_id" in written or "msi_endpoint" in written:
        dropped |= {"token", "account_key", "sas_key"}
    if is_contradicted("client_id"):
        dropped.add("client_secret")
    if "msi_endpoint" in written:
        dropped |= {"client_secret", "federated_token_file"}
    return {key: value for key, value in inherited.items() if key not in dropped}


def _read_google_credentials(path: str) -> dict[str, str]:
    """Return the content of a Google credentials file, always with a `type`.

    A file that is missing here may exist on the cluster. It is taken for a service account's key.

    Raises:
        EngineError: The file cannot be read, or does not hold a JSON object.
    """
    defaults = {"type": "service_account"}
    if not os.path.isfile(path):
        return defaults
    try:
        return defaults | dict(json.loads(Path(path).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise EngineError(
            f"storage_options: {path} cannot be read as Google credentials "
            f"({type(error).__name__}). Name a JSON file."
        ) from error
