"""The errors that a user can cause or mend.

Each message names the place, the cause and the way out.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

LONGEST_SAMPLE = 300  # The characters of a value or record that a message shows.
_MOST_CHOICES_LISTED = 20


class DkopsError(Exception):
    """Base of every error that is shown without a traceback.

    Attributes:
        checks: The results of the checks behind a refused write. Empty for other errors.
    """

    def __init__(self, message: str, checks: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.checks = list(checks)


class ContractError(DkopsError):
    """A definition is wrong: a contract, the project file, the policy or a flow's code."""


class SchemaError(DkopsError):
    """A frame or a stored table has the wrong shape for its contract."""


class DataError(DkopsError):
    """Rows or files break the contract."""


class StateError(DkopsError):
    """A table and its bookkeeping disagree, and a person must choose the repair."""


class OwnershipError(StateError):
    """A table belongs to another environment."""


class EngineError(DkopsError):
    """Java, Spark, a broker or storage is missing, unreachable or failed."""


class QueryError(EngineError):
    """Spark refused a query, or a value in its rows. Another attempt would fail in the same way."""


def is_outage(error: BaseException) -> bool:
    """Tell whether an error comes from Spark or the storage, and says nothing of rows or code."""
    return isinstance(error, EngineError | OSError) and not isinstance(error, QueryError)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a hint to append to a message about an unknown name. It starts with a space.

    The hint names the nearest choice, as in ' Did you mean "format"?'. If none is near, it lists
    the choices when they are few, and is otherwise empty.

    Args:
        word: What the user wrote. Its case does not matter.
        choices: The valid names.
    """
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f' Did you mean "{by_lower_case[nearest[0]]}"?'
    if 0 < len(by_lower_case) <= _MOST_CHOICES_LISTED:
        return f" Choose from: {', '.join(by_lower_case.values())}."
    return ""
