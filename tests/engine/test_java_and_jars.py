"""Java and the jars are found or fetched, and what is missing gets a short message."""

import pytest

from dkops_assets.engine.conf import build_project_conf, merge_conf
from dkops_assets.engine.jvm.jars import Jar, fetch_jars, fetch_project_jars, list_required_jars
from dkops_assets.engine.jvm.java import find_java
from dkops_assets.errors import EngineError


def with_spark(shop, **spark):
    shop.write("dkops.yaml", {"environments": {"local": {"spark": spark}}})
    return shop.project()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "holds no bin/java"),
        ("echo 'openjdk version \"1.8.0_402\"' >&2", "is Java 8."),
        ("echo 'openjdk version \"11.0.22\" 2024-01-16' >&2", "is Java 11."),
        ("echo 'Unable to locate a Java Runtime.' >&2; exit 1", "does not run: Unable to locate"),
    ],
)
def test_an_unusable_java_is_two_lines(shop, monkeypatch, script, cause):
    if script:
        shop.write("jdk/bin/java", f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(shop.root / "jdk"))
    with pytest.raises(EngineError) as refusal:
        find_java()
    said, remedy = str(refusal.value).splitlines()
    assert cause in said
    assert remedy.startswith("Install Java 17")


def test_jars_come_from_a_mirror_once_and_a_missing_one_is_two_lines(shop, monkeypatch):
    monkeypatch.setenv("DKOPS_CACHE", str(shop.root / "cache"))
    coordinates = "<groupId>shop</groupId><artifactId>tool</artifactId><version>1</version>"
    shop.write(
        "mirror/shop/tool/1/tool-1.pom",
        f"<project><modelVersion>4.0.0</modelVersion>{coordinates}</project>",
    )
    original = shop.write("mirror/shop/tool/1/tool-1.jar", b"content")
    resolver = f'<ibiblio name="m" m2compatible="true" root="{(shop.root / "mirror").as_uri()}"/>'
    text = (
        '<ivysettings><settings defaultResolver="m"/>'
        f"<resolvers>{resolver}</resolvers></ivysettings>"
    )
    settings = str(shop.write("ivy.xml", text))

    [kept] = fetch_jars([Jar("shop", "tool", "1")], settings)
    original.unlink()
    assert fetch_jars([Jar("shop", "tool", "1")], settings) == [kept]
    assert kept.read_bytes() == b"content"
    with pytest.raises(EngineError) as refusal:
        fetch_jars([Jar("shop", "absent", "1")], settings)
    said, remedy = str(refusal.value).splitlines()
    assert "shop:absent:1" in said
    assert "spark.jars_dir" in remedy


def test_an_offline_folder_needs_only_the_connectors_in_use(shop):
    shop.bronze("orders", "id LONG")
    offline = [shop.write(f"jars/{jar.group}_{jar.file}", b"") for jar in list_required_jars([])]
    assert fetch_project_jars(with_spark(shop, jars_dir="jars")) == sorted(offline)
    shop.bronze("clicks", "id LONG", "avro")
    assert fetch_project_jars(shop.project()) == sorted(offline)
    shop.bronze(
        "views",
        "id LONG",
        "kafka",
        {"path": None, "kafka": {"topic": "views"}},
        ingest_type="streaming",
    )
    with pytest.raises(EngineError, match=r"jars lacks org.apache.spark:spark-sql-kafka.+\nPut"):
        fetch_project_jars(shop.project())


def test_the_users_settings_win_and_extend_lists(shop):
    written = {"spark.driver.memory": "9g", "spark.sql.extensions": "my.Rules"}
    conf = build_project_conf(with_spark(shop, conf=written), [])
    assert conf["spark.driver.memory"] == "9g"
    assert conf["spark.sql.extensions"] == "io.delta.sql.DeltaSparkSessionExtension,my.Rules"
    options = merge_conf(conf, {"spark.driver.extraJavaOptions": "-XX:+UseG1GC"})[
        "spark.driver.extraJavaOptions"
    ]
    assert [option for option in options.split() if option.endswith("GC")] == ["-XX:+UseG1GC"]
