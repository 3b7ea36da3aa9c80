"""Loads each table contract once, however many flows name it, while the graph is built."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.table import TableContract
from dkops_assets.contracts.names import TIERS
from dkops_assets.contracts.settings import resolve_path
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import (
    Domain,
)


@dataclass(frozen=True)
class TableFile:
    """A table contract's file, loaded.

    Attributes:
        domain: The domain that first loaded the file.
        contract: None if the file has mistakes, which are already reported.
        tier: The tier that the file itself suggests. It counts only if no flow writes the table.
    """

    domain: Domain
    contract: TableContract | None
    tier: str | None


class TableFiles:
    """The table contracts that have been loaded so far.

    Attributes:
        by_path: Each loaded file.
        claimed: The files that some flow names as its table, even a broken or disabled flow.
        of_disabled_flows: The files outside `tables/` that only disabled flows name.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.by_path: dict[Path, TableFile] = {}
        self.claimed: set[Path] = set()
        self.of_disabled_flows: set[Path] = set()

    def load(self, domain: Domain, file: Path) -> TableContract | None:
        """Return a table contract, or None if it has mistakes. These are reported only once."""
        if file in self.by_path:
            return self.by_path[file].contract
        contract = None
        tier = None
        document = self._loader.read(file)
        if document is not None:
            contract = self._loader.validate(TableContract, document, file)
            if contract:
                tier = _guess_tier(contract, document, file)
        self.by_path[file] = TableFile(domain, contract, tier)
        return contract

    def load_referenced(
        self, domain: Domain, flow_file: Path, field: str, written_path: str
    ) -> Path | None:
        """Load the table contract that a flow names, and report it if there is no such file.

        Args:
            domain: The flow's domain.
            flow_file: The flow's contract.
            field: The key in that contract which holds the path.
            written_path: The key's value.

        Returns:
            The table contract's path, or None if it is missing or has mistakes.
        """
        table_file = resolve_beside(flow_file, written_path)
        is_known = table_file in self.by_path or table_file in self._loader.substitutes
        if not is_known and not table_file.is_file():
            choices = [os.path.relpath(path, flow_file.parent) for path in self.by_path]
            hint = did_you_mean(written_path, choices)
            self._loader.report_all(flow_file, [f'{field}: "{written_path}" does not exist.{hint}'])
            return None
        if not self.load(domain, table_file):
            return None
        return table_file

    def load_for_disabled_flow(
        self, domain: Domain, flow_file: Path, written_path: str
    ) -> Path | None:
        """Load the table contract that a disabled flow names, and return its path if it is valid.

        Nothing is reported, since a disabled flow's mistakes must not stop the project.
        """
        table_file = resolve_beside(flow_file, written_path)
        if table_file not in self.by_path and table_file.is_file():
            earlier_findings = len(self._loader.findings)
            if self.load(domain, table_file):
                self.of_disabled_flows.add(table_file)
            del self._loader.findings[earlier_findings:]
        if table_file in self.by_path and self.by_path[table_file].contract:
            return table_file
        return None


def resolve_beside(contract_file: Path, written_path: str) -> Path:
    """Return the absolute form of a path that is written relative to a contract's file."""
    return Path(resolve_path(written_path, contract_file.parent))


def _guess_tier(contract: TableContract, document: dict[str, Any], file: Path) -> str | None:
    """Return the tier that `properties.layer`, the catalog's placeholder or the folder names."""
    hints = [contract.properties.get("layer", "").lower()]
    placeholder = re.fullmatch(r"\{catalog\.(\w+)\}", str(document.get("catalog")))
    if placeholder:
        hints.append(placeholder[1])
    hints.append(file.parent.name)
    return next((hint for hint in hints if hint in TIERS), None)
