"""The reader options of a file source: what their values mean, and which cannot be honoured."""

import codecs
import re
from collections.abc import Iterator

from dkops_assets.contracts.models.table import EPOCH_MICROS
from dkops_assets.contracts.types.time_patterns import pattern_mistakes
from dkops_assets.contracts.types.time_zones import zone_with_id
from dkops_assets.errors import did_you_mean

_FLAGS = (
    "header",
    "multiLine",
    "ignoreLeadingWhiteSpace",
    "ignoreTrailingWhiteSpace",
    "recursiveFileLookup",
)
_CHARACTERS = ("quote", "escape", "comment")
_HONOURED = (
    *_FLAGS,
    *_CHARACTERS,
    *("sep", "delimiter", "encoding", "charset", "lineSep", "nullValue", "emptyValue", "skipRows"),
    *(
        "dateFormat",
        "timestampFormat",
        "timestampNTZFormat",
        "timeZone",
        "nanValue",
        "positiveInf",
        "negativeInf",
    ),
    *("pathGlobFilter", "maxFilesPerTrigger"),
)
# The contract decides what these would: the types, and the fate of an invalid record.
_WITHOUT_EFFECT = (
    *(
        "inferSchema",
        "mode",
        "mergeSchema",
        "enforceSchema",
        "samplingRatio",
        "preferDate",
        "primitivesAsString",
    ),
    *(
        "prefersDecimal",
        "inferTimestamp",
        "dropFieldIfAllNull",
        "columnNameOfCorruptRecord",
        "rescuedDataColumn",
    ),
    *(
        "badRecordsPath",
        "maxColumns",
        "maxCharsPerColumn",
        "unescapedQuoteHandling",
        "charToEscapeQuoteEscaping",
    ),
    *(
        "escapeQuotes",
        "quoteAll",
        "compression",
        "ignoreCorruptFiles",
        "ignoreMissingFiles",
        "locale",
        "basePath",
    ),
    *("latestFirst", "maxBytesPerTrigger", "readerCaseSensitive", "enableDateTimeParsingFallback"),
)
_REFUSED = {
    "modifiedbefore": "each run finds the new files by itself",
    "modifiedafter": "each run finds the new files by itself",
    "cleansource": "files in Landing are never moved or deleted",
}
_CSV_ONLY = (
    "sep",
    "delimiter",
    *_CHARACTERS,
    "emptyValue",
    "ignoreLeadingWhiteSpace",
    "ignoreTrailingWhiteSpace",
)
_FORMATS_OF_OPTIONS = {
    **dict.fromkeys((*_CSV_ONLY, "nullValue"), ("csv",)),
    **dict.fromkeys(("header", "skipRows"), ("csv", "xlsx")),
    **dict.fromkeys(("encoding", "charset", "lineSep", "multiLine"), ("csv", "json")),
}
_HONOURED_ANYWAY = ("inferSchema", "mergeSchema")  # files are always matched by name, and typed
_PATTERNS = ("dateformat", "timestampformat", "timestampntzformat")
_REBASE_MODES = ("CORRECTED", "LEGACY", "EXCEPTION")
_OWN_SCHEMA = (
    'each file is read by its own schema. Give the columns "aliases" and a "default" instead'
)
_UNION_NAMES = "a union fills its column with the value that it holds, or a STRUCT of member0, member1 and so on"
_REFUSED_FOR_TYPED_FILES = {
    **dict.fromkeys(("avroschema", "avroschemaurl"), _OWN_SCHEMA),
    "enablestableidentifiersforuniontype": _UNION_NAMES,
    "modifiedbefore": _REFUSED["modifiedbefore"],
    "modifiedafter": _REFUSED["modifiedafter"],
}
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n", "f": "\f", "b": "\b", "0": "\0"}


def option_value(options: dict[str, str], *names: str) -> str | None:
    """The first of these options that is set. Spark ignores their case."""
    lowered = {key.lower(): value for key, value in options.items()}
    return next((lowered[name.lower()] for name in names if name.lower() in lowered), None)


def unescaped(value: str) -> str:
    r"""Spark takes the two characters `\t` for a tab, and `\u0001` for that character."""

    def character(match: re.Match[str]) -> str:
        return chr(int(match[1], 16)) if match[1] else _ESCAPES.get(match[2], match[2])

    return re.sub(r"""\\(?:u([0-9a-cA-C][0-9a-fA-F]{3})|([trnfb0\\"']))""", character, value)


