"""The rules that judge one event by itself, without the other events of its key.

source_events.py applies them to every row of a source. A rule's position in the list matters, since
a verdict refers to its rule by number.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.engine.sql import all_of
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.silver.events.exploded_lines import IS_LINE
from dkops_assets.silver.events.selection import (
    Selection,
    failure_flag_column,
    failure_sample_column,
)
from dkops_assets.silver.partial_updates.filter_guard import UNDECIDED, UNDECIDED_COMPLAINT
from dkops_assets.silver.strategies.model import DELETE, TRUNCATE, EventShape
from dkops_assets.validation.frame_fit import REQUIRED, Fit
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import Action, Rule, build_check_rule

_NOT_COMPUTED = 'cannot be cast, parsed or computed as "select" says'


@dataclass(frozen=True)
class EventRules:
    """Builds the rules for the events of one source.

    Attributes:
        contract: The promotion, with this source's own `select`, `filter` and `cdc`.
        fit: How the selected columns are cast to the table's types.
        action: What happens to an event that does not fit the table.
        line_columns: The table's columns that belong to an exploded line.
        kept_columns: The table's columns that `keep_previous` fills later.
        marker_flags: For each kept column, the helper column that is true where the source sent a
            marker for "unchanged".
    """

    contract: IngestionContract
    shape: EventShape
    selection: Selection
    fit: Fit
    action: Action
    line_columns: Sequence[str]
    kept_columns: Sequence[str]
    marker_flags: Mapping[str, str]

    def build(self) -> list[Rule]:
        """Return all rules: on single columns, on the event as a whole, then the table's checks."""
        return [*self._build_column_rules(), *self._build_event_rules(), *self._build_check_rules()]

    def can_judge_alone(self, check: Check) -> bool:
        """Tell whether a check reads nothing that comes later, like `_valid_to` or a kept value."""
        final_columns = {name.lower() for name in self.fit.types if name not in self.kept_columns}
        return find_column_names(check.condition) <= final_columns

    def has_values_condition(self, columns: Iterable[str]) -> str:
        """Return SQL that is true for the rows that a check on these columns applies to.

        A delete need not carry values, so it is exempt. If one of the columns belongs to an
        exploded line, so is a document without lines.
        """
        reads_line = any(self._is_line_column(name) for name in columns)
        has_line = IS_LINE if reads_line else "true"
        return f"NOT {DELETE} AND {has_line}"

    def _build_column_rules(self) -> list[Rule]:
        """Return the rules that each column can be computed, fits its type, and is not null."""
        rules = []
        failure_flags = {}
        for index, (name, expression) in enumerate(self.selection.expressions.items()):
            if not expression.failed:
                continue
            failure_flags[name] = failure_flag_column(index)
            sample = None if name in self.selection.hidden else failure_sample_column(index)
            rules.append(
                Rule(SCHEMA, name, _NOT_COMPUTED, self.action, failure_flags[name], sample)
            )

        for rule in self.fit.all_rules:
            if rule.complaint == REQUIRED and rule.subject in self.kept_columns:
                continue  # an earlier event may give the value
            # A value that could not be computed is null, and is not reported a second time.
            has_failed = failure_flags.get(rule.subject.lower(), "false")
            rules.append(replace(rule, broken=f"{rule.broken} AND NOT {has_failed}"))
        return [self._limit_to_needed_values(rule) for rule in rules]

    def _limit_to_needed_values(self, rule: Rule) -> Rule:
        """Make a column's rule apply only to the events that need a good value in that column.

        A delete needs only its key, watermark and operation, and a truncate not even a key. Neither
        a missing line nor a marker for "unchanged" is a value.
        """
        contract = self.contract
        name = rule.subject.lower()
        keys = {key.lower() for key in contract.merge_keys}
        always_needed = {
            column.lower() for column in (*contract.watermarks, self.selection.cdc.op_col)
        }
        conditions = []
        if name in keys:
            if contract.truncates:
                conditions.append(f"NOT {TRUNCATE}")
        elif name not in always_needed:
            conditions.append(f"NOT {DELETE}")
        if self._is_line_column(name):
            conditions.append(IS_LINE)
        for column, flag in self.marker_flags.items():
            if column.lower() == name:
                conditions.append(f"NOT {flag}")
        return replace(rule, broken=str(all_of([*conditions, rule.broken])))

    def _build_event_rules(self) -> list[Rule]:
        """Return the rules for a known operation, a filter that can decide, and a needed date."""
        contract = self.contract
        cdc = self.selection.cdc
        rules = []
        if self.selection.has_operations:
            complaint = f"is not an operation ({', '.join(cdc.upsert + cdc.delete + cdc.truncate)})"
            sample = None if cdc.op_col.lower() in self.selection.hidden else "__operation"
            rules.append(Rule(SCHEMA, cdc.op_col, complaint, self.action, "__unknown", sample))
        if self.selection.undecided:
            rules.append(Rule(SCHEMA, "filter", UNDECIDED_COMPLAINT, self.action, UNDECIDED))
        if contract.snapshot_col or contract.truncates:
            complaint = "is null, but a truncate needs its place in time"
            if contract.snapshot_col:
                complaint = "is null, but a row needs its snapshot"
            needs_watermark = TRUNCATE if contract.truncates else "true"
            is_undated = f"__mark0 IS NULL AND {needs_watermark}"
            rules.append(Rule(SCHEMA, contract.watermarks[0], complaint, self.action, is_undated))
        return rules

    def _build_check_rules(self) -> list[Rule]:
        """Return a rule for each row check of the table that can judge an event by itself."""
        table = self.shape.table
        keys = self.shape.keys or table.primary_key
        rules = []
        for check in table.row_checks:
            if self.can_judge_alone(check):
                only_if = self.has_values_condition(find_column_names(check.condition))
                rules.append(build_check_rule(check, keys, self.selection.hidden, only_if))
        return rules

    def _is_line_column(self, name: str) -> bool:
        return any(name.lower() == column.lower() for column in self.line_columns)
