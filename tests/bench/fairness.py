"""Round-robin fairness on a real Redis: who waits, and what a turn costs."""

from __future__ import annotations

import json
import re
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench import charts
from bench.measure import PROBE, stand_in, table
from harness.processes import local_env, redis, redis_cli, run_quietly

BACKLOG = 100_000
QUIET = ["quiet-1", "quiet-2", "quiet-3"]


def work_through(tenants: Sequence[str], mode: str, concurrency: int) -> tuple[list[str], float, float]:
    """The tenants in the order that their jobs started, and Redis's calls and microseconds for each job."""
    with tempfile.TemporaryDirectory() as folder, redis() as url, stand_in(0) as sqs:
        config, log = Path(folder, "jobs.toml"), Path(folder, "log")
        config.write_text(f'[fairness]\nmode = "{mode}"')
        env = local_env(JOBS_CONFIG=str(config), JOBS_STORE_URL=url, PROBE_LOG=str(log), **sqs.env)
        lines = "\n".join(json.dumps({"job": "probe", "tenant": tenant}) for tenant in tenants)
        run_quietly([PROBE, "cli", "send", "--file", "-"], env=env, input=lines)
        run_quietly([PROBE, "cli", "work", "--stop-when-empty", "--concurrency", str(concurrency)], env=env)
        order = [json.loads(line)["tenant"] for line in log.read_text().splitlines()]
        assert len(order) == len(tenants)
        found = re.search(r"cmdstat_evalsha:calls=(\d+),usec=(\d+)", redis_cli(url, "info", "commandstats"))
        calls, microseconds = map(int, found.groups()) if found else (0, 0)
        return order, calls / len(order), microseconds / len(order)


def run() -> None:
    flood, places, rows = ["flood"] * BACKLOG + QUIET * 5, {}, []
    for label, mode in (("arrival order", "sqs"), ("round-robin", "round-robin")):
        order, _, _ = work_through(flood, mode, 1)
        places[label] = {t: statistics.median(n for n, ran in enumerate(order, 1) if ran == t) for t in set(order)}
        rows.append([label, f"{order.index(QUIET[0]) + 1:,}"])
    table("Behind 100,000 jobs of one tenant", ["Mode", "Turn at which a quiet tenant starts"], rows)
    charts.waits(places, ["flood", *QUIET])

    costs = [
        [f"{count:,}", *work_through([f"tenant-{n % count}" for n in range(BACKLOG)], "round-robin", 10)[1:]]
        for count in (10, 1000, 100_000)
    ]
    table("The cost of a turn", ["Tenants", "Redis calls per job", "Redis µs per job"], costs)
