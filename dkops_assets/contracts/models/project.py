"""The project file, `dkops.yaml`, which lists the domains and the environments.

`contracts/settings.py` loads it, and fills the placeholders of the chosen environment.
"""

import re
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from dkops_assets.contracts.models.base import (
    Duration,
    Lower,
    Model,
    Name,
    Names,
    Segment,
    Text,
    parse_duration,
)
from dkops_assets.contracts.platforms import PLATFORMS, Platform
from dkops_assets.errors import did_you_mean

# As in Spark's settings, each unit is 1,024 of the one before.
_BYTES_PER_UNIT = {None: 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def _validate_time_zone(name: str) -> str:
    """Return the name of a time zone, or raise ValueError if there is no such zone."""
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones())
        raise ValueError(f'"{name}" is not a time zone.{hint}') from None
    return name


def _parse_keep_warm(value: Any) -> str:
    """Return `keep_warm` as a duration such as `600s`. A bare number is minutes, and `off` is 0."""
    text = str(value).strip().lower()
    if text in ("false", "off", "never"):
        return "0s"
    if re.fullmatch(r"\d{1,4}(\.\d+)?", text):
        return f"{round(float(text) * 60)}s"
    try:
        parse_duration(text)
    except ValueError:
        raise ValueError(
            f'"{text}" is not a time. Write it like 30s, 10m or 1h, or 0 for never.'
        ) from None
    return text


KeepWarm = Annotated[
    str, BeforeValidator(_parse_keep_warm), WithJsonSchema({"type": ["string", "number"]})
]


def _parse_size(value: Any) -> int:
    """Return the number of bytes in a size such as `64MB`, or raise ValueError."""
    text = str(value).strip().lower()
    # The groups are the amount and the unit's letter: "1.5 gib" gives "1.5" and "g".
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(?:i?b)?|b)?", text)
    if not match:
        raise ValueError(f'"{value}" is not a size. Write it like 0, 64MB or 1GB.')
    amount, unit = match.groups()
    return round(float(amount) * _BYTES_PER_UNIT[unit])


Size = Annotated[int, BeforeValidator(_parse_size), WithJsonSchema({"type": ["string", "integer"]})]


class DomainRef(Model):
    """One domain of the project. It may also be written as its path alone."""

    path: Name | None = None
    """The domain's folder, relative to this file. The default is the domain's name."""
    name: Segment | None = None
    """The domain's name. The default is the name of its folder."""
    external: bool = False
    """Set it to true for a domain that another team runs. This project then checks and reads the
    domain's tables, but does not run its flows.
    """

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_path(cls, value: Any) -> Any:
        """Read a plain text as the domain's `path`, and refuse an entry with no path or name."""
        if isinstance(value, str):
            return {"path": value}
        if isinstance(value, dict) and not (value.get("path") or value.get("name")):
            raise ValueError('a domain needs a "path" or a "name".')
        return value


class SparkSettings(Model):
    """How Spark is started or reached."""

    master: Name | None = None
    """The master URL of a cluster. By default, Spark runs locally on all cores."""
    remote: Name | None = None
    """The URL of a Spark Connect server, written as `sc://host:port`."""
    jars_dir: Name | None = None
    """A folder that holds the jars that Spark needs, so that none is downloaded."""
    commits: Annotated[Literal["auto", "spark"], Lower] = "auto"
    """With `auto`, small reads and writes bypass delta-spark, which is faster. With `spark`, they
    all go through delta-spark.
    """
    keep_warm: KeepWarm | None = None
    """How long a local Spark keeps running after a command, ready for the next one. Write `30s`,
    `10m`, `1h` or a number of minutes, or 0 to stop it at once. The default is `10m` on a terminal,
    and 0 without one.
    """
    stage_on_executors_above: Size | None = None
    """A delivery larger than this size, such as `0`, `64MB` or `1GB`, is read by Spark's executors
    instead of this machine. The default is `256MB` with a cluster, and no limit with a local Spark.
    """
    conf: dict[str, Text] = Field(default_factory=dict)
    """Further Spark settings, which override the defaults."""


class Alerts(Model):
    """Where failures are announced."""

    webhook: Name | None = None
    """A URL that receives a JSON message when a run fails or a table is late."""


