"""Finds a time zone by any id that Spark accepts, for `dkops check` and the file readers."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

# Each gives a sign, hours, minutes and seconds: the first of "GMT+1:30", the second of "+0130".
_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([+-])([0-9]{1,2})(?::([0-9]{1,2})(?::([0-9]{2}))?)?")
_COMPACT_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([+-])([0-9]{2})([0-9]{2})([0-9]{2})?")
_LARGEST_OFFSET = timedelta(hours=18)
# ZoneInfo may find these, but they mean something else on each machine.
_MACHINE_DEPENDENT_IDS = ("localtime", "posixrules")
_JAVA_SHORT_IDS = {
    "ACT": "Australia/Darwin",
    "AET": "Australia/Sydney",
    "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo",
    "AST": "America/Anchorage",
    "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka",
    "CAT": "Africa/Harare",
    "CNT": "America/St_Johns",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris",
    "EST": "-05:00",
    "HST": "-10:00",
    "IET": "America/Indiana/Indianapolis",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "MIT": "Pacific/Apia",
    "MST": "-07:00",
    "NET": "Asia/Yerevan",
    "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi",
    "PNT": "America/Phoenix",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
    "SST": "Pacific/Guadalcanal",
    "VST": "Asia/Ho_Chi_Minh",
}


def find_zone_by_id(zone_id: str) -> tzinfo | None:
    """Return the time zone that an id names, or None if it names none.

    Args:
        zone_id: A region (`Europe/Madrid`), one of Java's short ids (`PST`), or an offset (`Z`,
            `+01:00`, `GMT-3`).
    """
    if zone_id.upper() in ("Z", "UT", "UTC", "GMT"):
        return UTC
    zone_id = _JAVA_SHORT_IDS.get(zone_id, zone_id)
    offset = _OFFSET.fullmatch(zone_id) or _COMPACT_OFFSET.fullmatch(zone_id)
    if offset:
        return _make_fixed_zone(*offset.groups(default="0"))
    if zone_id in _MACHINE_DEPENDENT_IDS:
        return None
    try:
        return ZoneInfo(zone_id)
    except (KeyError, ValueError, OSError):
        return None  # no such file, not a path, or a folder such as `Europe`


def _make_fixed_zone(sign: str, hours: str, minutes: str, seconds: str) -> tzinfo | None:
    """Return the zone with this constant offset from UTC, or None if Spark would refuse it."""
    offset = timedelta(hours=int(hours), minutes=int(minutes), seconds=int(seconds))
    if int(minutes) > 59 or int(seconds) > 59 or offset > _LARGEST_OFFSET:
        return None
    return timezone(-offset if sign == "-" else offset)
