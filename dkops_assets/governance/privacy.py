"""Decides which values may be quoted where nobody asked to see them.

Messages, check results and previews end up in logs, webhooks, the control table and Dagster's history, which have
other readers than the table has. Whatever builds one asks `engine.privacy`. The commands that show rows on request
(`show`, `sql` and `diff`) do not: they hide masked columns only.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from dkops_assets.contracts.models.flow import PATH_COLUMN
from dkops_assets.errors import ContractError
from dkops_assets.governance.masks import raw_columns
from dkops_assets.governance.review import Review
from dkops_assets.graph.exports import path_of
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.sql.parser import names_read
from dkops_assets.graph.technical_columns import column_names, hidden_columns

_PRIVATE_CLASSES = ("confidential", "restricted")
_VALUE_IN_PATH = r"[\w.~%-]+"  # an export percent-encodes every other character


@dataclass(frozen=True)
class Hidden:
    """The columns whose values must not be quoted. Ask with a lower-case name: `"pin" in hidden`.

    It cannot be listed, because `everything` also covers columns that no contract declares.
    """

    names: frozenset[str] = frozenset()
    everything: bool = False

    def __contains__(self, name: object) -> bool:
        return self.everything or name in self.names

    def __bool__(self) -> bool:
        return self.everything or bool(self.names)

    def __or__(self, other: "Hidden") -> "Hidden":
        return Hidden(self.names | other.names, self.everything or other.everything)

    def computed_by(self, expressions: Mapping[str, str]) -> "Hidden":
        """Return the names among these SQL expressions whose expression reads a hidden column."""
        reading = (
            name
            for name, sql in expressions.items()
            if any(read in self for read in names_read(sql))
        )
        return Hidden(frozenset(map(str.lower, reading)))


class FlowCodeError(ContractError):
    """An exception of a flow's own Python. Its text may quote the rows that the code had collected."""

    def __init__(self, where: str, error: BaseException) -> None:
        self.without_text = f"{where}: {type(error).__name__}"
        super().__init__(f"{self.without_text}: {error}")


class Privacy:
    """Answers, for the tables of one project, what may be quoted."""

    def __init__(self, review: Review) -> None:
        self.review, self._graph = review, review.graph
        self._hidden: dict[Key, Hidden] = {}

    def is_private(self, key: Key) -> bool:
        """Whether no value of a table may be quoted, because of its class or because it is about people.

        A subject's erasure could not reach a message that was sent.
        """
        rank = self.review.policy.rank(self.review.classification.get(key))
        return rank >= self._lowest_private_rank or key in self.review.project.subjects

    def hidden(self, entity: Entity) -> Hidden:
        """Return the columns of a table whose values stay out of its messages and its preview."""
        if entity.key not in self._hidden:
            self._hidden[entity.key] = Hidden(everything=True)  # the answer within a cycle
            self._hidden[entity.key] = self._find_hidden(entity)
        return self._hidden[entity.key]

    def previewed(self, entity: Entity, stored: Iterable[str]) -> list[str]:
        """Return the stored columns that a preview may show. Below a mask, an undeclared one may be an old copy."""
        hidden = self.hidden(entity)
        names = [name for name in stored if name.lower() not in hidden]
        if not self._masked_above(entity):
            return names
        return [name for name in names if entity.table.column(name)]

    def touches_hidden(self, reader: Entity | Consumer) -> bool:
        """Whether a run of this table or consumer handles any value that must not be quoted."""
        return any(self.hidden(table) for table in self._tables_around(reader))

    def touches_private(self, reader: Entity | Consumer) -> bool:
        """Whether this table, or one that it or this consumer reads, is private."""
        return any(self.is_private(table.key) for table in self._tables_around(reader))

    def without_file_names(self, reader: Entity | Consumer, text: str) -> str:
        """Return the text with each file that an export names after a hidden value given as the export's `path`."""
        if not isinstance(reader, Consumer):
            return text
        fixed_paths = {
            path_of(reader, export) for export in reader.exports if not export.path_columns
        }
        for export in reader.exports:
            source = reader.input_of(export)
            table = self._graph.known.get(source.origin) if source else None
            if table and any(name.lower() in self.hidden(table) for name in export.path_columns):
                text = _replace_paths(text, path_of(reader, export), fixed_paths)
        return text

    def _tables_around(self, reader: Entity | Consumer) -> list[Entity]:
        inputs = [self._graph.known[key] for key in reader.upstream if key in self._graph.known]
        return [reader, *inputs] if isinstance(reader, Entity) else inputs

    @cached_property
    def _lowest_private_rank(self) -> int:
        """A policy's own class is private too if it ranks above one that is."""
        policy = self.review.policy
        ranks = [
            policy.rank(name) for name in (*_PRIVATE_CLASSES, *policy.access) if policy.known(name)
        ]
        return min(ranks, default=len(policy.classifications))

    def _find_hidden(self, entity: Entity) -> Hidden:
        if self.is_private(entity.key):
            return Hidden(everything=True)
        names = hidden_columns(self._graph, entity)
        if entity.table.masked:
            names.update(raw_columns(entity))
        masked_above = self._masked_above(entity)
        if not masked_above:
            return Hidden(frozenset(names))
        lineage = self.review.lineage(entity)
        if lineage is None:  # any column may be computed from a masked one
            return Hidden(everything=True)
        free, derived = set(), set()
        for name, origin in lineage.columns.items():
            if any(self._is_hidden(key, column) for key, column in origin.sources):
                derived.add(name.lower())
            else:
                free.add(name.lower())
        untraced = (masked_above | {name.lower() for name in column_names(entity)}) - free
        return Hidden(frozenset(names | derived | untraced))

    def _masked_above(self, entity: Entity) -> set[str]:
        """Return the names of the masked columns of all the tables that an entity's rows come from."""
        if entity.key not in self._below_masks:
            return set()
        read = [*(source.origin for source in entity.inputs), *entity.source_tables]
        return {
            name
            for key in self._graph.ancestry(read)
            for name in self._graph.entities[key].table.masked
        }

    @cached_property
    def _below_masks(self) -> set[Key]:
        return self.review.reached_from(
            key for key, entity in self._graph.known.items() if entity.table.masked
        )

    def _is_hidden(self, key: Key, column: str) -> bool:
        source = self._graph.known.get(key)
        return source is not None and column.lower() in self.hidden(source)


def _replace_paths(text: str, template: str, fixed_paths: set[str]) -> str:
    """Replace by the template each path that it can give, and each folder on the way to one."""
    start, *rest = PATH_COLUMN.split(template)[::2]
    pattern = ""
    for between in reversed(rest):
        pattern = f"{_VALUE_IN_PATH}(?:{re.escape(between)}(?:{pattern})?)?"

    def replacement(found: re.Match[str]) -> str:
        is_fixed = any(text.startswith(path, found.start()) for path in (*fixed_paths, template))
        return found[0] if is_fixed else template

    return re.sub(re.escape(start) + pattern, replacement, text)
