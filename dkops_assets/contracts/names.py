"""Simplifies the names of columns, domains and entities, so that they can be compared."""

import re
import unicodedata
from collections.abc import Collection

TIERS = ("bronze", "silver", "gold")
# What `extract_signs` returns for a name without any.
UNSIGNED = ("", "")


def remove_accents(text: str) -> str:
    """Return the text without its accents, so that `año` becomes `ano`."""
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def simplify_name(name: str) -> str:
    """Return a name without case, accents, spaces and punctuation: `Order ID` gives `orderid`.

    A file's column is matched with a declared one by this form. A name that is all punctuation is
    only trimmed.
    """
    letters_and_digits = "".join(filter(str.isalnum, remove_accents(name).lower()))
    return letters_and_digits or name.strip()


def extract_signs(name: str) -> tuple[str, str]:
    """Return the signs (`+`, `-`, `%`, `#`) at the start of a name, and those at its end.

    `+1` gives `("+", "")`, and `Margin %` gives `("", "%")`. A leading `_` counts as a sign too.
    `simplify_name` drops all of these, so callers also compare the signs, to keep `Margin %` and
    `Margin` apart.
    """
    leading = re.match(r"[\W_]*", name)
    trailing_reversed = re.match(r"[\W_]*", name[::-1])
    assert leading and trailing_reversed
    return re.sub("[^-+%#_]", "", leading[0]), re.sub("[^-+%#]", "", trailing_reversed[0][::-1])


def replace_hyphens(name: str) -> str:
    """Return a domain or a path with "_" for each "-", since the two are compared as equal."""
    return name.replace("-", "_")


def find_domain_name(name: str, domains: Collection[str]) -> str | None:
    """Return the domain that a name means, where "-" and "_" are equal, or None if none does."""
    if name in domains:
        return name
    return next(
        (domain for domain in domains if replace_hyphens(domain) == replace_hyphens(name)), None
    )


def snake_case(name: str) -> str:
    """Return a name in lower-case words joined by underscores: `OrderDate` becomes `order_date`."""
    # Put "_" before each capital that follows a small letter or a digit.
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", remove_accents(name))
    return re.sub(r"[\W_]+", "_", spaced).strip("_").lower()


def entity_name(tier: str, name: str) -> str:
    """Return a table's name with its tier in front, unless it already starts with the tier."""
    if name.startswith(f"{tier}_"):
        return name
    return f"{tier}_{name}"
