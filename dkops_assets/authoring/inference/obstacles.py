"""Explains why a column stays text, if no one type reads all of its values.

`type_choice` asks for the reason, which `dkops infer` prints as a note. An obstacle is the value
after which a file's column could only be text. A figure looks like a number or a date.
"""

import json

from dkops_assets.authoring.inference.evidence import Evidence, is_figure
from dkops_assets.authoring.inference.pooling import Pool
from dkops_assets.formats.totals.labels import Label, classify_label


def explain_obstacle(pool: Pool) -> str | None:
    """Return what keeps a column of scalars from having a type, and what would settle that.

    The result is None for plain text, which needs no reason: most of its values are no figures.
    """
    blocked = [scalar for scalar in pool.scalars if scalar.obstacle is not None]
    if not blocked:
        return "its type differs from file to file"
    if sum(scalar.figure_lead for scalar in pool.scalars) < 0:
        if len(blocked) < len(pool.scalars):
            return "its type differs from file to file"
        return None

    obstacle = str(blocked[0].obstacle)
    if classify_label(obstacle) is Label.PLAIN:
        # To take the label for null would load the totals as a record without a key.
        return (
            f"{quote(obstacle)} seems to label a row of totals, which a run would load as a "
            "record. If it is the files' last line, describe it in source.trailer"
        )
    if not is_figure(obstacle):
        return (
            f"{quote(obstacle)} is no number or date. If it stands for no value, add it to "
            "source.null_values, and set the column's type"
        )
    alone = _judge_alone(obstacle)
    if alone.obstacle is not None:
        return (
            f"a run reads {quote(obstacle)} as neither a number nor a date. If it is a date, give "
            "the column its type and a format. If it stands for no value, add it to "
            "source.null_values"
        )
    return _explain_mixture(_judge_alone(blocked[0].first_value), alone)


def quote(value: str) -> str:
    """Return a file's value in quotes for a note, with any control characters escaped."""
    return json.dumps(value, ensure_ascii=False)


def _explain_mixture(first: Evidence, obstacle: Evidence) -> str:
    """Return why a value that a run could read does not go with the values before it.

    Args:
        first: What the column's first value shows by itself.
        obstacle: What the value that does not go with it shows by itself.
    """
    value = quote(obstacle.first_value)
    if first.numbers.marks and obstacle.numbers.marks:
        return (
            f"{value} has another decimal mark than the numbers before it. "
            "Set source.decimal to the right one, and a DECIMAL type"
        )
    if first.times.orders and obstacle.times.orders:
        return (
            f"{value} has its day and month otherwise than the dates before it. Set "
            "source.date_order to the right order, or list the forms in the column's format"
        )
    return f"it has values of different types, such as {quote(first.first_value)} and {value}"


def _judge_alone(text: str) -> Evidence:
    """Return the evidence of a column that has only this text."""
    evidence = Evidence()
    evidence.add_cells([text])
    return evidence
