"""`make run`: sends jobs through a local stack, and reads back what became of each."""

import json
import sys
import time

from harness.emulator import Json, Stack, emulator
from harness.processes import wait_for
from local.flows import run_import, run_order, show

FINAL = ("completed", "expired", "failed")


def outcomes(stack: Stack, job_id: str) -> list[Json]:
    lines = [line for line in stack.logs(id=job_id) if line.get("acknowledged")]
    return lines if lines and lines[-1]["outcome"] in FINAL else []


def fire_schedule(stack: Stack) -> str:
    tick = {"time": time.strftime("%Y-%m-%dT%H:00:00Z", time.gmtime())}
    stack.client("lambda").invoke(FunctionName=f"{stack.name}-schedule", Payload=json.dumps(tick))
    return str(wait_for("the task", lambda: stack.logs(job="log", outcome="completed"))[0]["id"])


def main() -> int:
    with emulator() as aws:
        print("Building with sam (a few minutes the first time)", flush=True)
        aws.sam("build")
        print(f"Deploying to the emulator at {aws.endpoint}\n", flush=True)
        stack = aws.deploy("demo")
        cases = [
            ("a scheduled task", fire_schedule(stack), "completed"),
            ("a good job", stack.send("log", {"hello": "world"}), "completed"),
            ("an SNS message", stack.publish({"user": 7}), "completed"),
            ("a stale job", stack.send("log", {}, "--retention", "1ms"), "expired"),
            ("a fatal error", stack.send("total_invoice", {"lines": [{"quantity": 1, "cents": -5}]}), "failed"),
            ("a server that is down", stack.send("import_row", {"row": "down,1"}), "retried, retried, failed"),
        ]
        surprises = 0
        for label, job_id, expected in cases:
            lines = wait_for(label, lambda job_id=job_id: outcomes(stack, job_id), 60, 0.5)  # type: ignore[misc]
            story = ", ".join(line["outcome"] for line in lines if line["outcome"] != "postponed")
            surprises += story != expected
            print(f"{label:<24}{lines[0]['job']:<16}{story}", flush=True)

        print("\nAn import of 500 rows, of which one fails, one hangs, one panics and one is bad")
        summaries = run_import(stack)
        print(f"\nMailed: {', '.join(summaries)}\n\nAn order that is sent twice, and waits for its webhook")
        calls = run_order(stack)
        print(f"\nThe order was {', and '.join(calls)}")
        show(stack, "failed", "list")
        show(stack, "status")
        return surprises + (summaries != ["stock: 496 of 500 rows imported"]) + (calls != ["charged", "shipped"])


if __name__ == "__main__":
    sys.exit(main())
