"""Both directions against a real Laravel."""

import base64
import hashlib
import hmac
import json
import sqlite3
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from world import soon

from harness.processes import free_port, local_env, run_quietly, server

INDEX = Path(__file__).parent / "laravel_app/index.php"
SECRETS = {"APP_KEY": "base64:" + base64.b64encode(b"k" * 32).decode(), "JOBS_FORWARD_SECRET": "s" * 32}
TABLES = """
    create table jobs (id integer primary key, queue, payload, attempts, reserved_at, available_at, created_at);
    create table failed_jobs (id integer primary key, uuid, connection, queue, payload, exception, failed_at);
"""


class Laravel:
    def __init__(self, world):
        self.world, self.state, port = world, world.folder / "laravel", free_port()
        (self.state / "bootstrap/cache").mkdir(parents=True)
        (self.state / "notes").touch()
        self.db = sqlite3.connect(self.state / "db", isolation_level=None)
        self.db.executescript(TABLES)
        self.env = local_env(APP_STATE=str(self.state), **SECRETS)
        world.cleanup.enter_context(server(["php", "-S", f"127.0.0.1:{port}", INDEX], port, self.env))
        world.env |= {"JOBS_FORWARD_URL": f"http://127.0.0.1:{port}/lambda-jobs/queue", **SECRETS}
        world.configure("forward.protocol = 'laravel'\ndefaults.backoff = 0")

    def php(self, *words):
        run_quietly(["php", INDEX, *words], env=self.env)

    def dispatch(self, name, **fields):
        self.php("dispatch", name)
        self.carry_over(**fields)

    def carry_over(self, **fields):
        self.world.put(*(body for (body,) in self.db.execute("delete from jobs returning payload")), **fields)

    def notes(self):
        return (self.state / "notes").read_text().splitlines()


@pytest.fixture
def laravel(world):
    return Laravel(world)


@pytest.mark.parametrize("name, php_class", [("plain", "App\\Act"), ("encrypted", "App\\Secret")])
def test_a_job_with_a_rust_handler_runs_in_rust(world, laravel, name, php_class):
    world.env["PROBE_NAMES"] = php_class
    laravel.dispatch(name)
    world.drain()
    ((run,), notes) = world.runs(), laravel.notes()
    assert (run["data"]["act"], run["data"]["placedAt"], notes) == (name, "2026-07-01T12:30:00+02:00", [])


@pytest.mark.parametrize("name", ["succeed", "encrypted"])
def test_any_other_runs_in_php(world, laravel, name):
    laravel.dispatch(name)
    world.drain()
    assert (laravel.notes(), world.bodies("failed")) == ([f"{name} 1"], [])


@pytest.mark.parametrize("act, tries", [("throw", 2), ("release", 2), ("fail", 1)])
def test_a_job_that_does_not_succeed_fails_once_on_both_sides(world, laravel, act, tries):
    laravel.dispatch(act)
    function = world.function()
    world.drain(function)
    assert laravel.notes() == [*(f"{act} {n + 1}" for n in range(tries)), "failed()"]
    assert [history["failed"]["tries"] for history in world.histories("failed")] == [tries]
    assert laravel.db.execute("select count(*) from failed_jobs").fetchone() == (1,)
    assert "hunter2" not in function.log()


def test_a_release_keeps_its_delay(world, laravel):
    laravel.dispatch("release")
    world.deliver()
    (history,) = world.histories()
    assert history["failures"] == 1 and soon(0.3) < history["due"] <= soon(1)


def test_a_chain_goes_to_php_although_rust_has_a_handler_and_its_last_link_comes_back(world, laravel):
    world.env["PROBE_NAMES"] = "App\\Act"
    laravel.dispatch("chain")
    world.drain()
    laravel.carry_over()
    world.drain()
    assert (laravel.notes(), [run["data"]["act"] for run in world.runs()]) == (["first 1"], ["second"])


def test_a_static_retention_is_honoured(world, laravel):
    for on_expiry, kept in [("drop", 0), ("fail", 1)]:
        world.configure(f"forward.protocol = 'laravel'\ndefaults.on_expiry = '{on_expiry}'")
        laravel.dispatch("stale", sent_at=time.time() - 120)
        world.drain()
        assert (laravel.notes(), len(world.bodies("failed"))) == ([], kept)


def test_scheduled_commands_and_the_scheduler_run_in_php(world, laravel):
    function = world.function("schedule")
    for command in ["report:send --to='the ops'", "schedule:run", "report:send --to=x --status=3"]:
        assert function.invoke({"command": command}).kind == "response"
    assert laravel.notes() == ["report to the ops", "scheduler", "report to x"]
    assert [json.loads(body)["command"] for body in world.bodies()] == ["report:send --to=x --status=3"]


def test_a_job_from_rust_runs_in_laravels_own_worker(world, laravel):
    world.cli("send", "App\\FromRust@handle", "--data", '{"name": "Zoë"}', "--tries", 3, "--tenant", "acme")
    laravel.db.execute("insert into jobs values (1, 'default', ?, 0, null, 0, 0)", world.bodies())
    laravel.php("artisan", "queue:work --once")
    assert (laravel.notes(), laravel.db.execute("select * from jobs").fetchall()) == (["hello Zoë"], [])


def test_the_endpoint_refuses_what_is_unsigned_or_stale(world, laravel):
    laravel.dispatch("succeed")
    body = world.bodies()[0].encode()

    def status(secret, age):
        at = str(int(time.time() - age))
        signature = hmac.new(secret.encode(), at.encode() + b"\n" * 8 + body, hashlib.sha256).hexdigest()
        headers = {"X-Lambda-Jobs-Time": at, "X-Lambda-Jobs-Signature": signature, "Content-Type": "application/json"}
        try:
            return urllib.request.urlopen(urllib.request.Request(world.env["JOBS_FORWARD_URL"], body, headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    secret = SECRETS["JOBS_FORWARD_SECRET"]
    assert ([status("", 0), status("wrong", 0), status(secret, 400)], laravel.notes()) == ([401] * 3, [])
    assert status(secret, 0) == 200


def test_a_job_that_waited_in_its_fifo_group_still_gets_a_run(world, laravel):
    laravel.dispatch("succeed", queue="jobs.fifo", group="one", receives=5)
    world.deliver(queue="jobs.fifo")
    assert laravel.notes() == ["succeed 2"]


def test_a_job_past_its_retry_until_runs_once_an_operator_retries_it(world, laravel):
    laravel.dispatch("succeed")
    world.sqs.queues["jobs"][0].body = json.dumps(json.loads(world.bodies()[0]) | {"retryUntil": 1})
    world.drain()
    world.cli("failed", "retry", "--all")
    world.drain()
    assert (laravel.notes(), world.bodies("failed")) == (["succeed 1"], [])


def test_the_scheduler_is_not_run_again_for_a_minute_that_it_missed(world, laravel):
    url, world.env["JOBS_FORWARD_URL"] = world.env["JOBS_FORWARD_URL"], f"http://127.0.0.1:{free_port()}/"
    world.function("schedule").invoke({"command": "schedule:run"})
    world.env["JOBS_FORWARD_URL"] = url
    world.drain()
    assert (laravel.notes(), world.bodies("failed")) == ([], [])
