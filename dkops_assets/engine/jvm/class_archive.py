"""Keeps a class-data archive, from which a JVM maps Spark's classes instead of parsing its jars.

`process.py` has each JVM write a *class list* of what it loads. Once the JVM has ended,
`java -Xshare:dump` turns that list into an archive, in the background and without starting Spark.
Java checks an archive before using it, and does without one that is missing, stale or damaged.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dkops_assets.engine.conf import quote_java_option
from dkops_assets.engine.jvm.jars import cache_folder, spark_home
from dkops_assets.engine.jvm.java import find_java

# With one of these options, the user has taken charge of class sharing.
_SHARING_OPTIONS = ("-Xshare", "SharedArchiveFile", "ArchiveClassesAtExit", "DumpLoadedClassList")
# These options rewrite classes, and Java 17 can crash when it rewrites an archived one.
_REWRITING_OPTIONS = ("-javaagent", "-agentlib", "-agentpath", "FlightRecord")
_OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "SPARK_SUBMIT_OPTS")
_ARCHIVES_KEPT = 3  # of about 200 MB each
_GROWTH_FACTOR = 1.15  # a run that loads this many times the archive's classes replaces it
_RETRY_SECONDS = 86_400


@dataclass(frozen=True)
class ClassArchive:
    """The archive for one Java and one set of jars. It may not have been built yet.

    Attributes:
        folder: Holds the archive, the class list that it was built from, and the build's log.
        java: The path of the `java` that builds and uses it.
    """

    folder: Path
    java: str

    @property
    def file(self) -> Path:
        return self.folder / "classes.jsa"

    @property
    def _archived_list(self) -> Path:
        return self.folder / "classes.txt"

    def format_options(self, class_list: Path) -> str:
        """Return the options of a JVM that uses the archive, and writes its own `class_list`."""
        options = [f"-XX:DumpLoadedClassList={class_list}"]
        if self.file.exists():  # naming one that is not there would turn off Java's own
            options += [f"-XX:SharedArchiveFile={self.file}", "-XX:+VerifySharedSpaces"]
        return " ".join(map(quote_java_option, options))

    def refresh(self, class_list: Path, class_path: str, was_shared: bool) -> None:
        """Start to build the archive if that is due, after a JVM has ended. Do not wait for it.

        Args:
            class_list: The list that the JVM wrote.
            class_path: The JVM's class path.
            was_shared: Whether the JVM accepted an archive.
        """
        if self._archived_list.exists():
            self.folder.touch()  # the most recently used archives are kept
            if not self._is_rebuild_due(class_list, was_shared):
                return
        with (_archives_folder() / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return  # one is being built; a later run sees whether that was enough
            self.folder.mkdir(exist_ok=True)
            _remove_least_used_archives()
            shutil.copyfile(class_list, self._archived_list)
            self._start_build(class_path, lock.fileno())

    def _is_rebuild_due(self, class_list: Path, was_shared: bool) -> bool:
        """Tell whether a JVM loaded many more classes than the archive has, or could not use it.

        An archive that is missing or was refused is built again at most once a day. The arguments
        are those of `refresh`.
        """
        archived = self._archived_list.stat()
        if class_list.stat().st_size > _GROWTH_FACTOR * archived.st_size:
            return True
        if was_shared and self.file.exists():
            return False
        # With some options Java refuses every archive, so building one on each run would be waste.
        return time.time() - archived.st_mtime > _RETRY_SECONDS

    def _start_build(self, class_path: str, lock_descriptor: int) -> None:
        """Start the process that writes the archive. It holds the lock until it ends."""
        command = [
            self.java,
            "-Xshare:dump",
            "-Xlog:cds=error",
            "-cp",
            class_path,
            f"-XX:SharedClassListFile={self._archived_list}",
            f"-XX:SharedArchiveFile={self.file}",
        ]
        with (self.folder / "build.log").open("w") as log:
            # The shell ends at once, and leaves its child running.
            subprocess.run(
                ["sh", "-c", 'nice -n 19 "$@" &', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                pass_fds=[lock_descriptor],
                start_new_session=True,
                check=True,
            )


def choose_archive(conf: dict[str, str]) -> ClassArchive | None:
    """Return the archive for the Java and the jars that a Spark with these settings would use.

    Returns:
        None if the user's Java options rule an archive out, or the cache cannot be written.
    """
    if _has_conflicting_options(conf) or not os.access(cache_folder(), os.W_OK):
        return None
    extra_class_path = conf.get("spark.driver.extraClassPath", "").split(os.pathsep)
    jars = [Path(entry) for entry in extra_class_path if entry]
    jars += sorted(spark_home().glob("jars/*"))
    jar_versions = []
    for jar in jars:
        if jar.exists():
            status = jar.stat()
            jar_versions.append((str(jar), status.st_size, status.st_mtime))
    java = find_java()
    digest = hashlib.sha256(repr([java, jar_versions]).encode()).hexdigest()
    _archives_folder().mkdir(exist_ok=True)
    if not os.access(_archives_folder(), os.W_OK):
        return None
    return ClassArchive(_archives_folder() / digest[:16], java.program)


def _has_conflicting_options(conf: dict[str, str]) -> bool:
    """Tell whether Spark's settings or a variable give Java an option that rules an archive out."""
    options = [value for key, value in conf.items() if key.endswith("JavaOptions")]
    options += [os.environ.get(name, "") for name in _OPTION_VARIABLES]
    all_options = " ".join(options)
    return any(option in all_options for option in (*_SHARING_OPTIONS, *_REWRITING_OPTIONS))


def _remove_least_used_archives() -> None:
    oldest_first = sorted(_archives_folder().glob("*/"), key=lambda folder: folder.stat().st_mtime)
    for folder in oldest_first[:-_ARCHIVES_KEPT]:
        shutil.rmtree(folder)


@contextmanager
def block_archive_builds() -> Iterator[None]:
    """Wait until no archive is being built, and let no build start during the block."""
    _archives_folder().mkdir(parents=True, exist_ok=True)
    with (_archives_folder() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _archives_folder() -> Path:
    return cache_folder() / "classes"
