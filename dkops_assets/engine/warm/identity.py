"""Lists what a JVM takes from its surroundings when it starts, so that `warm.py` never reuses one that is outdated."""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from dkops_assets.contracts.models.source import Source
from dkops_assets.engine.jvm.jars import spark_home
from dkops_assets.engine.jvm.java import Java
from dkops_assets.graph.project import Project
from dkops_assets.storage.options import all_variables

# These differ between two commands of one person, and mean nothing to a JVM. Any other variable may be a credential.
# Dagster sets SF_PARTNER in the runs that it launches.
_PASSING_VARIABLE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|PS[0-4]|COLORTERM|LS_COLORS|GPG_TTY|STY|WINDOW|WINDOWID|MFLAGS|SECURITYSESSIONID"
    r"|(TERM|TMUX|MAKE|SSH_|ITERM_|KITTY_|WEZTERM_|ALACRITTY_|KONSOLE_|GNOME_TERMINAL_|VTE_|WT_|WSL_|VSCODE_|ZELLIJ"
    r"|STARSHIP_|ATUIN_|XDG_SESSION_|PYTEST_|DAGSTER_|SF_PARTNER|DKOPS_(?!CACHE)).*"
)
_FILE_SETTINGS = re.compile(
    r"spark\.(jars|files|archives|submit\.pyFiles|driver\.extraClassPath|kerberos\.keytab)"
)
_SETTINGS_FOLDERS = ("SPARK_CONF_DIR", "HADOOP_CONF_DIR")
_CREDENTIAL_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json",
}


def lasting_variables() -> dict[str, str]:
    """Return the environment variables that the engine's JVM is started with."""
    return {
        name: value
        for name, value in all_variables().items()
        if not _PASSING_VARIABLE.fullmatch(name)
    }


def passing_variables() -> dict[str, str]:
    """Return the other variables, which each command hands to its own Python workers."""
    return {
        name: value for name, value in all_variables().items() if _PASSING_VARIABLE.fullmatch(name)
    }


def identity_of(project: Project, java: Java, conf: dict[str, str]) -> str:
    """Return a digest that changes if a JVM started now, with the settings `conf`, could differ from an earlier one."""
    # Python reads the umask only by setting it, which would reach the files that other threads are writing.
    umask = subprocess.run(
        ["/bin/sh", "-c", "umask"], capture_output=True, text=True, check=True
    ).stdout
    with_group = [source for source in _kafka_sources(project) if source.option("kafka.group.id")]
    parts = {
        "conf": conf,
        # Spark keeps a consumer for each group and partition. It refuses to use one with other options, and then
        # prints both sets, passwords too. A source that names no group gets a new one in each command.
        "consumers": [[repr(source.kafka), source.options] for source in with_group],
        "variables": lasting_variables(),
        "programs": [os.path.realpath(java.program), java.build, sys.executable],
        "rights": [umask, os.getgid(), sorted(os.getgroups())],
        "files": {str(file): _version_of(file) for file in _files_read_once(conf)},
    }
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def may_name_relative_paths(project: Project) -> bool:
    """Return whether the JVM's working directory can matter. Our own paths are all absolute."""
    has_python = any(entity.kind.python_flow for entity in project.graph.entities.values())
    has_kafka_options = any(
        source.options for source in _kafka_sources(project)
    )  # such as a truststore's path
    return has_python or has_kafka_options or bool(project.settings.environment.spark.conf)


def _kafka_sources(project: Project) -> list[Source]:
    ingests = [entity.kind.ingest for entity in project.graph.entities.values()]
    sources = [ingest.contract.source for ingest in ingests if ingest]
    return [source for source in sources if source.format == "kafka"]


def _files_read_once(conf: dict[str, str]) -> list[Path]:
    """Return the files of code, settings and credentials that the engine may not read a second time."""
    files = [Path("/etc/localtime"), *Path(__file__).parent.parent.rglob("*.py")]
    files += [
        Path(os.path.expanduser(os.environ.get(name, usual)))
        for name, usual in _CREDENTIAL_FILES.items()
    ]
    places = [str(spark_home() / "jars"), str(spark_home() / "conf")]
    places += [os.environ.get(name, "") for name in _SETTINGS_FOLDERS]
    for key, value in conf.items():
        if _FILE_SETTINGS.fullmatch(key):
            places += re.split(r"[,:]", re.sub(r"\b(file|local):", "", value))
    for place in filter(None, places):
        path = Path(place.strip().removesuffix("*"))
        files += [path, *path.glob("*")]
    return files


def _version_of(file: Path) -> list[int] | None:
    try:
        status = file.stat()
    except OSError:  # the JVM cannot read it either
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