def codec_of(charset: str) -> str | None:
    """Python's codec for a name that Java or a person would use."""
    name = re.sub(r"^(x-)?(windows-|ms)(?=\d)|^ibm-?", "cp", charset.strip().lower()).removeprefix(
        "x-"
    )
    try:
        codec = codecs.lookup({"ansi": "cp1252", "utf-8-bom": "utf-8"}.get(name, name)).name
        "a".encode(codec)  # refuses codecs that are not for text, such as base64
    except (LookupError, ValueError):
        return None
    return codec.removesuffix("-sig")


def option_mistakes(options: dict[str, str]) -> Iterator[str]:
    """Of a source of CSV, JSON or workbooks."""
    for key, value in options.items():
        if "${" not in value and (mistake := _mistake(key, value)):
            yield f"source.options.{key}: {mistake}"
    separator = unescaped(option_value(options, "sep", "delimiter") or "")
    if separator and separator == unescaped(option_value(options, "quote") or '"'):
        yield "source.options: the separator and the quote are the same character. Change one."


def time_option_mistakes(options: dict[str, str]) -> Iterator[str]:
    """Yield what is wrong with the options by which text becomes a date or a time, in a source of any format."""
    for key, value in options.items():
        name = key.lower()
        if name in _PATTERNS and value not in EPOCH_MICROS:
            yield from (f"source.options.{key}: {mistake}" for mistake in pattern_mistakes(value))
        if name == "timezone" and value and "${" not in value and not zone_with_id(value):
            yield f'source.options.{key}: "{value}" is not a time zone. Write it like Europe/Madrid, UTC or +01:00.'


def typed_file_option_mistakes(options: dict[str, str]) -> Iterator[str]:
    """Yield what is wrong with the options of a source of Parquet or Avro files."""
    for key, value in options.items():
        name = key.lower()
        if name in _REFUSED_FOR_TYPED_FILES and value.lower() != "false":
            yield f"source.options.{key}: is not supported: {_REFUSED_FOR_TYPED_FILES[name]}. Remove it."
        is_rebase_mode = name in ("datetimerebasemode", "int96rebasemode")
        if is_rebase_mode and "${" not in value and value.upper() not in _REBASE_MODES:
            yield f'source.options.{key}: must be one of {", ".join(_REBASE_MODES)}, not "{value}".'


def _mistake(key: str, value: str) -> str | None:
    name = key.lower()
    if name in _REFUSED:
        return f"is not supported: {_REFUSED[name]}. Remove it."
    if "." in name or name.startswith("allow"):
        return None
    if name not in map(str.lower, (*_HONOURED, *_WITHOUT_EFFECT)):
        return f"is not an option for CSV or JSON files, or workbooks.{did_you_mean(key, _HONOURED) or ' Remove it.'}"
    if name in map(str.lower, _FLAGS) and value.lower() not in ("true", "false"):
        return f'must be true or false, not "{value}".'
    if name in _CHARACTERS and len(unescaped(value)) > 1:
        return f'must be one character, not "{value}".'
    if name in ("sep", "delimiter") and not re.fullmatch(r"[^\r\n]+", unescaped(value)):
        return 'must be the text between two cells, such as ";" or "\\t".'
    if name == "linesep" and not value:
        return "must not be empty."
    if name in ("encoding", "charset") and not codec_of(value):
        return f'"{value}" is not an encoding. Write it like UTF-8, UTF-16 or windows-1252.'
    if name in ("skiprows", "maxfilespertrigger") and not re.fullmatch(r"[0-9]{1,9}", value):
        return f'must be a whole number, not "{value}".'
    return None


def idle_options(options: dict[str, str], format: str) -> Iterator[tuple[str, str]]:
    """Those that have no effect on this format, each with what to do instead."""
    formats = {key.lower(): formats for key, formats in _FORMATS_OF_OPTIONS.items()}
    overruled = {key.lower() for key in _WITHOUT_EFFECT if key not in _HONOURED_ANYWAY}
    for key in options:
        name = key.lower()
        if name in overruled and format in ("csv", "json", "xlsx"):
            yield key, 'The contract\'s types and "on_invalid" decide. Remove it.'
        elif format not in formats.get(
            name, ("json", "kafka") if name.startswith("allow") else (format,)
        ):
            yield key, 'Use "source.null_values".' if name == "nullvalue" else "Remove it."
