"""Finds a Java that can run Spark."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from dkops_assets.errors import EngineError

OLDEST = 17
_REMEDY = f"Install Java {OLDEST} or 21 (such as openjdk-{OLDEST}-jre-headless), and put it on PATH or in JAVA_HOME."


class Java(NamedTuple):
    program: str
    build: str  # all that `java -version` says


def find_java() -> Java:
    """The Java that Spark's own scripts will choose."""
    home = os.environ.get("JAVA_HOME")
    program = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    if not program:
        where = f"JAVA_HOME is {home}, which holds no bin/java" if home else "there is none on PATH"
        raise EngineError(f"Spark needs Java, and {where}.\n{_REMEDY}")
    try:
        said = subprocess.run(
            [program, "-version"], capture_output=True, text=True, errors="replace", timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EngineError(
            f"Spark needs Java, and {program} does not run: {error}\n{_REMEDY}"
        ) from error
    build = said.stderr + said.stdout
    if said.returncode or not (version := re.search(r'version "(?:1\.)?(\d+)', build)):
        raise EngineError(
            f"Spark needs Java, and {program} does not run: {' '.join(build.split())[:200]}\n{_REMEDY}"
        )
    if int(version[1]) < OLDEST:
        raise EngineError(
            f"Spark needs Java {OLDEST} or later, and {program} is Java {version[1]}.\n{_REMEDY}"
        )
    return Java(program, build)
