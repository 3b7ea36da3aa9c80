"""The reader options in `source.options`: what their values mean, and which are mistakes.

The options have Spark's names, and their case does not matter. Each file format's class calls the
checks here that suit it. A value with `${` holds a variable, so it cannot be judged yet.
"""

import codecs
import re
from collections.abc import Iterable, Iterator

from dkops_assets.contracts.models.table import EPOCH_MICROS
from dkops_assets.contracts.types.time_patterns import find_pattern_mistakes
from dkops_assets.contracts.types.time_zones import find_zone_by_id
from dkops_assets.errors import did_you_mean

_FLAGS = (
    "header",
    "multiLine",
    "ignoreLeadingWhiteSpace",
    "ignoreTrailingWhiteSpace",
    "recursiveFileLookup",
)
_SINGLE_CHARACTERS = ("quote", "escape", "comment")
# The options that our own readers of CSV, JSON and workbooks obey.
_HONOURED = (
    *_FLAGS,
    *_SINGLE_CHARACTERS,
    "sep",
    "delimiter",
    "encoding",
    "charset",
    "lineSep",
    "nullValue",
    "emptyValue",
    "skipRows",
    "dateFormat",
    "timestampFormat",
    "timestampNTZFormat",
    "timeZone",
    "nanValue",
    "positiveInf",
    "negativeInf",
    "pathGlobFilter",
    "maxFilesPerTrigger",
)
# These get no warning, since files are always typed, and their columns always matched by name.
_ALWAYS_IN_EFFECT = ("inferSchema", "mergeSchema")
# The contract decides what these would: the types, and the fate of an invalid record.
_OVERRULED = (
    "mode",
    "enforceSchema",
    "samplingRatio",
    "preferDate",
    "primitivesAsString",
    "prefersDecimal",
    "inferTimestamp",
    "dropFieldIfAllNull",
    "columnNameOfCorruptRecord",
    "rescuedDataColumn",
    "badRecordsPath",
    "maxColumns",
    "maxCharsPerColumn",
    "unescapedQuoteHandling",
    "charToEscapeQuoteEscaping",
    "escapeQuotes",
    "quoteAll",
    "compression",
    "ignoreCorruptFiles",
    "ignoreMissingFiles",
    "locale",
    "basePath",
    "latestFirst",
    "maxBytesPerTrigger",
    "readerCaseSensitive",
    "enableDateTimeParsingFallback",
)

# The options that are errors, in lower case, each with the reason.
_FINDS_NEW_FILES = "each run finds the new files by itself"
_REFUSED = {
    "modifiedbefore": _FINDS_NEW_FILES,
    "modifiedafter": _FINDS_NEW_FILES,
    "cleansource": "files in Landing are never moved or deleted",
}
_USES_FILES_SCHEMA = (
    'each file is read by its own schema. Give the columns "aliases" and a "default" instead'
)
_REFUSED_FOR_TYPED_FILES = {
    "avroschema": _USES_FILES_SCHEMA,
    "avroschemaurl": _USES_FILES_SCHEMA,
    "enablestableidentifiersforuniontype": (
        "a union fills its column with the value that it holds, "
        "or a STRUCT of member0, member1 and so on"
    ),
    "modifiedbefore": _FINDS_NEW_FILES,
    "modifiedafter": _FINDS_NEW_FILES,
}

_TIME_PATTERN_OPTIONS = ("dateformat", "timestampformat", "timestampntzformat")
_REBASE_MODES = ("CORRECTED", "LEGACY", "EXCEPTION")
# The first group is the hex digits of `\u0001`, and the second is the letter of `\t`.
_ESCAPE = r"""\\(?:u([0-9a-cA-C][0-9a-fA-F]{3})|([trnfb0\\"']))"""
_ESCAPED_CHARACTERS = {"t": "\t", "r": "\r", "n": "\n", "f": "\f", "b": "\b", "0": "\0"}
_CHARSET_ALIASES = {"ansi": "cp1252", "utf-8-bom": "utf-8"}


def get_option_value(options: dict[str, str], *names: str) -> str | None:
    """Return the value of the first of the named options that is set, ignoring the names' case."""
    by_lower_name = {key.lower(): value for key, value in options.items()}
    for name in names:
        if name.lower() in by_lower_name:
            return by_lower_name[name.lower()]
    return None


def unescape_option(value: str) -> str:
    r"""Return an option's value with escapes such as `\t` and `\u0001` replaced, as Spark does."""

    def replace_escape(escape: re.Match[str]) -> str:
        code_point, letter = escape.groups()
        if code_point:
            return chr(int(code_point, 16))
        return _ESCAPED_CHARACTERS.get(letter, letter)

    return re.sub(_ESCAPE, replace_escape, value)