class Sensors(Model):
    """How often Dagster's sensors run."""

    landing: Duration | None = None
    """How often Dagster looks for new deliveries. The default is `5s`, or `1h` on Databricks."""
    freshness: Duration | None = None
    """How often Dagster evaluates freshness. The default is `1m`, or `1h` on Databricks."""


class Environment(Model):
    """A named set of paths and Spark settings, such as `local` or `prod`."""

    defer_to: Name | None = None
    """The name of another environment, such as `prod`. This one then builds only the tables that
    differ from that one's, and reads the others there.
    """
    runtime: Annotated[Literal["spark", "databricks"], Lower] = "spark"
    """Whether the tables are written by open-source Spark or on Databricks."""
    use_catalog: bool = False
    """Creates and addresses tables by name in a catalog. Databricks always does so."""
    env_short: Name | None = None
    """The value of `{env_short}`. The default is the first letter of the environment's name."""
    catalogs: dict[str, Name] = Field(default_factory=dict)
    """The value of each `{catalog.NAME}`, by name."""
    paths: dict[str, Name] = Field(default_factory=dict)
    """The value of each `{path.NAME}`, by name: `landing`, `lake`, `checkpoint`, `ops` and any of
    your own.
    """
    spark: SparkSettings = Field(default_factory=SparkSettings)
    """How Spark is started or reached."""
    storage_options: dict[str, Text] = Field(default_factory=dict)
    """The credentials and endpoints for object storage."""
    alerts: Alerts = Field(default_factory=Alerts)
    """Where failures are announced."""
    sensors: Sensors = Field(default_factory=Sensors)
    """How often Dagster's sensors run."""
    # It is left out of dumps, so that `contracts/settings.py` fills no placeholder in its text.
    vars: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """Other values for the project's variables, by name."""

    @property
    def platform(self) -> Platform:
        """The traits of the `runtime`, for code that must act differently on Databricks."""
        return PLATFORMS[self.runtime]

    def sensor_seconds(self, name: Literal["landing", "freshness"]) -> int:
        """Return how many seconds lie between two ticks of one of Dagster's sensors."""
        if name == "landing":
            interval = self.sensors.landing or self.platform.landing_interval
        else:
            interval = self.sensors.freshness or self.platform.freshness_interval
        return max(1, int(parse_duration(interval).total_seconds()))


class ProjectFile(Model):
    """A project's domains and environments."""

    domains: tuple[DomainRef, ...] = ()
    """The domains of the project. If none is listed, the project's folder is the only domain."""
    policy: Name | None = None
    """The path of the governance policy. The default is `governance.yaml`, if it exists."""
    timezone: Annotated[str, AfterValidator(_validate_time_zone)] = "UTC"
    """The time zone of `_ingested_date`, of schedules, and of timestamps without an offset."""
    default_env: Name | None = None
    """The environment to use when neither `--env` nor `DKOPS_ENV` names one."""
    environments: dict[str, Environment] = Field(default_factory=dict)
    """The project's environments, by name."""
    vars: dict[str, Any] = Field(default_factory=dict)  # `contracts/variables.py` types them
    """The variables, by name. SQL reads one as `:name`, and a Python flow gets them as `vars`."""
    registered_functions: Names = ()
    """Functions that your Spark has besides its own, such as UDFs, so that `dkops check` lets SQL
    call them. A name may hold `*`, as in `geo_*`.
    """

    @model_validator(mode="after")
    def _check_deferrals(self) -> Self:
        """Refuse a `defer_to` unless it names another environment that builds all its tables."""
        for name, environment in self.environments.items():
            target = environment.defer_to
            if not target:
                continue
            field = f"environments.{name}.defer_to"
            others = [other for other in self.environments if other != name]
            if target == name:
                raise ValueError(f"{field}: it cannot defer to itself. Name another environment.")
            if target not in others:
                hint = did_you_mean(target, others)
                raise ValueError(f'{field}: there is no environment "{target}".{hint}')
            if self.environments[target].defer_to:
                raise ValueError(
                    f'{field}: "{target}" defers too, and so lacks tables. '
                    'Name an environment that has no "defer_to".'
                )
        return self
