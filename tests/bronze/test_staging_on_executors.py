"""Spark tasks stage a delivery as this machine does, and leave it here if they cannot."""

import os
import shutil
from dataclasses import replace

import pytest

from dkops_assets.bronze.staging import executors
from dkops_assets.formats.content import streams
from dkops_assets.formats.staging import Stager
from tests.support import REPOSITORY, jsonl, said

pytestmark = pytest.mark.spark


ON_EXECUTORS = ["on executors, as the files are over spark.stage_on_executors_above"]


@pytest.fixture(scope="module", autouse=True)
def workers_have_this_code(spark, tmp_path_factory):
    """A server's workers may have another version installed, so its session is sent this one."""
    if "SPARK_REMOTE" in os.environ:
        package = tmp_path_factory.mktemp("artifact") / "package"
        spark.addArtifact(
            shutil.make_archive(package, "zip", REPOSITORY, "dkops_assets"), pyfile=True
        )


@pytest.fixture
def shop(shop):
    shop.write(
        "dkops.yaml", {"environments": {"local": {"spark": {"stage_on_executors_above": 0}}}}
    )
    return shop


@pytest.fixture
def driver_reads_nothing(monkeypatch):
    """The workers are other processes, which this does not change."""

    def refuse(*_):
        raise AssertionError("the driver read a file")

    monkeypatch.setattr(Stager, "stage_file", refuse)
    monkeypatch.setattr(streams, "compute_digest", refuse)


def land_two_files(shop):
    shop.bronze("orders", "id LONG")
    return [shop.land(f"orders/{id}.json", jsonl({"id": id})) for id in (1, 2)]


def after_the_tasks(monkeypatch, act):
    """Call `act` with the job and its reports, before the driver uses them."""
    run = executors._run

    def run_and_act(engine, job):
        reports = run(engine, job)
        if job.kind == "stage":
            act(engine, job, reports)
        return reports

    monkeypatch.setattr(executors, "_run", run_and_act)


def test_tasks_stage_restage_and_hash_a_delivery(shop, driver_reads_nothing):
    shop.bronze(
        "orders",
        "id LONG; total DECIMAL(9,2)",
        "csv",
        table={"merge_schema": True},
        on_invalid="quarantine",
    )
    first = shop.land("orders/a [1].csv", "id;total\n1;1,50\nx;2,00\n")
    shop.land("orders/b.csv", "id,total,note\n2,3.25,new\n")
    outcome = shop.run()["bronze_orders"]
    assert outcome.details["staged"] == ON_EXECUTORS
    rows = [
        (id, str(total), note) for id, total, note in shop.rows("bronze_orders", "id total note")
    ]
    assert rows == [(1, "1.50", None), (2, "3.25", "new")]
    assert [row["_record"] for row in shop.quarantine("bronze_orders")] == [
        '{"id":"x","total":"2,00"}'
    ]
    assert list(shop.root.glob(".lake/**/staging")) == []

    os.utime(first, (shop.clock + 5, shop.clock + 5))
    assert shop.run()["bronze_orders"].status == "unchanged"


def test_files_of_an_attempt_that_lost_are_not_read(shop, monkeypatch):
    land_two_files(shop)
    run_again = executors._run
    after_the_tasks(monkeypatch, lambda engine, job, _: run_again(engine, job))
    shop.run()
    assert shop.rows("bronze_orders", "id") == [(1,), (2,)]


@pytest.mark.long
def test_a_missing_part_stops_the_load(shop, monkeypatch):
    land_two_files(shop)
    after_the_tasks(monkeypatch, lambda _engine, _job, reports: reports[0].parts.clear())
    outcome = shop.run(failing=["bronze_orders"])["bronze_orders"]
    assert "read 2 records but staged 1" in outcome.error
    assert shop.records("bronze_orders") == []


@pytest.mark.long
def test_a_file_that_changes_after_the_listing_waits(shop, monkeypatch):
    first, _ = land_two_files(shop)
    probe = executors._run_after_probe

    def change_and_run(engine, job):
        first.write_text(jsonl({"id": 1}, {"id": 3}))
        return probe(engine, job)

    monkeypatch.setattr(executors, "_run_after_probe", change_and_run)
    assert "1.json changed while being read" in said(shop.run()["bronze_orders"])
    assert shop.rows("bronze_orders", "id") == [(2,)]


@pytest.mark.long
def test_a_delivery_with_no_records_loads(shop):
    shop.bronze("orders", "id LONG", "csv")
    shop.land("orders/1.csv", "id\n")
    assert shop.run()["bronze_orders"].details["staged"] == ON_EXECUTORS


def other_code(monkeypatch):
    monkeypatch.setattr(executors, "describe_code", lambda: {"dkops-assets": "code 0"})


def other_staging_folder(monkeypatch):
    monkeypatch.setattr(executors, "PERMIT", "where_they_do_not_look")


def other_landing(monkeypatch):
    pack = executors.pack

    def pack_with_other_paths(job):
        groups = [
            [(at, file._replace(path=f"{file.path}.unmounted")) for at, file in group]
            for group in job.groups
        ]
        return pack(replace(job, groups=groups))

    monkeypatch.setattr(executors, "pack", pack_with_other_paths)


def broken_python(monkeypatch):
    def fail(_batches):
        raise RuntimeError("no Python here")

    monkeypatch.setattr(executors, "_make_task", lambda *_: fail)


@pytest.mark.parametrize(
    ("hinder", "reason"),
    [
        (other_code, "they have another dkops-assets"),
        (other_staging_folder, "they do not see the staging folder"),
        (other_landing, "they do not see the files"),
        (broken_python, "they cannot run Python"),
    ],
)
def test_unfit_executors_leave_the_files_to_this_machine(shop, monkeypatch, hinder, reason):
    land_two_files(shop)
    hinder(monkeypatch)
    outcome = shop.run()["bronze_orders"]
    [staged] = outcome.details["staged"]
    assert staged in said(outcome)
    assert staged.startswith(f"on this machine, as the executors cannot do it: {reason}")
    assert shop.rows("bronze_orders", "id") == [(1,), (2,)]


@pytest.mark.long
def test_a_task_that_fails_after_the_probe_fails_the_run(shop, monkeypatch):
    _, second = land_two_files(shop)
    probe = executors._run_after_probe

    def spoil_and_run(engine, job):
        second.unlink()
        second.mkdir()
        return probe(engine, job)

    monkeypatch.setattr(executors, "_run_after_probe", spoil_and_run)
    error = shop.run(failing=["bronze_orders"])["bronze_orders"].error
    assert (
        f"An executor failed to read the files: {second} cannot be read: Is a directory." in error
    )
    assert "stage_on_executors_above" in error
