"""Finds where a mistake in a flow may keep a subject's mark from spreading.

A `subject` marks the columns that copy it and those that it is copied from, by the flows' lineage.
A flow with a misspelt column or input has lost some of its lineage, so the tables on its other side
may hold identifiers and lack the mark. `privacy.py` and an erasure ask here before they trust it.
"""

from functools import cached_property

from dkops_assets.governance.review import Review, get_subject_key
from dkops_assets.governance.rules.inputs import check_input_resolves, check_inputs_declared
from dkops_assets.graph.model import Key


class BrokenFlows:
    """The Silver and Gold flows of one project that load, but have an error in what they read."""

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
        return key in self._at_or_below or bool(self.stopped_subjects)

    @cached_property
    def stopped_subjects(self) -> dict[Key, set[str]]:
        """For each broken flow's table, its subjects that no column upstream is known to have."""
        stopped: dict[Key, set[str]] = {}
        for key in sorted(self._tables):
            for column in self._review.project.subjects.get(key, ()):
                if not column.is_inherited:
                    stopped.setdefault(key, set()).add(column.subject)
        return stopped

    @cached_property
    def _at_or_below(self) -> set[Key]:
        return self._review.find_reached_from(self._tables)

    @cached_property
    def _tables(self) -> set[Key]:
        """The tables that the broken flows write."""
        review = self._review
        keys = set()
        for mistake in review.project.mistakes:
            if mistake.severity == "error" and mistake.domain and mistake.entity:
                keys.add(Key(mistake.domain, mistake.entity))
        for breach in check_input_resolves(review):
            key = get_subject_key(breach.subject)
            if not breach.warning_by_default and review.is_enforced("input_resolves", key):
                keys.add(key)
        for breach in check_inputs_declared(review):
            key = get_subject_key(breach.subject)
            if not breach.warning_by_default and review.is_enforced("inputs_declared", key):
                keys.add(key)
        derived = {key for key, entity in review.graph.known.items() if entity.kind.derives_rows}
        return keys & derived
