"""Makes a `select` expression's failed casts into invalid rows, instead of errors or silent nulls."""

from itertools import pairwise

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.tokens import TokenType

from dkops_assets.graph.sql import DIALECT, parse_expression
from dkops_assets.tables.sql import all_of, any_of, enclosed

_FORGIVING = {"cast", "to_date", "to_timestamp", "to_number", "parse_json"}


def guarded(text: str) -> tuple[str, str | None, str | None]:
    """The expression with casts that give null, when one of them fails, and the value that it fails on."""
    failures = []
    tree = parse_expression(text)
    for node in tree.walk():
        if _can_fail(node) and not node.find_ancestor(exp.Lambda):
            operand = _sql(node.this)
            failed = all_of([*_reached(node), f"({operand}) IS NOT NULL", f"({_sql(node)}) IS NULL"])
            failures.append((str(failed), operand))
    if not failures or any(_can_fail(node) and node.find_ancestor(exp.Lambda) for node in tree.walk()):
        return enclosed(text), None, None  # a cast inside a lambda raises, which also loses no row
    # sqlglot reads `x::int`; Spark's own text is kept wherever that form is not used.
    safe = _sql(tree) if "::" in text else _forgiving(text)
    sample = f"CASE {' '.join(f'WHEN {failed} THEN CAST({operand} AS STRING)' for failed, operand in failures)} END"
    return enclosed(safe), f"coalesce({any_of(failed for failed, _ in failures)}, false)", sample


def _can_fail(node: exp.Expr) -> bool:
    converts = (exp.Cast, exp.TsOrDsToDate, exp.StrToTime, exp.StrToDate, exp.ToNumber, exp.ParseJSON)
    if not isinstance(node, converts) or isinstance(node, exp.TryCast) or node.args.get("safe"):
        return False
    return not isinstance(node.this, exp.Literal | exp.Null)


def _reached(node: exp.Expr) -> list[str]:
    """The conditions under which Spark evaluates a node: a cast in a branch not taken does not fail."""
    conditions, child = [], node
    while (parent := child.parent) is not None:
        earlier: list[str] = []
        if isinstance(parent, exp.If) and child.arg_key in ("true", "false"):
            conditions.append(f"{'' if child.arg_key == 'true' else 'NOT '}coalesce({_test(parent)}, false)")
        elif isinstance(parent, exp.Case) and child.arg_key != "this":
            earlier = [_test(branch) for branch in parent.args["ifs"][: child.index]]
        elif isinstance(parent, exp.Coalesce) and child.arg_key == "expressions":
            earlier = [f"({_sql(value)}) IS NOT NULL" for value in (parent.this, *parent.expressions[: child.index])]
        elif isinstance(parent, exp.And | exp.Or) and child.arg_key == "expression":
            earlier = [f"{'NOT ' if isinstance(parent, exp.And) else ''}({_sql(parent.this)})"]
        conditions += [f"NOT coalesce({test}, false)" for test in earlier]
        child = parent
    return conditions


def _test(branch: exp.If) -> str:
    case = branch.parent
    compared = case.this if isinstance(case, exp.Case) and branch.arg_key == "ifs" else None
    return f"({_sql(compared)}) = ({_sql(branch.this)})" if compared else f"({_sql(branch.this)})"


def _sql(node: exp.Expr) -> str:
    return _forgiving(node.sql(DIALECT))


def _forgiving(text: str) -> str:
    tokens = Dialect.get_or_raise(DIALECT).tokenize(text)
    for token, following in reversed(list(pairwise(tokens))):
        if token.text.lower() in _FORGIVING and following.token_type == TokenType.L_PAREN:
            text = f"{text[: token.start]}try_{text[token.start :]}"
    return text
