"""Lists what each database means by the names of its types, for `server_types`.

Every table maps a name, in lower case and without its sizes, to the text of a contract's type that
holds all its values.
"""

TOO_LONG = "too long"  # in place of a type: a number that no DECIMAL holds, and so is kept as text


def _all_mean(type_text: str, *name_lists: str) -> dict[str, str]:
    """Return a table in which all names of some comma-separated lists mean the same type."""
    names = ", ".join(name_lists).split(", ")
    return dict.fromkeys(names, type_text)


_INTEGERS = "tinyint, byteint, smallint, int, integer, bigint"
_DECIMALS = "decimal, dec, numeric, number, fixed, bignumeric, bigdecimal"
_SIZED_TEXTS = (
    "char, character, nchar, varchar, nvarchar, varchar2, nvarchar2, character varying, string"
)
DECIMAL_NAMES = _DECIMALS.split(", ")  # these may be followed by a precision and a scale
SIZED_TEXT_NAMES = _SIZED_TEXTS.split(", ")  # these may be followed by a greatest length

# What a name means unless a dialect says otherwise. Where databases differ a little, it is the
# widest meaning. A later entry overrides an earlier one.
COMMON_TYPES = {
    **_all_mean("BYTE", "byte, byteint, int1"),
    **_all_mean(
        "SHORT", "tinyint, utinyint, uint8, smallint, short, int2, int16, smallserial, year"
    ),
    **_all_mean("INTEGER", "int, integer, int4, int32, mediumint, serial, usmallint, uint16"),
    **_all_mean("LONG", "bigint, long, int8, int64, bigserial, serial8, uinteger, uint32, oid"),
    **_all_mean("DECIMAL(20,0)", "ubigint, uint64"),
    **_all_mean("DECIMAL(38,10)", _DECIMALS),
    **_all_mean(
        TOO_LONG,
        "bignumeric, bigdecimal, decfloat, smalldecimal, hugeint, uhugeint, varint, bignum",
        "int128, uint128, int256, uint256",
    ),
    "smallmoney": "DECIMAL(10,4)",
    "money": "DECIMAL(21,4)",
    "currency": "DECIMAL(19,4)",
    **_all_mean(
        "DOUBLE",
        "float, real, double, double precision, float4, float8, float32, float64, smallfloat",
        "binary_float, binary_double",
    ),
    **_all_mean("BOOLEAN", "boolean, bool"),
    **_all_mean("DATE", "date, date32"),
    **_all_mean(
        "TIMESTAMP",
        "timestamp, timestamptz, timestamp_tz, timestamp_ltz, datetimeoffset",
        "timestamp with time zone, timestamp with local time zone",
    ),
    **_all_mean(
        "TIMESTAMP_NTZ",
        "timestamp_ntz, timestamp without time zone",
        "datetime, datetime2, smalldatetime, seconddate",
    ),
    **_all_mean(
        "STRING",
        _SIZED_TEXTS,
        "text, ntext, tinytext, mediumtext, longtext, clob, nclob, fixedstring",
        "uuid, uniqueidentifier, time, timetz, time with time zone, time without time zone",
    ),
    **_all_mean(
        "BINARY",
        "binary, varbinary, bytes, bytea, raw, image, rowversion",
        "blob, tinyblob, mediumblob, longblob",
    ),
    "variant": "VARIANT",
    "array": "ARRAY",
    "map": "MAP",
    **_all_mean("STRUCT", "struct, object, record"),
}

_ZONELESS_TIMESTAMP = {"timestamp": "TIMESTAMP_NTZ"}
_UNLIMITED_DECIMALS = _all_mean(TOO_LONG, _DECIMALS)  # when they are written without a size
_SQL_SERVER = {"bit": "BOOLEAN", "money": "DECIMAL(19,4)", "timestamp": "BINARY"}
_POSTGRES = {**_ZONELESS_TIMESTAMP, **_UNLIMITED_DECIMALS, "bit": "STRING"}
_TRINO = {**_ZONELESS_TIMESTAMP, "decimal": "DECIMAL(38,0)"}
_SPARK = {"tinyint": "BYTE"}

# Where each of the standard's server types differs from COMMON_TYPES.
DIALECTS: dict[str, dict[str, str]] = {
    "athena": _ZONELESS_TIMESTAMP,
    "bigquery": {**_all_mean("LONG", _INTEGERS), **_all_mean("DECIMAL(38,9)", "numeric, decimal")},
    "btrieve": {"bit": "BOOLEAN"},
    "clickhouse": {**_all_mean("TIMESTAMP", "datetime, datetime64"), "byte": "SHORT"},
    "databricks": _SPARK,
    "db2": _ZONELESS_TIMESTAMP,
    "denodo": {**_ZONELESS_TIMESTAMP, **_UNLIMITED_DECIMALS},
    "dremio": _ZONELESS_TIMESTAMP,
    "duckdb": {**_ZONELESS_TIMESTAMP, "bit": "STRING"},
    "exasol": {
        **_ZONELESS_TIMESTAMP,
        **_all_mean("LONG", "int, integer"),
        "smallint": "INTEGER",
        "bigint": "DECIMAL(36,0)",
    },
    "glue": _SPARK,
    "hana": {**_ZONELESS_TIMESTAMP, **_UNLIMITED_DECIMALS},
    "hive": {**_SPARK, **_ZONELESS_TIMESTAMP},
    "iceberg": _ZONELESS_TIMESTAMP,
    "impala": {**_SPARK, **_ZONELESS_TIMESTAMP},
    "informix": {**_UNLIMITED_DECIMALS, "byte": "BINARY"},
    "ingres": {**_ZONELESS_TIMESTAMP, "date": "STRING"},  # a date may hold a time, or an interval
    "mysql": {"serial": "DECIMAL(20,0)", "bit": "STRING", "long": "STRING"},
    "oracle": {
        **_ZONELESS_TIMESTAMP,
        **_all_mean("DECIMAL(38,0)", _INTEGERS, "decimal, dec, numeric"),
        **_all_mean(TOO_LONG, "number, float, real, double precision"),
        "date": "TIMESTAMP_NTZ",
        "long": "STRING",
    },
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "presto": _TRINO,
    "redshift": _ZONELESS_TIMESTAMP,
    "snowflake": {
        **_ZONELESS_TIMESTAMP,
        **_all_mean("DECIMAL(38,0)", _INTEGERS, "number, decimal, dec, numeric"),
    },
    "sqlserver": _SQL_SERVER,
    "synapse": _SQL_SERVER,
    "teradata": {**_ZONELESS_TIMESTAMP, "number": TOO_LONG, "byte": "BINARY"},
    "trino": _TRINO,
    "vectorwise": _ZONELESS_TIMESTAMP,
    "vertica": {
        **_ZONELESS_TIMESTAMP,
        **_all_mean("LONG", _INTEGERS),
        **_all_mean("DECIMAL(37,15)", "numeric, decimal"),
        "number": "DECIMAL(38,0)",
        "money": "DECIMAL(18,4)",
    },
    "zen": {"bit": "BOOLEAN"},
}
