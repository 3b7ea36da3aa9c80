"""Tells what a SQL expression gives when every column that it reads is null.

`graph/checks/promotions.py` asks, since under `keep_previous` any other result than null replaces the value that was kept.
"""

from sqlglot import exp

_NEVER_NULL = (exp.Is, exp.NullSafeEQ, exp.NullSafeNEQ, exp.ConcatWs, exp.Struct, exp.Array)


def gives_value_for_nulls(node: exp.Expr) -> bool:
    """Tell whether the expression has a value then, as `coalesce(x, 0)` does. Other functions pass a null on."""
    if isinstance(node, exp.Column | exp.Null | exp.Nullif):
        return False
    if isinstance(node, _NEVER_NULL):
        return True
    if isinstance(node, exp.Coalesce):
        return any(map(gives_value_for_nulls, node.iter_expressions()))
    if isinstance(node, exp.Case | exp.If):
        result = _branch_for_nulls(node)
        return result is not None and gives_value_for_nulls(result)
    return all(map(gives_value_for_nulls, node.iter_expressions()))


def _branch_for_nulls(node: exp.Case | exp.If) -> exp.Expr | None:
    branches = node.args["ifs"] if isinstance(node, exp.Case) else [node]
    otherwise = node.args.get("default" if isinstance(node, exp.Case) else "false")
    return next(
        (branch.args["true"] for branch in branches if _holds_for_nulls(branch.this)), otherwise
    )


def _holds_for_nulls(condition: exp.Expr) -> bool:
    condition = condition.unnest()
    if isinstance(condition, exp.Or):
        return any(map(_holds_for_nulls, condition.iter_expressions()))
    if isinstance(condition, exp.And):
        return all(map(_holds_for_nulls, condition.iter_expressions()))
    is_null_test = isinstance(condition, exp.Is) and isinstance(condition.expression, exp.Null)
    return is_null_test and not condition.args.get("negate")