def find_codec(charset: str) -> str | None:
    """Return Python's name for an encoding as Java or a person names it, or None if unknown."""
    name = charset.strip().lower()
    # Python calls code pages "cp...": "windows-1252" is "cp1252", and "ibm850" is "cp850".
    name = re.sub(r"^(x-)?(windows-|ms)(?=\d)|^ibm-?", "cp", name)
    name = name.removeprefix("x-")
    try:
        codec = codecs.lookup(_CHARSET_ALIASES.get(name, name)).name
        "a".encode(codec)  # This refuses codecs that are not for text, such as base64.
    except (LookupError, ValueError):
        return None
    return codec.removesuffix("-sig")


def is_overruled(option: str) -> bool:
    """Tell whether an option of Spark's has no effect, because the contract decides instead."""
    return _is_among(option, _OVERRULED)


def find_option_mistakes(
    options: dict[str, str], extra_options: Iterable[str] = ()
) -> Iterator[str]:
    """Yield a message for each wrong option of a source of text files or workbooks.

    Args:
        options: The contract's `source.options`.
        extra_options: The names that the format accepts besides those listed in this module.
    """
    honoured = (*_HONOURED, *extra_options)
    for key, value in options.items():
        if "${" in value:
            continue
        mistake = _find_name_mistake(key, honoured) or _find_value_mistake(key.lower(), value)
        if mistake:
            yield f"source.options.{key}: {mistake}"

    separator = unescape_option(get_option_value(options, "sep", "delimiter") or "")
    quote = unescape_option(get_option_value(options, "quote") or '"')
    if separator and separator == quote:
        yield "source.options: the separator and the quote are the same character. Change one."


def find_time_option_mistakes(options: dict[str, str]) -> Iterator[str]:
    """Yield a message for each wrong date pattern or time zone, in a source of any format."""
    for key, value in options.items():
        name = key.lower()
        if name in _TIME_PATTERN_OPTIONS and value not in EPOCH_MICROS:
            for mistake in find_pattern_mistakes(value):
                yield f"source.options.{key}: {mistake}"
        if name == "timezone" and value and "${" not in value and not find_zone_by_id(value):
            yield (
                f'source.options.{key}: "{value}" is not a time zone. '
                "Write it like Europe/Madrid, UTC or +01:00."
            )


def find_typed_file_option_mistakes(options: dict[str, str]) -> Iterator[str]:
    """Yield a message for each wrong option of a source of Parquet or Avro files."""
    for key, value in options.items():
        name = key.lower()
        if name in _REFUSED_FOR_TYPED_FILES and value.lower() != "false":
            reason = _REFUSED_FOR_TYPED_FILES[name]
            yield f"source.options.{key}: is not supported: {reason}. Remove it."
        is_rebase_mode = name in ("datetimerebasemode", "int96rebasemode")
        if is_rebase_mode and "${" not in value and value.upper() not in _REBASE_MODES:
            yield f'source.options.{key}: must be one of {", ".join(_REBASE_MODES)}, not "{value}".'


def _find_name_mistake(key: str, honoured: tuple[str, ...]) -> str | None:
    """Return why an option is refused or unknown, whatever its value, or None if it is neither."""
    name = key.lower()
    if name in _REFUSED:
        return f"is not supported: {_REFUSED[name]}. Remove it."
    # Names such as `cloudFiles.x` are passed on, and `allow...` options relax JSON's syntax.
    if "." in name or name.startswith("allow"):
        return None
    if _is_among(name, (*honoured, *_ALWAYS_IN_EFFECT, *_OVERRULED)):
        return None
    advice = did_you_mean(key, honoured) or " Remove it."
    return f"is not an option for text files or workbooks.{advice}"


def _find_value_mistake(name: str, value: str) -> str | None:
    """Return why a value does not suit the option with this lower-case name, or None if it does."""
    if _is_among(name, _FLAGS) and value.lower() not in ("true", "false"):
        return f'must be true or false, not "{value}".'
    if name in _SINGLE_CHARACTERS and len(unescape_option(value)) > 1:
        return f'must be one character, not "{value}".'
    if name in ("sep", "delimiter") and not re.fullmatch(r"[^\r\n]+", unescape_option(value)):
        return 'must be the text between two cells, such as ";" or "\\t".'
    if name == "linesep" and not value:
        return "must not be empty."
    if name in ("encoding", "charset") and not find_codec(value):
        return f'"{value}" is not an encoding. Write it like UTF-8, UTF-16 or windows-1252.'
    if name in ("skiprows", "maxfilespertrigger") and not re.fullmatch(r"[0-9]{1,9}", value):
        return f'must be a whole number, not "{value}".'
    return None


def _is_among(option: str, names: Iterable[str]) -> bool:
    """Tell whether an option has one of these names, ignoring case."""
    return option.lower() in map(str.lower, names)
