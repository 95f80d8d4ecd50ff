"""What the benchmarks share: binaries, events and tables."""

from __future__ import annotations

import contextlib
import json
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.lambda_host import Function
from harness.processes import ROOT, free_port, server
from harness.strict_sqs import Json, Message

RELEASE = ROOT / "target/release"
PEERS = ROOT / "tests/bench/peers"
CHARTS = ROOT / "docs/charts"
PROBE = str(RELEASE / "probe")


def job(name: str, **data: Any) -> str:
    return json.dumps({"job": name, "data": data})


def event(bodies: Sequence[str], queue: str = "jobs", groups: int = 0) -> bytes:
    messages = [
        Message(body, group=f"group-{n % groups}" if groups else None, receives=1, handle=f"{n:0>184}")
        for n, body in enumerate(bodies)
    ]
    return json.dumps({"Records": [message.as_record(queue) for message in messages]}).encode()


def milliseconds(function: Function, payload: bytes) -> float:
    reply = function.invoke(payload)
    assert not reply.failed_ids
    return reply.seconds * 1000


def peak_mib_so_far(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()
    return int(status[0]) / 1024 if status else 0


def peak_mib(command: Sequence[str], env: Mapping[str, str]) -> float:
    """Runs a command to its end. The kernel's own figure would include the memory of this process, which forked it."""
    peak = 0.0
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, peak_mib_so_far(process.pid))
            time.sleep(0.01)
    assert process.returncode == 0
    return peak


def turn_about(rounds: int, contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Each contender's median. They take turns, so that a noisy moment falls on all alike."""
    samples = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in contenders}


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") if isinstance(value, float) else str(value)

    print(f"\n## {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)


class StandIn:
    """The SQS stand-in, which is quick enough not to be what is measured."""

    def __init__(self, port: int) -> None:
        self.endpoint = f"http://127.0.0.1:{port}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "JOBS_QUEUE_URL": f"{self.endpoint}/000000000000/jobs",
            "JOBS_FAILED_QUEUE_URL": f"{self.endpoint}/000000000000/failed",
        }

    def counts(self) -> Json:
        """`requests`, `sent` and `deleted`, the time of the `last_delete`, and the milliseconds `busy` until then."""
        with urllib.request.urlopen(f"{self.endpoint}/counts") as answer:
            return dict(json.load(answer))


@contextlib.contextmanager
def stand_in(latency_ms: int, *options: str) -> Iterator[StandIn]:
    port = free_port()
    with server([RELEASE / "sqs-stand-in", str(port), str(latency_ms), *options], port):
        yield StandIn(port)
