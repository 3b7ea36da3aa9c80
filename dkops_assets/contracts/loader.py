"""Turns files into models, and gathers every mistake instead of stopping at the first.

One `Loader` is passed through the whole loading of a project. A field is the path to a value in a
file, such as `("columns", 0, "type")`. A mistake is a message that starts with its field, as in
`columns.id.type: is required.`, by which its line is found.
"""

import os
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dkops_assets.contracts.documents import (
    UnreadableDocument,
    find_field_line,
    parse_document,
    read_text,
)
from dkops_assets.contracts.finding import CONTRACT, Finding, Severity
from dkops_assets.contracts.models.base import IGNORED_KEYS
from dkops_assets.contracts.placeholders import Placeholders
from dkops_assets.errors import did_you_mean

M = TypeVar("M", bound=BaseModel)
Field = tuple[str | int, ...]

# Keys that hold prose, in which an unknown placeholder is no mistake, and no variable is filled.
_PROSE_KEYS = ("comment", "description", "reason")
_MAX_DEPTH = 16
_MAX_VALUES = 200_000  # YAML aliases can make a small file expand without end
# Our words for pydantic's errors, by the error's type.
_WORDING = {
    "missing": "is required.",
    "too_short": "must not be empty.",
    "tuple_type": "must be a list.",
    "dict_type": "must hold keys and values.",
    "model_type": "must hold keys and values.",
    "string_type": (
        "must be text. In YAML, put quotes around a value that starts with a placeholder."
    ),
    "bool_parsing": "must be true or false.",
    "bool_type": "must be true or false.",
}


@dataclass
class Loader:
    """Loads the files of one project, and keeps the findings about them.

    Example:
        loader = Loader(root)
        policy = loader.load(Policy, root / "governance.yaml")  # None if it has mistakes
        print(loader.findings)

    Attributes:
        root: The project's folder.
        placeholders: The environment's values. None until the project file has been read.
        findings: All that has been reported so far.
        files: Every file that has been read.
        domain: The domain of the findings that are reported next.
        relocate: Gives the path at which a domain's folder or the policy is really read. It
            differs when the project is loaded as it was at an earlier commit.
        substitutes: The texts to read in the place of some files, which need not exist.
    """

    root: Path
    placeholders: Placeholders | None = None
    findings: list[Finding] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    domain: str | None = None
    relocate: Callable[[Path], Path] = Path
    substitutes: Mapping[Path, str] = field(default_factory=dict)

    def label(self, path: Path) -> str:
        """Return a path as messages show it: relative to the project, with forward slashes."""
        label = str(path).removeprefix(f"{self.root}{os.sep}")
        if os.path.isabs(label):
            label = os.path.relpath(path, self.root)
        return label.replace(os.sep, "/")

    def report(
        self,
        path: Path,
        message: str,
        line: int | None = None,
        entity: str | None = None,
        severity: Severity = "error",
        rule: str = CONTRACT,
    ) -> None:
        """Record one finding about a file, with any secret in its message hidden."""
        if self.placeholders:
            message = self.placeholders.secrets.redact(message)
        self.findings.append(
            Finding(self.label(path), message, rule, severity, self.domain, entity, line)
        )

    def report_all(
        self,
        path: Path,
        mistakes: Iterable[str],
        entity: str | None = None,
        within: Field = (),
        severity: Severity = "error",
    ) -> None:
        """Record a finding for each mistake, at the line of the field that the mistake names.

        Args:
            path: The file that has the mistakes.
            mistakes: Messages that each start with a dotted field and a colon.
            entity: The entity that they stop. Without one, an error stops the whole domain.
            within: The field at which the mistakes' own fields start.
            severity: The severity of them all.
        """
        for mistake in mistakes:
            steps = mistake.partition(":")[0].split(".")
            line = find_field_line(path, (*within, *steps))
            if within:
                mistake = f"{_format_field(within)}.{mistake}"
            self.report(path, mistake, line, entity, severity)

    def read_text(self, path: Path) -> str:
        """Return a file's text, or its substitute. Raise UnreadableDocument if there is none."""
        if path in self.substitutes:
            return self.substitutes[path]
        return read_text(path)

    def read(self, path: Path) -> dict[str, Any] | None:
        """Return a file's keys and values, or report why it cannot be read and return None."""
        self.files.add(path)
        try:
            return parse_document(self.read_text(path), path)
        except UnreadableDocument as error:
            self.report(path, str(error), error.line)
            return None

    def load(self, model: type[M], path: Path) -> M | None:
        """Return a file as a model, or report its mistakes and return None."""
        document = self.read(path)
        if document is None:
            return None
        return self.validate(model, document, path)

    def validate(
        self, model: type[M], document: Any, path: Path, fill: bool = True, within: Field = ()
    ) -> M | None:
        """Return a document as a model, or report its mistakes and return None.

        Args:
            model: The class to build.
            document: The keys and values that were read.
            path: The file that they come from.
            fill: Whether to fill placeholders, such as `{path.landing}`.
            within: Where the document stands in the file, if it is only a part of it.
        """
        if model.model_config.get("extra") == "ignore":
            # The other keys are the user's own, so a placeholder in them is no mistake.
            document = {key: value for key, value in document.items() if key in model.model_fields}
        cleaner = _DocumentCleaner(self.placeholders if fill else None)
        problems = cleaner.problems
        parsed = None
        try:
            parsed = model.model_validate(cleaner.clean(document, ()))
        except UnreadableDocument as error:
            problems.append(((), str(error)))
        except ValidationError as error:
            problems.extend(_list_problems(model, error))
        for steps, message in problems:
            location = (*within, *steps)
            if location:
                message = f"{_format_field(location)}: {message}"
            self.report(path, message, find_field_line(path, location))
        if problems:
            return None
        return parsed


