"""Lists what a JVM takes from its surroundings when it starts, and digests that as its *identity*.

`client.py` compares identities, so that it never reuses a JVM with outdated settings or keys.
"""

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
from dkops_assets.storage.options import copy_environment

# *Passing* variables differ between two commands of one person, and mean nothing to a JVM. Any
# other variable may be a credential. Dagster sets SF_PARTNER in the runs that it launches.
_PASSING_VARIABLE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|PS[0-4]|COLORTERM|LS_COLORS|GPG_TTY|STY|WINDOW|WINDOWID"
    r"|MFLAGS|SECURITYSESSIONID"
    r"|(TERM|TMUX|MAKE|SSH_|ITERM_|KITTY_|WEZTERM_|ALACRITTY_|KONSOLE_|GNOME_TERMINAL_|VTE_|WT_"
    r"|WSL_|VSCODE_|ZELLIJ|STARSHIP_|ATUIN_|XDG_SESSION_|PYTEST_|DAGSTER_|SF_PARTNER"
    r"|DKOPS_(?!CACHE)).*"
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


def select_lasting_variables() -> dict[str, str]:
    """Return the environment variables that the engine's JVM is started with.

    These are all but the passing ones, such as PWD, which differ from command to command.
    """
    return {
        name: value
        for name, value in copy_environment().items()
        if not _PASSING_VARIABLE.fullmatch(name)
    }


def select_passing_variables() -> dict[str, str]:
    """Return the variables that the JVM lacks, which each command hands to its Python workers."""
    return {
        name: value
        for name, value in copy_environment().items()
        if _PASSING_VARIABLE.fullmatch(name)
    }


def compute_jvm_identity(project: Project, java: Java, conf: dict[str, str]) -> str:
    """Return a digest that changes whenever a JVM started now could differ from an earlier one.

    Args:
        java, conf: The Java and the Spark settings that it would be started with.
    """
    # Python reads the umask only by setting it, which would affect files that other threads write.
    shell = subprocess.run(["/bin/sh", "-c", "umask"], capture_output=True, text=True, check=True)
    umask = shell.stdout
    # Spark keeps a Kafka consumer for each group and partition. It refuses to use one with other
    # options, and then prints both sets, passwords too. A source that names no group gets a new
    # one in each command.
    consumers = []
    for source in _list_kafka_sources(project):
        if source.option("kafka.group.id"):
            consumers.append([repr(source.kafka), source.options])
    parts = {
        "conf": conf,
        "consumers": consumers,
        "variables": select_lasting_variables(),
        "programs": [os.path.realpath(java.program), java.build, sys.executable],
        "rights": [umask, os.getgid(), sorted(os.getgroups())],
        "files": {str(file): _stat_file(file) for file in _list_files_read_once(conf)},
    }
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def may_name_relative_paths(project: Project) -> bool:
    """Tell whether the JVM's working directory can matter. Our own paths are all absolute.

    A user's Python flow, Kafka option or Spark setting may hold a relative path. An engine that was
    started in another folder must then not be reused.
    """
    has_python = any(entity.kind.python_flow for entity in project.graph.entities.values())
    # A Kafka option may be the path of a truststore.
    has_kafka_options = any(source.options for source in _list_kafka_sources(project))
    return has_python or has_kafka_options or bool(project.settings.environment.spark.conf)


def _list_kafka_sources(project: Project) -> list[Source]:
    ingests = [entity.kind.ingest for entity in project.graph.entities.values()]
    sources = [ingest.contract.source for ingest in ingests if ingest]
    return [source for source in sources if source.format == "kafka"]


def _list_files_read_once(conf: dict[str, str]) -> list[Path]:
    """Return the files of code, settings and credentials that an engine may read only once.

    A running JVM would not notice a change to one of them, so their sizes and times are part of its
    identity. Some of the paths may not exist.
    """
    engine_package = Path(__file__).parent.parent
    files = [Path("/etc/localtime"), *engine_package.rglob("*.py")]
    for variable, default_path in _CREDENTIAL_FILES.items():
        files.append(Path(os.path.expanduser(os.environ.get(variable, default_path))))
    places = [str(spark_home() / "jars"), str(spark_home() / "conf")]
    places += [os.environ.get(name, "") for name in _SETTINGS_FOLDERS]
    for key, value in conf.items():
        if _FILE_SETTINGS.fullmatch(key):
            # For example, "file:/a.jar,/lib/*" names the places "/a.jar" and "/lib/*".
            without_schemes = re.sub(r"\b(file|local):", "", value)
            places += re.split(r"[,:]", without_schemes)
    for place in places:
        if not place:
            continue
        path = Path(place.strip().removesuffix("*"))
        files += [path, *path.glob("*")]
    return files


def _stat_file(file: Path) -> list[int] | None:
    """Return a file's size and times, which change with its content. None if it is missing."""
    try:
        status = file.stat()
    except OSError:  # the JVM cannot read it either
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
