"""Reads numbers from text as people write them, for `reader.ValueReader`.

A number that would lose a digit in its column's type is refused with Misfit. A *plain* number is
one as programs write it: with a decimal point, and nothing between its thousands. `mark` is what
a file has shown of its decimal mark: DOT, COMMA, LIKELY_DOT or UNKNOWN.
"""

import math
import re
from decimal import Context, Decimal

import numpy as np

from dkops_assets.contracts.types.spark_types import FLOAT_KINDS, INTEGER_BITS, Type
from dkops_assets.formats.values.model import COMMA, DOT, LIKELY_DOT, UNKNOWN, Misfit

_GROUP_SPACES = " '\u00a0\u202f\u2019"  # may stand between thousands, whichever the decimal mark is


def _build_number_regex(mark: str, separator: str) -> str:
    """Return the regex of a number with this decimal mark, and this separator of thousands.

    With the mark "," and the separator ".", it matches 1.234,5 and 1 234,5 and -,5 and 1,5e3.
    """
    thousands = rf"(?:(?:[{separator}][0-9]{{3}})+|(?:[{_GROUP_SPACES}][0-9]{{3}})+)"
    grouped = rf"[1-9][0-9]{{0,2}}{thousands}(?:[{mark}][0-9]*)?"
    ungrouped = rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,4}})?"
    return rf"[+-]?(?:{grouped}|{ungrouped})"


# Arrow uses these three regexes too, so they keep to the syntax that it shares with Python.
DOT_FORM = re.compile(_build_number_regex(mark=".", separator=","))
COMMA_FORM = re.compile(_build_number_regex(mark=",", separator="."))
# Such as 1,234, which is a thousand times more with one decimal mark than with the other.
AMBIGUOUS_FORM = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")

# (5), 5-, or a 5 after a Unicode minus sign or an en dash.
_UNUSUAL_NEGATIVE = re.compile(r"\(([0-9][^()]*)\)|([0-9].*)-|[\u2212\u2013]([0-9].*)")
_DOT_FORM_TO_PLAIN = str.maketrans("", "", f",{_GROUP_SPACES}")
_COMMA_FORM_TO_PLAIN = str.maketrans(",", ".", f".{_GROUP_SPACES}")
_MAX_PRECISION = 38
_EXACT_CONTEXT = Context(prec=2 * _MAX_PRECISION + 1)
_FLOAT_LIMIT = 2.0**128 - 2.0**103  # from here on, a FLOAT is infinite


def read_number(text: str, target: Type, mark: str) -> int | float | Decimal:
    """Return the number that a person's text means.

        read_number("1.234,5", Type("DOUBLE"), COMMA) == 1234.5

    Args:
        text: The text, with no spaces around it.
        mark: What the file has shown of its decimal mark.

    Raises:
        Misfit: The text is no number, has two meanings, or does not fit the target type.
    """
    plain = _to_plain_number(_normalise_minus(text), target, mark)
    # A DECIMAL's `size` is its precision and its scale.
    holds_fractions = target.kind in FLOAT_KINDS or (
        target.kind == "DECIMAL" and target.size[1] > 0
    )
    if not holds_fractions and "e" in plain.lower():
        raise Misfit  # a spreadsheet writes a long code as 1.23457E+11, dropping its last digits
    return fit_number(plain, target)


def fit_number(plain: str, target: Type) -> int | float | Decimal:
    """Convert a plain number, such as "-12.5" or "1e3", to a numeric type.

    Raises:
        Misfit: The number is too large for the type, or would lose a digit.
    """
    if target.kind in FLOAT_KINDS:
        return _fit_float(plain, target)
    precision, scale = target.size or (_MAX_PRECISION, 0)  # an integer type has no size
    try:
        number = Decimal(plain)
    except ArithmeticError as error:  # its exponent has more digits than a Decimal's can
        raise Misfit from error
    whole_digits = number.adjusted() + 1
    if number and whole_digits > precision - scale:
        raise Misfit
    rounded = _EXACT_CONTEXT.quantize(number, Decimal(1).scaleb(-scale))
    if rounded != number:
        raise Misfit
    if target.kind == "DECIMAL":
        return rounded
    limit = 2 ** (INTEGER_BITS[target.kind] - 1)
    if not -limit <= rounded < limit:
        raise Misfit
    return int(rounded)


def detect_decimal_mark(text: str) -> str | None:
    """Return the decimal mark that a text proves, as "1,5" proves COMMA.

    Returns None if the text is a number with either mark, or with neither.
    """
    signed = _normalise_minus(text)
    reads_with_dot = DOT_FORM.fullmatch(signed) is not None
    reads_with_comma = COMMA_FORM.fullmatch(signed) is not None
    if reads_with_dot == reads_with_comma:
        return None
    return DOT if reads_with_dot else COMMA


def needs_decimal_mark(text: str, mark: str) -> bool:
    """Tell whether a text such as "1,234" has two meanings, as the file's mark is not proved."""
    if mark not in (UNKNOWN, LIKELY_DOT):
        return False
    return AMBIGUOUS_FORM.fullmatch(_normalise_minus(text)) is not None


def takes_lone_dot_as_fraction(target: Type, mark: str) -> bool:
    """Tell whether "1.234" is read as a fraction although nothing has proved the decimal mark.

    That needs a file that probably uses a dot, and a column that can hold fractions.
    """
    return mark == LIKELY_DOT and target.kind not in INTEGER_BITS


def _normalise_minus(text: str) -> str:
    """Return "-5" for an accountant's "(5)" or "5-", or a 5 after a long dash; else the text."""
    match = _UNUSUAL_NEGATIVE.fullmatch(text)
    if not match:
        return text
    return "-" + "".join(match.groups(default=""))  # only one of the groups has matched


def _to_plain_number(text: str, target: Type, mark: str) -> str:
    """Return a number's text with a decimal point, and nothing between its thousands.

    Raises:
        Misfit: The text is no number with the file's decimal mark, or has two meanings.
    """
    if needs_decimal_mark(text, mark):
        is_fraction = "." in text and takes_lone_dot_as_fraction(target, mark)
        if not is_fraction:
            raise Misfit
    if mark != COMMA and DOT_FORM.fullmatch(text):
        return text.translate(_DOT_FORM_TO_PLAIN)
    if mark != DOT and COMMA_FORM.fullmatch(text):
        return text.translate(_COMMA_FORM_TO_PLAIN)
    raise Misfit


def _fit_float(plain: str, target: Type) -> float:
    """Convert a plain number to a FLOAT or a DOUBLE.

    A fraction is rounded, as floats are. A whole number may be an id, and must keep every digit.

    Raises:
        Misfit: The number would become infinite or zero, or is a whole number that would change.
    """
    number = float(plain)
    limit = _FLOAT_LIMIT if target.kind == "FLOAT" else math.inf
    if abs(number) >= limit:
        raise Misfit
    stored = np.float32(number) if target.kind == "FLOAT" else number
    mantissa = plain.lower().partition("e")[0]
    if stored == 0 and mantissa.strip("+-.0"):
        raise Misfit  # too small to tell from zero
    unsigned = plain.lstrip("+-")
    may_be_id = unsigned.isdigit() and len(unsigned.lstrip("0")) <= _MAX_PRECISION
    if may_be_id:
        # A large float prints with fewer digits than it exactly has. Either may equal the text.
        as_printed = Decimal(str(stored))
        exact_value = Decimal(float(stored))
        if Decimal(plain) not in (as_printed, exact_value):
            raise Misfit
    return float(stored)
