"""The jars that Spark lacks: fetched once with Spark's own Ivy, and kept for the user."""

import os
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
from dkops_assets.engine import connectors as needs
from dkops_assets.engine.conf import java_option
from dkops_assets.engine.jvm.java import find_java
from dkops_assets.errors import EngineError
from dkops_assets.graph.project import Project

_OFFLINE = "spark.jars_dir in dkops.yaml"


class Jar(NamedTuple):
    group: str
    artifact: str
    version: str
    classifier: str = ""

    def __str__(self) -> str:
        return ":".join(self).rstrip(":")

    @property
    def file(self) -> str:
        return f"{self.artifact}-{self.version}-{self.classifier}".rstrip("-") + ".jar"

    @property
    def for_ivy(self) -> str:
        dependency = f'<dependency org="{self.group}" name="{self.artifact}" rev="{self.version}" transitive="false"'
        variant = f'<artifact name="{self.artifact}" type="jar" m:classifier="{self.classifier}"/>'
        return (
            f'{dependency} conf="default->master">{variant if self.classifier else ""}</dependency>'
        )


def spark_home() -> Path:
    """The installed PySpark, whose version the jars match."""
    spec = find_spec("pyspark")
    home = Path(spec.origin).parent if spec and spec.origin else None
    if not home or not any(home.glob("jars/spark-core_*.jar")):
        raise EngineError(
            "This Python has no PySpark that can start Spark; databricks-connect replaces it with a client.\n"
            'Use an environment with "runtime: databricks", or install pyspark in a virtual environment of its own.'
        )
    return home


def cache_folder() -> Path:
    if chosen := os.environ.get("DKOPS_CACHE"):
        return Path(chosen).absolute()
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "dkops-assets"
    )


