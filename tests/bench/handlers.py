"""The SQS handler beside a textbook Rust handler and Powertools Batch, through the Runtime API."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import charts
from bench.measure import PEERS, PROBE, RELEASE, event, job, milliseconds, table, turn_about
from harness.lambda_host import Function
from harness.processes import ROOT, run_quietly
from harness.strict_sqs import StrictSqs
from harness.tls import self_signed

OURS, RUST = "lambda-jobs", "Textbook Rust"
USUAL_BUILD = RELEASE / "sqs-handler"
LINES = [{"quantity": 2, "cents": 250}]
QUEUES = {"JOBS_QUEUE_URL": "http://127.0.0.1:9/0/jobs", "JOBS_FAILED_QUEUE_URL": "http://127.0.0.1:9/0/failed"}
Commands = dict[str, list[str]]


def install(handler: Path) -> Commands:
    run_quietly(["cargo", "build", "--release", "--locked", "--target-dir", ROOT / "target/peer"], cwd=PEERS / "rust")
    run_quietly(["npm", "install", "--no-audit", "--no-fund"], cwd=PEERS)
    return {
        OURS: [str(handler)],
        RUST: [str(ROOT / "target/peer/release/textbook")],
        "Powertools TypeScript": ["node", "powertools.js"],
        "Powertools Python": [sys.executable, "-m", "awslambdaric", "powertools.handler"],
    }


def start(command: list[str], **env: str) -> Function:
    return Function(command, {**QUEUES, **env}, cwd=str(PEERS))


def cold(command: list[str], read: Callable[[Function, float], float]) -> float:
    with start(command) as function:
        took = milliseconds(function, event([job("total_invoice", lines=LINES)] * 10))
        assert '"failed":10' not in function.log()
        return read(function, took)


def warm(commands: Commands, payload: bytes, rounds: int) -> dict[str, float]:
    with contextlib.ExitStack() as running:
        functions = {name: running.enter_context(start(command)) for name, command in commands.items()}
        contenders = {name: functools.partial(milliseconds, function, payload) for name, function in functions.items()}
        turn_about(rounds // 4, contenders)
        return turn_about(rounds, contenders)


@contextlib.contextmanager
def sqs_over_tls() -> Iterator[tuple[StrictSqs, dict[str, str]]]:
    with self_signed() as (tls, roots):
        with contextlib.closing(StrictSqs(tls)) as sqs:
            queues = {"JOBS_QUEUE_URL": sqs.url("jobs"), "JOBS_FAILED_QUEUE_URL": sqs.url("failed")}
            yield sqs, {"AWS_ENDPOINT_URL": sqs.endpoint, "SSL_CERT_FILE": roots, **queues}


def cpu_through_first_call(commands: Commands) -> dict[str, float]:
    def measure(command: list[str]) -> float:
        calls = len(sqs.calls)
        with start(command, **env) as function:
            function.invoke(event([job("total_invoice", lines=[{"quantity": 1, "cents": -1}])]))
            assert len(sqs.calls) == calls + 1, function.log()
            return function.cpu_seconds() * 1000

    with sqs_over_tls() as (sqs, env):
        return turn_about(31, {name: functools.partial(measure, commands[name]) for name in (OURS, RUST)})


def run(handler: Path = USUAL_BUILD) -> None:
    commands = install(handler)

    def when_cold(rounds: int, read: Callable[[Function, float], float]) -> dict[str, float]:
        return turn_about(rounds, {name: functools.partial(cold, command, read) for name, command in commands.items()})

    thousand = event([job("total_invoice", lines=LINES)] * 1000)
    fifo = event([job("probe", lines=LINES, sleep_ms=20)] * 10, "jobs.fifo", groups=10)
    results = [
        ("Spawn to first batch of ten, ms", 0.5, when_cold(31, lambda f, took: f.init_seconds * 1000 + took)),
        ("CPU through first SQS call over TLS, ms", 0.25, cpu_through_first_call(commands)),
        ("Warm batch of 1,000, ms", 1.0, warm(commands, thousand, 200)),
        ("FIFO, ten groups of 20 ms jobs, ms", 0.125, warm({**commands, OURS: [PROBE, "sqs"]}, fifo, 9)),
        ("Peak memory, batch of ten, MiB", 0.75, when_cold(5, lambda function, _: function.peak_mib())),
        ("Binary size, MB", 0.5, {name: Path(commands[name][0]).stat().st_size / 1e6 for name in (OURS, RUST)}),
    ]
    rows, shares = [], {}
    for label, goal, values in results:
        shares[label] = share = values[OURS] / min(value for name, value in values.items() if name != OURS)
        verdict = "met" if share <= goal else "MISSED"
        rows.append([label, *(values.get(name, "-") for name in commands), share, f"{goal}: {verdict}"])
    table("Handlers", ["Measure", *commands, "Share of best peer", "Goal"], rows)
    if handler == USUAL_BUILD:
        charts.shares(shares)
