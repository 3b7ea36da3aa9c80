"""What a write to a table and the publishing of a consumer's files have in common."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from datetime import UTC, datetime

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import Outcome


class Run(ABC):
    def __init__(
        self, engine: Engine, subject: Entity | Consumer, options: RunOptions, dry_run: bool = False
    ) -> None:
        self.engine, self.subject, self.options, self.dry_run = engine, subject, options, dry_run
        self.outcome, self.started_at = Outcome(), datetime.now(UTC)
        self.failure: Exception | None = None  # behind the outcome's error

    @abstractmethod
    def opened(self) -> AbstractContextManager[None]:
        """Holds the lock."""
