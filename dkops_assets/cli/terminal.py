"""Tells a command that a person typed from one that a script, a test or CI runs. Only the first leaves Spark warm."""

import os
import sys

# CI systems may give their jobs a pseudo-terminal. Most set the first variable, and the others have their own.
CI_VARIABLES = (
    "CI",
    "CONTINUOUS_INTEGRATION",
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "JENKINS_URL",
    "TF_BUILD",
    "TEAMCITY_VERSION",
    "CODEBUILD_BUILD_ID",
    "bamboo_buildKey",
)
_TEST_VARIABLE = "PYTEST_CURRENT_TEST"


def is_persons_terminal() -> bool:
    """Return whether both output streams go to a terminal, and neither CI nor a test is the caller."""
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        return False
    if any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in CI_VARIABLES):
        return False
    return _TEST_VARIABLE not in os.environ or _has_test_made_the_terminal()


def _has_test_made_the_terminal() -> bool:
    """Tell a test that plays a person on a terminal of its own from one that passes on pytest's, as under `-s`."""
    import psutil

    terminal = os.ttyname(sys.stderr.fileno())
    this_process = psutil.Process()
    try:
        for process in (this_process, *this_process.parents()):
            if (
                _TEST_VARIABLE not in process.environ()
            ):  # that is the environment it started with, so this is pytest
                return process.terminal() != terminal
    except psutil.Error:  # the process has ended, or is another user's
        return False
    return False
