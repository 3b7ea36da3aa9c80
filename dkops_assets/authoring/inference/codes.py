"""Tells codes from numbers and dates, where a run could read a column's values as those.

A run would read the postcode 08001 as 8001, and the version 10.11.12 as a date. So `type_choice`
asks here before it gives a column such a type. The values' spelling decides, and where that cannot,
the column's name. Each function returns why the column stays text, or None if it holds no codes.
"""

import re

from dkops_assets.authoring.inference.obstacles import quote
from dkops_assets.authoring.inference.pooling import Pool
from dkops_assets.contracts.names import snake_case

# Words of a column's name, in English and Spanish.
_CODE_WORD = re.compile(
    "ids?|codes?|cod|codigo|version|ver|release|ref|reference|referencia|sku|serial|lot|lote"
    r"|zip|postcode|dni|nif|icd\d*"
)
_NUMBER_WORD = re.compile("no|nr|num|number")  # as in version_no
_BIRTH_WORD = re.compile(r"dob|born|birth\w*|nacimiento")
_PHONE_WORD = re.compile("(tele)?phone|tel|telefono|fax|mobile|movil")
_DATE_WORD = re.compile(
    r"(?!candidate|mandate)\w*(date|datum)|day|dt|dob|born|birthday|time|datetime|timestamp|ts|at|on|since|until"
    "|created|updated|fecha|dia"
)
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_SHORTEST_PHONE = 7  # digits
_SHORTEST_GROUPED_CODE = 9


def explain_number_codes(pool: Pool) -> str | None:
    """Return why a column stays text although a run could read all its values as numbers."""
    evidence = _find_sign_of_codes(pool)
    if not evidence:
        return None
    return f"{evidence}. If the values are quantities, give it a numeric type"


def explain_date_codes(pool: Pool) -> str | None:
    """Return why a column stays text although a run could read all its values as dates."""
    example = pool.scalars[0].first_value
    is_named_as_code = _is_named_as_code(pool)
    is_named_as_date = _is_named_as_date(pool)
    if sum(scalar.times.code_like_lead for scalar in pool.scalars) > 0:
        is_code = is_named_as_code or not is_named_as_date
    else:
        has_time = any(scalar.times.has_time for scalar in pool.scalars)
        is_plain_date = has_time or _ISO_DATE.fullmatch(example) is not None
        is_code = is_named_as_code and not is_named_as_date and not is_plain_date
    if not is_code:
        return None
    return f"{quote(example)} may be a code that only looks like a date. If not, make it a DATE"


def is_named_as_birth(pool: Pool) -> bool:
    """Tell whether a column's name is like `birth_date`, so that its years may lie far back."""
    return any(map(_BIRTH_WORD.fullmatch, _split_name(pool)))


def _find_sign_of_codes(pool: Pool) -> str | None:
    """Return what shows that a column's numbers are codes, as the start of a sentence."""
    numbers = [scalar.numbers for scalar in pool.scalars]
    # `examples` has a value for each trait of spelling that occurs. `shared` are those of all.
    examples: dict[str, str] = {}
    for number in reversed(numbers):
        examples |= number.examples
    shared = set.intersection(*(number.shared_traits for number in numbers))
    first = quote(pool.scalars[0].first_value)

    if "leading zero" in examples:
        return f"{quote(examples['leading zero'])} has a leading zero, as a code has"
    if "letter" in examples:
        return f"{quote(examples['letter'])} is more likely a code than a power of ten"
    if any(number.has_real_numbers for number in numbers):
        return None
    if "plus" in examples and examples.keys().isdisjoint({"minus", "mark"}):
        return f"{quote(examples['plus'])} has a plus sign, as a phone number has"
    if "list mark" in shared:
        return f"{first} is written like the number of a list's item"
    if "only digits" in shared and not pool.has_only_text:
        return f"the files have {first} as text and not as a number, so it may be a code"

    if not any(number.has_digits for number in numbers):
        return f"{first} is more likely a word than infinity"

    fewest_digits = min(number.fewest_digits for number in numbers)
    if "groups" in examples and fewest_digits >= _SHORTEST_GROUPED_CODE:
        return f"{quote(examples['groups'])} is written like a phone number or an id"
    is_named_as_phone = any(map(_PHONE_WORD.fullmatch, _split_name(pool)))
    if is_named_as_phone and fewest_digits >= _SHORTEST_PHONE:
        return f"by the column's name, {first} is a phone number"
    # As a number, the version 1.10 would be the version 1.1. But an id such as 12.0 is the whole
    # number 12, as pandas writes it.
    if "mark" in examples and _is_named_as_code(pool) and "id" not in _split_name(pool):
        return f"by the column's name, {quote(examples['mark'])} is a code"
    return None


def _is_named_as_code(pool: Pool) -> bool:
    """Tell whether a column's name ends as `order_id` does, or starts as `codigo_postal` does."""
    words = _split_name(pool)
    if len(words) > 1 and _NUMBER_WORD.fullmatch(words[-1]):
        words.pop()
    return bool(_CODE_WORD.fullmatch(words[-1])) or words[0] in ("id", "cod", "codigo")


def _is_named_as_date(pool: Pool) -> bool:
    """Tell whether a column's name is like `order_date`. `created_by` names a person."""
    words = _split_name(pool)
    return any(map(_DATE_WORD.fullmatch, words)) and "by" not in words


def _split_name(pool: Pool) -> list[str]:
    """Return the words of a column's or a field's own name, in lower case."""
    return snake_case(pool.path[-1]).split("_")
