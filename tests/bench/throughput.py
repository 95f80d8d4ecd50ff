"""Bulk dispatch and the worker, against an SQS stand-in with 10 ms of latency."""

from __future__ import annotations

import functools
import random
import subprocess
import tempfile
import time
from pathlib import Path

from bench.measure import PEERS, PROBE, RELEASE, job, peak_mib, stand_in, table, turn_about
from harness.processes import local_env, run_quietly, wait_for

LATENCY_MS = 10
OURS = "lambda-jobs"


def send_seconds(command: list[str], file: Path, count: int) -> float:
    with stand_in(LATENCY_MS) as sqs:
        began = time.perf_counter()
        run_quietly([*command, file], env=local_env(**sqs.env))
        took = time.perf_counter() - began
        assert sqs.counts()["sent"] == count
        return took


def peak_mib_sending(file: Path) -> tuple[float, float]:
    with stand_in(LATENCY_MS) as sqs:
        began = time.perf_counter()
        peak = peak_mib([str(RELEASE / "jobs"), "send", "--file", str(file)], local_env(**sqs.env))
        return peak, time.perf_counter() - began


def dispatch(file: Path) -> None:
    file.write_text("".join(job("log", n=n) + "\n" for n in range(5000)))
    senders = {OURS: [str(RELEASE / "jobs"), "send", "--file"], "loop": [str(RELEASE / "micro"), "sequential-send"]}
    took = turn_about(3, {name: functools.partial(send_seconds, cmd, file, 5000) for name, cmd in senders.items()})
    file.write_text("".join(job("log", n=n) + "\n" for n in range(1_000_000)))
    peak, seconds = peak_mib_sending(file)
    rows = [
        ["5,000 jobs, `jobs send --file`, jobs/s", 5000 / took[OURS]],
        ["5,000 jobs, a sequential SendMessageBatch loop, jobs/s", 5000 / took["loop"]],
        ["Ratio (goal: 5)", took["loop"] / took[OURS]],
        ["1,000,000 lines, seconds", seconds],
        ["1,000,000 lines, peak MiB (goal: 50)", peak],
    ]
    table("Dispatch", ["Measure", "Value"], rows)


def drain(command: list[str], file: Path, count: int) -> tuple[float, float]:
    """Jobs per second, and SQS requests per job."""
    with stand_in(LATENCY_MS) as sqs:
        env = local_env(**sqs.env)
        run_quietly([PROBE, "cli", "send", "--file", file], env=env)
        before = sqs.counts()["requests"]
        with subprocess.Popen(command, env=env, cwd=PEERS, stderr=subprocess.DEVNULL) as worker:
            try:
                wait_for("the queue to empty", lambda: sqs.counts()["deleted"] == count, 300)
            finally:
                counts = sqs.counts()
                worker.kill()
        return count / counts["busy"] * 1000, (counts["requests"] - before) / count


def worker(file: Path) -> None:
    run_quietly(["npm", "install", "--no-audit", "--no-fund"], cwd=PEERS)
    seeded, rows = random.Random(1), []
    for at_once, count in ((10, 2000), (50, 10_000), (200, 30_000)):
        lengths = seeded.choices([5, 50, 250], [80, 15, 5], k=count)
        file.write_text("".join(job("probe", sleep_ms=ms) + "\n" for ms in lengths))
        contenders = {
            OURS: [PROBE, "cli", "work", "--concurrency", str(at_once)],
            "sqs-consumer, in batches of ten": ["node", "consumer.js", str(at_once // 10), "10"],
            "sqs-consumer, one instance for each job": ["node", "consumer.js", str(at_once), "1"],
        }
        results = {name: drain(command, file, count) for name, command in contenders.items()}
        rows += [[at_once, name, rate, results[OURS][0] / rate, calls] for name, (rate, calls) in results.items()]
    header = ["Jobs at once", "Worker", "Jobs/s", "Ours over it (goal: 2)", "Requests per job (goal: 0.22)"]
    table("Worker", header, rows)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        dispatch(Path(folder, "jobs.jsonl"))
        worker(Path(folder, "jobs.jsonl"))
