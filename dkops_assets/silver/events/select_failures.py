"""Names the `select` column that made Spark fail, which Spark's own error does not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dkops_assets.engine.failures import is_engine_failure
from dkops_assets.errors import EngineError
from dkops_assets.silver.events.selection import SelectFailure


class _SelectError(EngineError):
    """An error that already names its column, so that no other source is searched for the cause."""


@contextmanager
def blame_select_column(
    entity_name: str, find_failure: Callable[[], SelectFailure | None]
) -> Iterator[None]:
    """Replace an error of Spark's in the block with one that names the `select` column at fault.

    Args:
        find_failure: Searches for that column. It is called only after Spark has failed. If it
            finds none, the error stays as it is.
    """
    try:
        yield
    except _SelectError:
        raise
    except Exception as error:
        if not (isinstance(error, EngineError) or is_engine_failure(error)):
            raise
        failure = find_failure()
        if not failure:
            raise
        raise _SelectError(
            f"{entity_name}: the table was not written.\n"
            f"  select.{failure.column}: {failure.error}\n"
            'Change that expression, or keep such rows from it with "filter".'
        ) from error
