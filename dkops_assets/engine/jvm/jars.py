"""Provides the jars that PySpark lacks: Delta, and the connectors that a project needs.

They are downloaded once into the user's cache with Ivy, the Maven client that Spark ships, or are
taken from the folder that `spark.jars_dir` names. Whoever starts a JVM calls `fetch_project_jars`.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment
from xml.sax.saxutils import quoteattr

from filelock import FileLock

from dkops_assets.contracts.settings import resolve_path
from dkops_assets.engine.conf import quote_java_option
from dkops_assets.engine.connectors import find_clouds, find_spark_formats
from dkops_assets.engine.jvm.java import find_java
from dkops_assets.errors import EngineError
from dkops_assets.graph.project import Project

_JARS_DIR_SETTING = "spark.jars_dir in dkops.yaml"


class Jar(NamedTuple):
    """A jar's Maven coordinates. The classifier names a variant, such as "shaded"."""

    group: str
    artifact: str
    version: str
    classifier: str = ""

    def __str__(self) -> str:
        return ":".join(self).rstrip(":")

    @property
    def file(self) -> str:
        """The name that Maven gives the jar's file."""
        return f"{self.artifact}-{self.version}-{self.classifier}".rstrip("-") + ".jar"

    def format_ivy_dependency(self) -> str:
        """Return the element of an ivy.xml that asks for this jar, without its dependencies."""
        variant = ""
        if self.classifier:
            variant = (
                f'<artifact name="{self.artifact}" type="jar" m:classifier="{self.classifier}"/>'
            )
        return (
            f'<dependency org="{self.group}" name="{self.artifact}" rev="{self.version}" '
            f'transitive="false" conf="default->master">{variant}</dependency>'
        )


def fetch_project_jars(project: Project) -> list[Path]:
    """Return the jars for a project's Spark, after downloading those that the cache lacks.

    Raises:
        EngineError: A jar cannot be downloaded, or is missing from `spark.jars_dir`.
    """
    root = project.settings.root
    spark_settings = project.settings.environment.spark
    jars = list_required_jars([*find_spark_formats(project), *find_clouds(project)])
    if spark_settings.jars_dir:
        return _list_offline_jars(Path(resolve_path(spark_settings.jars_dir, root)), jars)
    repositories = spark_settings.conf.get("spark.jars.repositories", "").replace(",", " ").split()
    ivy_settings = spark_settings.conf.get("spark.jars.ivySettings")
    if ivy_settings:
        return fetch_jars(jars, resolve_path(ivy_settings, root), repositories)
    return fetch_jars(jars, None, repositories)


def spark_home() -> Path:
    """Return the folder of the installed PySpark, whose version our jars must match.

    Raises:
        EngineError: PySpark is missing, or is only a client with no jars.
    """
    spec = find_spec("pyspark")
    if spec and spec.origin:
        home = Path(spec.origin).parent
        if any(home.glob("jars/spark-core_*.jar")):
            return home
    raise EngineError(
        "This Python has no PySpark that can start Spark; databricks-connect replaces it with a "
        "client.\n"
        'Use an environment with "runtime: databricks", or install pyspark in a virtual '
        "environment of its own."
    )


def cache_folder() -> Path:
    """Return the user's folder for jars and class archives, which all projects share."""
    chosen_folder = os.environ.get("DKOPS_CACHE")
    if chosen_folder:
        return Path(chosen_folder).absolute()
    users_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(users_cache).absolute() / "dkops-assets"


def list_required_jars(features: Iterable[str]) -> list[Jar]:
    """Return Delta's jars, and those of some formats and clouds, each jar once.

    Args:
        features: Names such as "kafka" or "aws". One that needs no jar is ignored.
    """
    wanted = {"delta", *features}
    coordinates = []
    for feature, feature_coordinates in _list_coordinates_by_feature().items():
        if feature in wanted:
            coordinates += feature_coordinates
    return [Jar(*coordinate.split(":")) for coordinate in dict.fromkeys(coordinates)]


