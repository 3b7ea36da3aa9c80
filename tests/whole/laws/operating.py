"""Operates a lake at random, as people do, and after each run holds its tables to the model.

The law: after a run that succeeds, each table and export equals a rebuild under today's contracts.
A run that fails changes nothing, fails only where the model says that it may, and names a way out
that works. Each check counts what the model counts.

    bronze_orders -> silver_orders -> silver_copy -> gold_total -> site
                  -> silver_history (scd2)
"""

import json
import os
import random
import re
import shlex
import shutil
import time
from contextlib import suppress
from dataclasses import replace

import pytest

from dkops_assets import DkopsError, TableWriter, load_project
from dkops_assets.engine.session import Engine
from dkops_assets.operations.status import find_statuses
from dkops_assets.runner.export_run import publish
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from tests.support import in_order, jsonl, said
from tests.whole.faults.harness import STEPS, Crash, crashing_after
from tests.whole.laws.model import BAD, MAX_ROWS, Contracts, Feed, is_bad

TABLES = BRONZE, HISTORY, SILVER, COPY, GOLD = (
    "bronze_orders",
    "silver_history",
    "silver_orders",
    "silver_copy",
    "gold_total",
)
SITE = "site"
BELOW_THE_BREACH = (SILVER, COPY, GOLD, SITE)
# Things that people do one after the other. Several stories are under way at once, and their steps
# interleave.
STORIES = (
    ("deliver", "run"),
    ("next_day", "resend", "run"),
    ("resend", "send_unchanged", "run"),
    ("next_day", "deliver_bad", "run", "retract_file", "run"),
    ("next_day", "deliver_bad", "run", "resend", "reload"),
    ("retract_delivery", "run", "undo", "run"),
    ("retract_file", "copy", "run"),
    ("next_day", "resend", "reload"),
    ("next_day", "deliver_bad", "reload", "retract_file", "run"),
    ("edit", "deliver", "run", "revert", "run"),
    ("edit", "run"),
    ("pause", "deliver", "run", "resume", "run"),
    ("back_up", "deliver", "run", "restore"),
    ("back_up", "retract_delivery", "restore"),
    ("retract_delivery", "maintain", "run"),
    ("resend", "crash", "run"),
    ("edit", "deliver", "crash", "revert", "run"),
    ("declare_note", "run"),
    ("deliver", "declare_note", "crash", "run"),
    ("deliver", "run", "move", "resend", "run"),
    ("move", "retract_file", "run"),
    ("deliver", "run", "correct", "run"),
    ("deliver", "run", "resend", "run", "next_day", "run"),
    ("edit", "intrude", "revert", "intrude", "run"),
    ("breach", "deliver", "run", "purge", "end_breach", "run"),
    ("breach", "retract_delivery", "edit", "run", "end_breach", "run"),
    ("deliver_large", "run", "accept", "run"),
    ("deliver_large", "run", "accept", "crash", "run", "copy", "run"),
    ("deliver_large", "run", "retract_file", "run", "undo", "run"),
    ("next_day", "resend_large", "run", "accept", "run"),
    ("next_day", "resend_large", "reload", "run"),
)
# A check that only warns. Each table that has it has the column team.
NOT_C = {"name": "not_c", "expr": "team <> 'c'"}
EDITS = {"factor": (1, 10), "aggregate": ("sum", "max")}
EDITS |= dict.fromkeys(("needs_team", "only_even", "n_as_text"), (False, True))


def draw_steps(rng, stories):
    """Yield the steps of that many random stories, interleaved but each in its own order."""
    under_way = [list(story) for story in rng.sample(STORIES, stories)]
    while under_way:
        story = under_way[0] if rng.random() < 0.75 else rng.choice(under_way)
        yield story.pop(0)
        under_way = [story for story in under_way if story]


def find_failures(outcome):
    """Return the count of each failed check of a run, but for those that look at no rows."""
    return {
        check.name: check.count
        for check in outcome.checks
        if not check.passed and check.name not in ("governance", "up_to_date")
    }


