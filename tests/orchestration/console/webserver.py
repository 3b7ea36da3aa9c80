"""Asks a running Dagster webserver what its UI shows, and launches runs as the UI does."""

import json
import urllib.request
from dataclasses import dataclass

from tests.servers import wait_until

_METADATA = """
metadataEntries {
  label
  ... on TextMetadataEntry { text }
  ... on MarkdownMetadataEntry { mdStr }
  ... on IntMetadataEntry { intValue }
  ... on BoolMetadataEntry { boolValue }
  ... on PathMetadataEntry { path }
  ... on JsonMetadataEntry { jsonString }
  ... on TableMetadataEntry { table { records } }
}
"""
_CHECKS = """
assetChecksOrError { ... on AssetChecks { checks {
  name
  executionForLatestMaterialization { status evaluation { severity description METADATA } }
} } }
""".replace("METADATA", _METADATA)
_MATERIALIZED = "assetMaterializations(limit: 1) { timestamp }"
_RUN_MESSAGES = """
query ($id: ID!) { logsForRun(runId: $id, limit: 1000) { ... on EventConnection { events {
  ... on MessageEvent { message }
  ... on ExecutionStepFailureEvent { error { message } }
  ... on RunFailureEvent { error { message } }
} } } }
"""
_REPOSITORIES = """
{ repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } } } } }
"""
_LATEST_RUNS = """
query ($keys: [AssetKeyInput!]!) { assetsLatestInfo(assetKeys: $keys) {
  assetKey { path }
  latestRun { status startTime }
  latestMaterialization { timestamp }
} }
"""
_LOCATIONS = """
{ workspaceOrError { ... on Workspace { locationEntries { updatedTimestamp } } } }
"""
_LAUNCH = """
mutation ($parameters: ExecutionParams!) { launchRun(executionParams: $parameters) {
  ... on LaunchRunSuccess { run { runId } }
  ... on RunConfigValidationInvalid { errors { message } }
  ... on Error { message }
} }
"""
_FINAL_STATUSES = ("SUCCESS", "FAILURE", "CANCELED")


@dataclass(frozen=True)
class Check:
    """A check as an asset's page shows it.

    Attributes:
        status: Such as SUCCEEDED or FAILED, or None if the page says "not evaluated".
        text: The description and the metadata of the result.
        is_red: Whether it has failed, and not only with a warning.
    """

    status: str | None
    text: str
    is_red: bool


@dataclass(frozen=True)
class Run:
    """A finished run: its id, its status, such as SUCCESS, and all that its page logs."""

    id: str
    status: str
    text: str


