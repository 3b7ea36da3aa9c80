"""No command of a deferring environment writes to production, on a disk or in a bucket."""

import http.client
import json
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dkops_assets.engine.conf import LOOPBACK
from tests.operations.erasure.searching import ANA, marked
from tests.servers import s3_server
from tests.support import columns, jsonl

ORDERS = "id LONG; who STRING; n LONG"
WRITER = "dummy-writer"


def build_production(shop, call, prod, dev):
    """Load two feeds and erase a person in production, and then edit the Gold query."""
    shop.write("dkops.yaml", {"environments": {"prod": prod, "dev": dev}, "default_env": "dev"})
    shop.bronze("orders", [marked("who"), *columns("id LONG; n LONG")], on_invalid="quarantine")
    shop.silver("orders", "bronze_orders", ORDERS)
    write_gold(shop, "sum(n)")
    export = {"from": "gold_totals", "format": "csv", "path": "{path.site}/totals.csv"}
    shop.consumer("site", "gold_totals", exports=[export])
    orders = [{"id": 1, "who": ANA, "n": 1}, {"id": 2, "who": "bo", "n": 2}, {"id": "invalid"}]
    shop.land("orders/1.json", jsonl(*orders))
    call("run", "--env", "prod")
    call("erase", "customer", ANA, "--env", "prod")
    write_gold(shop, "10 * sum(n)")


def write_gold(shop, total):
    query = f"SELECT who, {total} AS total FROM silver_orders GROUP BY who"
    shop.gold("totals", ["silver_orders"], "who STRING; total LONG", query)


def use_every_command(shop, call):
    """Call each command in dev, and check that it has read production's rows or has refused."""

    def read(*arguments, status=0):
        return json.loads(call(*arguments, "--json", status=status).stdout)

    statuses = {asset["entity"]: asset["status"] for asset in read("run")["assets"]}
    assert [name for name in statuses if statuses[name] != "deferred"] == ["gold_totals", "site"]
    assert (shop.root / "site/totals.csv").read_text() == "who,total\nbo,20\n"
    assert read("sql", "SELECT who FROM silver_orders") == [{"who": "bo"}]
    assert len(read("show", "silver_orders")) == 1
    assert len(read("show", "bronze_orders", "--quarantine")) == 1
    assert read("diff", "gold_totals@prod", "gold_totals", "--key", "who", status=1)["changed"] == 1
    assert "1.json" in call("trace", "gold_totals", "--where", "who = 'bo'").stdout
    assert "1.json" in call("files", "bronze_orders").stdout
    assert [table["rows"] for table in read("status")["tables"]] == [1, 1, 1]
    call("report", "--output", shop.root / "report.html")
    call("plan")
    assert "gold_totals" in call("plan", "--rows").stdout
    call("apply")
    call("maintain", "--purge")
    call("erase", "--resume")
    assert "--env prod" in read("erase", "customer", "bo", status=1)["error"]
    assert "prod" in read("retract", "bronze_orders", "--delivery", 1, status=1)["error"]
    call("drop", "silver_orders", status=1)


def describe_files(folder):
    """Return when each file and folder last changed, so that even a passing lock file shows."""
    return {path: path.stat().st_ctime_ns for path in folder.rglob("*")}


@pytest.mark.spark
def test_no_command_touches_production_on_a_disk(shop, spark):
    prod = {"paths": {"lake": "prod/lake", "site": "prod/site"}}
    dev = {"paths": {"site": "site"}, "defer_to": "prod"}
    build_production(shop, shop.cli, prod, dev)
    before = describe_files(shop.root / "prod")
    use_every_command(shop, shop.cli)
    assert describe_files(shop.root / "prod") == before


class Gateway(BaseHTTPRequestHandler):
    """Passes requests on to S3. Of those that are no reads, it passes only the writer's."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_read = self.command in ("GET", "HEAD")
        if not is_read and f"={WRITER}/" not in self.headers.get("Authorization", ""):
            self.server.refused.append(f"{self.command} {self.path}")
            self.send_error(403)
            return
        with closing(http.client.HTTPConnection(self.server.target)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            content = answer.read()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@contextmanager
def gateway_to(s3):
    """Run a `Gateway` on loopback, and yield its address and the list of requests it refuses."""
    with ThreadingHTTPServer((LOOPBACK, 0), Gateway) as server:
        server.target = s3.endpoint.removeprefix("http://")
        server.refused = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}", server.refused
        finally:
            server.shutdown()


@pytest.mark.integration
@pytest.mark.long
def test_a_laptop_defers_to_a_bucket_with_a_key_that_only_reads(shop, tmp_path):
    with s3_server(tmp_path / "s3") as s3, gateway_to(s3) as (endpoint, refused):
        prod = {
            "paths": {"lake": "s3://lake/tables", "site": "s3://lake/site"},
            "storage_options": {"key": WRITER, "secret": "${PROD_SECRET}", "endpoint": endpoint},
        }
        dev = {
            "paths": {"site": "site"},
            "storage_options": {
                "key": "dummy-reader",
                "secret": "dummy-hush",
                "endpoint": endpoint,
            },
            "defer_to": "prod",
        }
        build_production(shop, partial(shop.command, env={"PROD_SECRET": "dummy-own"}), prod, dev)
        use_every_command(shop, shop.command)
        assert refused == []
