"""The code location that `dkops dev` loads. The command names the project in DKOPS_PROJECT."""

import os

from dkops_assets.orchestration.definitions import build_definitions

defs = build_definitions(os.environ["DKOPS_PROJECT"])
