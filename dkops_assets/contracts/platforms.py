"""What differs between open-source Spark and Databricks, as one object.

An environment's `runtime` chooses a platform, and `Settings.platform` gives it. Other code never
asks which platform it is on. It asks for the one trait that it depends on, as in
`if settings.platform.manages_tables`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    """The traits of a place where Spark runs.

    Attributes:
        provides_spark: The workspace starts and configures Spark, on a cluster. We start no JVM,
            and give Spark no jars or storage credentials.
        manages_tables: The catalog owns the tables' files. Tables are addressed by name, only
            through Spark, and the platform syncs and compacts them.
        enforces_access: The catalog applies masks, tags, owners and grants. A masked table cannot
            be read at an earlier version, and reading it to write it again could store the
            masked values.
        has_plain_disks: A path that is no URL is an ordinary disk, with file locks and files that
            can be rewritten. A Databricks Volume has neither, and a driver's disk does not last.
        has_auto_loader: Spark can stream a folder of files with `cloudFiles`.
        can_set_not_null: A stored column can be made NOT NULL. Otherwise a CHECK constraint is
            added in its place.
        has_input_file_name: Spark SQL has `input_file_name()` and `input_file_block_start()`.
        kafka_package: The Java package of the Kafka client that Spark uses.
        landing_interval: How often Dagster's sensor looks for deliveries, by default.
        freshness_interval: How often Dagster's sensor evaluates freshness, by default.
    """

    provides_spark: bool
    manages_tables: bool
    enforces_access: bool
    has_plain_disks: bool
    has_auto_loader: bool
    can_set_not_null: bool
    has_input_file_name: bool
    kafka_package: str
    landing_interval: str
    freshness_interval: str


OPEN_SPARK = Platform(
    provides_spark=False,
    manages_tables=False,
    enforces_access=False,
    has_plain_disks=True,
    has_auto_loader=False,
    can_set_not_null=False,
    has_input_file_name=True,
    kafka_package="org.apache.kafka",
    landing_interval="5s",
    freshness_interval="1m",
)

DATABRICKS = Platform(
    provides_spark=True,
    manages_tables=True,
    enforces_access=True,
    has_plain_disks=False,
    has_auto_loader=True,
    can_set_not_null=True,
    has_input_file_name=False,
    kafka_package="kafkashaded.org.apache.kafka",
    # Every look at a table wakes compute, which is billed.
    landing_interval="1h",
    freshness_interval="1h",
)

# By the value of an environment's `runtime`.
PLATFORMS = {"spark": OPEN_SPARK, "databricks": DATABRICKS}
