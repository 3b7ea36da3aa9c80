"""Tells a command that a person typed from one that a script, a test or CI runs.

`invocation.py` asks, because only a person's command leaves Spark running for the next one.
"""

import os
import sys

# CI systems may give their jobs a pseudo-terminal. Most set CI, and the others have their own
# variable.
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
    """Tell whether both output streams go to a terminal, and the caller is not CI or a test."""
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        return False
    for name in CI_VARIABLES:
        if os.environ.get(name, "").lower() not in ("", "0", "false"):
            return False
    if _TEST_VARIABLE in os.environ:
        return _has_test_made_the_terminal()
    return True


def _has_test_made_the_terminal() -> bool:
    """Tell whether the running test opened this terminal itself, in order to play a person.

    A test that only passes on pytest's own terminal, as under `pytest -s`, is not a person.
    """
    import psutil

    terminal = os.ttyname(sys.stderr.fileno())
    this_process = psutil.Process()
    try:
        for process in (this_process, *this_process.parents()):
            # psutil gives the environment that a process started with. Pytest sets the variable
            # after its start, so the nearest process without it is pytest.
            is_pytest = _TEST_VARIABLE not in process.environ()
            if is_pytest:
                return process.terminal() != terminal
    except psutil.Error:  # The process has ended, or is another user's.
        return False
    return False
