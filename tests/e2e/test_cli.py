"""The jobs command, on files as people save them and on input past its limits."""

import json
import resource
import subprocess

import pytest
from world import BINARIES, job, json_lines

from harness.processes import ROOT, local_env, wait_for

CRON_YAML = 'version: 1\ncron:\n - name: "probe --all"\n   url: "/worker/schedule"\n   schedule: "0 */12 * * *"\n'
SAVED = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "blank lines and spaces": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_mean_the_same_however_they_are_saved(world, form):
    def saved(name, text):
        (world.folder / name).write_bytes(SAVED[form](text))
        return world.folder / name

    world.cli("send", "--file", saved("jobs.jsonl", job(name="Zoë") + "\n" + job(n=2) + "\n"))
    assert [json.loads(body)["data"] for body in world.bodies()] == [{"name": "Zoë"}, {"n": 2}]
    saved("jobs.toml", world.cli("schedule", "import", saved("cron.yaml", CRON_YAML)).stdout)
    (task,) = json_lines(world.cli("schedule", "list", "--json").stdout)
    assert (task["name"], task["job"], task["cron"]) == ("probe --all", "probe", "0 */12 * * *")
    world.cli("schedule", "run", "probe")
    assert [run["data"] for run in world.runs()] == [{"args": ["--all"]}]


def test_a_whole_number_written_with_a_point_is_that_number(world):
    world.cli("send", "--file", "-", stdin='{"job": "probe", "tries": 3.0, "tenant": 40.0}')
    assert {"maxTries": 3, "tenant": "40"}.items() <= json.loads(world.bodies()[0]).items()


def test_bad_lines_are_named_and_the_others_sent(world):
    lines = [job(n=1), "{hunter2", job(n=3), json.dumps({"job": "probe", "dealy": 5}), job(n=5)]
    done = world.cli("send", "--file", "-", stdin="\n".join(lines), status=1)
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == ["line 2", "line 4", "error"]
    assert "hunter2" not in done.stderr and len(world.bodies()) == 3


@pytest.mark.parametrize(
    "missing, remedy",
    [("JOBS_QUEUE_URL", "JOBS_QUEUE_URL"), ("AWS_ACCESS_KEY_ID", "credentials"), ("AWS_REGION", "AWS_REGION")],
)
def test_what_is_missing_gets_one_clear_line(world, missing, remedy):
    world.env |= {missing: "", "AWS_DEFAULT_REGION": ""}
    (line,) = world.cli("send", "probe", status=1).stderr.splitlines()
    assert remedy in line


def test_a_message_cannot_write_to_the_terminal(world):
    tenant = "\x1b\x07\x7f\x85\x9b\u061c\u200e\u200f\u2028\u202e\u2066"
    world.put(json.dumps({"job": "\x1b[2Jx\ny", "maxTries": 1, "tenant": tenant}))
    shown = world.cli("work", "--stop-when-empty").stderr + world.cli("failed", "show", "--all").stdout
    shown += world.cli("failed", "list").stdout + (listed := world.cli("failed", "list", "--json").stdout)
    assert "no handler" in shown and not set(tenant) & set(shown)
    assert json.loads(listed)["tenant"] == tenant


def test_forget_all_asks_first(world):
    world.put(job(), queue="failed")
    world.cli("failed", "forget", "--all", stdin="\n", status=1)
    assert world.bodies("failed") == [job()]
    world.cli("failed", "forget", "--all", stdin="y\n")
    assert world.bodies("failed") == []


def test_a_retry_deletes_only_what_it_has_sent(world):
    world.put(job(then="fatal"))
    world.deliver()
    answer = world.sqs.answer
    world.sqs.answer = lambda action, request: (500, {}) if "Send" in action else answer(action, request)
    world.cli("failed", "retry", "--all", status=1)
    assert len(world.sqs.take("failed", 10, 0)) == 1


