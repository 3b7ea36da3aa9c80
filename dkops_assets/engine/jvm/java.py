"""Finds a Java that can run Spark, so that a missing one gets a clear message before any start."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from dkops_assets.errors import EngineError

_OLDEST_VERSION = 17
_REMEDY = (
    f"Install Java {_OLDEST_VERSION} or 21 (such as openjdk-{_OLDEST_VERSION}-jre-headless), "
    "and put it on PATH or in JAVA_HOME."
)


class Java(NamedTuple):
    """An installed Java."""

    program: str  # the path of `java`
    build: str  # all that `java -version` prints


def find_java() -> Java:
    """Return the Java that Spark's own scripts will choose: that of JAVA_HOME, or else of PATH.

    Raises:
        EngineError: It is missing, does not run, or is too old.
    """
    program = _find_program()
    try:
        result = subprocess.run(
            [program, "-version"], capture_output=True, text=True, errors="replace", timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EngineError(
            f"Spark needs Java, and {program} does not run: {error}\n{_REMEDY}"
        ) from error
    build = result.stderr + result.stdout
    version = re.search(r'version "(?:1\.)?(\d+)', build)  # Java 8 calls itself 1.8
    if result.returncode or not version:
        output = " ".join(build.split())[:200]
        raise EngineError(f"Spark needs Java, and {program} does not run: {output}\n{_REMEDY}")
    if int(version[1]) < _OLDEST_VERSION:
        raise EngineError(
            f"Spark needs Java {_OLDEST_VERSION} or later, and {program} is Java {version[1]}.\n"
            f"{_REMEDY}"
        )
    return Java(program, build)


def _find_program() -> str:
    """Return the path of `java`. If JAVA_HOME is set, PATH is not searched."""
    home = os.environ.get("JAVA_HOME")
    if home:
        program = shutil.which("java", path=str(Path(home, "bin")))
        problem = f"JAVA_HOME is {home}, which holds no bin/java"
    else:
        program = shutil.which("java")
        problem = "there is none on PATH"
    if not program:
        raise EngineError(f"Spark needs Java, and {problem}.\n{_REMEDY}")
    return program
