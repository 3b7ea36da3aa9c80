"""The names that some files still import from here, until they import them from `moves/`."""

from dkops_assets.state.moves.detection import *  # noqa: F403
from dkops_assets.state.moves.stored_tables import *  # noqa: F403
