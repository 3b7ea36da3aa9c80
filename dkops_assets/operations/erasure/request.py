"""Validates what `dkops erase` is asked to erase. No message here repeats a value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dkops_assets.contracts.models.subjects import Spelling, find_field_type
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.erased_rows import fits_type, list_spellings

MOST_VALUES = 100_000  # in one command


@dataclass(frozen=True)
class ErasureRequest:
    """The people whom one command erases.

    Attributes:
        subject: Their kind, such as "customer".
        values: For each value that identifies one, where the user gave it, and its text. Messages
            name that place instead of the value.
    """

    subject: str
    values: Sequence[tuple[str, str]] = field(repr=False)

    def spell_values(self, engine: Engine) -> list[tuple[Spelling, str]]:
        """Validate the request, and return each value as every kind of column would hold it.

        Raises:
            ContractError: No column identifies this kind of subject.
            DataError: There are no values or too many, or one of them can be nobody's.
        """
        self._require_known_subject(engine)
        if not 0 < len(self.values) <= MOST_VALUES:
            raise DataError(
                f"Nothing was erased. Give 1 to {MOST_VALUES:,} values, not {len(self.values):,}."
            )
        column_types = self._find_column_types(engine)
        for place, value in self.values:
            _require_possible_value(place, value, column_types)
        spelt_values: list[tuple[Spelling, str]] = []
        for _, value in self.values:
            spelt_values.extend(list_spellings(value).items())
        return spelt_values

    def _require_known_subject(self, engine: Engine) -> None:
        """Raise ContractError unless some column is marked as identifying this kind of subject."""
        known_subjects: set[str] = set()
        for columns in engine.project.subjects.values():
            known_subjects.update(column.subject for column in columns)
        if self.subject in known_subjects:
            return
        if known_subjects:
            advice = did_you_mean(self.subject, known_subjects)
        else:
            advice = ' Mark one, as in "subject": "customer".'
        raise ContractError(f'Nothing was erased. No column identifies a "{self.subject}".{advice}')

    def _find_column_types(self, engine: Engine) -> dict[Type, str]:
        """Return each type in which a contract holds the subject, with one such column's name."""
        column_types: dict[Type, str] = {}
        for key, entity in engine.project.graph.known.items():
            for column in entity.table.columns:
                if self.subject not in column.subject_paths:
                    continue
                column_type = column.data_type
                if column_type.is_bare:  # such as STRUCT with no fields: the table knows more
                    table = open_table(engine, entity.place)
                    stored_column = table.column(column.name) if table else None
                    if stored_column:
                        column_type = stored_column.type
                try:
                    subject_type = find_field_type(column_type, column.subject_paths[self.subject])
                except ValueError as error:
                    raise ContractError(
                        f"Nothing was erased. {key}: {column.name}.subject: {error}"
                    ) from error
                if not subject_type.is_bare:
                    column_types[subject_type] = f"{key.entity}.{column.name}"
        return column_types


def _require_possible_value(place: str, value: str, column_types: dict[Type, str]) -> None:
    """Raise DataError if a value is empty, is not valid text, or fits none of the columns' types.

    Args:
        place: Where the user gave the value.
        column_types: The types that hold the subject, each with the name of such a column.
    """
    if not value.strip():
        raise DataError(f"Nothing was erased. {place} is empty.")
    # Bytes that the terminal's encoding could not decode arrive as surrogates, which become "?".
    if value != value.encode(errors="replace").decode():
        raise DataError(
            f"Nothing was erased. {place} is not valid text. Check the terminal's encoding."
        )
    if column_types and not any(fits_type(value, column_type) for column_type in column_types):
        expected = " or ".join(
            f"{column_type}, the type of {column}" for column_type, column in column_types.items()
        )
        raise DataError(
            f"Nothing was erased. {place} does not fit {expected}. Correct it, or leave it out."
        )