def test_inspect_tells_what_would_happen(world):
    world.configure("route = [{ topic = '*', job = 'probe' }]\njobs.probe.tries = 2")
    (seen,) = json_lines(world.cli("inspect", ROOT / "tests/events/sns.json", "--json").stdout)
    assert (seen["job"], seen["would"], seen["policy"]["tries"]) == ("probe", "run in Rust", 2)
    assert (world.runs(), world.sqs.calls) == ([], [])


def test_bad_usage_exits_with_2_and_completions_are_printed(world):
    world.cli("failed", "retry", status=2)
    assert "--stop-when-empty" in world.cli("completions", "bash").stdout


def test_a_worker_sends_heartbeats_and_finishes_its_job_on_sigterm(world):
    world.put(job(sleep_ms=3500))
    worker = world.start("work", "--visibility", "1s")
    wait_for("heartbeats", lambda: world.sqs.calls.count("ChangeMessageVisibilityBatch") > 4)
    worker.terminate()
    assert (worker.wait(10), len(world.runs()), world.bodies()) == (0, 1, [])


def test_a_worker_that_cannot_poll_fails(world):
    world.sqs.fault = "error"
    assert "2 times in a row" in world.cli("work", "--max-poll-errors", 2, status=1).stderr


def object_job(value):
    data = {"commandName": "probe", "command": f'O:5:"probe":1:{{s:1:"v";{value}}}'}
    return json.dumps({"job": "Illuminate\\Queue\\CallQueuedHandler@call", "data": data})


