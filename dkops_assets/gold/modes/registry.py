"""Finds the class of an output's `mode`, for Gold's planner."""

from dkops_assets.contracts.models.flow import ModeName
from dkops_assets.gold.modes.base import OutputMode
from dkops_assets.gold.modes.overwrite import Overwrite
from dkops_assets.gold.modes.slices import Slices
from dkops_assets.gold.modes.upsert import Upsert

MODES: dict[ModeName, type[OutputMode]] = {
    "overwrite": Overwrite,
    "upsert": Upsert,
    "slices": Slices,
}
