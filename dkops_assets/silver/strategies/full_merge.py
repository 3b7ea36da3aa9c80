"""One row a key: the latest."""

from dkops_assets.silver.strategies.model import Strategy, latest, live

STRATEGY = Strategy(rows=lambda shape, events: live(shape, latest(shape, events)), summary=latest)
