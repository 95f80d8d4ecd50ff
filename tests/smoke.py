"""`make smoke`: checks, on a deployed stack, what no emulator can confirm. It needs the example jobs.

It uses your AWS credentials. It sends a few jobs as the tenant `smoke`, and deletes those that it makes fail.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import boto3

from harness.emulator import Json, Stack
from harness.processes import wait_for

# The example's warehouse always fails for this product.
FAILING_ROW = {"row": "down,1"}
# More than the 16 hops after which Lambda would stop a loop.
HOPS = 20


class Smoke:
    def __init__(self, stack: Stack) -> None:
        self.stack, self.began_ms = stack, int(time.time() - 60) * 1000

    def logged(self, within: float = 120, **having: object) -> Json:
        return wait_for(f"a log line with {having}", lambda: self.stack.logs(self.began_ms, **having), within, 2)[-1]

    def fail(self, tries: int, *options: str) -> Json:
        job_id = self.stack.send("import_row", FAILING_ROW, "--tenant", "smoke", "--tries", str(tries), *options)
        line = self.logged(200, id=job_id, outcome="failed")
        self.stack.jobs("failed", "forget", job_id)
        return line

    def job_runs(self) -> None:
        """The binary starts on Lambda's image, and its logs arrive"""
        self.logged(id=self.stack.send("log", {}), message="log")

    def group_is_tenant(self) -> None:
        """Lambda passes on a standard queue's message group"""
        self.stack.jobs("send", "--plain", '{"uuid": "smoke-group", "job": "log"}', "--group", "smoke")
        self.logged(id="smoke-group", tenant="smoke")

    def retries_go_on(self) -> None:
        """The role may send copies and dead letters, over TLS, and loop detection lets retries through"""
        assert self.fail(HOPS)["attempt"] == HOPS

    def visibility_changes(self) -> None:
        """A function may change the visibility of a record that it then reports (needs Fifo=true)"""
        assert "FifoQueueUrl" in self.stack.outputs, "the stack has no FIFO queue"
        began = time.monotonic()
        self.fail(2, "--queue", "fifo")
        assert time.monotonic() - began < 100, "the retry waited for the queue's own visibility timeout"

    def large_job_is_parked(self) -> None:
        """S3 takes our requests, and the role may use the bucket and the records"""
        line = {"job": "total_invoice", "data": {"lines": [{"quantity": 1, "cents": -1}] * 50_000}, "delay": "1h"}
        sent = self.stack.jobs("send", "--file", "-", "--tenant", "smoke", "--json", stdin=json.dumps(line))
        job_id = json.loads(sent)["id"]
        wait_for("it to be parked", lambda: self.stack.rows("waiting", "list", "--tenant", "smoke"), 120, 2)
        self.stack.jobs("waiting", "run", job_id)
        reason = self.logged(id=job_id, outcome="failed")["reason"]
        self.stack.jobs("failed", "forget", job_id)
        assert "negative" in reason, reason

    def flows_go_on(self) -> None:
        """The role may keep batches and steps, and a signal wakes a parked job"""
        name = f"smoke-{self.began_ms}"
        self.stack.send("import", {"name": name, "list": "a,1\nb,2"})
        self.logged(message="mailed", text=f"{name}: 2 of 2 rows imported")
        self.stack.send("fulfil", {"order": 1, "cents": 1}, "--id", name)
        self.logged(id=name, parked=True)
        self.stack.jobs("signal", name, "confirmed")
        self.logged(id=name, message="shipped")

    def failure_is_filed_and_found(self) -> None:
        """The role may file a failed job, and CloudWatch's search finds its story"""
        job_id = self.stack.send("import_row", FAILING_ROW, "--tenant", "smoke", "--tries", "2")
        self.logged(id=job_id, outcome="failed")
        sqs, url = self.stack.client("sqs"), self.stack.outputs["FailedQueueUrl"]

        def is_filed() -> bool:
            counts = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
            return all(count == "0" for name, count in counts.items() if "NumberOfMessages" in name)

        wait_for("the filing", is_filed, 120, 2)
        (story,) = self.stack.rows("show", job_id, "--newer-than", "10m")
        self.stack.jobs("failed", "forget", job_id)
        assert [event["outcome"] for event in story["history"]] == ["retried", "failed"], story

    def topic_delivers(self) -> None:
        """The encrypted topic may deliver"""
        self.logged(id=self.stack.publish({}), message="log")

    def tick_arrives(self) -> None:
        """The minute tick invokes its function without error, and that may use the store"""
        assert self.metric("AWS/Lambda", "Invocations", "FunctionName", "schedule"), "no tick was counted"
        assert not self.metric("AWS/Lambda", "Errors", "FunctionName", "schedule", 0), "ticks have failed"
        event = f'{{"job": "log", "name": "smoke-{self.began_ms}", "time": "{datetime.now(UTC).isoformat()}"}}'
        answer = self.stack.client("lambda").invoke(FunctionName=f"{self.stack.name}-schedule", Payload=event)
        assert "FunctionError" not in answer, "a firing could not be claimed"

    def metrics_appear(self) -> None:
        """CloudWatch takes the embedded metrics"""
        assert self.metric("lambda-jobs", "Completed", "Function", "sqs"), "no metric appeared"

    def metric(self, namespace: str, name: str, dimension: str, function: str, within: float = 180) -> float:
        give_up = time.monotonic() + within
        while True:
            found = self.stack.client("cloudwatch").get_metric_statistics(
                Namespace=namespace,
                MetricName=name,
                Dimensions=[{"Name": dimension, "Value": f"{self.stack.name}-{function}"}],
                StartTime=datetime.now(UTC) - timedelta(minutes=15),
                EndTime=datetime.now(UTC),
                Period=60,
                Statistics=["Sum"],
            )
            total = sum(float(point["Sum"]) for point in found["Datapoints"])
            if total or time.monotonic() > give_up:
                return total
            time.sleep(10)


def main(name: str) -> int:
    smoke, failures = Smoke(Stack(name, boto3.client, dict(os.environ))), 0
    checks: list[Callable[[], None]] = [smoke.job_runs, smoke.group_is_tenant, smoke.retries_go_on]
    checks += [smoke.visibility_changes, smoke.large_job_is_parked, smoke.failure_is_filed_and_found]
    checks += [smoke.flows_go_on]
    for check in [*checks, smoke.topic_delivers, smoke.tick_arrives, smoke.metrics_appear]:
        try:
            check()
            print(f"ok      {check.__doc__}", flush=True)
        except (AssertionError, RuntimeError, TimeoutError) as error:
            failures += 1
            print(f"FAILED  {check.__doc__}: {error}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
