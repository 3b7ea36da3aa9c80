"""Downloads the jars that the Spark Connect server needs, and links them into the folder `jars`.

The Dockerfile runs this, so that the server downloads nothing when it starts. The versions are
those that dkops-assets uses with the installed PySpark.
"""

from pathlib import Path

from dkops_assets.engine.jvm.jars import fetch_jars, list_required_jars

# Delta is always included. The other choices are "kafka", "avro", "azure" and "google".
CONNECTORS = ["aws"]


def link_jars(folder: Path) -> None:
    """Create a folder with a link to each jar in the cache of dkops-assets."""
    folder.mkdir()
    for jar in fetch_jars(list_required_jars(CONNECTORS)):
        (folder / jar.name).symlink_to(jar)


if __name__ == "__main__":
    link_jars(Path("jars"))
