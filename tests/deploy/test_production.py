"""The recipe in deploy/ carries the example's files to Gold on S3, whichever service is killed."""

import json
import shutil
from collections import Counter

import pytest
import requests

from tests.deploy.recipe import compose_up, read_workflow_step
from tests.servers import free_port, s3_server, wait_until
from tests.support import REPOSITORY, jsonl, read_table

pytestmark = [pytest.mark.integration, pytest.mark.long]

PORTS = ("UI_PORT", "CODE_LOCATION_PORT", "POSTGRES_PORT", "SPARK_PORT")
RUNS = """{ runsOrError { ... on Runs { results { id status stepStats { stepKey status } } } } }"""


class Operator:
    """Delivers orders to the bucket, and watches them in Dagster's UI and in the tables."""

    def __init__(self, deployment, s3, variables):
        self.deployment = deployment
        self.s3 = s3
        self.graphql = f"http://127.0.0.1:{variables['UI_PORT']}/graphql"
        self.storage_options = {
            name: value for name, value in variables.items() if name.startswith("AWS_")
        } | {"allow_http": "true"}
        tables = json.loads(deployment.execute("code", "dkops", "ls", "--json"))
        # The command shows a value that came from a variable as that variable's name.
        self.locations = {
            table["entity"]: table["location"].replace("${LAKE_URL}", variables["LAKE_URL"])
            for table in tables
            if table["location"]
        }
        self.days = []

    def deliver(self, day):
        """Land a file with one order, on a day of April, for as many mugs as the day's number."""
        date = f"2026-04-{day:02}"
        order = {
            "order_id": f"APRIL-{day}",
            "customer_id": "C-017",
            "sku": "MUG-01",
            "quantity": day,
            "amount": 12 * day,
            "status": "placed",
            "ordered_on": date,
            "changed_at": f"{date}T08:00:00Z",
            "op_type": "I",
        }
        self.s3.put(f"landing/orders/{date}.json", jsonl(order))
        self.days.append(day)

    def read(self, entity):
        return read_table(self.locations[entity], self.storage_options)

    def list_runs(self):
        """Return Dagster's runs, newest first."""
        self.deployment.require_running()
        answer = requests.post(self.graphql, json={"query": RUNS}, timeout=120).json()
        return answer["data"]["runsOrError"]["results"]

    def wait_for_step(self, entity):
        """Wait until a run is in the middle of an entity's step, and return the run's id."""

        def find_run():
            for run in self.list_runs():
                for step in run["stepStats"]:
                    is_running = run["status"] == "STARTED" and step["status"] == "IN_PROGRESS"
                    if is_running and step["stepKey"].endswith(entity):
                        return run["id"]
            return None

        return wait_until(find_run, f"the step of {entity}", seconds=600, pause=0.5)

    def wait_for_gold(self, most_failures=0):
        """Wait until Gold has every delivery, and assert that Bronze has each exactly once."""

        def is_loaded():
            statuses = [run["status"] for run in self.list_runs()]
            assert statuses.count("FAILURE") <= most_failures, f"See {self.deployment.folder}"
            if statuses[:1] != ["SUCCESS"]:
                return False
            april = [row for row in self.read("gold_daily_revenue") if row["sold_on"].month == 4]
            found = sorted((row["sold_on"].day, row["units"], row["revenue"]) for row in april)
            return found == [(day, day, 12 * day) for day in self.days]

        wait_until(is_loaded, f"the days {self.days} in Gold", seconds=900, pause=3)
        loaded = Counter(row["order_id"] for row in self.read("bronze_orders_raw"))
        assert [loaded[f"APRIL-{day}"] for day in self.days] == [1] * len(self.days)


def review_pull_request(deployment, folder):
    """Edit a Gold query in a git repository, run the workflow's steps, and return the comment."""
    shutil.copytree(deployment.app / "contracts", folder / "contracts")
    commit = "git init -q && git add . && git -c user.name=A -c user.email=a@b.example commit -qm A"
    base = deployment.execute("code", "bash", "-c", f"{commit} && git rev-parse HEAD", cwd=folder)
    query = folder / "contracts/sales/flows/gold/daily_revenue/daily_revenue.sql"
    query.write_text(query.read_text().replace("sum(s.quantity)", "sum(s.quantity) + 1000"))

    runner = {"BASE": base.strip(), "RUNNER_TEMP": str(folder)}
    without_keys = deployment.inherited | runner
    deployment.execute(
        "code", "bash", "-ec", read_workflow_step("check"), cwd=folder, env=without_keys
    )
    with_keys = deployment.get_process_options("code")["env"] | runner
    deployment.execute("code", "bash", "-ec", read_workflow_step("plan"), cwd=folder, env=with_keys)
    return (folder / "plan.md").read_text()


def list_objects(s3):
    pages = s3.client.get_paginator("list_objects_v2").paginate(Bucket="lake")
    return {item["Key"]: item["ETag"] for item in pages.search("Contents")}


def test_no_delivery_is_lost_or_doubled_when_services_are_killed(tmp_path):
    with s3_server(tmp_path / "s3") as s3:
        variables = {name: str(free_port()) for name in PORTS} | {
            "LANDING_URL": "s3://lake/landing",
            "LAKE_URL": "s3://lake/tables",
            "POSTGRES_PASSWORD": "dummy@pass/word",
            "SPARK_TOKEN": "dummy-token",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": s3.options["key"],
            "AWS_SECRET_ACCESS_KEY": s3.options["secret"],
            "AWS_ENDPOINT_URL": s3.endpoint,
        }
        for file in (REPOSITORY / "contracts/landing").glob("*/*"):
            s3.put(f"landing/{file.parent.name}/{file.name}", file.read_bytes())
        with compose_up(tmp_path, variables) as deployment:
            operator = Operator(deployment, s3, variables)
            operator.deliver(1)
            operator.wait_for_gold()

            addresses = deployment.list_listening_addresses()
            assert {host for host, _ in addresses} == {"127.0.0.1"}
            assert {int(variables[name]) for name in PORTS} <= {port for _, port in addresses}

            # The daemon dies in the middle of one delivery, and another lands while it is away.
            operator.deliver(2)
            operator.wait_for_step("silver_orders")
            deployment.kill("daemon")
            operator.deliver(3)
            deployment.start("daemon")
            operator.wait_for_gold()

            # The run itself dies, as when a new image is deployed. It holds a slot and a lease.
            operator.deliver(4)
            killed_run = operator.wait_for_step("silver_orders")
            deployment.kill("code")
            deployment.start("code")
            operator.wait_for_gold(most_failures=1)
            statuses = {run["id"]: run["status"] for run in operator.list_runs()}
            assert statuses[killed_run] == "FAILURE"

            # Spark dies under a run. The first retry may come before Spark is back.
            operator.deliver(5)
            operator.wait_for_step("silver_orders")
            deployment.kill("spark")
            deployment.start("spark")
            operator.wait_for_gold(most_failures=3)

            # A command beside the services, as after a release, finds nothing left to do.
            deployment.kill("daemon")
            report = json.loads(deployment.execute("code", "dkops", "run", "--json"))
            assert {asset["status"] for asset in report["assets"]} == {"unchanged"}

            objects = list_objects(s3)
            comment = review_pull_request(deployment, tmp_path / "clone")
            assert "gold_daily_revenue" in comment and "Changed columns: units" in comment
            assert list_objects(s3) == objects
