"""Both directions against a real Laravel."""

import hashlib
import hmac
import json
import socket
import threading
import time
import urllib.error
import urllib.request

import pytest
from laravel import Laravel, wait_for_room_in_the_minute
from world import soon

from harness.laravel_app import SECRETS
from harness.processes import wait_for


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
        assert (laravel.notes(), len(world.bodies("failed"))) == (["failed()"] * (1 + kept), kept)


def test_scheduled_commands_and_the_scheduler_run_in_php(world, laravel):
    function = world.function("schedule")
    wait_for_room_in_the_minute()
    for command in ["report:send --to='the ops'", "schedule:run", "report:send --to=x --status=3"]:
        assert function.invoke({"command": command}).kind == "response"
    assert laravel.notes() == ["report to the ops", "scheduler", "report to x"]
    assert [json.loads(body)["command"] for body in world.bodies()] == ["report:send --to=x --status=3"]


def test_a_job_from_rust_runs_in_laravels_own_worker(world, laravel):
    world.cli("send", "App\\FromRust@handle", "--data", '{"name": "Zoë"}', "--tries", 3, "--tenant", "acme")
    laravel.db.execute("insert into jobs values (1, 'default', ?, 0, null, 0, 0)", world.bodies())
    laravel.php("artisan", "queue:work --once", QUEUE="database")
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
    assert (laravel.notes(), world.bodies("failed")) == (["failed()", "succeed 1"], [])


def test_the_scheduler_runs_once_in_its_minute_whether_ticks_come_late_or_twice(world, laravel):
    wait_for_room_in_the_minute()
    for minutes_ago in (3, 1, 0, 0):
        tick = time.strftime("%Y-%m-%dT%H:%M:00Z", time.gmtime(time.time() - 60 * minutes_ago))
        world.function("schedule").invoke({"command": "schedule:run", "name": str(time.time()), "time": tick})
        assert laravel.notes() == ([] if minutes_ago else ["scheduler"])
    assert world.bodies() + world.bodies("failed") == []


@pytest.mark.parametrize("version", [13])
def test_a_tick_that_comes_early_waits_for_its_minute(world, laravel):
    function = world.function("schedule")
    wait_for("the end of a minute", lambda: 57 < time.time() % 60 < 59, 70)
    minute = time.strftime("%Y-%m-%dT%H:%M:00Z", time.gmtime(time.time() + 5))
    function.invoke({"command": "schedule:run", "time": minute})
    assert laravel.notes() == ["scheduler"] and time.time() % 60 < 10


def test_an_app_that_is_down_or_in_maintenance_costs_no_try(world, version):
    laravel = Laravel(world, version)
    laravel.dispatch("throw")
    function = world.function()
    world.deliver(function)
    (laravel.state / "storage/framework/down").write_text("{}")
    laravel.serve()
    world.deliver(function)
    assert (laravel.notes(), world.histories()[0].get("failures")) == ([], None)
    (laravel.state / "storage/framework/down").unlink()
    world.drain(function)
    assert laravel.notes() == ["throw 1", "throw 2", "failed()"]


@pytest.mark.parametrize("ending", ["retention", "$retention", "cancel"])
def test_php_hears_of_a_job_that_is_dropped_and_frees_its_lock(world, laravel, redis_url, ending):
    world.env["JOBS_RECORDS_URL"] = redis_url
    world.configure("forward.protocol = 'laravel'\n" + "defaults.retention = 9" * (ending == "retention"))
    laravel.dispatch("lone", sent_at=time.time() - (120 if ending == "$retention" else 30))
    assert len(laravel.rows("select * from cache_locks")) == 1
    if ending == "cancel":
        world.cli("cancel", "--job", "App\\Lone", "--yes")
    world.drain()
    assert (laravel.notes(), laravel.story()[1:], world.bodies("failed")) == (["failed()"], ([], []), [])


@pytest.mark.parametrize("cache", ["db", "array"])
def test_without_pcntl_a_run_that_finishes_late_is_neither_repeated_nor_failed(world, version, cache):
    laravel = Laravel(world, version, CACHE=cache).serve("-d", "disable_functions=pcntl_alarm")
    laravel.dispatch("hurried")
    function = world.function()
    world.drain(function)
    assert (laravel.notes(), world.bodies("failed")) == (["slow 1", "finished"], [])
    assert '"outcome":"completed"' in function.log()


def test_a_job_outlasts_the_function_that_forwards_it(world, laravel):
    laravel.dispatch("slow")
    assert world.deliver(timeout=1.5).kind == "response"
    world.drain()
    assert (laravel.notes(), world.bodies("failed")) == (["slow 1", "finished"], [])


