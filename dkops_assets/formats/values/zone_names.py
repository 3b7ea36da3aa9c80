"""Finds the zone that a value names, as in `9:30 CET`, for the pattern letters z, v and V.

As in Spark, a name stands for a region, whose clocks decide: noon EST in July is noon in New York.
Abbreviations that Spark gives to an unexpected region, such as IST (Iceland) and BST
(Bougainville), are left out, so a value that has one is invalid. `patterns` is the caller.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import available_timezones

from dkops_assets.formats.values.model import Misfit
from dkops_assets.formats.values.zones import find_zone

# For each zone: how its English names start ("Eastern" of "Eastern Standard Time"), and its
# abbreviations: the first for standard time, and any others for summer time.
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
    "America/Chicago": ("Central", "CST CDT"),
    "America/Denver": ("Mountain", "MST MDT"),
    "America/Guayaquil": ("Ecuador", "ECT"),
    "America/Halifax": ("Atlantic", "AST ADT"),
    "America/Juneau": ("Alaska", "AKST AKDT"),
    "America/La_Paz": ("Bolivia", "BOT"),
    "America/Lima": ("Peru", "PET"),
    "America/Los_Angeles": ("Pacific", "PST PDT"),
    "America/Manaus": ("Amazon", "AMT"),
    "America/Montevideo": ("Uruguay", "UYT UYST"),
    "America/New_York": ("Eastern", "EST EDT"),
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
    "Australia/Sydney": ("Australian Eastern", "AEST AEDT"),
    "Europe/Bucharest": ("Eastern European", "EET EEST"),
    "Europe/Dublin": ("Irish", ""),
    "Europe/Istanbul": ("Turkey", "TRT"),
    "Europe/London": ("British", ""),
    "Europe/Moscow": ("Moscow", "MSK MSD"),
    "Europe/Paris": ("Central European", "CET CEST MEST"),
    "Pacific/Auckland": ("New Zealand", "NZST NZDT"),
    "Pacific/Guam": ("Chamorro", "ChST"),
    "Pacific/Honolulu": ("Hawaii-Aleutian", "HST"),
    "Pacific/Pago_Pago": ("Samoa", "SST"),
}
# The abbreviations that do not tell standard time from summer time.
_ZONE_IDS_BY_SEASONLESS_NAME = {
    "AET": "Australia/Sydney",
    "AKT": "America/Juneau",
    "AT": "America/Halifax",
    "CT": "America/Chicago",
    "ET": "America/New_York",
    "HAST": "Pacific/Honolulu",  # which has no summer time
    "NZT": "Pacific/Auckland",
    "PT": "America/Los_Angeles",
}


class _SeasonalTime(tzinfo):
    """The zone for a name that says "standard time" or "summer time", such as EST or EDT.

    It follows the region's clocks all year. But in the hour that they repeat or skip, when summer
    time ends or begins, the name settles which offset is meant.
    """

    def __init__(self, region: tzinfo, is_summer: bool) -> None:
        self.region = region
        self.is_summer = is_summer

    def utcoffset(self, local: datetime | None) -> timedelta | None:
        """Return the region's offset at a local time. If it has two, the larger is summer's."""
        assert local is not None
        sides = [local.replace(fold=0), local.replace(fold=1)]  # before and after a change
        summer_shifts = {self.region.dst(side) for side in sides}
        if len(summer_shifts) == 1:
            # If the clocks change here at all, the region has moved its standard time, as Moscow
            # did in 2014. Both sides then have the same name, which settles nothing.
            return self.region.utcoffset(local)
        offsets = [self.region.utcoffset(side) or timedelta() for side in sides]
        return max(offsets) if self.is_summer else min(offsets)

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


def combine_zones(zones: Sequence[tzinfo]) -> tzinfo:
    """Return the zone of a value that names one or more, as in `Europe/Madrid CET`.

    The first gives the region. A later one may still say whether it is summer time.
    """
    first, *others = zones
    seasons = [zone for zone in others if isinstance(zone, _SeasonalTime)]
    if seasons and not isinstance(first, _SeasonalTime):
        return _SeasonalTime(first, seasons[0].is_summer)
    return first


@cache
def _index_zone_names() -> dict[str, tzinfo]:
    """Return the zone for every known English name and abbreviation, in lower case."""
    zones = {
        name.lower(): find_zone(zone_id) for name, zone_id in _ZONE_IDS_BY_SEASONLESS_NAME.items()
    }
    for zone_id, (stem, abbreviation_list) in _NAMES_BY_ZONE_ID.items():
        region = find_zone(zone_id)
        abbreviations = abbreviation_list.split()
        standard_names = [f"{stem} Standard Time", *abbreviations[:1]]
        summer_names = [f"{stem} Summer Time", f"{stem} Daylight Time", *abbreviations[1:]]
        zones[f"{stem} Time".lower()] = region
        for name in standard_names:
            zones[name.lower()] = _SeasonalTime(region, is_summer=False)
        for name in summer_names:
            zones[name.lower()] = _SeasonalTime(region, is_summer=True)
    # Ireland calls its summer time standard, and its winter time Greenwich Mean Time.
    zones["irish standard time"] = zones["irish summer time"]
    return zones


@cache
def _index_zone_ids() -> dict[str, str]:
    """Return the proper spelling of every zone id on this machine, by its lower case."""
    return {zone_id.lower(): zone_id for zone_id in available_timezones()}