def _catalogue() -> dict[str, list[str]]:
    """Listed one by one: following dependencies would bring second copies of libraries that Spark has."""
    spark, delta = version("pyspark"), version("delta-spark")
    hadoop = next(spark_home().glob("jars/hadoop-client-api-*.jar")).stem.rpartition("-")[2]
    openssl = "org.wildfly.openssl:wildfly-openssl:2.2.5.Final"
    return {
        "delta": [
            f"io.delta:delta-spark_{spark.rpartition('.')[0]}_2.13:{delta}",
            f"io.delta:delta-storage:{delta}",
            *(
                f"io.delta:delta-kernel-{part}:{delta}"
                for part in ("api", "defaults", "unitycatalog")
            ),
            *(f"io.unitycatalog:unitycatalog-{part}:0.6.0" for part in ("client", "hadoop")),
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


def jars_for(features: Iterable[str]) -> list[Jar]:
    wanted = {"delta", *features}
    listed = (
        coordinate
        for feature, jars in _catalogue().items()
        if feature in wanted
        for coordinate in jars
    )
    return [Jar(*coordinate.split(":")) for coordinate in dict.fromkeys(listed)]


def project_jars(project: Project) -> list[Path]:
    settings, chosen = project.settings, project.settings.environment.spark
    jars = jars_for([*needs.formats(project), *needs.clouds(project)])
    if chosen.jars_dir:
        return _from_folder(Path(resolve_path(chosen.jars_dir, settings.root)), jars)
    repositories = chosen.conf.get("spark.jars.repositories", "").replace(",", " ").split()
    ivy_settings = chosen.conf.get("spark.jars.ivySettings")
    return fetch(
        jars, resolve_path(ivy_settings, settings.root) if ivy_settings else None, repositories
    )


def _from_folder(folder: Path, jars: list[Jar]) -> list[Path]:
    """All of the folder's jars. Spark's resolver puts the group before a file's name, and Maven does not."""
    present = sorted(folder.glob("*.jar"))
    names = [path.name for path in present]
    missing = [jar for jar in jars if not any(name.startswith(_prefixes(jar)) for name in names)]
    if missing:
        raise EngineError(
            f"{folder} lacks {', '.join(map(str, missing))}.\n"
            f"Put them there, or remove {_OFFLINE} to have them downloaded."
        )
    return present


def _prefixes(jar: Jar) -> tuple[str, ...]:
    return tuple(
        f"{group}{jar.artifact}-{digit}" for group in ("", f"{jar.group}_") for digit in range(10)
    )


def fetch(
    jars: list[Jar], ivy_settings: str | None = None, repositories: Sequence[str] = ()
) -> list[Path]:
    folder = cache_folder() / "jars"
    paths = [folder / jar.file for jar in jars]
    if all(path.exists() for path in paths):
        return paths
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if missing := [jar for jar in jars if not (folder / jar.file).exists()]:
                print(
                    f"Downloading {len(missing)} jars for Spark, once, to {folder}",
                    file=sys.stderr,
                    flush=True,
                )
                _download(missing, folder, ivy_settings, repositories)
    except OSError as error:
        raise EngineError(
            f"Spark's jars cannot be kept in {folder}: {error.strerror}.\n"
            f"Set DKOPS_CACHE to a folder that you can write, or {_OFFLINE} to one that holds them."
        ) from error
    return paths


def _download(
    jars: list[Jar], folder: Path, ivy_settings: str | None, repositories: Sequence[str]
) -> None:
    module = (
        '<ivy-module version="2.0" xmlns:m="http://ant.apache.org/ivy/maven"><info organisation="dkops" module="jars"/>'
        f"<dependencies>{''.join(jar.for_ivy for jar in jars)}</dependencies></ivy-module>"
    )
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as work:
        Path(work, "ivy.xml").write_text(module)
        ivy = next(spark_home().glob("jars/ivy-*.jar"))
        # In a file, as a command line would show the proxy's password to other users.
        Path(work, "options").write_text("\n".join(map(java_option, _proxy_options())), "utf-8")
        if repositories and not ivy_settings:
            Path(work, "settings.xml").write_text(_ivy_settings(repositories), "utf-8")
            ivy_settings = "settings.xml"
        java = [find_java().program, "@options", "-Dsun.net.client.defaultConnectTimeout=5000"]
        java += [
            "-Dsun.net.client.defaultReadTimeout=60000",
            "-cp",
            str(ivy),
            "org.apache.ivy.Main",
        ]
        arguments = [
            "-ivy",
            "ivy.xml",
            "-cache",
            "cache",
            "-retrieve",
            "[artifact]-[revision](-[classifier]).[ext]",
            "-warn",
        ]
        arguments += ["-settings", ivy_settings] if ivy_settings else []
        log = folder / "download.log"
        with log.open("wb") as output:
            subprocess.run(
                [*java, *arguments],
                cwd=work,
                stdout=output,
                stderr=output,
                stdin=subprocess.DEVNULL,
            )
        if missing := [jar for jar in jars if not Path(work, jar.file).exists()]:
            raise EngineError(
                f"Spark's jars cannot be downloaded: {', '.join(map(str, missing))} (details in {log}).\n"
                f"Check the network, name a mirror in spark.jars.repositories, or set {_OFFLINE} to a folder of them."
            )
        for jar in jars:
            Path(work, jar.file).replace(folder / jar.file)


def _ivy_settings(repositories: Sequence[str]) -> str:
    """The named repositories come first, and then Maven Central."""
    mirrors = [
        f'<ibiblio name="{n}" m2compatible="true" root={quoteattr(url)}/>'
        for n, url in enumerate(repositories)
    ]
    central = '<ibiblio name="central" m2compatible="true"/>'
    chain = f'<chain name="dkops" returnFirst="true">{"".join(mirrors)}{central}</chain>'
    return f'<ivysettings><settings defaultResolver="dkops"/><resolvers>{chain}</resolvers></ivysettings>'


def _proxy_options() -> Iterator[str]:
    """Java does not read HTTPS_PROXY, HTTP_PROXY or NO_PROXY."""
    proxies = getproxies_environment()
    for scheme in {"http", "https"} & set(proxies):
        proxy = urlsplit(
            proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"
        )
        yield from (
            f"-D{scheme}.proxyHost={proxy.hostname}",
            f"-D{scheme}.proxyPort={proxy.port or 80}",
        )
        if proxy.username:
            yield f"-Dhttp.proxyUser={unquote(proxy.username)}"
            yield f"-Dhttp.proxyPassword={unquote(proxy.password or '')}"
            yield "-Djdk.http.auth.tunneling.disabledSchemes="
    if hosts := [
        host.lstrip("*.") or "*" for host in proxies.get("no", "").replace(",", " ").split()
    ]:
        yield f"-Dhttp.nonProxyHosts={'|'.join(f'{host}|*.{host}' for host in hosts)}"
