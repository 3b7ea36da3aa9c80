"""Finds the zone that a value names, as in `9:30 CET` or `9:30 europe/madrid`, for the pattern letters z, v and V."""

from datetime import tzinfo
from functools import cache
from zoneinfo import available_timezones

from dkops_assets.formats.values.model import Misfit
from dkops_assets.formats.values.zones import find_zone


def find_named_zone(name: str, only_ids: bool) -> tzinfo:
    """Return the zone for an id or an offset in any case, or else for a name such as `CEST`. Raises Misfit."""
    if name.lower() in _ids_by_lower_case():
        return find_zone(_ids_by_lower_case()[name.lower()])
    if only_ids and name.isalpha() and name.upper() not in ("Z", "UT"):
        raise Misfit
    return find_zone(name.upper())


@cache
def _ids_by_lower_case() -> dict[str, str]:
    return {zone_id.lower(): zone_id for zone_id in available_timezones()}
