"""Turns files into models, gathering every mistake instead of stopping at the first."""

import os
import re
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dkops_assets.contracts.documents import Unreadable, line_of, read_document
from dkops_assets.contracts.finding import CONTRACT, Finding, Severity
from dkops_assets.contracts.models.base import IGNORED_KEYS
from dkops_assets.contracts.placeholders import Placeholders
from dkops_assets.errors import did_you_mean

M = TypeVar("M", bound=BaseModel)
Field = tuple[str | int, ...]
_PROSE = ("comment", "description", "reason")
_NULL_MATTERS = ("null_values",)
_MAX_DEPTH = 16
_MAX_VALUES = 200_000  # YAML aliases can make a small file expand without end
_WORDING = {
    "missing": "is required.",
    "too_short": "must not be empty.",
    "tuple_type": "must be a list.",
    "dict_type": "must hold keys and values.",
    "model_type": "must hold keys and values.",
    "string_type": "must be text. In YAML, put quotes around a value that starts with a placeholder.",
    "bool_parsing": "must be true or false.",
    "bool_type": "must be true or false.",
}


@dataclass
class Loader:
    root: Path
    placeholders: Placeholders | None = None
    findings: list[Finding] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    domain: str | None = None  # of the findings that are reported next
    relocate: Callable[[Path], Path] = Path  # where a domain's folder or the policy is read from
    _peeked: dict[Path, dict[str, Any]] = field(default_factory=dict)

    def label(self, path: Path) -> str:
        inside = str(path).removeprefix(f"{self.root}{os.sep}")
        return (os.path.relpath(path, self.root) if os.path.isabs(inside) else inside).replace(
            os.sep, "/"
        )

    def report(
        self,
        path: Path,
        message: str,
        line: int | None = None,
        entity: str | None = None,
        severity: Severity = "error",
        rule: str = CONTRACT,
    ) -> None:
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
        """Each mistake starts with its field and a colon."""
        for mistake in mistakes:
            line = line_of(path, (*within, *mistake.partition(":")[0].split(".")))
            self.report(
                path, f"{_dotted(within)}.{mistake}" if within else mistake, line, entity, severity
            )

    def peek(self, path: Path) -> dict[str, Any]:
        """Raises Unreadable and reports nothing. The document is kept for `read`."""
        document = self._peeked[path] = read_document(path)
        return document

    def read(self, path: Path) -> dict[str, Any] | None:
        self.files.add(path)
        try:
            return self._peeked.pop(path, None) or read_document(path)
        except Unreadable as error:
            self.report(path, str(error), error.line)
            return None

    def load(self, model: type[M], path: Path) -> M | None:
        document = self.read(path)
        return None if document is None else self.validate(model, document, path)

    def validate(
        self, model: type[M], document: Any, path: Path, fill: bool = True, within: Field = ()
    ) -> M | None:
        problems: list[tuple[Field, str]] = []
        if model.model_config.get("extra") == "ignore":
            document = {key: value for key, value in document.items() if key in model.model_fields}
        parsed = None
        try:
            filler = self.placeholders.fill if fill and self.placeholders else None
            parsed = model.model_validate(_Preparation(filler, problems).of(document, ()))
        except Unreadable as error:
            problems.append(((), str(error)))
        except ValidationError as error:
            details = error.errors()
            # A list whose items are all wrong is also reported as too short, which is no news.
            problems += [
                _explain(model, detail)
                for detail in details
                if detail["type"] != "too_short" or not detail["input"]
            ]
        for where, message in problems:
            where = (*within, *where)
            self.report(
                path, f"{_dotted(where)}: {message}" if where else message, line_of(path, where)
            )
        return None if problems else parsed


def require_bounded(document: dict[str, Any]) -> None:
    """Raises Unreadable for a document that is too deep or too large to be walked."""
    _Preparation(None, [], deepest=4 * _MAX_DEPTH).of(document, ())


@dataclass
class _Preparation:
    """Drops ignored keys and nulls, and fills placeholders. Dropping an empty `access` class would open it to all."""

    fill: Callable[[str, bool], str] | None
    problems: list[tuple[Field, str]]
    values: int = 0
    deepest: int = _MAX_DEPTH

    def of(self, value: Any, where: Field) -> Any:
        if isinstance(value, str):
            try:
                return (
                    self.fill(value, where[-1] in _PROSE)
                    if self.fill and where and "{" in value
                    else value
                )
            except ValueError as error:
                self.problems.append((where, str(error)))
                return value
        self.values += len(value) if isinstance(value, (dict, list)) else 0
        if len(where) > self.deepest or self.values > _MAX_VALUES:
            raise Unreadable(
                f"is nested over {self.deepest} levels deep, or holds over {_MAX_VALUES:,} values."
            )
        if isinstance(value, dict):
            for key, inner in value.items():
                if type(inner) is not str or "{" in inner or key in IGNORED_KEYS:
                    break
            else:  # as most columns are, and they are most of a contract
                return value
            return {
                key: inner
                if type(inner) is str and "{" not in inner
                else self.of(inner, (*where, key))
                for key, inner in value.items()
                if key not in IGNORED_KEYS
                and (inner is not None or where == ("access",) or key in _NULL_MATTERS)
                and not (key == "kafka" and inner == {})
            }
        if isinstance(value, list):
            return [self.of(inner, (*where, index)) for index, inner in enumerate(value)]
        return value


def _dotted(where: Field) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in where).lstrip(
        "."
    )


def _explain(model: type[BaseModel], detail: Any) -> tuple[Field, str]:
    where, kind = tuple(step for step in detail["loc"] if step != "[key]"), detail["type"]
    if kind == "extra_forbidden":
        return where, f"unknown key.{did_you_mean(str(where[-1]), _keys_at(model, where[:-1]))}"
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
        return (
            where,
            f'"{detail["input"]}" is not allowed.{did_you_mean(str(detail["input"]), choices)}',
        )
    if kind == "value_error":
        return where, str(detail["ctx"]["error"])
    if kind == "too_long":
        return where, f"has more than {detail['ctx']['max_length']:,} entries, which is the limit."
    if kind.startswith("date_"):
        return where, f'"{detail["input"]}" is not a date. Write it like 2027-06-30.'
    return where, _WORDING.get(kind, f"{detail['msg'].replace('Input should', 'must')}.")


def _keys_at(model: type[BaseModel], where: Field) -> list[str]:
    for step in where:
        fields = {info.alias or name: info for name, info in model.model_fields.items()}
        if isinstance(step, str) and step in fields:
            model = _model_in(fields[step].annotation) or model
    return [info.alias or name for name, info in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if (
        typing.get_origin(annotation) is None
        and isinstance(annotation, type)
        and issubclass(annotation, BaseModel)
    ):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
