"""Finds the zone that a value names, as in `9:30 CET`, for the pattern letters z, v and V.

As in Spark, a name stands for a region, whose clocks decide: noon EST in July is noon in New York.
Abbreviations that Spark gives to an unexpected region, such as IST (Iceland) and BST
(Bougainville), are left out, so a value that has one is invalid. `patterns` is the caller.
"""

from datetime import datetime, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import available_timezones

from dkops_assets.formats.values.model import Misfit
from dkops_assets.formats.values.zones import find_zone

# For each zone: how its English names start ("Eastern" of "Eastern Standard Time"), and its
# abbreviations, of which the first is for standard time.
_NAMES_BY_ZONE_ID = {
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
    """The zone for a name that says "standard time", such as EST.

    It follows the region's clocks all year. But in the hour that they show twice, when summer time
    ends, the name settles which of the two is meant.
    """

    def __init__(self, region: tzinfo) -> None:
        self._region = region

    def utcoffset(self, local: datetime | None) -> timedelta:
        """Return the region's offset at a local time. If it has two, the smaller is standard."""
        assert local is not None
        before_change = self._region.utcoffset(local.replace(fold=0)) or timedelta()
        after_change = self._region.utcoffset(local.replace(fold=1)) or timedelta()
        return min(before_change, after_change)

    def dst(self, local: datetime | None) -> None:
        """Return None, for "not known". `tzinfo` requires this method, but nothing here uses it."""
        return None

    def tzname(self, local: datetime | None) -> None:
        """Return None, for "not known". `tzinfo` requires this method, but nothing here uses it."""
        return None


@lru_cache(maxsize=256)
def find_named_zone(name: str, only_ids: bool) -> tzinfo:
    """Return the zone for a name (`CEST`), an id (`Europe/Madrid`) or an offset, in any case.

    Args:
        only_ids: Whether to accept only ids and offsets, as the pattern letter V does.

    Raises:
        Misfit: The zone is not known.
    """
    lower_case = name.lower()
    if not only_ids and lower_case in _index_zone_names():
        return _index_zone_names()[lower_case]
    if lower_case in _index_zone_ids():
        return find_zone(_index_zone_ids()[lower_case])
    if name.isalpha() and lower_case not in ("z", "ut"):
        raise Misfit  # Java's short ids, such as IST, are for the `timeZone` option, not for values
    return find_zone(name.upper())


@cache
def _index_zone_names() -> dict[str, tzinfo]:
    """Return the zone for every known English name and abbreviation, in lower case."""
    zones = {}
    for zone_id, (stem, abbreviation_list) in _NAMES_BY_ZONE_ID.items():
        region = find_zone(zone_id)
        abbreviations = abbreviation_list.split()
        standard_names = [f"{stem} Standard Time", *abbreviations[:1]]
        other_names = [f"{stem} Time", f"{stem} Summer Time", f"{stem} Daylight Time"]
        other_names += abbreviations[1:]
        for name in other_names:
            zones[name.lower()] = region
        for name in standard_names:
            zones[name.lower()] = _StandardTime(region)
    return zones


@cache
def _index_zone_ids() -> dict[str, str]:
    """Return the proper spelling of every zone id on this machine, by its lower case."""
    return {zone_id.lower(): zone_id for zone_id in available_timezones()}
