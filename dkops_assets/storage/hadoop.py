"""Spells storage options as the Hadoop settings through which Spark reaches each cloud.

`options.hadoop_options` calls it, with options that have their canonical names (such as
`access_key_id`) and hold only one way to sign in.
"""

from dkops_assets.errors import EngineError
from dkops_assets.storage.identities import google_sign_in_settings, is_enabled

_S3_NAMES = {
    "access_key_id": "fs.s3a.access.key",
    "secret_access_key": "fs.s3a.secret.key",
    "session_token": "fs.s3a.session.token",
    "endpoint": "fs.s3a.endpoint",
    "region": "fs.s3a.endpoint.region",
    "request_payer": "fs.s3a.requester.pays.enabled",
    "sse_kms_key_id": "fs.s3a.encryption.key",
}
_S3_ENCRYPTION_NAMES = {"aws:kms": "SSE-KMS", "aws:kms:dsse": "DSSE-KMS"}
_AZURE_OAUTH_NAMES = {
    "client_id": "fs.azure.account.oauth2.client.id",
    "client_secret": "fs.azure.account.oauth2.client.secret",
    "tenant_id": "fs.azure.account.oauth2.msi.tenant",
    "authority_host": "fs.azure.account.oauth2.msi.authority",
    "msi_endpoint": "fs.azure.account.oauth2.msi.endpoint",
    "federated_token_file": "fs.azure.account.oauth2.token.file",
}
# Hadoop's defaults for these have units, such as "64m", which Google's connector cannot read.
_GOOGLE_SIZES_IN_MEGABYTES = {
    "fs.gs.block.size": 64,
    "fs.gs.rewrite.max.chunk.size": 512,
    "fs.gs.outputstream.buffer.size": 8,
    "fs.gs.inputstream.inplace.seek.limit": 8,
    "fs.gs.inputstream.min.range.request.size": 2,
}


def s3_settings(options: dict[str, str]) -> dict[str, str]:
    """Return the settings of Hadoop's S3A connector."""
    settings = _rename_options(options, _S3_NAMES)
    settings["fs.s3a.attempts.maximum"] = "3"
    settings["fs.s3a.retry.limit"] = "3"
    if "endpoint" in options:
        uses_path_style = not is_enabled(options, "virtual_hosted_style_request")
        settings["fs.s3a.path.style.access"] = str(uses_path_style).lower()
    encryption = options.get("server_side_encryption")
    if encryption:
        settings["fs.s3a.encryption.algorithm"] = _S3_ENCRYPTION_NAMES.get(encryption, encryption)
    settings["fs.s3a.aws.credentials.provider"] = _choose_s3_provider(options)
    return settings


def _choose_s3_provider(options: dict[str, str]) -> str:
    """Return the Java class that supplies S3A with the kind of credentials in the options."""
    if is_enabled(options, "skip_signature"):
        return "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"
    if "access_key_id" not in options:
        return "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
    if "session_token" in options:
        return "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider"
    return "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"


def azure_settings(options: dict[str, str]) -> dict[str, str]:
    """Return the settings of Hadoop's ABFS connector.

    Raises:
        EngineError: There is a `client_secret` without a `client_id` and a `tenant_id`.
    """
    settings = {"fs.azure.io.retry.max.retries": "3"}
    if "account_key" in options:
        settings["fs.azure.account.auth.type"] = "SharedKey"
        settings["fs.azure.account.key"] = options["account_key"]
    elif "sas_key" in options:
        settings["fs.azure.account.auth.type"] = "SAS"
        settings["fs.azure.sas.fixed.token"] = options["sas_key"].lstrip("?")
    else:
        settings |= _azure_oauth_settings(options)
    return settings


def _azure_oauth_settings(options: dict[str, str]) -> dict[str, str]:
    """Return the settings that sign in as a service principal, workload or managed identity."""
    settings = _rename_options(options, _AZURE_OAUTH_NAMES)
    if "client_secret" in options:
        if "client_id" not in options or "tenant_id" not in options:
            raise EngineError(
                "storage_options: client_secret needs client_id and tenant_id. Write both."
            )
        provider = "ClientCredsTokenProvider"
        authority = options.get("authority_host", "https://login.microsoftonline.com").rstrip("/")
        token_url = f"{authority}/{options['tenant_id']}/oauth2/token"
        settings["fs.azure.account.oauth2.client.endpoint"] = token_url
    elif "client_id" not in options:
        return settings  # no identity is named, so the cluster's own settings decide
    elif "federated_token_file" in options:
        provider = "WorkloadIdentityTokenProvider"
    else:
        provider = "MsiTokenProvider"
    return settings | {
        "fs.azure.account.auth.type": "OAuth",
        "fs.azure.account.oauth.provider.type": f"org.apache.hadoop.fs.azurebfs.oauth2.{provider}",
    }


def google_settings(options: dict[str, str]) -> dict[str, str]:
    """Return the settings of Google's Cloud Storage connector for Hadoop."""
    settings = {
        "fs.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem",
        "fs.AbstractFileSystem.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFS",
        "fs.gs.http.max.retry": "3",
    }
    for name, megabytes in _GOOGLE_SIZES_IN_MEGABYTES.items():
        settings[name] = str(megabytes * 1024 * 1024)
    if "base_url" in options:
        settings["fs.gs.storage.root.url"] = options["base_url"].rstrip("/") + "/"

    if is_enabled(options, "skip_signature"):
        return settings | {"fs.gs.auth.type": "UNAUTHENTICATED"}
    credentials_file = options.get("service_account") or options.get("application_credentials")
    if credentials_file:
        return settings | google_sign_in_settings(credentials_file)
    return settings | {"fs.gs.auth.type": "APPLICATION_DEFAULT"}


def _rename_options(options: dict[str, str], hadoop_names: dict[str, str]) -> dict[str, str]:
    """Return those options that have an entry in `hadoop_names`, under their Hadoop names."""
    return {name: options[key] for key, name in hadoop_names.items() if key in options}
