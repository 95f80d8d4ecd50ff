"""Ids, failure handlers, batches and steps: real processes, on Redis and on DynamoDB."""

import json
import signal
import subprocess

import pytest
from world import job, json_lines, soon

from harness.processes import stalled, wait_for

CALLBACKS = [word for name in ("then", "catch", "finally") for word in (f"--{name}", job(n=name))]


@pytest.fixture
def flows(recorded_world):
    world = recorded_world
    world.env |= {"PROBE_NOTES": str(world.folder / "notes"), "PROBE_ON_FAILURE": "1"}
    (world.folder / "notes").touch()
    return world


def notes(world):
    return [note.get("name") or note["data"] for note in json_lines((world.folder / "notes").read_text())]


def ran(world):
    return [run["data"]["n"] for run in world.runs()]


def lines(numbers):
    return "".join(job(n=n) + "\n" for n in numbers)


def send_batch(world, text, status=0):
    return world.cli("send", "--file", "-", "--batch", "b", *CALLBACKS, stdin=text, status=status)


def test_an_id_from_the_command_or_a_file_names_one_job(flows):
    flows.cli("send", "probe", "--data", '{"n": 1}', "--id", " 7 ")
    flows.cli("send", "--file", "-", stdin='\ufeff{"job": "probe", "id": 7.0, "data": {"n": 1}}\r\n')
    flows.put(json.dumps({"job": "probe", "jobId": "7", "data": {"n": 1}}))
    flows.drain()
    assert (ran(flows), flows.rows("show", "7")[0]["state"]) == ([1], "completed")
    assert "1 to 128 bytes" in flows.cli("send", "probe", "--id", "", status=1).stderr


def test_the_worker_runs_a_batch_and_a_retry_completes_it(flows):
    send_batch(flows, lines(range(150)) + job(n="bad", then="fatal"))
    flows.cli("work", "--stop-when-empty")
    assert [ran(flows).count(name) for name in ("then", "catch", "finally")] == [0, 1, 1]
    assert [note["n"] for note in notes(flows)] == ["bad"]
    (batch,) = flows.rows("batch", "list")
    assert (batch["state"], batch["total"], batch["completed"], batch["failed"]) == ("failed", 151, 150, 1)
    (letter,) = flows.sqs.queues["failed"]
    letter.body = letter.body.replace("fatal", "mended")
    flows.cli("failed", "retry", "--all")
    flows.cli("work", "--stop-when-empty")
    assert ran(flows)[-2:] == ["bad", "then"]
    assert "has been sent before" in send_batch(flows, lines(range(3))).stdout
    assert "nothing to cancel" in flows.cli("batch", "cancel", "b", status=1).stderr
    assert "no batch has the id" in flows.cli("batch", "show", "c", status=1).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_sender_that_is_stopped_seals_nothing_and_the_same_file_finishes_it(flows, stop):
    sender = flows.start("send", "--file", "-", "--batch", "b", *CALLBACKS, stdin=subprocess.PIPE, text=True)
    sender.stdin.write(lines(range(3)))
    sender.stdin.flush()
    wait_for("the first members", lambda: [batch for batch in flows.rows("batch", "list") if batch["total"] == 3])
    sender.send_signal(stop)
    assert sender.wait(10) != 0
    flows.drain()
    assert (len(ran(flows)), flows.rows("batch", "show", "b")[0]["state"]) == (3, "unsealed")
    assert "begun with other members" in send_batch(flows, lines(range(1, 6)), status=1).stderr
    refusal = send_batch(flows, lines(range(4)) + "\nnot json\n", status=1).stderr
    assert "stopped at line 6" in refusal and "not a JSON object" in refusal
    send_batch(flows, "\ufeff" + lines(range(5)).replace("\n", "\r\n\r\n").replace(": ", ":"))
    flows.drain()
    assert sorted(map(str, ran(flows))) == ["0", "1", "2", "3", "4", "finally", "then"]


def test_a_cancelled_batch_runs_no_member_and_is_in_the_audit(flows):
    send_batch(flows, lines(range(25)))
    flows.cli("batch", "cancel", "b")
    flows.drain()
    assert (ran(flows), flows.rows("audit")[0]["jobs"]) == (["catch", "finally"], "batch `b`")


def test_a_step_that_kills_its_process_repeats_no_other(flows):
    flows.put(job(steps=[{"step": "charge"}, {"step": "ship", "then": "abort", "until_ms": soon(3)}]))
    assert flows.deliver().kind == "exit"
    flows.sqs.queues["jobs"][0].visible_at = 0
    flows.drain(within=30)
    assert notes(flows) == ["charge", "ship", "ship"]


def test_show_lists_the_steps_and_a_signal_wakes_the_job(flows):
    steps = [{"step": "charge"}, {"sleep": "rest", "ms": 500}, {"wait": "paid", "ms": 3_600_000}, {"step": "\x1b[2J"}]
    flows.cli("send", "probe", "--id", "order", "--data", json.dumps({"steps": steps}))
    flows.drain()
    (shown,) = flows.rows("show", "order")
    assert (shown["state"], shown["reason"]) == ("waiting", "it waits for the signal `paid`")
    assert [step["state"] for step in shown["steps"]] == ["done", "sleep", "waiting"]
    flows.tick()
    assert flows.bodies() == [] and flows.rows("signal", "order", "paid", "--data", '{"cents": 5}')[0]["sent"]
    flows.drain()
    assert notes(flows) == ["charge", {"cents": 5}, "\x1b[2J"]
    assert "\\u001b[2J" in flows.cli("show", "order").stdout
    assert "has ended" in flows.cli("signal", "order", "paid").stdout


@pytest.mark.parametrize("stored_world", ["redis"], indirect=True)
def test_a_step_that_ends_while_the_records_are_down_is_saved_when_they_return(flows):
    flows.put(job(steps=[{"step": "charge", "sleep_ms": 500}, {"step": "ship"}]))
    worker = flows.start("work", "--stop-when-empty")
    wait_for("the first step", lambda: notes(flows))
    with stalled(flows.env["JOBS_RECORDS_URL"]), pytest.raises(subprocess.TimeoutExpired):
        worker.wait(7)
    assert (worker.wait(20), notes(flows), flows.bodies()) == (0, ["charge", "ship"], [])


def test_without_records_flows_say_what_is_missing(world):
    assert "set JOBS_RECORDS_URL" in send_batch(world, lines([1]), status=1).stderr
    assert "set JOBS_RECORDS_URL" in world.cli("signal", "a", "b", status=1).stderr
    world.put(job(steps=[{"step": "a"}]))
    world.deliver()
    assert "set JOBS_RECORDS_URL" in world.histories("failed")[0]["failed"]["reason"]