class Console:
    """A running webserver with one code location. Assets are named as in "sales/silver_orders".

    Attributes:
        url: The address of the UI.
        processes: The servers. A wait fails as soon as one of them has stopped.
        log: The file to which the servers write.
    """

    def __init__(self, url, processes, log):
        self.url = url
        self.processes = processes
        self.log = log

    def wait_until(self, condition, what, seconds=240):
        """Return the first true result of `condition`, or fail with `what` after `seconds`."""

        def holds():
            assert all(process.poll() is None for process in self.processes), "Dagster stopped"
            return condition()

        return wait_until(holds, what, seconds, pause=0.5)

    def ask(self, query, **variables):
        """Return the data with which the webserver answers a GraphQL query."""
        body = json.dumps({"query": query, "variables": variables}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/graphql", body, headers)
        with urllib.request.urlopen(request, timeout=300) as response:
            answer = json.load(response)
        assert "errors" not in answer, answer["errors"]
        return answer["data"]

    def assets(self, fields):
        """Return some GraphQL fields of every asset in the graph, by the asset's name."""
        nodes = self.ask(f"{{ assetNodes {{ assetKey {{ path }} {fields} }} }}")["assetNodes"]
        return {"/".join(node["assetKey"]["path"]): node for node in nodes}

    def asset(self, name, fields):
        """Return some GraphQL fields of one asset. They are missing if it is not in the graph."""
        selection = f"... on AssetNode {{ {fields} }}"
        query = (
            f"query ($key: AssetKeyInput!) {{ assetNodeOrError(assetKey: $key) {{ {selection} }} }}"
        )
        return self.ask(query, key={"path": name.split("/")})["assetNodeOrError"]

    def unsynced(self):
        """Return the names of the assets that have the label Unsynced."""
        nodes = self.assets("staleStatus")
        return {name for name, node in nodes.items() if node["staleStatus"] == "STALE"}

    def checks(self, name):
        """Return an asset's checks by their names."""
        return _read_checks(self.asset(name, _CHECKS))

    def failed_assets(self):
        """Return the names of the red assets: their last run failed before it materialized them."""
        keys = [node["assetKey"] for node in self.assets("id").values()]
        failed = set()
        for info in self.ask(_LATEST_RUNS, keys=keys)["assetsLatestInfo"]:
            run = info["latestRun"]
            if not run or run["status"] != "FAILURE":
                continue
            milliseconds = int((info["latestMaterialization"] or {}).get("timestamp", 0))
            if milliseconds / 1000 < run["startTime"]:
                failed.add("/".join(info["assetKey"]["path"]))
        return failed

    def list_troubles(self):
        """Return all that keeps the graph from looking healthy. A check's warning does not."""
        troubles = [] if self.is_idle() else ["a run has not finished"]
        for name, node in self.assets(f"staleStatus {_MATERIALIZED} {_CHECKS}").items():
            if not node["assetMaterializations"]:
                troubles.append(f"{name} was never materialized")
            if node["staleStatus"] == "STALE":
                troubles.append(f"{name} is unsynced")
            for check_name, check in _read_checks(node).items():
                if check.is_red:
                    troubles.append(f"{name} fails {check_name}: {check.text}")
        return troubles + [f"{name} has failed" for name in sorted(self.failed_assets())]

    def wait_until_healthy(self):
        """Wait until no run is going on, and every asset is materialized, in sync and not red."""
        try:
            self.wait_until(lambda: not self.list_troubles(), "a healthy graph")
        except AssertionError as error:
            error.add_note("\n".join(self.list_troubles()))
            raise

    def materialization(self, name):
        """Return the metadata of an asset's latest materialization, or None if it has none."""
        node = self.asset(name, f"assetMaterializations(limit: 1) {{ {_METADATA} }}")
        events = node.get("assetMaterializations")
        return _read_metadata(events[0]) if events else None

    def partitions(self, name):
        """Return the keys of an asset's green partitions, in order."""
        node = self.asset(name, "latestMaterializationByPartition { partition }")
        return [event["partition"] for event in node["latestMaterializationByPartition"] if event]

    def wait_for_row_count(self, name, count=None):
        """Wait until an asset's page shows this row count, or any if none is given."""

        def is_shown():
            shown = (self.materialization(name) or {}).get("dagster/row_count")
            return shown is not None and count in (None, shown)

        self.wait_until(is_shown, f"the row count of {name}")

    def wait_for_delivery(self, name, number, state):
        """Wait until an asset's list of deliveries shows one in some state, such as "loaded"."""

        def is_shown():
            rows = (self.materialization(name) or {}).get("deliveries", [])
            return (number, state) in [(row["delivery"], row["state"]) for row in rows]

        self.wait_until(is_shown, f"delivery {number} of {name} to be {state}")

    def wait_for_failed_check(self, name, check_name, text=""):
        """Wait until an asset's check has failed with some text, and return all its text."""

        def find_failure():
            check = self.checks(name).get(check_name)
            return check and check.status == "FAILED" and text in check.text and check

        return self.wait_until(find_failure, f"{check_name} of {name} to fail").text

    def runs(self):
        """Return the `runId`, `jobName` and `status` of every run, the newest first."""
        query = "{ runsOrError { ... on Runs { results { runId jobName status } } } }"
        return self.ask(query)["runsOrError"]["results"]

    def is_idle(self):
        """Tell whether every run has finished."""
        return all(run["status"] in _FINAL_STATUSES for run in self.runs())

    def wait_for_run(self, run_id):
        """Wait until a run has finished, and return it."""

        def find_final_status():
            [status] = [run["status"] for run in self.runs() if run["runId"] == run_id]
            return status if status in _FINAL_STATUSES else None

        status = self.wait_until(find_final_status, f"the end of run {run_id}")
        messages = []
        for event in self.ask(_RUN_MESSAGES, id=run_id)["logsForRun"]["events"]:
            messages.append(event["message"])
            if event.get("error"):
                messages.append(event["error"]["message"])
        return Run(run_id, status, "\n".join(messages))

    def repository(self):
        """Return the `name` and the `location` of the only repository."""
        [repository] = self.ask(_REPOSITORIES)["repositoriesOrError"]["nodes"]
        return repository

    def launch(self, job, config=None, **selector):
        """Launch a job as the launchpad does, and return the run when it has finished."""
        repository = self.repository()
        selector |= {
            "jobName": job,
            "repositoryName": repository["name"],
            "repositoryLocationName": repository["location"]["name"],
        }
        parameters = {"selector": selector, "runConfigData": config or {}}
        launched = self.ask(_LAUNCH, parameters=parameters)["launchRun"]
        assert "run" in launched, launched
        return self.wait_for_run(launched["run"]["runId"])

    def materialize(self, *names, config=None):
        """Materialize assets as the UI's button does, and return the run when it has finished."""
        keys = [{"path": name.split("/")} for name in names]
        return self.launch("__ASSET_JOB", config, assetSelection=keys)

    def loaded_at(self):
        """Return the time at which the code location was last loaded."""
        [location] = self.ask(_LOCATIONS)["workspaceOrError"]["locationEntries"]
        return location["updatedTimestamp"]

    def reload(self):
        """Do what the UI's button "Reload definitions" does."""
        self.ask("mutation { reloadWorkspace { __typename } }")


def _read_checks(node):
    """Return the checks of an asset's GraphQL node, by their names."""
    checks = {}
    for check in node.get("assetChecksOrError", {}).get("checks", []):
        execution = check["executionForLatestMaterialization"] or {}
        evaluation = execution.get("evaluation") or {}
        texts = []
        if evaluation:
            texts = [evaluation["description"] or "", *_read_metadata(evaluation).values()]
        status = execution.get("status")
        has_failed = status in ("FAILED", "EXECUTION_FAILED")
        is_red = has_failed and evaluation.get("severity") != "WARN"
        checks[check["name"]] = Check(status, "\n".join(map(str, texts)), is_red)
    return checks


def _read_metadata(event):
    """Return an event's metadata by label. A table becomes a list of dictionaries."""
    metadata = {}
    for entry in event["metadataEntries"]:
        values = [value for field, value in entry.items() if field != "label"]
        if "table" in entry:
            values = [[json.loads(record) for record in entry["table"]["records"]]]
        metadata[entry["label"]] = values[0] if values else None
    return metadata
