"""Finds where a mistake in a flow may keep a subject's mark from spreading.

A `subject` marks the columns that copy it and those that it is copied from, by the flows' lineage.
A flow with a misspelt column or input has lost some of its lineage, so the tables on its other side
may hold identifiers and lack the mark. `privacy.py` and an erasure ask here before they trust it.
"""

from collections.abc import Collection
from functools import cached_property

from dkops_assets.governance.review import Review, get_subject_key
from dkops_assets.governance.rules.inputs import check_inputs_declared
from dkops_assets.graph.model import Key


class BrokenFlows:
    """The Silver and Gold flows of one project that load but cannot run, by their tables' keys."""

    def __init__(self, review: Review) -> None:
        self._review = review

    def may_hide_subject(self, key: Key) -> bool:
        """Tell whether a table may lack a subject's mark only because a flow is broken.

        A mark that is stopped on its way down would have reached the tables at and below the flow.
        One that is stopped on its way up could have reached any table, since the mistake may be in
        the very name of the flow's input.
        """
        if not self._review.project.subjects:
            return False
        return key in self._at_or_below or bool(self._subjects_stopped_going_up)

    def list_obstacles_to_erasure(self, subjects: Collection[str]) -> list[Key]:
        """Return the broken flows that may keep an erasure of these subjects from some table."""
        keys = set(self._with_unknown_input)
        for key, stopped in self._subjects_stopped_going_up.items():
            if not stopped.isdisjoint(subjects):
                keys.add(key)
        return sorted(keys)

    @cached_property
    def _subjects_stopped_going_up(self) -> dict[Key, set[str]]:
        """For each broken flow, its table's subjects that no column upstream is known to have."""
        stopped: dict[Key, set[str]] = {}
        for key in self._all:
            if self._review.graph.known[key].kind.python_flow:
                continue  # No mark spreads through Python, with or without a mistake.
            for column in self._review.project.subjects.get(key, ()):
                if not column.is_inherited:
                    stopped.setdefault(key, set()).add(column.subject)
        return stopped

    @cached_property
    def _at_or_below(self) -> set[Key]:
        return self._review.find_reached_from(self._all)

    @cached_property
    def _all(self) -> set[Key]:
        """The flows with an unknown input, or with an error in their contract or query."""
        project = self._review.project
        keys = set(self._with_unknown_input)
        for entity in project.graph.known.values():
            if entity.kind.derives_rows and project.format_errors(entity):
                keys.add(entity.key)
        return keys

    @cached_property
    def _with_unknown_input(self) -> set[Key]:
        """The flows that read a table to which the graph has no edge."""
        review = self._review
        keys = set()
        for entity in review.entities:
            for source in entity.inputs:
                is_unknown = source.key not in review.graph.known and not source.place
                if is_unknown and not entity.external:
                    keys.add(entity.key)
        for breach in check_inputs_declared(review):
            key = get_subject_key(breach.subject)
            if not breach.warning_by_default and review.is_enforced("inputs_declared", key):
                keys.add(key)
        return keys