def _list_coordinates_by_feature() -> dict[str, list[str]]:
    """Return the Maven coordinates that each format and cloud needs with the installed PySpark.

    Every jar is listed, since following dependencies would bring second copies of Spark's own.
    """
    spark = version("pyspark")
    spark_minor = spark.rpartition(".")[0]
    delta = version("delta-spark")
    hadoop_jar = next(spark_home().glob("jars/hadoop-client-api-*.jar"))
    hadoop = hadoop_jar.stem.rpartition("-")[2]
    openssl = "org.wildfly.openssl:wildfly-openssl:2.2.5.Final"
    return {
        "delta": [
            f"io.delta:delta-spark_{spark_minor}_2.13:{delta}",
            f"io.delta:delta-storage:{delta}",
            f"io.delta:delta-kernel-api:{delta}",
            f"io.delta:delta-kernel-defaults:{delta}",
            f"io.delta:delta-kernel-unitycatalog:{delta}",
            "io.unitycatalog:unitycatalog-client:0.6.0",
            "io.unitycatalog:unitycatalog-hadoop:0.6.0",
        ],
        "avro": [f"org.apache.spark:spark-avro_2.13:{spark}"],
        "kafka": [
            f"org.apache.spark:spark-sql-kafka-0-10_2.13:{spark}",
            f"org.apache.spark:spark-token-provider-kafka-0-10_2.13:{spark}",
            "org.apache.kafka:kafka-clients:3.9.2",
            "org.apache.commons:commons-pool2:2.13.1",
        ],
        "aws": [
            f"org.apache.hadoop:hadoop-aws:{hadoop}",
            "software.amazon.awssdk:bundle:2.35.4",
            "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
            openssl,
        ],
        "azure": [
            f"org.apache.hadoop:hadoop-azure:{hadoop}",
            "org.hdrhistogram:HdrHistogram:2.1.12",
            openssl,
        ],
        "google": ["com.google.cloud.bigdataoss:gcs-connector:3.0.4:shaded"],
    }


def _list_offline_jars(folder: Path, required: list[Jar]) -> list[Path]:
    """Return all the jars in a folder. Raise EngineError if it has no version of a required one.

    The folder is the user's `spark.jars_dir`, which replaces all downloading.
    """
    present = sorted(folder.glob("*.jar"))
    missing = []
    for jar in required:
        if not any(_is_version_of(jar, path.name) for path in present):
            missing.append(jar)
    if missing:
        raise EngineError(
            f"{folder} lacks {', '.join(map(str, missing))}.\n"
            f"Put them there, or remove {_JARS_DIR_SETTING} to have them downloaded."
        )
    return present


def _is_version_of(jar: Jar, file_name: str) -> bool:
    """Tell whether a file is named as any version of a jar.

    Spark's resolver puts the group before the name, and Maven does not. So both
    `delta-storage-4.0.0.jar` and `io.delta_delta-storage-4.0.0.jar` match `io.delta:delta-storage`.
    """
    pattern = f"({re.escape(jar.group)}_)?{re.escape(jar.artifact)}-[0-9]"
    return re.match(pattern, file_name) is not None


def fetch_jars(
    jars: list[Jar], ivy_settings: str | None = None, repositories: Sequence[str] = ()
) -> list[Path]:
    """Return the paths of jars in the cache, after downloading those that it lacks.

    Args:
        ivy_settings: The path of an Ivy settings file, which then decides where to download from.
        repositories: The URLs of Maven mirrors to try before Maven Central.

    Raises:
        EngineError: A download fails, or the cache cannot be written.
    """
    folder = cache_folder() / "jars"
    paths = [folder / jar.file for jar in jars]
    if all(path.exists() for path in paths):
        return paths
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            # Another process may have downloaded them while this one waited for the lock.
            missing = [jar for jar in jars if not (folder / jar.file).exists()]
            if missing:
                notice = f"Downloading {len(missing)} jars for Spark, once, to {folder}"
                print(notice, file=sys.stderr, flush=True)
                _download(missing, folder, ivy_settings, repositories)
    except OSError as error:
        raise EngineError(
            f"Spark's jars cannot be kept in {folder}: {error.strerror}.\n"
            f"Set DKOPS_CACHE to a folder that you can write, or {_JARS_DIR_SETTING} to one that "
            "holds them."
        ) from error
    return paths


