"""Patterns for values that are certainly valid, and that Spark's typed readers take exactly.

They run over bytes, in RE2, Python and Java. What they refuse is only read more slowly, so each is strict.
"""

from dkops_assets.contracts.types import INTEGER_BITS, Type

_MONTH_AND_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_LEAP_YEAR = r"(?:[2-9]\d|19)(?:0[48]|[2468][048]|[13579][26])|2000"
ISO_DATE = rf"(?:(?:[2-9]\d|19)\d\d-{_MONTH_AND_DAY}|(?:{_LEAP_YEAR})-02-29)"
_TIME = r"[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"
_TIMES = {
    "DATE": ISO_DATE,
    "TIMESTAMP_NTZ": ISO_DATE + _TIME,
    "TIMESTAMP": rf"{ISO_DATE}{_TIME}(?:Z|[+-](?:0\d|1[0-3]):[0-5]\d)?",
}
_WHOLE_DIGITS = {"DOUBLE": 15, "FLOAT": 7}
_LONGEST_COUNTED = 255
_HEX = "[0-9a-fA-F]"
_JSON_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}))'
_JSON_PAIR = rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"


def literal(text: str) -> str:
    return "".join(chr(byte) if bytes([byte]).isalnum() else rf"\x{byte:02x}" for byte in text.encode())


def csv_cell(type: Type, nullable: bool, separator: str, decimal: str | None) -> str | None:
    if type.kind == "STRING":
        count = _count(type, at_least=0 if nullable else 1)
        return rf'(?:[^{literal(separator)}"\r\n\x00]{count}|"(?:[^"\r\n\x00]|""){count}")'
    if type.kind == "BOOLEAN":
        value: str | None = "(?:true|false|True|False|TRUE|FALSE)"
    else:
        value = _TIMES.get(type.kind) or _number(type, decimal, dot_may_group=separator == ";" and not decimal)
    return value and (f'(?:{value}|"{value}"|""|)' if nullable else f'(?:{value}|"{value}")')


def unmistakable(type: Type, decimal: str | None) -> str | None:
    """Text that means the same in any file, and that a cast takes exactly."""
    if type.kind == "BOOLEAN":
        return "(?:true|false)"
    return _TIMES.get(type.kind) or _number(type, decimal, dot_may_group=not decimal)


def json_scalar(type: Type) -> str | None:
    if type.kind == "STRING":
        pair = "" if type.size else f"|{_JSON_PAIR}"
        return rf'"(?:[^"\\\x00-\x1f]|{_JSON_ESCAPE}{pair}){_count(type, at_least=0)}"'
    if type.kind == "BOOLEAN":
        return "(?:true|false)"
    return f'"{_TIMES[type.kind]}"' if type.kind in _TIMES else _number(type, ".", dot_may_group=False)


def _count(type: Type, at_least: int) -> str:
    """Counts bytes, of which a text never has fewer than characters."""
    return f"{{{at_least},{min(type.size[0], _LONGEST_COUNTED) if type.size else ''}}}"


def _number(type: Type, decimal: str | None, dot_may_group: bool) -> str | None:
    if type.kind in INTEGER_BITS:
        return f"-?{_up_to(2 ** (INTEGER_BITS[type.kind] - 1) - 1)}"
    if not type.is_number:
        return None
    digits, scale = (type.size[0] - type.size[1], type.size[1]) if type.size else (_WHOLE_DIGITS[type.kind], 24)
    whole = rf"(?:0|[1-9]\d{{0,{digits - 1}}})" if digits else "0"
    if not scale or decimal == ",":
        return f"-?{whole}"
    if dot_may_group and scale >= 3:
        longer = rf"|\d{{4,{scale}}}" if scale > 3 else ""
        unmistakable = rf"0|[1-9]\d{{3,{digits - 1}}}" if digits > 3 else "0"
        return rf"-?(?:{whole}(?:\.(?:\d\d?{longer}))?|(?:{unmistakable})\.\d{{3}})"
    small = r"|[1-9](?:\.\d{1,17})?[eE]-\d\d?" if type.kind == "DOUBLE" else ""
    return rf"-?(?:{whole}(?:\.\d{{1,{scale}}})?{small})"


def _up_to(largest: int) -> str:
    """The whole numbers from 0 to `largest`."""
    digits = str(largest)
    forms = ["0", rf"[1-9]\d{{0,{len(digits) - 2}}}", digits]
    for position, digit in enumerate(map(int, digits)):
        if digit > (lowest := 0 if position else 1):
            forms.append(rf"{digits[:position]}[{lowest}-{digit - 1}]\d{{{len(digits) - position - 1}}}")
    return f"(?:{'|'.join(forms)})"
