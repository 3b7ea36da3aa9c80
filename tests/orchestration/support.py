"""Stands in for Dagster's daemon: ticks sensors, and runs what they ask for."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import dagster as dg
import pyarrow as pa
from deltalake import write_deltalake

from dkops_assets import build_definitions


def key(entity, domain="shop"):
    return dg.AssetKey([domain, entity])


def execute(definitions, instance, assets=None, **arguments):
    job = definitions.resolve_implicit_global_asset_job_def()
    return job.execute_in_process(
        instance=instance, asset_selection=assets, raise_on_error=False, **arguments
    )


def checks(result):
    return {
        (check.asset_key.path[-1], check.check_name): check
        for check in result.get_asset_check_evaluations()
    }


def write_elsewhere(shop, entity, *ids):
    write_deltalake(
        shop.location(entity), pa.table({"id": pa.array(ids, pa.int64())}), mode="append"
    )


class Daemon:
    def __init__(self, shop, instance, **options):
        self.definitions, self.instance, self.cursors = (
            build_definitions(shop.root, **options),
            instance,
            {},
        )

    def tick(self, name):
        repository = self.definitions.get_repository_def()
        context = dg.build_sensor_context(
            self.instance, self.cursors.get(name), repository_def=repository
        )
        result = repository.get_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = result.cursor
        for event in result.asset_events:
            self.instance.report_runless_asset_event(event)
        return result

    def deliveries(self):
        """The sources that the landing sensor records in the two ticks that it needs."""
        events = [event for _ in range(2) for event in self.tick("landing_sensor").asset_events]
        return {event.asset_key.path[-1] for event in events}

    def request(self, name="delivery_sensor"):
        return next(iter(self.tick(name).run_requests or ()), None)

    def launch(self, request):
        return execute(
            self.definitions,
            self.instance,
            request.asset_selection,
            run_config=request.run_config,
            tags=request.tags,
        )


def selected(request):
    return {asset.path[-1] for asset in request.asset_selection}


@contextmanager
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.answer(body) or server.status
            if status == 200:
                server.received.append(body)
            self.send_response(status)
            for name, value in server.headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.status, server.headers, server.answer = (
            [],
            200,
            {},
            lambda body: None,
        )
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/s3cr3t-token"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def metadata(result, entity):
    [event] = [e for e in result.get_asset_materialization_events() if e.asset_key == key(entity)]
    return {name: value.value for name, value in event.materialization.metadata.items()}
