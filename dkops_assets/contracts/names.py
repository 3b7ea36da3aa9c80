"""How names are compared and simplified."""

import re
import unicodedata

TIERS = ("bronze", "silver", "gold")
UNSIGNED = ("", "")


def unaccented(text: str) -> str:
    if text.isascii():
        return text
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def loose(name: str) -> str:
    """A name without case, accents, spaces and punctuation: how files' columns are matched."""
    return "".join(filter(str.isalnum, unaccented(name).lower())) or name.strip()


def signs(name: str) -> tuple[str, str]:
    """Those before and after a name, which tell `+1` from `-1` and `Margin %` from `Margin`."""
    before, after = re.match(r"[\W_]*", name), re.match(r"[\W_]*", name[::-1])
    assert before and after
    return re.sub("[^-+%#_]", "", before[0]), re.sub("[^-+%#]", "", after[0][::-1])


def underscored(name: str) -> str:
    """Domains and the segments of a path are compared with "-" and "_" as equal."""
    return name.replace("-", "_")


def snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unaccented(name))
    return re.sub(r"[\W_]+", "_", spaced).strip("_").lower()


def entity_name(tier: str, name: str) -> str:
    return name if name.startswith(f"{tier}_") else f"{tier}_{name}"
