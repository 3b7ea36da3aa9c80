"""Says where a reader finds an entity's table and state.

Usually that is where the entity's contract puts them. A scratch build, as for `dkops diff X@new`,
redirects an entity to a copy, and an environment with `defer_to` reads most tables in another one.
Whatever reads a table therefore asks `Project.reference_to`, `Project.reference_to_input` or
`Project.locate`, and works out no path by itself.
"""

from dataclasses import dataclass

from dkops_assets.contracts.settings import Settings
from dkops_assets.graph.model import Entity, Key, Place


@dataclass(frozen=True)
class TableReference:
    """Where one table is read.

    Attributes:
        key: The entity that the table stands for.
        place: Where the rows are.
        format: `delta`, or the format of files that another tool writes.
        quarantine: Where its rejected records are. None for a table that no contract describes.
        state_folder: Where its state and ledger are. None if only the rows may be relied on.
        is_read_only: This project must write nothing for the table, not even a lock.
        deferred_to: The other environment whose table this is, if the entity is deferred.
        view: The view that is evaluated to read the rows. `place` is then never opened.
    """

    key: Key
    place: Place
    format: str = "delta"
    quarantine: Place | None = None
    state_folder: str | None = None
    is_read_only: bool = True
    deferred_to: str | None = None
    view: Entity | None = None


def state_folder_of(settings: Settings, key: Key) -> str:
    """Return the folder with an entity's state, staged files and stream checkpoint."""
    return f"{settings.path('checkpoint')}/{key.domain}/{key.entity}"