def require_bounded(document: dict[str, Any]) -> None:
    """Raise UnreadableDocument for a document that is too deep or too large to be walked."""
    _DocumentCleaner(None, max_depth=4 * _MAX_DEPTH).clean(document, ())


@dataclass
class _DocumentCleaner:
    """Prepares a document for validation: drops the keys that say nothing, and fills placeholders.

    Attributes:
        placeholders: None leaves all text as it is written.
        max_depth: The deepest nesting that is allowed.
        problems: The field and message of each placeholder that had no value.
        value_count: How many values have been visited.
    """

    placeholders: Placeholders | None
    max_depth: int = _MAX_DEPTH
    problems: list[tuple[Field, str]] = field(default_factory=list)
    value_count: int = 0

    def clean(self, value: Any, location: Field) -> Any:
        """Return a copy of the value at a location, cleaned at every depth.

        Raises:
            UnreadableDocument: The document is too deep or too large.
        """
        if isinstance(value, str):
            return self._fill_placeholders(value, location)
        if isinstance(value, dict | list):
            self.value_count += len(value)
        if len(location) > self.max_depth or self.value_count > _MAX_VALUES:
            raise UnreadableDocument(
                f"is nested over {self.max_depth} levels deep, "
                f"or holds over {_MAX_VALUES:,} values."
            )
        if isinstance(value, dict):
            return {
                key: self.clean(inner, (*location, key))
                for key, inner in value.items()
                if not _is_dropped(key, inner, location)
            }
        if isinstance(value, list):
            return [self.clean(inner, (*location, index)) for index, inner in enumerate(value)]
        return value

    def _fill_placeholders(self, text: str, location: Field) -> str:
        """Return the text with its placeholders filled, or note the problem and leave it as is."""
        if not self.placeholders or not location:
            return text
        try:
            return self.placeholders.fill(text, lenient=location[-1] in _PROSE_KEYS)
        except ValueError as error:
            self.problems.append((location, str(error)))
            return text


def _is_dropped(key: Any, value: Any, location: Field) -> bool:
    """Tell whether an entry counts as not written: a comment key, a null or an empty `kafka`."""
    if key in IGNORED_KEYS or (key == "kafka" and value == {}):
        return True
    # Two nulls stay, for validation to refuse. Dropping a class of the policy's `access` would
    # open that class to all, and a bare NULL in `null_values` is meant as text.
    return value is None and location != ("access",) and key != "null_values"


def _format_field(location: Field) -> str:
    """Return a field as messages write it, such as `columns[0].type`."""
    text = ""
    for step in location:
        if isinstance(step, int):
            text += f"[{step}]"
        else:
            text += f".{step}"
    return text.lstrip(".")


def _list_problems(model: type[BaseModel], error: ValidationError) -> list[tuple[Field, str]]:
    """Return the field and our own message for each of pydantic's complaints."""
    problems = []
    for detail in error.errors():
        # A list whose items are all wrong is also reported as too short, which is no news.
        if detail["type"] == "too_short" and detail["input"]:
            continue
        location = tuple(step for step in detail["loc"] if step != "[key]")
        problems.append((location, _explain_error(model, detail, location)))
    return problems


def _explain_error(model: type[BaseModel], detail: Any, location: Field) -> str:
    """Return one entry of pydantic's `errors()` in words for users."""
    error_type = detail["type"]
    if error_type == "extra_forbidden":
        valid_keys = _list_keys_at(model, location[:-1])
        return f"unknown key.{did_you_mean(str(location[-1]), valid_keys)}"
    if error_type == "literal_error":
        choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
        return f'"{detail["input"]}" is not allowed.{did_you_mean(str(detail["input"]), choices)}'
    if error_type == "value_error":
        return str(detail["ctx"]["error"])
    if error_type == "too_long":
        return f"has more than {detail['ctx']['max_length']:,} entries, which is the limit."
    if error_type.startswith("date_"):
        return f'"{detail["input"]}" is not a date. Write it like 2027-06-30.'
    if error_type in _WORDING:
        return _WORDING[error_type]
    return f"{detail['msg'].replace('Input should', 'must')}."


def _list_keys_at(model: type[BaseModel], location: Field) -> list[str]:
    """Return the keys that a user may write at a location inside a model."""
    for step in location:
        fields = {info.alias or name: info for name, info in model.model_fields.items()}
        if isinstance(step, str) and step in fields:
            model = _find_model_in(fields[step].annotation) or model
    return [info.alias or name for name, info in model.model_fields.items()]


def _find_model_in(annotation: Any) -> type[BaseModel] | None:
    """Return the first model class in a type annotation, as `Column` in `tuple[Column, ...]`."""
    is_plain_class = typing.get_origin(annotation) is None and isinstance(annotation, type)
    if is_plain_class and issubclass(annotation, BaseModel):
        return typing.cast(type[BaseModel], annotation)
    for argument in typing.get_args(annotation):
        model = _find_model_in(argument)
        if model:
            return model
    return None
