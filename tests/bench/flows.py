"""Batches and steps: beside their peers, at three sizes, and what they cost on DynamoDB."""

from __future__ import annotations

import contextlib
import functools
import json
import random
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import astuple, dataclass
from pathlib import Path

from bench.features import timed
from bench.measure import PEERS, PROBE, job, peak_mib, peak_mib_so_far, stand_in, table, turn_about
from bench.peer_servers import postgres, temporal
from harness.dynamodb_meter import metered
from harness.emulator import Emulator, emulator
from harness.lambda_host import Function
from harness.processes import local_env, redis, redis_cli, run_quietly, wait_for
from harness.strict_sqs import StrictSqs

OURS = "lambda-jobs"
AT_ONCE = 50
BATCH = ("--batch", "bench", "--then", job("probe"))


def members(count: int) -> str:
    return "".join(job("probe", n=n) + "\n" for n in range(count))


def stepped(jobs: int, steps: int) -> str:
    data = {"steps": [{"step": f"step {n}"} for n in range(steps)]}
    return "".join(json.dumps({"job": "probe", "id": str(uuid.uuid4()), "data": data}) + "\n" for _ in range(jobs))


@dataclass
class Timed:
    """From the sender's start until the last message is deleted, with a worker that is already polling."""

    seconds: float
    sender_mib: float
    worker_mib: float


def send_and_work(url: str, lines: str, *options: str) -> Timed:
    redis_cli(url, "flushall")
    with stand_in(0, "long-polls") as sqs, tempfile.NamedTemporaryFile("w") as file:
        Path(file.name).write_text(lines)
        env, count = local_env(**sqs.env, JOBS_RECORDS_URL=url), lines.count("\n") + bool(options)
        work = [PROBE, "cli", "work", "--concurrency", str(AT_ONCE)]
        with subprocess.Popen(work, env=env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as worker:
            try:
                time.sleep(0.3)
                began = time.time()
                sender_mib = peak_mib([PROBE, "cli", "send", "--file", file.name, *options], env)
                wait_for("the jobs", lambda: (now := sqs.counts())["deleted"] == now["sent"] >= count, 600, 0.1)
                took = Timed(sqs.counts()["last_delete"] / 1000 - began, sender_mib, peak_mib_so_far(worker.pid))
            finally:
                worker.kill()
        show = ["batch", "show", "bench"] if options else ["show", json.loads(lines.partition("\n")[0])["id"]]
        assert json.loads(run_quietly([PROBE, "cli", *show, "--json"], env=env))["state"] == "completed"
        return took


def ours(url: str, lines: str, *options: str) -> float:
    return send_and_work(url, lines, *options).seconds


def peer(*command: str | int) -> float:
    return float(run_quietly([str(word) for word in command], cwd=PEERS, env=local_env()))


def beside_bullmq() -> None:
    run_quietly(["npm", "install", "--no-audit", "--no-fund"], cwd=PEERS)

    def bullmq() -> float:
        redis_cli(url, "flushall")
        return peer("node", "bullmq.js", url.rpartition(":")[2], 10_000, AT_ONCE)

    with redis() as url:
        took = turn_about(7, {OURS: functools.partial(ours, url, members(10_000), *BATCH), "BullMQ": bullmq})
    row = ["10,000 members and a callback", *took.values(), took["BullMQ"] / took[OURS]]
    table("A batch, in seconds", ["Work", *took, "Times as fast (goal: 2)"], [row])


def beside_dbos_and_temporal() -> None:
    rows = []
    with redis() as url, postgres() as database, temporal() as address:
        redis_cli(url, "config", "set", "appendonly", "yes", "appendfsync", "always")
        for label, jobs, steps in [("200 steps in sequence", 1, 200), ("200 jobs of 5 steps", 200, 5)]:
            contenders = {
                OURS: functools.partial(ours, url, stepped(jobs, steps)),
                "DBOS": functools.partial(peer, sys.executable, "dbos_steps.py", database, jobs, steps),
                "Temporal": functools.partial(peer, sys.executable, "temporal_steps.py", address, jobs, steps),
            }
            took = turn_about(5, contenders)
            rows.append([label, *took.values(), min(took["DBOS"], took["Temporal"]) / took[OURS]])
    table("Steps with fsync on, in seconds", ["Work", *took, "Times as fast as the faster (goal: 2)"], rows)


def at_three_sizes() -> None:
    with redis() as url:
        cases = [(f"{count:,} members", members(count), BATCH) for count in (10_000, 100_000, 1_000_000)]
        rows = [[label, *astuple(send_and_work(url, lines, *options))] for label, lines, options in cases]
        for count in (50, 500, 5000):
            # The sender of one job ends before its memory can be read.
            took = send_and_work(url, stepped(1, count))
            rows.append([f"{count:,} steps", took.seconds, "-", took.worker_mib])
    table("On Redis", ["Work", "Seconds", "The sender's peak, MiB", "The worker's peak, MiB"], rows)


def cost(aws: Emulator, count: int, lines: str, at_a_time: int, *options: str) -> list[float]:
    """Deliveries are shuffled, so that members seldom share a write."""
    with metered(aws.endpoint) as meter, contextlib.closing(StrictSqs()) as sqs:
        env = {"AWS_ENDPOINT_URL": sqs.endpoint, "AWS_ENDPOINT_URL_DYNAMODB": meter.endpoint}
        env |= {"JOBS_QUEUE_URL": sqs.url("jobs"), "JOBS_FAILED_QUEUE_URL": sqs.url("failed")}
        env["JOBS_RECORDS_URL"] = aws.create_table(str(uuid.uuid4()), ("pk", "sk"))
        timed(env, "send", "--file", "-", *options, stdin=lines)
        random.Random(1).shuffle(sqs.queues["jobs"])
        with Function([PROBE, "sqs"], env) as function:
            while taken := sqs.take("jobs", at_a_time, 240):
                assert not function.invoke({"Records": [message.as_record("jobs") for message in taken]}).failed_ids
                sqs.acknowledge("jobs", {message.id for message in taken})
        writes, reads = meter.write_units / count, meter.read_units / count
        return [writes, reads, writes * 0.625 + reads * 0.125, max(meter.writes.values()) / meter.writes.total()]


def on_dynamodb() -> None:
    with emulator() as aws:
        rows = [
            ["A step, in 100 jobs of 20", *cost(aws, 2000, stepped(100, 20), 10)],
            ["A step, in one job of 5,000", *cost(aws, 5000, stepped(1, 5000), 1)],
            ["A member of 2,560, ten to an invocation", *cost(aws, 2560, members(2560), 10, *BATCH)],
            ["A member of 2,560, one to an invocation", *cost(aws, 2560, members(2560), 1, *BATCH)],
        ]
    header = ["For each", "Write units", "Read units", "$ a million (goal: 1)", "The hottest item's share of writes"]
    table("On DynamoDB", header, rows)


def run() -> None:
    beside_bullmq()
    beside_dbos_and_temporal()
    at_three_sizes()
    on_dynamodb()