def _download(
    jars: list[Jar], folder: Path, ivy_settings: str | None, repositories: Sequence[str]
) -> None:
    """Download jars with Ivy, and move them into `folder` only once all have arrived."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as work_folder:
        command = _prepare_ivy(Path(work_folder), jars, ivy_settings, repositories)
        log = folder / "download.log"
        with log.open("wb") as output:
            subprocess.run(
                command, cwd=work_folder, stdout=output, stderr=output, stdin=subprocess.DEVNULL
            )
        missing = [jar for jar in jars if not Path(work_folder, jar.file).exists()]
        if missing:
            raise EngineError(
                f"Spark's jars cannot be downloaded: {', '.join(map(str, missing))} "
                f"(details in {log}).\n"
                "Check the network, name a mirror in spark.jars.repositories, or set "
                f"{_JARS_DIR_SETTING} to a folder of them."
            )
        for jar in jars:
            Path(work_folder, jar.file).replace(folder / jar.file)


def _prepare_ivy(
    work_folder: Path, jars: list[Jar], ivy_settings: str | None, repositories: Sequence[str]
) -> list[str]:
    """Write Ivy's input files to a folder, and return the command that downloads the jars there."""
    dependencies = "".join(jar.format_ivy_dependency() for jar in jars)
    (work_folder / "ivy.xml").write_text(
        '<ivy-module version="2.0" xmlns:m="http://ant.apache.org/ivy/maven">'
        '<info organisation="dkops" module="jars"/>'
        f"<dependencies>{dependencies}</dependencies></ivy-module>"
    )
    ivy_jar = next(spark_home().glob("jars/ivy-*.jar"))
    # These go in a file, since a command line would show the proxy's password to other users.
    proxy_options = [quote_java_option(option) for option in _translate_proxy_variables()]
    (work_folder / "options").write_text("\n".join(proxy_options), "utf-8")
    if repositories and not ivy_settings:
        ivy_settings = "settings.xml"
        (work_folder / ivy_settings).write_text(_format_ivy_settings(repositories), "utf-8")

    command = [find_java().program, "@options"]
    command += ["-Dsun.net.client.defaultConnectTimeout=5000"]
    command += ["-Dsun.net.client.defaultReadTimeout=60000"]
    command += ["-cp", str(ivy_jar), "org.apache.ivy.Main", "-ivy", "ivy.xml", "-cache", "cache"]
    command += ["-retrieve", "[artifact]-[revision](-[classifier]).[ext]", "-warn"]
    if ivy_settings:
        command += ["-settings", ivy_settings]
    return command


def _format_ivy_settings(repositories: Sequence[str]) -> str:
    """Return Ivy's settings, as XML, that try the repositories in order and then Maven Central."""
    mirrors = [
        f'<ibiblio name="{number}" m2compatible="true" root={quoteattr(url)}/>'
        for number, url in enumerate(repositories)
    ]
    central = '<ibiblio name="central" m2compatible="true"/>'
    chain = f'<chain name="dkops" returnFirst="true">{"".join(mirrors)}{central}</chain>'
    return (
        '<ivysettings><settings defaultResolver="dkops"/>'
        f"<resolvers>{chain}</resolvers></ivysettings>"
    )


def _translate_proxy_variables() -> Iterator[str]:
    """Yield Java's options for HTTPS_PROXY, HTTP_PROXY and NO_PROXY, which Java does not read."""
    proxies = getproxies_environment()
    for scheme in {"http", "https"} & set(proxies):
        url = proxies[scheme]
        if "://" not in url:
            url = f"http://{url}"
        proxy = urlsplit(url)
        yield f"-D{scheme}.proxyHost={proxy.hostname}"
        yield f"-D{scheme}.proxyPort={proxy.port or 80}"
        if proxy.username:
            yield f"-Dhttp.proxyUser={unquote(proxy.username)}"
            yield f"-Dhttp.proxyPassword={unquote(proxy.password or '')}"
            yield "-Djdk.http.auth.tunneling.disabledSchemes="  # allows a password for HTTPS
    patterns = []
    for entry in proxies.get("no", "").replace(",", " ").split():
        host = entry.lstrip("*.") or "*"
        patterns += [host, f"*.{host}"]
    if patterns:
        yield f"-Dhttp.nonProxyHosts={'|'.join(patterns)}"
