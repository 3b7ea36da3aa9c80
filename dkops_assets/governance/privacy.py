"""Decides which values may be quoted where nobody asked to see them.

Messages, check results and previews end up in logs, webhooks, the control table and Dagster's
history, which have other readers than the table has. Whatever builds one asks `engine.privacy`.
The commands that show rows on request (`show`, `sql` and `diff`) do not: they hide masked columns
only.

A table is private if none of its values may be quoted. A column is hidden if its table is private,
or if it may hold a masked value or one that is computed from a masked value.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from dkops_assets.contracts.models.flow import PATH_COLUMN
from dkops_assets.errors import ContractError
from dkops_assets.governance.broken_flows import BrokenFlows
from dkops_assets.governance.masks import list_raw_columns
from dkops_assets.governance.review import Review
from dkops_assets.graph.exports import resolve_export_path
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.graph.technical_columns import column_names, hidden_columns

_PRIVATE_CLASSES = ("confidential", "restricted")
_VALUE_IN_PATH = r"[\w.~%-]+"  # an export percent-encodes every other character


@dataclass(frozen=True)
class HiddenColumns:
    """The columns whose values must not be quoted. Ask with a lower-case name: `"pin" in hidden`.

    The columns cannot be listed, because `everything` also covers those that no contract declares.
    """

    names: frozenset[str] = frozenset()
    everything: bool = False

    def __contains__(self, name: object) -> bool:
        return self.everything or name in self.names

    def __bool__(self) -> bool:
        return self.everything or bool(self.names)

    def __or__(self, other: "HiddenColumns") -> "HiddenColumns":
        return HiddenColumns(self.names | other.names, self.everything or other.everything)

    def computed_by(self, expressions: Mapping[str, str]) -> "HiddenColumns":
        """Return the computed columns that read a hidden column, and so must be hidden too.

        The result holds only those columns. Join it with `|` to keep the ones that were hidden
        before.

        Args:
            expressions: The SQL of each computed column, by the column's name.
        """
        names = set()
        for name, sql in expressions.items():
            if any(column in self for column in find_column_names(sql)):
                names.add(name.lower())
        return HiddenColumns(frozenset(names))


class FlowCodeError(ContractError):
    """An exception in a flow's own Python, whose text may quote the rows that it had collected.

    `without_text` names only the place and the exception's class, and so is always safe to show.
    """

    def __init__(self, where: str, error: BaseException) -> None:
        self.without_text = f"{where}: {type(error).__name__}"
        super().__init__(f"{self.without_text}: {error}")


class Privacy:
    """Answers, for the tables of one project, what may be quoted.

    Args:
        also_private: Tables that count as private, whatever today's contracts say.
    """

    def __init__(self, review: Review, also_private: Collection[Key] = ()) -> None:
        self.review = review
        self._also_private = also_private
        self._graph = review.graph
        self._broken_flows = BrokenFlows(review)
        self._hidden_by_table: dict[Key, HiddenColumns] = {}
        self._also_hidden: dict[Key, HiddenColumns] = {}

    def is_private(self, key: Key) -> bool:
        """Tell whether no value of a table may be quoted.

        That is so if its class is sensitive, or if it holds data of people who can be erased, since
        an erasure could not reach a message that was sent. While a contract or a flow is broken,
        that may be true of a table which is not known to hold such data.
        """
        if key in self._also_private or key in self.review.project.subjects:
            return True
        if self.review.unreadable.may_hide_subjects or self._broken_flows.may_hide_subject(key):
            return True
        return self.has_sensitive_class(key)

    def has_sensitive_class(self, key: Key) -> bool:
        """Tell whether a table is `confidential`, in a class that `access` limits, or stricter."""
        rank = self.review.policy.rank(self.review.classification.get(key))
        return rank >= self._lowest_private_rank

    def hidden(self, entity: Entity) -> HiddenColumns:
        """Return the columns of a table whose values stay out of its messages and its preview."""
        if entity.key not in self._hidden_by_table:
            # This is the answer if a cycle leads back here.
            self._hidden_by_table[entity.key] = HiddenColumns(everything=True)
            self._hidden_by_table[entity.key] = self._find_hidden(entity)
        also_hidden = self._also_hidden.get(entity.key, HiddenColumns())
        return self._hidden_by_table[entity.key] | also_hidden

    def hide_also(self, key: Key, names: Iterable[str]) -> None:
        """Hide these lower-case columns of a table too, which only its stored state knows of."""
        self._also_hidden[key] = HiddenColumns(frozenset(names))

    def select_preview_columns(self, entity: Entity, stored: Iterable[str]) -> list[str]:
        """Return the columns of a table that a preview may show.

        Downstream of a mask, only declared columns are shown, since a stored column that is no
        longer declared may be an old, unmasked copy.

        Args:
            entity: The table.
            stored: The names of the columns that the stored table has.
        """
        hidden = self.hidden(entity)
        names = [name for name in stored if name.lower() not in hidden]
        if not self._find_masked_upstream(entity):
            return names
        return [name for name in names if entity.table.column(name)]

    def touches_hidden(self, reader: Entity | Consumer) -> bool:
        """Tell whether a run of a table or consumer handles any value that must not be quoted.

        If so, callers withhold texts that they cannot screen, such as Spark's own error messages.
        """
        return any(self.hidden(table) for table in self._graph.list_tables_touched(reader))

    def touches_private(self, reader: Entity | Consumer) -> bool:
        """Tell whether a run of a table or consumer reads or writes a private table."""
        return any(self.is_private(table.key) for table in self._graph.list_tables_touched(reader))

    def redact_export_paths(self, reader: Entity | Consumer, text: str) -> str:
        """Return a message without the names of exported files that would reveal hidden values.

        An export with the path `out/{column.email}.csv` names its files after its values. Each such
        name in the text is replaced by the path as the contract writes it.
        """
        if not isinstance(reader, Consumer):
            return text
        fixed_paths = {
            resolve_export_path(reader, export)
            for export in reader.exports
            if not export.path_columns
        }
        for export in reader.exports:
            source = reader.find_exported_input(export)
            if not source or source.origin not in self._graph.known:
                continue
            table = self._graph.known[source.origin]
            if any(name.lower() in self.hidden(table) for name in export.path_columns):
                text = _replace_paths(text, resolve_export_path(reader, export), fixed_paths)
        return text

    @cached_property
    def _lowest_private_rank(self) -> int:
        """The rank from which a class is private.

        That is the lowest of `confidential`, `restricted` and the classes that `access` limits.

        If the policy has none of them, the rank lies above every class, so that no class is
        private.
        """
        policy = self.review.policy
        private_classes = (*_PRIVATE_CLASSES, *policy.access)
        ranks = [policy.rank(name) for name in private_classes if policy.find_classification(name)]
        return min(ranks, default=len(policy.classifications))

    def _find_hidden(self, entity: Entity) -> HiddenColumns:
        """Work out a table's hidden columns from its class, its masks and those upstream."""
        if self.is_private(entity.key):
            return HiddenColumns(everything=True)
        names = hidden_columns(self._graph, entity)
        if entity.table.masked:
            names.update(list_raw_columns(entity))
            names.update(_list_columns_overlapping_masks(entity))
        masked_upstream = self._find_masked_upstream(entity)
        if not masked_upstream:
            return HiddenColumns(frozenset(names))
        lineage = self.review.trace_lineage(entity)
        if lineage is None:  # any column may be computed from a masked one
            return HiddenColumns(everything=True)
        proven_safe = set()
        for name, origin in lineage.columns.items():
            if any(self._is_hidden(key, column) for key, column in origin.sources):
                names.add(name.lower())
            else:
                proven_safe.add(name.lower())
        # A column that the lineage does not explain is hidden too.
        possible_names = masked_upstream | {name.lower() for name in column_names(entity)}
        return HiddenColumns(frozenset(names | (possible_names - proven_safe)))

    def _find_masked_upstream(self, entity: Entity) -> set[str]:
        """Return the names of the masked columns in all tables that an entity's rows come from."""
        names: set[str] = set()
        if entity.key in self._reached_by_masks:
            for key in self._graph.ancestry(entity.row_sources):
                names |= self._graph.entities[key].table.masked
        return names

    @cached_property
    def _reached_by_masks(self) -> set[Key]:
        """The tables with a mask, and all tables that their data reaches."""
        masked_tables = [key for key, entity in self._graph.known.items() if entity.table.masked]
        return self.review.find_reached_from(masked_tables)

    def _is_hidden(self, key: Key, column: str) -> bool:
        """Tell whether a column of a table is hidden. An unknown table hides none."""
        source = self._graph.known.get(key)
        return source is not None and column.lower() in self.hidden(source)