def test_a_run_whose_process_is_killed_costs_a_try_and_fails_in_php_too(world, version):
    laravel = Laravel(world, version)
    laravel.dispatch("die")
    function = world.function()
    for _ in range(2):
        laravel.serve(workers=1)
        while laravel.process.poll() is None:
            world.deliver(function)
    laravel.serve()
    world.deliver(function)
    world.drain(function)
    assert (laravel.notes(), len(laravel.story()[1])) == (["die 1", "die 2", "failed()"], 1)
    assert "did not end" in world.histories("failed")[0]["failed"]["reason"]


@pytest.mark.parametrize("act", ["transaction", "exit"])
def test_a_transaction_that_is_left_open_does_not_take_the_answer_with_it(world, laravel, act):
    laravel.dispatch(act)
    world.drain()
    assert (laravel.notes(), len(laravel.story()[1])) == ([f"{act} 1", f"{act} 2", "failed()"], 1)


def test_a_cache_that_is_cleared_or_down_during_a_run_neither_repeats_nor_fails_it(world, laravel):
    laravel.dispatch("slow")
    function = world.function()
    world.deliver(function, timeout=1.5)
    laravel.rows("delete from cache")
    world.drain(function)
    laravel.rows("alter table cache rename to away")
    laravel.dispatch("succeed")
    for _ in range(3):
        world.deliver(function)
    assert (laravel.notes(), world.bodies("failed")) == (["slow 1", "finished"], [])
    assert world.histories()[0].get("failures") is None


def test_a_job_that_fails_again_after_a_retry_has_one_row_and_is_not_logged(world, laravel):
    laravel.dispatch("fail")
    world.drain()
    world.cli("failed", "retry", "--all")
    world.drain()
    log = laravel.state / "laravel.log"
    assert (laravel.notes(), len(laravel.story()[1])) == (["fail 1", "failed()"] * 2, 1)
    assert not log.exists() or "placedAt" not in log.read_text()


def test_links_go_to_the_apps_own_url(world, laravel):
    laravel.dispatch("link")
    world.drain()
    assert laravel.notes() == ["link 1", "https://example.test/shop/reset"]


def lose_a_request(world, laravel):
    laravel.dispatch("succeed")
    with socket.create_server(("127.0.0.1", 0)) as dropper:
        url, world.env["JOBS_FORWARD_URL"] = (
            world.env["JOBS_FORWARD_URL"],
            f"http://127.0.0.1:{dropper.getsockname()[1]}/",
        )
        threading.Thread(target=lambda: dropper.accept()[0].close()).start()
        world.deliver()
    assert world.histories()[0]["in_doubt"]
    world.env["JOBS_FORWARD_URL"] = url


@pytest.mark.parametrize("env", [{}, {"JOBS_FORWARD_CACHE": "array"}])
def test_a_request_that_was_lost_on_its_way_costs_no_try(world, version, env):
    laravel = Laravel(world, version, **env).serve()
    laravel.dispatch("first")
    world.drain()
    lose_a_request(world, laravel)
    world.drain()
    assert laravel.notes() == ["first 1", "succeed 1"]


def test_a_run_that_another_server_may_have_is_waited_for_and_then_counts(world, version):
    laravel = Laravel(world, version, CACHE="array", JOBS_FORWARD_MAX_SECONDS="3").serve()
    lose_a_request(world, laravel)
    lost_at = time.time()
    world.drain()
    assert laravel.notes() == ["succeed 2"] and time.time() - lost_at > 2


def test_named_queues_go_to_the_stacks_queue_unless_they_have_their_own(laravel):
    for queue in ("emails", "reports"):
        laravel.php("dispatch", "succeed", queue)
    assert [message["QueueUrl"].rpartition("/")[2] for message in laravel.sent()] == ["default", "slow"]
    assert "would lose its order" in laravel.php("dispatch", "succeed", "orders.fifo", status=255)
    assert "holds the jobs of every name" in laravel.php("dispatch", "clear", "emails", status=255)


@pytest.mark.parametrize("version", [13])
def test_an_overflowed_payload_is_followed_and_keeps_its_tries(world, laravel):
    for act in ("succeed", "throw"):
        laravel.php("dispatch", act, OVERFLOW="1")
        assert "@pointer" in laravel.carry_over()[0]["MessageBody"]
        world.drain()
    assert laravel.notes() == ["succeed 1", "throw 1", "throw 2", "failed()"]
    assert len(laravel.rows("select * from cache where key like '%sqs-payloads%'")) == len(world.bodies("failed")) == 1
