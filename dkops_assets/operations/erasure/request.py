"""Checks the subject and the values that someone asks to erase. No message repeats a value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dkops_assets.contracts.models.subjects import Spelling, type_at
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.erased_rows import fits, spellings

MOST_VALUES = 100_000  # of one command


@dataclass(frozen=True)
class ErasureRequest:
    subject: str
    values: Sequence[tuple[str, str]] = field(repr=False)  # where each was given, and its text

    def spelt(self, engine: Engine) -> list[tuple[Spelling, str]]:
        """Each value as every kind of column would hold it. Raises unless all of them can be someone's."""
        known = {own.subject for columns in engine.project.subjects.values() for own in columns}
        if self.subject not in known:
            advice = (
                did_you_mean(self.subject, known)
                if known
                else ' Mark one, as in "subject": "customer".'
            )
            raise ContractError(
                f'Nothing was erased. No column identifies a "{self.subject}".{advice}'
            )
        if not 0 < len(self.values) <= MOST_VALUES:
            raise DataError(
                f"Nothing was erased. Give 1 to {MOST_VALUES:,} values, not {len(self.values):,}."
            )
        types = self._declared_types(engine)
        for place, value in self.values:
            if not value.strip():
                raise DataError(f"Nothing was erased. {place} is empty.")
            if value != value.encode(errors="replace").decode():
                raise DataError(
                    f"Nothing was erased. {place} is not valid text. Check the terminal's encoding."
                )
            if types and not any(fits(value, kind) for kind in types):
                columns = " or ".join(
                    f"{kind}, the type of {column}" for kind, column in types.items()
                )
                raise DataError(
                    f"Nothing was erased. {place} does not fit {columns}. Correct it, or leave it out."
                )
        return [pair for _, value in self.values for pair in spellings(value).items()]

    def _declared_types(self, engine: Engine) -> dict[Type, str]:
        types: dict[Type, str] = {}
        for key, entity in engine.project.graph.known.items():
            for column in (
                column for column in entity.table.columns if self.subject in column.subject_paths
            ):
                table = open_table(engine, entity.place) if column.data_type.is_bare else None
                stored = table and table.column(column.name)
                try:
                    kind = type_at(
                        stored.type if stored else column.data_type,
                        column.subject_paths[self.subject],
                    )
                except ValueError as error:
                    raise ContractError(
                        f"Nothing was erased. {key}: {column.name}.subject: {error}"
                    ) from error
                types |= {} if kind.is_bare else {kind: f"{key.entity}.{column.name}"}
        return types