def _list_columns_overlapping_masks(entity: Entity) -> list[str]:
    """Return the lower-case names of the fixed-width columns that share text with a masked one."""
    columns = entity.table.columns
    masked = [column.position for column in columns if column.mask and column.position]
    return [
        column.name.lower()
        for column in columns
        if column.position
        and any(
            first <= column.position[1] and column.position[0] <= last for first, last in masked
        )
    ]


def _replace_paths(text: str, template: str, fixed_paths: set[str]) -> str:
    """Replace, in a text, each path that an export's template can give by the template itself.

    Args:
        text: The message.
        template: An export's path with `{column.NAME}` in it. A folder on the way to one of its
            files is replaced too.
        fixed_paths: The paths of other exports, which stay even if they fit the template.
    """
    # "out/{column.a}/{column.b}.csv" gives the prefix "out/", and then "/" and ".csv".
    prefix, *texts_after_values = PATH_COLUMN.split(template)[::2]
    # All that follows the first value is optional, so that a folder also matches.
    pattern = ""
    for literal in reversed(texts_after_values):
        pattern = f"{_VALUE_IN_PATH}(?:{re.escape(literal)}(?:{pattern})?)?"

    def choose_replacement(match: re.Match[str]) -> str:
        """Return the template, unless the match starts a path that has no value in it."""
        is_fixed = any(text.startswith(path, match.start()) for path in (*fixed_paths, template))
        return match[0] if is_fixed else template

    return re.sub(re.escape(prefix) + pattern, choose_replacement, text)
