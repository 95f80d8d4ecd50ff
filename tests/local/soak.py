"""`make soak`: 20,000 jobs through the deployed local stack, while its function processes are killed."""

import contextlib
import io
import json
import os
import random
import signal
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.emulator import Stack, emulator
from harness.processes import ROOT, wait_for

JOBS = 20_000
GROUPS = 20


def descendants(pid: int) -> Iterator[int]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (thread / "children").read_text().split()):
                yield child
                yield from descendants(child)


def kill_functions(emulator_pid: int) -> int:
    killed = 0
    for pid in list(descendants(emulator_pid)):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == "bootstrap":
                os.kill(pid, signal.SIGKILL)
                killed += 1
    return killed


def run_the_probe(stack: Stack, **variables: str) -> None:
    """Swaps the SQS function's code for the probe, whose jobs note each start, and shortens the waits."""
    code = io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.write(ROOT / "target/debug/probe", "bootstrap")
    functions, name = stack.client("lambda"), f"{stack.name}-sqs"
    functions.update_function_code(FunctionName=name, ZipFile=code.getvalue())
    environment = functions.get_function_configuration(FunctionName=name)["Environment"]
    environment["Variables"] |= {"AWS_EC2_METADATA_DISABLED": "true", **variables}
    functions.update_function_configuration(FunctionName=name, Environment=environment)
    for queue in ("QueueUrl", "FifoQueueUrl", "FailedQueueUrl"):
        stack.client("sqs").set_queue_attributes(QueueUrl=stack.outputs[queue], Attributes={"VisibilityTimeout": "15"})


def line(number: int) -> str:
    data = {"n": number, "sleep_ms": number % 7}
    fifo = {"queue": "fifo", "group": str(number // 10 % GROUPS)} if number % 10 == 3 else {}
    return json.dumps(
        {"job": "probe", "data": data | ({"then": "fail"} if number % 100 == 1 else {}), "tries": 2} | fifo
    )


def send_and_wait(stack: Stack) -> None:
    stack.jobs("send", "--file", "-", "--unchecked", stdin="\n".join(map(line, range(JOBS))))
    sqs, urls = stack.client("sqs"), [url for name, url in stack.outputs.items() if name.endswith("QueueUrl")]

    def are_empty() -> bool:
        found = (sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"] for url in urls)
        return all(count == "0" for counts in found for name, count in counts.items() if "NumberOfMessages" in name)

    wait_for("the queues", are_empty, 900, 1)


def main(folder: Path) -> int:
    log, config, dice = folder / "runs", folder / "jobs.toml", random.Random(1)
    config.write_text("defaults.backoff = 1")
    with emulator() as aws:
        aws.sam("build")
        stack = aws.deploy("soak", Fifo="true", Timeout="10")
        run_the_probe(stack, PROBE_ENTRY="sqs", PROBE_LOG=str(log), JOBS_CONFIG=str(config))
        began, kills = time.monotonic(), 0
        with ThreadPoolExecutor() as pool:
            working = pool.submit(send_and_wait, stack)
            while not working.done():
                # The emulator rests a mapping for a second after each kill, so quicker kills would starve it.
                time.sleep(dice.uniform(2, 5))
                kills += kill_functions(aws.pid)
            working.result()
        seconds = time.monotonic() - began
        kept = {json.loads(row["body"])["data"]["n"] for row in stack.rows("failed", "show", "--all")}

    runs = [json.loads(run)["data"]["n"] for run in log.read_text().splitlines()]
    failing = set(range(1, JOBS, 100))
    groups = [[n for n in dict.fromkeys(runs) if n % 10 == 3 and n // 10 % GROUPS == group] for group in range(GROUPS)]
    faults = {
        "never ran": JOBS - len(set(runs)),
        "failed, but are not filed": len(failing - kept),
        "are filed, but did not fail": len(kept - failing),
        "FIFO groups out of order": sum(group != sorted(group) for group in groups),
    }
    extra_runs = len(runs) - JOBS - len(failing)
    print(f"{JOBS} jobs in {seconds:.0f} s, {kills} processes killed, {extra_runs} extra runs")
    print(*(f"{count} {fault}" for fault, count in faults.items()), sep="\n")
    # Without extra runs, no kill struck a job, and nothing has been shown.
    return int(any(faults.values()) or extra_runs <= 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
