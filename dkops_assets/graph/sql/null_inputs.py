"""Tells what a SQL expression gives when every column that it reads is null.

The checks of a promotion ask here. Under `keep_previous`, a null means "unchanged", so a `select`
entry that turns nulls into a value would overwrite the value that was to be kept.
"""

from sqlglot import exp

_NEVER_NULL = (exp.Is, exp.NullSafeEQ, exp.NullSafeNEQ, exp.ConcatWs, exp.Struct, exp.Array)


def gives_value_for_nulls(node: exp.Expr) -> bool:
    """Tell whether an expression is not null when all its columns are, as `coalesce(x, 0)` is.

    A function that is not known to handle nulls is taken to pass a null argument on.
    """
    if isinstance(node, exp.Column | exp.Null | exp.Nullif):
        return False
    if isinstance(node, _NEVER_NULL):
        return True
    if isinstance(node, exp.Coalesce):
        return any(map(gives_value_for_nulls, node.iter_expressions()))
    if isinstance(node, exp.Case | exp.If):
        branch = _find_branch_for_nulls(node)
        return branch is not None and gives_value_for_nulls(branch)
    return all(map(gives_value_for_nulls, node.iter_expressions()))


def _find_branch_for_nulls(node: exp.Case | exp.If) -> exp.Expr | None:
    """Return the branch that a CASE or IF takes when all columns are null, if it has one."""
    if isinstance(node, exp.Case):
        branches = node.args["ifs"]
        otherwise = node.args.get("default")
    else:
        branches = [node]
        otherwise = node.args.get("false")
    for branch in branches:
        if _holds_for_nulls(branch.this):
            result: exp.Expr = branch.args["true"]
            return result
    return otherwise


def _holds_for_nulls(condition: exp.Expr) -> bool:
    """Tell whether a condition is seen to be true when all columns are null, as `x IS NULL` is."""
    condition = condition.unnest()
    if isinstance(condition, exp.Or):
        return any(map(_holds_for_nulls, condition.iter_expressions()))
    if isinstance(condition, exp.And):
        return all(map(_holds_for_nulls, condition.iter_expressions()))
    is_null_test = isinstance(condition, exp.Is) and isinstance(condition.expression, exp.Null)
    return is_null_test and not condition.args.get("negate")
