"""What a store does, and which of the two does it."""

from __future__ import annotations

from typing import Protocol

from dkops_assets.engine.session import Engine
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.stores import eligibility
from dkops_assets.tables.stores.delta_spark import DeltaSparkStore
from dkops_assets.tables.stores.deltalake_store import DeltalakeStore
from dkops_assets.tables.write import Transaction, Write


class Store(Protocol):
    name: str

    def create(self, engine: Engine, layout: Layout, step: Step) -> None: ...

    def write(self, table: Snapshot, write: Write, transaction: Transaction | None) -> int | None:
        """One commit, or none if nothing changes. Returns the number of rows that a merge changed."""


def store_to_create(engine: Engine, layout: Layout) -> Store:
    return DeltalakeStore() if eligibility.can_create(engine, layout) else DeltaSparkStore()


def store_to_write(table: Snapshot, write: Write) -> Store:
    return DeltalakeStore() if eligibility.can_write(table, write) else DeltaSparkStore()
