"""Reads numbers from text as people write them. A number that would lose a digit is no number."""

import math
import re
from decimal import Context, Decimal

import numpy as np

from dkops_assets.contracts.types.spark_types import FLOATS, INTEGER_BITS, Type
from dkops_assets.formats.values.model import COMMA, DOT, LIKELY_DOT, UNKNOWN, Misfit

_GROUP_SPACES = " '\u00a0\u202f\u2019"  # may stand between thousands, whichever the decimal mark is


def _form(mark: str, group: str) -> str:
    """Return the pattern of a number with this decimal mark, and this mark between its thousands."""
    thousands = rf"(?:(?:[{group}][0-9]{{3}})+|(?:[{_GROUP_SPACES}][0-9]{{3}})+)"
    grouped = rf"[1-9][0-9]{{0,2}}{thousands}(?:[{mark}][0-9]*)?"
    ungrouped = rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,4}})?"
    return rf"[+-]?(?:{grouped}|{ungrouped})"


# Python and Arrow read these patterns alike.
DOT_FORM = re.compile(_form(mark=".", group=","))
COMMA_FORM = re.compile(_form(mark=",", group="."))
EITHER_FORM = re.compile(
    r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
)  # 1,234 is a thousand times more in one than the other

_NEGATIVE = re.compile(r"\(([0-9][^()]*)\)|([0-9].*)-|[\u2212\u2013]([0-9].*)")
_WITHOUT_COMMA_GROUPS = str.maketrans("", "", f",{_GROUP_SPACES}")
_WITHOUT_DOT_GROUPS = str.maketrans(",", ".", f".{_GROUP_SPACES}")
_MOST_DIGITS = 38
_EXACT = Context(prec=2 * _MOST_DIGITS + 1)
_FLOAT_LIMIT = 2.0**128 - 2.0**103  # from here on, a FLOAT is infinite


def read_number(text: str, target: Type, mark: str) -> int | float | Decimal:
    """Return the number that a person's text means, as in `read_number("1.234,5", DOUBLE, COMMA)`.

    `text` has no padding, and `mark` is what its file has shown of the decimal mark. Raises Misfit.
    """
    plain = _plain_form(_with_minus(text), target, mark)
    has_fraction_digits = target.kind in FLOATS or (target.kind == "DECIMAL" and target.size[1] > 0)
    if not has_fraction_digits and "e" in plain.lower():
        raise Misfit  # a spreadsheet writes a long code as 1.23457E+11, having dropped its last digits
    return fit_number(plain, target)


def fit_number(plain: str, target: Type) -> int | float | Decimal:
    """Return a number that is written as programs write it, if the target holds it exactly. Raises Misfit."""
    if target.kind in FLOATS:
        return _fit_float(plain, target)
    precision, scale = target.size or (_MOST_DIGITS, 0)
    try:
        number = Decimal(plain)
    except ArithmeticError as error:  # its exponent has more digits than a Decimal's can
        raise Misfit from error
    if number and number.adjusted() >= precision - scale:
        raise Misfit
    fitted = _EXACT.quantize(number, Decimal(1).scaleb(-scale))
    if fitted != number:
        raise Misfit
    if target.kind == "DECIMAL":
        return fitted
    limit = 2 ** (INTEGER_BITS[target.kind] - 1)
    if not -limit <= fitted < limit:
        raise Misfit
    return int(fitted)


def shown_mark(text: str) -> str | None:
    """Return the decimal mark that a text proves, or None if it reads as well with either, or with neither."""
    signed = _with_minus(text)
    reads_with_dot = DOT_FORM.fullmatch(signed) is not None
    reads_with_comma = COMMA_FORM.fullmatch(signed) is not None
    if reads_with_dot == reads_with_comma:
        return None
    return DOT if reads_with_dot else COMMA


def needs_mark(text: str, mark: str) -> bool:
    """Tell whether a text could be read if its decimal mark were known."""
    return mark in (UNKNOWN, LIKELY_DOT) and EITHER_FORM.fullmatch(_with_minus(text)) is not None


def takes_lone_dot_as_fraction(target: Type, mark: str) -> bool:
    """Tell whether `1.234` is a fraction although nothing has proved the mark. An integer column has no fractions."""
    return mark == LIKELY_DOT and target.kind not in INTEGER_BITS


def _with_minus(text: str) -> str:
    """Accountants write a negative number as (5) or 5-, and word processors with a longer dash."""
    negative = _NEGATIVE.fullmatch(text)
    if not negative:
        return text
    return "-" + "".join(negative.groups(""))


def _plain_form(text: str, target: Type, mark: str) -> str:
    """Return the number with a decimal point, and nothing between its thousands."""
    if needs_mark(text, mark) and not ("." in text and takes_lone_dot_as_fraction(target, mark)):
        raise Misfit
    if mark != COMMA and DOT_FORM.fullmatch(text):
        return text.translate(_WITHOUT_COMMA_GROUPS)
    if mark != DOT and COMMA_FORM.fullmatch(text):
        return text.translate(_WITHOUT_DOT_GROUPS)
    raise Misfit


def _fit_float(plain: str, target: Type) -> float:
    """A fraction is rounded, as floats are. A whole number may be a code, and must keep every digit."""
    number = float(plain)
    limit = _FLOAT_LIMIT if target.kind == "FLOAT" else math.inf
    if abs(number) >= limit:
        raise Misfit
    stored = np.float32(number) if target.kind == "FLOAT" else number
    digits = plain.lower().partition("e")[0]
    if stored == 0 and digits.strip("+-.0"):
        raise Misfit  # too small to tell from zero
    whole = plain.lstrip("+-")
    may_be_code = whole.isdigit() and len(whole.lstrip("0")) <= _MOST_DIGITS
    if may_be_code and Decimal(plain) not in (Decimal(str(stored)), Decimal(float(stored))):
        raise Misfit
    return float(stored)
