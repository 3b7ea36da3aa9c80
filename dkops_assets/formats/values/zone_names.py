"""Finds the zone that a value names, as in `9:30 CET` or `9:30 europe/madrid`, for the pattern letters z, v and V.

As in Spark, a name stands for a region, whose clocks decide: noon EST in July is noon in New York. Abbreviations that
Spark gives to an unexpected region, such as IST (Iceland) and BST (Bougainville), are left out, and so are invalid.
"""

from datetime import datetime, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import available_timezones

from dkops_assets.formats.values.model import Misfit
from dkops_assets.formats.values.zones import find_zone

# By zone: the start of its English names, then its abbreviations. The first of those is for standard time.
_NAMES = {
    "UTC": ("Coordinated Universal", "UTC"),
    "GMT": ("Greenwich Mean", "GMT"),
    "Africa/Johannesburg": ("South Africa", "SAST"),
    "Africa/Lagos": ("West Africa", "WAT"),
    "Africa/Maputo": ("Central Africa", "CAT"),
    "Africa/Nairobi": ("East Africa", "EAT"),
    "America/Argentina/Buenos_Aires": ("Argentina", "ART ARST"),
    "America/Asuncion": ("Paraguay", "PYT PYST"),
    "America/Bogota": ("Colombia", "COT"),
    "America/Caracas": ("Venezuela", "VET"),
    "America/Chicago": ("Central", "CST CDT CT"),
    "America/Denver": ("Mountain", "MST MDT"),
    "America/Guayaquil": ("Ecuador", "ECT"),
    "America/Halifax": ("Atlantic", "AST ADT AT"),
    "America/Juneau": ("Alaska", "AKST AKDT AKT"),
    "America/La_Paz": ("Bolivia", "BOT"),
    "America/Lima": ("Peru", "PET"),
    "America/Los_Angeles": ("Pacific", "PST PDT PT"),
    "America/Manaus": ("Amazon", "AMT"),
    "America/Montevideo": ("Uruguay", "UYT UYST"),
    "America/New_York": ("Eastern", "EST EDT ET"),
    "America/Santiago": ("Chile", "CLT CLST"),
    "America/Sao_Paulo": ("Brasilia", "BRT BRST"),
    "America/St_Johns": ("Newfoundland", "NST NDT"),
    "Asia/Bangkok": ("Indochina", "ICT"),
    "Asia/Dhaka": ("Bangladesh", "BDT"),
    "Asia/Dubai": ("Gulf", ""),
    "Asia/Hong_Kong": ("Hong Kong", "HKT"),
    "Asia/Jakarta": ("Western Indonesia", "WIB"),
    "Asia/Jayapura": ("Eastern Indonesia", "WIT"),
    "Asia/Jerusalem": ("Israel", ""),
    "Asia/Kabul": ("Afghanistan", "AFT"),
    "Asia/Karachi": ("Pakistan", "PKT"),
    "Asia/Kathmandu": ("Nepal", "NPT"),
    "Asia/Kolkata": ("India", ""),
    "Asia/Kuching": ("Malaysia", "MYT"),
    "Asia/Makassar": ("Central Indonesia", "WITA"),
    "Asia/Manila": ("Philippine", ""),
    "Asia/Riyadh": ("Arabian", ""),
    "Asia/Seoul": ("Korean", "KST"),
    "Asia/Shanghai": ("China", ""),
    "Asia/Singapore": ("Singapore", "SGT"),
    "Asia/Taipei": ("Taipei", ""),
    "Asia/Tashkent": ("Uzbekistan", "UZT"),
    "Asia/Tehran": ("Iran", "IRST IRDT"),
    "Asia/Tokyo": ("Japan", "JST"),
    "Asia/Yangon": ("Myanmar", "MMT"),
    "Atlantic/Azores": ("Azores", "AZOT AZOST"),
    "Atlantic/Canary": ("Western European", "WET WEST"),
    "Australia/Adelaide": ("Australian Central", ""),
    "Australia/Perth": ("Australian Western", "AWST"),
    "Australia/Sydney": ("Australian Eastern", "AEST AEDT AET"),
    "Europe/Bucharest": ("Eastern European", "EET EEST"),
    "Europe/Dublin": ("Irish", ""),
    "Europe/Istanbul": ("Turkey", "TRT"),
    "Europe/London": ("British", ""),
    "Europe/Moscow": ("Moscow", "MSK MSD"),
    "Europe/Paris": ("Central European", "CET CEST MEST"),
    "Pacific/Auckland": ("New Zealand", "NZST NZDT NZT"),
    "Pacific/Guam": ("Chamorro", "ChST"),
    "Pacific/Honolulu": ("Hawaii-Aleutian", "HST HAST"),
    "Pacific/Pago_Pago": ("Samoa", "SST"),
}


class _StandardTime(tzinfo):
    """A region's clocks under the name of their standard time, which settles the hour that they show twice."""

    def __init__(self, region: tzinfo) -> None:
        self._region = region

    def utcoffset(self, local: datetime | None) -> timedelta:
        assert local is not None
        return min(
            self._region.utcoffset(local.replace(fold=fold)) or timedelta() for fold in (0, 1)
        )

    def dst(self, local: datetime | None) -> None:
        return None

    def tzname(self, local: datetime | None) -> None:
        return None


@lru_cache(maxsize=256)
def find_named_zone(name: str, only_ids: bool) -> tzinfo:
    """Return the zone for a name such as `CEST`, an id or an offset, in any case. Raises Misfit."""
    lowered = name.lower()
    if not only_ids and lowered in _zones_by_name():
        return _zones_by_name()[lowered]
    if lowered in _ids_by_lower_case():
        return find_zone(_ids_by_lower_case()[lowered])
    if name.isalpha() and lowered not in ("z", "ut"):
        raise Misfit  # the short ids of the `timeZone` option are not for values
    return find_zone(name.upper())


@cache
def _zones_by_name() -> dict[str, tzinfo]:
    zones = {}
    for zone_id, (start, written) in _NAMES.items():
        region = find_zone(zone_id)
        abbreviations = written.split()
        for name in (
            f"{start} Time",
            f"{start} Summer Time",
            f"{start} Daylight Time",
            *abbreviations[1:],
        ):
            zones[name.lower()] = region
        for name in (f"{start} Standard Time", *abbreviations[:1]):
            zones[name.lower()] = _StandardTime(region)
    return zones


@cache
def _ids_by_lower_case() -> dict[str, str]:
    return {zone_id.lower(): zone_id for zone_id in available_timezones()}
