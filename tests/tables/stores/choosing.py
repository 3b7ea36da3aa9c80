"""Makes a test's reads and writes use one store, or both by turns."""

import random

from dkops_assets.tables import snapshot
from dkops_assets.tables.files.data_files import bypasses_delta_spark
from dkops_assets.tables.stores import eligibility

STORES = ("auto", "spark", "alternating")
_SHARE = {"auto": 1, "spark": 0, "alternating": 0.7}  # a write may ask twice


def use_stores(patch, stores, seed=0):
    rng, share = random.Random(seed), _SHARE[stores]
    for module in (snapshot, eligibility):
        patch.setattr(
            module,
            "bypasses_delta_spark",
            lambda *of: rng.random() < share and bypasses_delta_spark(*of),
        )
