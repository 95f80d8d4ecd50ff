"""Every feature through its interface, at three sizes. Time should grow no faster than the input."""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bench.measure import PROBE, RELEASE, event, job, milliseconds, stand_in, table, turn_about
from harness.lambda_host import Function
from harness.processes import free_port, local_env, redis, run_quietly, server

SIZES = (10, 1000, 10_000)
Row = list[object]


@contextlib.contextmanager
def world(toml: str = "", **extra: str) -> Iterator[dict[str, str]]:
    with stand_in(0) as sqs, tempfile.NamedTemporaryFile("w") as config:
        Path(config.name).write_text(toml)
        yield {**sqs.env, "JOBS_CONFIG": config.name, **extra}


def invoked(payload: bytes, toml: str = "", entry: str = "sqs", **env: str) -> float:
    with world(toml, **env) as full_env, Function([PROBE, entry], full_env) as function:
        replies = [function.invoke(payload) for _ in range(6)]
        assert not any(reply.failed_ids for reply in replies), function.log()[-500:]
        return statistics.median(reply.seconds for reply in replies[1:]) * 1000


def laravel(text: str) -> str:
    command = f'O:5:"probe":2:{{s:7:"orderId";i:42;s:4:"note";s:{len(text)}:"{text}";}}'
    data = {"commandName": "probe", "command": command}
    return json.dumps({"job": "Illuminate\\Queue\\CallQueuedHandler@call", "data": data})


def published(count: int) -> bytes:
    arns = (f"arn:aws:sns:us-east-1:0:app-topic-{n % 100}" for n in range(count))
    return event([json.dumps({"Type": "Notification", "TopicArn": arn, "Message": "{}"}) for arn in arns])


def routes(count: int) -> str:
    patterns = [f"*-topic-{n}" for n in range(count - 1)] + ["*"]
    return "".join(f'[[route]]\ntopic = "{pattern}"\njob = "probe"\n' for pattern in patterns)


def schedules(count: int, cron: str) -> str:
    entry = f'job = "probe"\ncron = "{cron}"\ntimezone = "Europe/Oslo"\n'
    return "".join(f'[[schedule]]\nname = "task-{n}"\n{entry}' for n in range(count))


def timed(env: dict[str, str], *words: str, stdin: str = "") -> float:
    began = time.perf_counter()
    run_quietly([PROBE, "cli", *words], env=local_env(**env), input=stdin)
    return (time.perf_counter() - began) * 1000


def commands(count: int) -> dict[str, float]:
    with world(schedules(count, "30 2 * * 1-5")) as env:
        return {
            "`jobs send --file`, lines": timed(
                env, "send", "--file", "-", stdin=(job("probe", then="fatal") + "\n") * count
            ),
            "`jobs work`, every job failing": timed(env, "work", "--stop-when-empty"),
            "`jobs status`": timed(env, "status"),
            "`jobs failed list`": timed(env, "failed", "list"),
            "`jobs failed retry --all`": timed(env, "failed", "retry", "--all"),
            "`jobs schedule list`, entries": timed(env, "schedule", "list"),
            "`jobs check`, entries": timed(env, "check"),
            "`jobs inspect`, records": timed(env, "inspect", "-", stdin=event([job("probe")] * count).decode()),
        }


def over_http(count: int) -> dict[str, float]:
    port = free_port()
    with server([PROBE, "cli", "serve", "--listen", f"127.0.0.1:{port}"], port, local_env(PROBE_NAMES="remote")):
        connection, began = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
        for _ in range(count):
            connection.request("POST", "/worker/queue", job("remote").encode())
            assert connection.getresponse().read() == b"done\n"
        served = (time.perf_counter() - began) * 1000
        url = f"http://127.0.0.1:{port}/worker/queue"
        forwarded = invoked(event([job("remote")] * count), '[forward]\nprotocol = "sqsd"', JOBS_FORWARD_URL=url)
        return {"`jobs serve`, requests in a row": served, "Forwarding, records": forwarded}


def handlers(count: int) -> dict[str, float]:
    tick = b'{"time": "2027-01-04T10:00:00Z"}'
    with redis() as url:
        guard = '[defaults]\nlimit = { concurrent = 50, rate = "1000000/s" }'
        guarded = invoked(event([job("probe")] * count), guard, JOBS_STORE_URL=url)
    return {
        "SQS, records": invoked(event([job("probe")] * count)),
        "SQS, a tenant for each record": invoked(event([job("probe")] * count, groups=count)),
        "SQS, every job retried": invoked(event([job("probe", then="fail")] * count)),
        "SQS, every job dead-lettered": invoked(event([job("probe", then="fatal")] * count)),
        "SQS, one body of that many 100 bytes": invoked(event([job("probe", text="x" * 100 * count)])),
        "Laravel, records": invoked(event([laravel("thanks")] * count)),
        "Guards on Redis, records": guarded,
        "SNS, records, 100 routes": invoked(published(count), routes(100), "sns"),
        "Tick, entries, none due": invoked(tick, schedules(count, "30 2 * * *"), "schedule"),
        "Tick, entries, all due": invoked(tick, schedules(count, "* * * * *"), "schedule"),
    }


def by_size(measure: Callable[[int], dict[str, float]]) -> Sequence[Row]:
    results = [measure(size) for size in SIZES]
    return [[label, *(result[label] for result in results)] for label in results[0]]


def routing() -> None:
    """The difference is smaller than the noise between runs, so the two take turns."""
    with world(routes(1)) as few, world(routes(100)) as many, contextlib.ExitStack() as running:
        functions = {"1": Function([PROBE, "sns"], few), "100": Function([PROBE, "sns"], many)}
        payload = published(1000)
        turns = {n: functools.partial(milliseconds, running.enter_context(f), payload) for n, f in functions.items()}
        table("Routing 1,000 records", ["Routes", "ms"], list(turn_about(200, turns).items()))


def run() -> None:
    rows = [row for measure in (handlers, over_http, commands) for row in by_size(measure)]
    table("Milliseconds, by size of input", ["Feature, and what is counted", *(f"{size:,}" for size in SIZES)], rows)
    batches = {"10 no-op": [job("probe")] * 10, "1,000 no-op": [job("probe")] * 1000}
    batches |= {f"{count} of 20 ms": [job("probe", sleep_ms=20)] * count for count in (10, 100)}
    rows = [[n, *(invoked(event(batch), f"concurrency = {n}") for batch in batches.values())] for n in (1, 4, 10, 50)]
    table("Milliseconds for a batch, by concurrency", ["Concurrency", *batches], rows)
    lines = run_quietly([RELEASE / "micro", "laravel"]).splitlines()
    table("Laravel decoding", ["Payload", "µs"], [line.split("\t") for line in lines])
    with world() as env, Function([PROBE, "sqs"], env) as function:
        payload = event([job("probe", text="x" * 100)] * 8000)
        assert not function.invoke(payload).failed_ids
        table("Memory", ["Event, MB", "Peak, MiB"], [[len(payload) / 1e6, function.peak_mib()]])
