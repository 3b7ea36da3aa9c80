"""A class-data archive, from which the JVM maps Spark's classes instead of parsing them from its jars.

Each JVM lists the classes that it loads. Once it has ended, `java -Xshare:dump` turns the list into an archive, in the
background and without starting Spark. Java checks an archive before it uses it, and does without one that is missing,
stale or damaged.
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

from dkops_assets.engine.conf import java_option
from dkops_assets.engine.jvm.jars import cache_folder, spark_home
from dkops_assets.engine.jvm.java import find_java

_OWN_CHOICE = ("-Xshare", "SharedArchiveFile", "ArchiveClassesAtExit", "DumpLoadedClassList")
_REWRITE_CLASSES = (
    "-javaagent",
    "-agentlib",
    "-agentpath",
    "FlightRecord",
)  # Java 17 can crash on an archived one
_OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "SPARK_SUBMIT_OPTS")
_KEPT = 3  # archives, of about 200 MB each
_GROWTH = 1.15  # a run that loads this many times the archive's classes replaces it
_RETRY_SECONDS = 86_400


@dataclass(frozen=True)
class ClassArchive:
    folder: Path
    java: str

    @property
    def file(self) -> Path:
        return self.folder / "classes.jsa"

    def options(self, loaded: Path) -> str:
        """For a JVM that uses the archive, and lists its classes in `loaded`."""
        options = [f"-XX:DumpLoadedClassList={loaded}"]
        if self.file.exists():  # naming one that is not there would turn off Java's own
            options += [f"-XX:SharedArchiveFile={self.file}", "-XX:+VerifySharedSpaces"]
        return " ".join(map(java_option, options))

    def refresh(self, loaded: Path, class_path: str, was_shared: bool) -> None:
        """Starts a build if one is due, and does not wait for it."""
        listed = self.folder / "classes.txt"
        if listed.exists():
            self.folder.touch()  # the most recently used are kept
            has_grown = loaded.stat().st_size > _GROWTH * listed.stat().st_size
            # If Java refuses every archive, as it does with some options, building one on each run would be waste.
            may_retry = time.time() - listed.stat().st_mtime > _RETRY_SECONDS
            if not (has_grown or (may_retry and not (was_shared and self.file.exists()))):
                return
        with (_parent() / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return  # one is being built; a later run sees whether that was enough
            self.folder.mkdir(exist_ok=True)
            for old in sorted(_parent().glob("*/"), key=lambda folder: folder.stat().st_mtime)[
                :-_KEPT
            ]:
                shutil.rmtree(old)
            shutil.copyfile(loaded, listed)
            command = [self.java, "-Xshare:dump", "-Xlog:cds=error", "-cp", class_path]
            command += [f"-XX:SharedClassListFile={listed}", f"-XX:SharedArchiveFile={self.file}"]
            with (self.folder / "build.log").open("w") as log:
                # The shell ends at once. Its child holds the lock until the archive is written.
                subprocess.run(
                    ["sh", "-c", 'nice -n 19 "$@" &', "sh", *command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                    check=True,
                )


def archive_for(conf: dict[str, str]) -> ClassArchive | None:
    """One for each Java and set of jars. None if the user's options rule it out, or the cache cannot be written."""
    given = [value for key, value in conf.items() if key.endswith("JavaOptions")]
    options = " ".join([*given, *(os.environ.get(name, "") for name in _OPTION_VARIABLES)])
    if any(word in options for word in (*_OWN_CHOICE, *_REWRITE_CLASSES)) or not os.access(
        cache_folder(), os.W_OK
    ):
        return None
    extra = map(Path, filter(None, conf.get("spark.driver.extraClassPath", "").split(os.pathsep)))
    jars = [
        (jar, jar.stat()) for jar in (*extra, *sorted(spark_home().glob("jars/*"))) if jar.exists()
    ]
    java = find_java()
    identity = repr([java, [(str(jar), status.st_size, status.st_mtime) for jar, status in jars]])
    _parent().mkdir(exist_ok=True)
    if not os.access(_parent(), os.W_OK):
        return None
    return ClassArchive(
        _parent() / hashlib.sha256(identity.encode()).hexdigest()[:16], java.program
    )


@contextmanager
def no_build() -> Iterator[None]:
    """Waits until no archive is being built, and keeps it so."""
    _parent().mkdir(parents=True, exist_ok=True)
    with (_parent() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _parent() -> Path:
    return cache_folder() / "classes"