DOUBLING = "".join(f"i:{n + 1};a:2:{{i:0;R:{n + 3};i:1;R:{n + 3};}}" for n in range(60))
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
PAST_A_LIMIT = {
    "message size": (["send", "--file"], lambda: job(text="x" * 1_100_000), "1 MiB"),
    "line length": (["send", "--file"], lambda: "x" * 400_000_000, "2 MiB"),
    "file size": (["inspect"], lambda: " " * 400_000_000, "8 MiB"),
    "JSON depth": (["inspect"], lambda: '{"job": "probe", "data": ' + "[" * 400_000 + "]" * 400_000 + "}", "128"),
    "PHP depth": (["inspect"], lambda: object_job("a:1:{i:0;" * 90_000 + "N;" + "}" * 90_000), "120"),
    "PHP expansion": (["inspect"], lambda: object_job(f'a:61:{{i:0;s:1:"x";{DOUBLING}}}'), "grows too large"),
    "YAML expansion": (["schedule", "import"], lambda: ALIASES + "cron: *a60", "expected `cron:`"),
    "TOML depth": (["check"], lambda: "a = " + "[" * 100_000, "line 1"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_within_256_mib_and_5_seconds(world, limit):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    words, text, refusal = PAST_A_LIMIT[limit]
    file = world.folder / ("jobs.toml" if words[0] == "check" else "input")
    file.write_text(text())
    world.cleanup.callback(file.unlink)
    words = ["check"] if words[0] == "check" else [*words, file]
    done = world.cli(*words, status=0 if limit[:3] in ("JSO", "PHP") else 1, preexec_fn=cap)
    assert refusal in done.stdout + done.stderr


def test_no_fifo_line_is_sent_after_one_that_cannot_be_read(world):
    lines = [job(n=1), "{", job(n=3), '{"job": "probe", "data": null, "queue": "standard"}']
    world.configure("jobs.probe.queue = 'overridden'")
    done = world.cli("send", "--file", "-", "--queue", "jobs.fifo", "--json", stdin="\n".join(lines), status=1)
    assert [row["sent"] for row in json_lines(done.stdout)] == [True, False, False, True]
    assert (len(world.bodies("jobs.fifo")), json.loads(world.bodies("standard")[0])["data"]) == (1, None)


def test_a_send_that_got_no_clear_answer_says_so(world):
    world.sqs.fault = "error"
    assert "may have arrived" in world.cli("send", "probe", status=1).stderr


def test_failed_commands_keep_to_the_queue_named(world):
    for queue in "ab":
        world.put(job(then="fatal", queue=queue), queue=queue)
        world.deliver(queue=queue)
    world.cli("failed", "forget", "--queue", "a", "--all", "--yes")
    assert world.bodies("failed") == [job(then="fatal", queue="b")]


def test_failed_commands_tell_of_fifo_letters_that_they_could_not_reach(world):
    world.env["JOBS_FAILED_QUEUE_URL_FIFO"] = world.sqs.url("failed.fifo")
    world.put(*[json.dumps({"job": "other"})] * 10, job(), queue="failed.fifo", group="one")
    assert "about 1 more" in world.cli("failed", "forget", "--job", "probe", "--yes", status=1).stderr


def test_a_firing_to_come_cannot_be_used_up(world):
    assert "still to come" in world.cli("schedule", "run", "--at", "2100-01-01T00:00:00Z", status=1).stderr


def test_inspect_takes_any_file_as_a_body_on_a_routed_queue(world):
    world.configure("route = [{ queue = 'uploads', job = 'probe' }]")
    shown = world.cli("inspect", "-", "--queue", "uploads", "--json", stdin='{"Records": [{"s3": {}}]}').stdout
    assert json_lines(shown)[0]["job"] == "probe"


def test_a_worker_runs_long_jobs_side_by_side_after_two_crashes(world):
    world.put(*[job(sleep_ms=60_000)] * 3, receives=2)
    world.start("work")
    wait_for("all three to start", lambda: len(world.runs()) == 3, 10)
    assert world.runs()[1]["at_ms"] - world.runs()[0]["at_ms"] > 900


def test_an_unreadable_line_holds_back_fifo_lines_with_no_default_queue_too(world):
    world.env["JOBS_QUEUE_URL"] = ""
    lines = ["{", json.dumps({"job": "probe", "queue": world.sqs.url("jobs.fifo")})]
    done = world.cli("send", "--file", "-", stdin="\n".join(lines), status=1)
    assert "not valid JSON" in done.stderr and world.bodies("jobs.fifo") == []


def test_one_task_can_be_run_for_a_past_minute_more_than_once(world, redis_url):
    world.env["JOBS_STORE_URL"] = redis_url
    world.configure("schedule = [{ name = 'report', job = 'probe', cron = '0 2 * * *' }]")
    for _ in range(2):
        world.cli("schedule", "run", "report", "--at", "2026-12-24T03:00:30+01:00")
    assert [run["scheduled_at"] for run in world.runs()] == ["2026-12-24T02:00:00Z"] * 2


def test_send_and_check_refuse_what_the_binary_cannot_run(world):
    def jobs(*words):
        done = subprocess.run([BINARIES / "jobs", *words], env=local_env(**world.env), capture_output=True, text=True)
        return done.stderr if done.returncode else "ok"

    assert "nothing runs job `lgo`" in jobs("send", "lgo")
    assert "data.cents: expected u64" in jobs("send", "fulfil", "--data", '{"order": 1, "cents": "x"}')
    assert world.bodies() == []
    assert jobs("send", "lgo", "--unchecked") == jobs("send", "App\\Jobs\\Import@handle") == "ok"
    world.configure("schedule = [{ name = 'nightly', job = 'fulfil', cron = '@daily' }]")
    assert "`nightly`" in jobs("check") and "missing field `order`" in jobs("check")
    world.configure("jobs.lgo.tries = 3")
    assert "`lgo`, which nothing runs" in jobs("check")
    world.configure("forward.protocol = 'sqsd'")
    assert jobs("send", "Forwarded") == "ok"


def test_each_queue_is_signed_for_its_own_region(world):
    hosts = {
        "sqs.eu-west-1.amazonaws.com": "eu-west-1",
        "ap-south-1.queue.amazonaws.com": "ap-south-1",
        "vpce-1a2b-3c4d.sqs.us-west-2.vpce.amazonaws.com": "us-west-2",
        "sqs.us-east-1.amazonaws.com": "us-east-1",
    }
    # The URLs only name the queues. Every request goes to the endpoint on this machine.
    expected = {f"https://{host}/000000000000/jobs": region for host, region in hosts.items()}
    world.cli("send", "--file", "-", stdin="\n".join(json.dumps({"job": "probe", "queue": url}) for url in expected))
    assert world.sqs.signed_for == expected