class Operator:
    """A person who runs a project. Each step of `STORIES` is a method.

    A step changes the real project and the model alike. The seed decides every choice, so a change
    in the order of the draws from `rng` changes what each seed tests.
    """

    def __init__(self, shop, seed):
        self.shop = shop
        self.rng = random.Random(seed)
        self.done = []  # What has happened, for the report of a failure.
        self.feed = Feed(on_change=self.rng.choice([None, None, "replace", "append"]))
        self.original = Contracts(gold_deletes=self.rng.choice([None, True]))
        self.contracts = self.original
        self.day = 1
        self.serial = 0  # Rises, so that file names and values of n are new.
        self.paused = None  # The table whose contract is disabled.
        self.backup = None  # A copy of the state, and the feed's clock when it was made.
        self.last_file = None
        self.taken = set()  # The files for which `retract --file` would be a repeat.
        self.is_breached = False  # Silver's classification breaks the governance policy.
        self.was_restored = False
        self.unexpected = []  # The deliveries that Bronze's last run has refused for their size.
        # Only some sequences check every table, as a check makes even Bronze need Spark.
        self.checked_tables = TABLES if seed % 4 == 3 else (COPY,)
        self.note = "rescued"  # The column is then "declared", and "filled" once Bronze has run.
        environments = {"prod": {}, "dev": {"paths": {"landing": "landing/dev"}}}
        shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
        export = {"from": GOLD, "format": "json", "path": "../site/total.json"}
        shop.consumer(SITE, GOLD, exports=[export])
        self.write_contracts()

    def play(self, stories):
        """Load two files, play that many stories, and end with a run that mends every failure."""
        for step in ("deliver", "deliver", "run", *draw_steps(self.rng, stories)):
            self.done.append(step)
            getattr(self, step)()
        self.resume()
        self.end_breach()
        self.run(mends=True)

    # Landing

    def deliver(self):
        self.land(f"{self.serial}.json", self.draw_content())

    def resend(self):
        self.land(self.draw_file(), self.draw_content())

    def deliver_large(self):
        self.land(f"{self.serial}.json", self.draw_large_content())

    def resend_large(self):
        self.land(self.draw_file(), self.draw_large_content())

    def correct(self):
        """Send a file's records again with other teams, and one more record."""
        file = self.draw_file()
        records = [
            (id, n, self.rng.choice("abc")) for id, n, _ in self.feed.landing[file] if n != BAD
        ]
        self.land(file, (*records, self.draw_content()[0]))

    def move(self):
        """Move a file whose present content is loaded.

        An earlier ledger could not know the new name, so nothing moves while a backup is kept.
        """
        if self.backup or self.paused == BRONZE or not self.run_bronze(mends=True):
            return
        file = self.draw_file()
        newest = self.feed.find_newest(file)
        if newest and newest.content == self.feed.landing[file]:
            self.serial += 1
            self.last_file = f"done/{self.serial}-moved.json"
            folder = self.shop.root / "landing/orders"
            (folder / "done").mkdir(exist_ok=True)
            (folder / file).rename(folder / self.last_file)
            self.done.append(f"  {file} -> {self.last_file}")
            self.feed.move(file, self.last_file)
            self.taken = {
                (self.last_file if name == file else name, kind) for name, kind in self.taken
            }
            self.run_bronze(mends=True)

    def deliver_bad(self):
        self.land(self.draw_file(), (*self.draw_content(), (0, BAD, "x")))

    def send_unchanged(self):
        # A ledger that is rebuilt could not tell this from a change, and says so.
        if self.backup:
            return
        file = self.draw_file()
        self.land(file, self.feed.landing[file])

    def copy(self):
        self.serial += 1
        self.land(f"{self.serial}-copy.json", self.feed.landing[self.draw_file()])

    def next_day(self):
        self.day += 1

    def draw_content(self):
        """Return one to three records as (id, n, team), each with a new n."""
        ids = self.rng.sample(range(1, 6), self.rng.randint(1, 3))
        self.serial += len(ids)
        return tuple(
            (id, self.serial - at, self.rng.choice(["a", "b", "c", None]))
            for at, id in enumerate(ids)
        )

    def draw_large_content(self):
        """Return one record more than Bronze expects."""
        self.serial += MAX_ROWS + 1
        return tuple(
            (at + 1, self.serial - at, self.rng.choice("abc")) for at in range(MAX_ROWS + 1)
        )

    def draw_file(self):
        """Choose a file of Landing, most often the one that the last step dealt with."""
        if self.last_file and self.rng.random() < 0.7:
            return self.last_file
        return self.rng.choice(sorted(self.feed.landing))

    def land(self, file, content):
        """Write a file to Landing, and keep the model's files in their order of arrival."""
        if self.backup:  # Whether an acceptance outlives a restore depends on what else was lost.
            content = content[-MAX_ROWS:]
        records = ({"id": id, "n": n, "team": team, "note": f"note {n}"} for id, n, team in content)
        path = self.shop.write(f"landing/orders/{file}", jsonl(*records))
        now = time.time()
        os.utime(path, (now, now))
        landing = self.feed.landing | {file: content}
        arrival = {
            name: (int((self.shop.root / "landing/orders" / name).stat().st_mtime), name)
            for name in landing
        }
        self.feed.landing = {name: landing[name] for name in sorted(landing, key=arrival.get)}
        self.last_file = file
        self.done.append(f"  {file} = {content}")
        self.taken.discard((file, "waiting"))

    # Repairs

    def retract_file(self):
        """Retract a file by its name, and check that a repeat does nothing."""
        file = self.draw_file()
        self.retract(self.predict_retraction(file), "--file", file)
        assert self.command("retract", BRONZE, "--file", file)["deliveries"] == []

    def predict_retraction(self, file):
        """Return the delivery that `retract --file` takes, or None if the command is a repeat."""
        content = self.feed.landing[file]
        newest = self.feed.find_newest(file)
        waiting = self.feed.find_waiting(file)
        if waiting and (not newest or newest.content != content):
            return waiting
        if newest:
            if (file, "loaded") in self.taken and self.is_before_retraction(newest):
                return None
            return newest
        if (file, "waiting") in self.taken:
            return None
        retracted = self.feed.find_deliveries(file, "retracted")
        if any(delivery.content == content for delivery in retracted):
            return None
        return self.feed.add_attempt(file)

    def is_before_retraction(self, delivery):
        """Tell whether a later delivery of the same file is retracted."""
        return any(
            other.arrival > delivery.arrival
            for other in self.feed.find_deliveries(delivery.file, "retracted")
        )

    def retract_delivery(self):
        """Retract a loaded delivery by the number that `dkops files` gives it."""
        loaded = self.feed.find_deliveries(None, "loaded")
        if not loaded:
            return
        delivery = self.rng.choice(loaded)
        wanted = (delivery.file, str(self.shop.today(delivery.day)), "loaded")
        of_that_file = self.feed.find_deliveries(delivery.file, "loaded")
        of_that_day = [other for other in of_that_file if other.day == delivery.day]
        entries = [
            entry
            for entry in self.command("files", BRONZE)
            if (entry["file"], entry["date"], entry["state"]) == wanted
        ]
        entry = dict(zip(of_that_day, entries, strict=True))[delivery]
        assert entry["rows"] == len(delivery.content)
        self.retract(delivery, "--delivery", entry["delivery"])

    def retract(self, delivery, *which):
        """Run `dkops retract` with the options `which`, and check that it takes `delivery`."""
        rows = len(delivery.content) if delivery and delivery.state == "loaded" else 0
        assert self.command("retract", BRONZE, *which, "--dry-run")["rows_withdrawn"] == rows
        result = self.command("retract", BRONZE, *which)
        assert (result["rows_withdrawn"], len(result["deliveries"])) == (rows, bool(delivery))
        if delivery:
            self.note_retraction(delivery, result["deliveries"][0])
        self.check_bronze()

    def note_retraction(self, delivery, number):
        delivery.state = "retracted"
        delivery.number = number
        self.last_file = delivery.file
        self.taken |= {(delivery.file, "loaded"), (delivery.file, "waiting")}

    def undo(self):
        """Lift a retraction, and with it those of the same file and content."""
        retracted = self.feed.find_deliveries(None, "retracted")
        if not retracted:
            return
        delivery = self.rng.choice(retracted)
        self.command("retract", BRONZE, "--delivery", delivery.number, "--undo")
        for other in retracted:
            if (other.file, other.content) == (delivery.file, delivery.content):
                other.state = "lifted"

    def accept(self):
        """Accept the deliveries that the last run refused for their size, if they still wait."""
        numbers = self.find_refused_numbers()
        for delivery in self.unexpected:
            if delivery.state == "attempted" and delivery is self.feed.find_waiting(delivery.file):
                self.command("accept", BRONZE, "--delivery", numbers[delivery.file])
                self.feed.accepted.append(delivery)
        self.unexpected = []
        self.check_bronze()

    def find_refused_numbers(self):
        """Return the number of each file's newest refused delivery, as `dkops files` gives it."""
        entries = self.command("files", BRONZE)
        return {
            entry["file"]: entry["delivery"] for entry in entries if entry["state"] == "refused"
        }

    def reload(self):
        self.run(reload=self.draw_file())

    def maintain(self):
        self.shop.cli("maintain")

    def purge(self):
        if not self.backup:  # state from before a purge cannot be held against the log any more
            before = self.read_contents(*TABLES, SITE)
            self.shop.cli("maintain", "--purge")
            assert self.read_contents(*TABLES, SITE) == before

    def intrude(self):
        """Check that another environment, which shares the lake, cannot change a table."""
        name = self.rng.choice([name for name in TABLES if name != self.paused])
        project = load_project(self.shop.root, "dev")
        before = self.read_contents(*TABLES)
        options = RunOptions("intruder", self.shop.today(self.day), full_refresh=True)
        outcome = materialize(Engine(project, self.shop.spark()), project.entity(name), options)
        assert '"prod"' in said(outcome), f"dev was let into {name}"
        with pytest.raises(DkopsError):
            TableWriter(self.shop.spark(), project, name).delete("true")
        assert self.read_contents(*TABLES) == before

    def command(self, *arguments):
        """Call a `dkops` command, and return its JSON."""
        self.done.append(f"  dkops {' '.join(map(str, arguments))}")
        return json.loads(self.shop.cli(*arguments, "--json").stdout)

    # Contracts

    def edit(self):
        """Change one random setting of the contracts."""
        key = self.rng.choice(["factor", *EDITS])
        other = next(value for value in EDITS[key] if value != getattr(self.contracts, key))
        self.contracts = replace(self.contracts, **{key: other})
        self.write_contracts()

    def revert(self):
        self.contracts = self.original
        self.write_contracts()

    def declare_note(self):
        """Add the column note, whose values Bronze has only rescued so far."""
        if self.note == "rescued" and self.paused != BRONZE:
            self.note = "declared"
            self.write_contracts()

    def breach(self):
        self.is_breached = True
        self.write_contracts()

    def end_breach(self):
        self.is_breached = False
        self.write_contracts()

    def pause(self):
        self.paused = self.rng.choice([SILVER] if self.note == "declared" else [BRONZE, SILVER])
        self.write_contracts()

    def resume(self):
        self.paused = None
        self.write_contracts()

    def write_contracts(self):
        """Write every contract as the edits, pauses and breaches so far have left it."""
        shop = self.shop
        contracts = self.contracts
        self.done.append(f"  {contracts}, paused: {self.paused}")
        source = {"on_change": self.feed.on_change} if self.feed.on_change else {}
        note = "" if self.note == "rescued" else "; note STRING"
        table = {"classification": "confidential"} if self.is_breached else {}
        spec = f"id LONG; n LONG; team STRING{note}"
        checks = {
            name: {"checks": [NOT_C]} if name in self.checked_tables else {} for name in TABLES
        }
        shop.bronze(
            "orders",
            spec,
            source=source,
            table=table | checks[BRONZE],
            expect={"max_rows": MAX_ROWS},
            enabled=self.paused != BRONZE,
        )

        filtered = {"filter": "n % 2 = 0"} if contracts.only_even else {}
        shop.silver(
            "history",
            BRONZE,
            "id LONG; team STRING",
            "scd2",
            table=checks[HISTORY],
            watermark_col="n",
            **filtered,
        )
        kind = "STRING" if contracts.n_as_text else "LONG"
        # In a breach, Silver's classification is below the one that it inherits from Bronze.
        keys = {
            "select": {"n": f"CAST(n * {contracts.factor} AS {kind})"},
            "on_invalid": "quarantine",
            "enabled": self.paused != SILVER,
            "table": checks[SILVER] | ({"classification": "public"} if self.is_breached else {}),
        }
        shop.silver(
            "orders",
            BRONZE,
            f"id LONG; n {kind}; team STRING{'!' * contracts.needs_team}{note}",
            **keys | filtered,
        )
        shop.silver(
            "copy",
            SILVER,
            "id LONG; n LONG; team STRING",
            table=checks[COPY],
            select={"n": "CAST(n AS LONG)"},
        )

        query = f"SELECT team, {contracts.aggregate}(n) AS n FROM {COPY} GROUP BY team"
        upsert = {
            "mode": "upsert",
            "merge_keys": ["team"],
            "delete_missing": contracts.gold_deletes,
        }
        shop.gold("total", [COPY], "team STRING; n LONG", query, **upsert, **checks[GOLD])

    # State

    def back_up(self):
        if any(len(content) > MAX_ROWS for content in self.feed.landing.values()):
            return  # See `land`.
        folder = self.shop.root.with_name(f"backup-{len(self.done)}")
        self.backup = (
            shutil.copytree(self.shop.root / ".lake/_checkpoints", folder),
            next(self.feed.clock),
        )

    def restore(self):
        """Put back the state of the backup, if there is one, beside the newer tables, and run."""
        if not self.backup:
            return
        folder, moment = self.backup
        self.backup = None
        shutil.rmtree(self.shop.root / ".lake/_checkpoints")
        shutil.copytree(folder, self.shop.root / ".lake/_checkpoints")
        self.feed.deliveries = [
            delivery
            for delivery in self.feed.deliveries
            if delivery.state != "attempted" or delivery.arrival < moment
        ]
        self.was_restored = True
        self.resume()
        self.run(is_restored=True)

    def crash(self):
        """Run the tables up to a random one, whose run dies after a random step of its write."""
        name = self.rng.choice([name for name in TABLES if name != self.paused])
        step = self.rng.choice(STEPS)
        self.done.append(f"  {name} after {step}")
        for earlier in TABLES[: TABLES.index(name)]:
            if not self.run_entity(earlier, mends=False):
                return
        if name == BRONZE and self.note == "declared":
            # Bronze's first write fills the note, and loads nothing.
            with pytest.raises(Crash), crashing_after(step):
                self.materialize(name)
            return
        taken = self.feed.attempt(self.day) if name == BRONZE else []
        with suppress(Crash), crashing_after(step):
            self.materialize(name)
        is_committed = STEPS.index(step) >= STEPS.index("_write_table")
        if is_committed and not any(self.find_refused(taken)):
            self.load(taken)

    # Runs

    def run(self, mends=False, **options):
        """Run every table, and then the export.

        Unless `mends` is set, the operator may put up with a failure, which holds back what is
        below the failed table.
        """
        if not self.run_entity(BRONZE, mends, **options):
            return
        for name in (*TABLES[1:], SITE):
            may_go_on = self.run_entity(name, mends)
            # At a breach all are run, since each has to stop by itself.
            if not may_go_on and not self.is_breached:
                return

    def run_entity(self, name, mends, **options):
        """Run one table or the export, and tell whether what is below it may run."""
        if name == self.paused:
            return True
        if not mends:
            mends = self.rng.random() < 0.5
        if name == BRONZE:
            return self.run_bronze(mends, **options)
        return self.run_derived(name, mends)

    def run_bronze(self, mends, reload=None, is_restored=False):
        """Run Bronze, hold it to the model, and tell whether it succeeded in the end.

        With `mends`, a failure is followed by the repair that its message names, and a new run.
        """
        feed = self.feed
        outcome = self.materialize(BRONZE, reload=reload)
        if is_restored and "--full-refresh" in (outcome.error or ""):
            outcome = self.obey(outcome)
        if self.note == "declared":
            self.note = "filled"
        if reload and feed.reloads_in_place(reload, self.day):
            if is_bad(feed.landing[reload]) or feed.is_unexpected(feed.landing[reload]):
                self.unexpected = []
                assert reload in outcome.error
                feed.add_attempt(reload).is_correction = True
                self.check_bronze()
                return False
            assert str(self.shop.today(feed.find_newest(reload).day)) in said(outcome)
            feed.correct(reload)
        taken = feed.attempt(self.day)
        bad, unexpected, lossy = self.find_refused(taken)
        assert bool(outcome.error) == bool(bad or unexpected or lossy), outcome.error
        self.unexpected = [] if bad else unexpected
        if not outcome.error:
            self.load(taken)
            feed.forget_acceptances()
            self.check_counts(BRONZE, outcome)
        elif bad:
            invalid_count = sum(n == BAD for delivery in bad for _, n, _ in delivery.content)
            assert find_failures(outcome)["schema"] == invalid_count
        elif unexpected:
            assert "max_rows" in find_failures(outcome)
            assert all(delivery.file in outcome.error for delivery in unexpected)
        self.check_bronze()
        if not outcome.error or not mends:
            return not outcome.error
        if self.unexpected and self.rng.random() < 0.7:
            assert f"`dkops accept {BRONZE} --delivery" in outcome.error
            self.accept()
            return self.run_bronze(mends)
        if bad or unexpected:
            numbers = self.find_refused_numbers()
            assert self.obey(outcome)["rows_withdrawn"] == 0
            for delivery in bad or unexpected:
                self.note_retraction(delivery, numbers[delivery.file])
            return self.run_bronze(mends)
        assert "--reload" in outcome.error and "on_change" in outcome.error
        if self.rng.random() < 0.7:
            return self.run_bronze(mends, reload=lossy[0].file)
        feed.on_change = self.rng.choice(["replace", "append"])
        self.write_contracts()
        return self.run_bronze(mends)

    def find_refused(self, taken):
        """Return the deliveries that are invalid, that are too large, and that would lose records.

        One that has been in the table before is not judged by its size again.
        """
        bad = [delivery for delivery in taken if is_bad(delivery.content)]
        lossy = [delivery for delivery in taken if self.feed.loses_records(delivery)]
        new = [delivery for delivery in taken if delivery.place is None]
        unexpected = [delivery for delivery in new if self.feed.is_unexpected(delivery.content)]
        return bad, unexpected, lossy

    def load(self, taken):
        """Note in the model that a run has loaded these deliveries."""
        self.feed.load(taken, self.day)
        for delivery in taken:
            self.taken -= {(delivery.file, "loaded"), (delivery.file, "waiting")}

    def run_derived(self, name, mends):
        """Run a table or export below Bronze, hold it to the model, and tell if it succeeded."""
        is_announced = name == SITE or self.is_behind(name)
        before = self.read_contents(name)
        outcome = self.materialize(name)
        assert is_announced or self.read_contents(name) == before, (
            f"{name} changed, though `status` had it up to date"
        )
        if self.is_breached and name in BELOW_THE_BREACH:
            assert "classification" in (outcome.error or ""), f"{name} ran beside a breach"
            assert self.read_contents(name) == before
            return False
        if outcome.error:
            assert self.read_contents(name) == before
            assert self.may_fail(name), outcome.error
            if not mends:
                return False
            outcome = self.obey(outcome)
            assert not outcome.error
        stored, expected = self.read_stored_and_expected(name)
        assert stored == expected, f"{name} is wrong after a run that succeeded"
        if name != SITE:
            self.check_counts(name, outcome)
        return True

    def check_counts(self, name, outcome):
        """Hold the checks of a successful run to the model, once its rows are found right."""
        failures = find_failures(outcome)
        if name == SILVER and self.contracts.needs_team:
            # It counts the records that the last write has rejected, which the model does not know.
            assert failures.pop("schema", 0) <= len(self.shop.quarantine(SILVER))
        if name == BRONZE:
            teams = [team for _, _, team in self.feed.read_last_delivery()]
        else:
            teams = [row["team"] for row in self.shop.records(name) if row.get("_valid_to") is None]
        expected = {}
        if name in self.checked_tables and "c" in teams:
            expected["not_c"] = teams.count("c")
        assert failures == expected, f"{name}'s checks do not describe it"

    def is_behind(self, name):
        """Tell whether `dkops status` says that a table needs a run."""
        engine = self.shop.engine()
        return find_statuses(engine, [engine.project.entity(name)])[0].behind

    def may_fail(self, name):
        """Tell whether the model allows the run of a table or export to fail now.

        An upsert stops for a key that it would keep, and an export for a file that its restored
        state lacks.
        """
        if name == GOLD and self.contracts.gold_deletes is None:
            stored, expected = self.read_stored_and_expected(GOLD)
            stored_teams = {team for team, _ in stored}
            expected_teams = {team for team, _ in expected}
            return bool(stored_teams - expected_teams)
        return name == SITE and self.was_restored

    def obey(self, outcome):
        """Run the last whole command that an outcome's messages name, and return its result."""
        pattern = r"`dkops ((?:run --select|retract \w+ --delivery) [^`]+)`"
        commands = re.findall(pattern, said(outcome))
        words = shlex.split(commands[-1])
        if words[0] == "retract":
            return self.command(*words)
        assert words[3:] == ["--full-refresh", "--env", "prod"]
        return self.materialize(words[2], full_refresh=True)

    def materialize(self, name, **options):
        """Run one table or the export with no checks of ours, and return the outcome."""
        engine = self.shop.engine()
        options = RunOptions("sequence", self.shop.today(self.day), **options)
        if name == SITE:
            outcome = publish(engine, engine.project.graph.consumers[0], options)
        else:
            outcome = materialize(engine, engine.project.entity(name), options)
        self.done.append(
            f"  {name} {options.reload or ''}{'anew' * options.full_refresh}: {said(outcome)!r}"
        )
        return outcome

    # What is stored, and what should be

    def read_contents(self, *names):
        """Return what each named table or export holds, to compare before and after a step."""
        return [
            self.read_export() if name == SITE else sorted(map(repr, self.shop.records(name)))
            for name in names
        ]

    def read_export(self):
        """Return the exported rows as (team, n), or None if there is no file yet."""
        file = self.shop.root / "site/total.json"
        if not file.exists():
            return None
        return in_order((row["team"], row["n"]) for row in json.loads(file.read_text()))

    def check_bronze(self):
        expected = [(id, n, team, self.shop.today(day)) for id, n, team, day in self.feed.rows()]
        assert self.shop.rows(BRONZE, "id n team _ingested_date") == in_order(expected)
        if self.note == "filled":
            assert all(note == f"note {n}" for n, note in self.shop.rows(BRONZE, "n note"))

    def read_stored_and_expected(self, name):
        """Return the stored rows of a table or export, and the right ones.

        A table below one that may be paused is held to what the paused one stores.
        """
        shop = self.shop
        contracts = self.contracts
        if name == SITE:
            return self.read_export(), shop.rows(GOLD, "team n")
        if name == GOLD:
            return shop.rows(GOLD, "team n"), in_order(contracts.gold(shop.rows(COPY, "id n team")))
        if name == COPY:
            expected = [(id, int(n), team) for id, n, team in shop.rows(SILVER, "id n team")]
            return shop.rows(COPY, "id n team"), expected
        if name == HISTORY:
            expected = in_order(contracts.history(self.feed.rows()))
            return shop.rows(HISTORY, "id team _valid_from _valid_to"), expected
        rows, quarantined = contracts.silver(self.feed.rows())
        if self.note == "rescued":
            stored = shop.rows(SILVER, "id n team")
            expected = [row[:3] for row in rows]
        else:
            stored = shop.rows(SILVER, "id n team note")
            expected = [(*row[:3], f"note {row[3]}") for row in rows]
        return (stored, len(shop.quarantine(SILVER))), (in_order(expected), quarantined)
