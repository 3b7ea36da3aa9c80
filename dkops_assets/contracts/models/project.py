"""The project file, `dkops.yaml`."""

import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from dkops_assets.contracts.models.base import Duration, Lower, Model, Name, Segment, Text, duration
from dkops_assets.contracts.platforms import PLATFORMS, Platform
from dkops_assets.errors import did_you_mean


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f'"{name}" is not a time zone.{did_you_mean(name, available_timezones())}'
        ) from None
    return name


def _keep_warm_time(value: Any) -> Any:
    """Return the time as a duration. A bare number counts minutes, and `false` or `off` is 0."""
    text = str(value).strip().lower()
    if text in ("false", "off", "never"):
        return "0s"
    if re.fullmatch(r"\d{1,4}(\.\d+)?", text):
        return f"{round(float(text) * 60)}s"
    try:
        duration(text)
    except ValueError:
        raise ValueError(
            f'"{text}" is not a time. Write it like 30s, 10m or 1h, or 0 for never.'
        ) from None
    return text


KeepWarm = Annotated[
    str, BeforeValidator(_keep_warm_time), WithJsonSchema({"type": ["string", "number"]})
]


def _size_in_bytes(value: Any) -> int:
    """Return the bytes of a size such as `64MB`. As in Spark's settings, each unit is 1,024 of the one before."""
    match = re.fullmatch(
        r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(?:i?b)?|b)?", str(value).strip().lower()
    )
    if not match:
        raise ValueError(f'"{value}" is not a size. Write it like 0, 64MB or 1GB.')
    unit = {None: 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}[match[2]]
    return round(float(match[1]) * unit)


Size = Annotated[
    int, BeforeValidator(_size_in_bytes), WithJsonSchema({"type": ["string", "integer"]})
]


class DomainRef(Model):
    path: Name | None = None
    """The domain's folder, relative to this file. Default: its name."""
    name: Segment | None = None
    """Default: the folder's name."""
    external: bool = False
    """Governed and readable here, and run by its own team."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        if isinstance(value, dict) and not (value.get("path") or value.get("name")):
            raise ValueError('a domain needs a "path" or a "name".')
        return {"path": value} if isinstance(value, str) else value


class SparkSettings(Model):
    master: Name | None = None
    """A cluster's master URL. Default: local, on all cores."""
    remote: Name | None = None
    """A Spark Connect URL, `sc://host:port`."""
    jars_dir: Name | None = None
    """A folder that holds the jars, so that none is downloaded."""
    commits: Annotated[Literal["auto", "spark"], Lower] = "auto"
    """With `auto`, small reads and writes bypass delta-spark, for speed. With `spark`, none does."""
    keep_warm: KeepWarm | None = None
    """How long a command leaves its JVM idle for the next: `30s`, `10m`, `1h`, or a number of minutes. 0 is never.
    Default: `10m` on a terminal, and never without one."""
    stage_on_executors_above: Size | None = None
    """A larger delivery is read and typed by Spark's executors, and not on this machine: `0`, `64MB` or `1GB`.
    Default: `256MB` with a cluster, and never with a local Spark."""
    conf: dict[str, Text] = Field(default_factory=dict)
    """Spark settings. They win over the defaults."""


class Alerts(Model):
    webhook: Name | None = None
    """A URL that gets failed runs and stale tables as JSON."""


class Sensors(Model):
    landing: Duration | None = None
    """How often sources are looked at. Default: `5s`, and `1h` on Databricks."""
    freshness: Duration | None = None
    """How often freshness is evaluated. Default: `1m`, and `1h` on Databricks."""


class Environment(Model):
    runtime: Annotated[Literal["spark", "databricks"], Lower] = "spark"
    """Where the tables are written."""
    use_catalog: bool = False
    """Create and address tables by name. Always so on Databricks."""
    env_short: Name | None = None
    """The value of `{env_short}`. Default: the name's first letter."""
    catalogs: dict[str, Name] = Field(default_factory=dict)
    """The values of `{catalog.NAME}`."""
    paths: dict[str, Name] = Field(default_factory=dict)
    """The values of `{path.NAME}`: `landing`, `lake`, `checkpoint`, `ops` and your own."""
    spark: SparkSettings = Field(default_factory=SparkSettings)
    """How Spark is started or reached."""
    storage_options: dict[str, Text] = Field(default_factory=dict)
    """Credentials and endpoints of object storage."""
    alerts: Alerts = Field(default_factory=Alerts)
    """Where failures are announced."""
    sensors: Sensors = Field(default_factory=Sensors)
    """How often Dagster's sensors look."""

    @property
    def platform(self) -> Platform:
        return PLATFORMS[self.runtime]

    def sensor_seconds(self, name: Literal["landing", "freshness"]) -> int:
        """Return how many seconds lie between two ticks of one of Dagster's sensors."""
        default = self.platform.freshness_interval
        if name == "landing":
            default = self.platform.landing_interval
        return max(1, int(duration(getattr(self.sensors, name) or default).total_seconds()))


class ProjectFile(Model):
    domains: tuple[DomainRef, ...] = ()
    """The domains' folders. Without any, the project is one domain."""
    policy: Name | None = None
    """The governance policy. Default: `governance.yaml`, if it exists."""
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """Of `_ingested_date`, of schedules, and of timestamps without an offset."""
    default_env: Name | None = None
    """The environment when neither `--env` nor DKOPS_ENV names one."""
    environments: dict[str, Environment] = Field(default_factory=dict)
    """Environments by name."""
