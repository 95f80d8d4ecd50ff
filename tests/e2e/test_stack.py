"""template.yaml, built and deployed by the real SAM CLI, running the shipped binaries."""

import json
import shlex
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from world import job

from harness.emulator import Stack
from harness.processes import ROOT, local_env, run_quietly, wait_for
from local.flows import run_import, run_order

NEGATIVE = {"lines": [{"quantity": 1, "cents": -1}]}
FAILING_ROW = {"row": "down,1"}


@pytest.fixture(scope="module")
def stack(aws):
    aws.sam("build")
    return aws.deploy("full", Fifo="true", Slow="true")


@pytest.fixture(scope="module")
def direct(aws, stack):
    return aws.deploy("direct", SnsDelivery="direct", Filing="false")


def tick(aws, stack):
    aws.client("lambda").invoke(FunctionName=f"{stack.name}-schedule", Payload='{"time": "2027-01-04T10:00:00Z"}')


def has_failed_jobs(aws, stack):
    """The metric that the alarm watches."""
    began = int(time.time() * 1000)

    def values():
        tick(aws, stack)
        lines = [line for line in stack.logs() if "HasFailedJobs" in line and line["_aws"]["Timestamp"] >= began]
        return [line["HasFailedJobs"] for line in lines]

    return wait_for("the metric", values)[-1]


def wait_until_filed(aws, stack):
    def depth(name):
        found = aws.client("sqs").get_queue_attributes(QueueUrl=stack.outputs[name], AttributeNames=["All"])
        return sum(int(count) for name, count in found["Attributes"].items() if "NumberOfMessages" in name)

    wait_for("the filing", lambda: depth("FailedQueueUrl") + depth("FifoFailedQueueUrl") == 0)


def ending(stack, job_id, outcome):
    return stack.wait_for_logs(id=job_id, outcome=outcome)


def test_every_queue_reaches_its_function(stack):
    for queue in ("QueueUrl", "FifoQueueUrl", "SlowQueueUrl", "ScheduleQueueUrl"):
        ending(stack, stack.send("log", {}, "--queue", stack.outputs[queue]), "completed")


def test_every_queue_and_function_is_watched_by_an_alarm(aws, stack):
    alarms = aws.client("cloudwatch").describe_alarms()["MetricAlarms"]
    watched = {(alarm["MetricName"], found["Value"]) for alarm in alarms for found in alarm.get("Dimensions", [])}
    queues = [url.rsplit("/")[-1] for name, url in stack.outputs.items() if "QueueUrl" in name and "Failed" not in name]
    assert len(queues) == 5 and {("ApproximateAgeOfOldestMessage", queue) for queue in queues} <= watched
    assert {("Errors", f"full-{name}") for name in ("sqs", "sns", "schedule", "slow")} <= watched
    assert {("Ticks", "full-schedule"), ("HasFailedJobs", "full-schedule")} <= watched
    (counted,) = aws.client("logs").describe_metric_filters(logGroupName=stack.outputs["LogGroup"])["metricFilters"]
    (metric,) = counted["metricTransformations"]
    assert (metric["metricNamespace"], metric["metricName"]) in {(a["Namespace"], a["MetricName"]) for a in alarms}


def test_a_failed_job_is_filed_listed_retried_and_forgotten(aws, stack):
    job_id = stack.send("total_invoice", NEGATIVE, "--queue", "fifo", "--tenant", "acme")
    ending(stack, job_id, "failed")
    wait_until_filed(aws, stack)
    (row,) = stack.rows("failed", "list", "--tenant", "acme")
    assert row["id"] == job_id and "negative" in row["reason"] and row["queue"].endswith(".fifo")
    assert sum(row.get("failed", 0) for row in stack.rows("status")) == 1
    assert has_failed_jobs(aws, stack) == 1
    stack.jobs("failed", "retry", job_id[:8])
    assert len(stack.wait_for_logs(2, id=job_id, outcome="failed")) == 2
    wait_until_filed(aws, stack)
    stack.jobs("failed", "forget", "--all", "--yes")
    assert (stack.rows("failed", "list"), has_failed_jobs(aws, stack)) == ([], 0)
    story = stack.rows("show", job_id)[0]
    assert (story["state"], [event["outcome"] for event in story["history"]]) == ("failed", ["failed"] * 2)
    audit = stack.rows("audit")
    assert [row["action"] for row in audit] == ["retry", "forget"] and audit[0]["by"].startswith("arn:aws:")


def test_what_the_redrive_policy_takes_is_filed(aws, stack):
    sqs, failed = aws.client("sqs"), stack.outputs["FailedQueueUrl"]
    failed_arn = sqs.get_queue_attributes(QueueUrl=failed, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    policy = json.dumps({"deadLetterTargetArn": failed_arn, "maxReceiveCount": 1})
    url = sqs.create_queue(QueueName="unread", Attributes={"RedrivePolicy": policy})["QueueUrl"]
    job_id = stack.send("log", {}, "--queue", url)
    wait_for("the redrive", lambda: not sqs.receive_message(QueueUrl=url, VisibilityTimeout=0).get("Messages"))
    ending(stack, job_id, "failed")
    wait_until_filed(aws, stack)
    # Unlike Lambda, the emulator's mapping does not say which queue a message was moved from.
    stack.jobs("failed", "retry", job_id, "--to", url)
    assert job_id in sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"]


def test_a_tenant_is_paused_resumed_and_cancelled(aws, stack):
    tick(aws, stack)
    stack.jobs("pause", "--tenant", "night")
    assert [row["paused"] for row in stack.rows("status") if "paused" in row] == ["tenant `night`"]
    time.sleep(5)
    kept, cancelled = (stack.send("log", {}, "--tenant", "night") for _ in range(2))
    ordered = [stack.send("log", {}, "--tenant", "night", "--queue", "fifo") for _ in range(2)]
    wait_for("them to be parked", lambda: len(stack.rows("waiting", "list", "--reason", "paused")) == 2, 60, 0.3)
    assert "is paused by arn:aws:" in ending(stack, ordered[0], "postponed")[0]["reason"]
    stack.jobs("cancel", cancelled)
    ending(stack, cancelled, "cancelled")
    assert stack.logs(tenant="night", outcome="completed") == []
    stack.jobs("resume", "--tenant", "night")
    stack.wait_for_logs(3, tenant="night", outcome="completed")
    done = stack.rows("history", "--tenant", "night", "--outcome", "completed")
    assert {row["attempt"] for row in done} == {1} and [row["id"] for row in done if row["id"] != kept] == ordered
    (figures,) = [row for row in stack.rows("status") if row.get("job") == "log"]
    assert figures["completed"] >= 3 and figures["cancelled"] >= 1


def test_a_cancel_from_a_machine_whose_clock_is_wrong_is_refused(stack):
    class ThreeMinutesBehind(BaseHTTPRequestHandler):
        def date_time_string(self, _=None):
            return super().date_time_string(time.time() - 180)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), ThreeMinutesBehind) as sts:
        threading.Thread(target=sts.serve_forever, daemon=True).start()
        env = stack.env | {"AWS_ENDPOINT_URL_STS": f"http://127.0.0.1:{sts.server_port}"}
        with pytest.raises(RuntimeError, match=r"clock is 18\d s off"):
            Stack(stack.name, stack.client, env).jobs("cancel", "--tenant", "acme", "--yes")
        sts.shutdown()


def test_the_manuals_commands_for_a_night_on_call_work(aws, stack):
    job_id = stack.send("total_invoice", NEGATIVE, "--tenant", "acme")
    ending(stack, job_id, "failed")
    wait_until_filed(aws, stack)
    manual = (ROOT / "docs/operating.md").read_text().replace("7d1f6c1e-0b3a-4c55-9a57-2f0c3c1d9e01", job_id)
    commands = [shlex.split(line.replace("--stack orders", "")) for line in manual.splitlines() if line[:5] == "jobs "]
    said = {}
    for _, *words in commands:
        said[words[1] if words[0] == "failed" else words[0]] = stack.jobs(
            *words, *["--limit", "1"] * ("--follow" in words)
        )
    assert len(commands) == 15 and all(said.values())
    assert job_id in said["list"] and "Sent 1 job" in said["retry"] and "total_invoice" in said["groups"]


def test_the_examples_of_flows_run_as_make_run_shows_them(aws, stack):
    tick(aws, stack)
    assert run_import(stack) == ["stock: 496 of 500 rows imported"]
    assert run_order(stack) == ["charged", "shipped"]
    wait_until_filed(aws, stack)
    stack.jobs("failed", "forget", "--job", "import_row", "--yes")


def test_a_trace_header_reaches_the_log(aws, stack):
    body = {"uuid": "traced", "job": "log"}
    header = {"DataType": "String", "StringValue": "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1"}
    aws.client("sqs").send_message(
        QueueUrl=stack.outputs["QueueUrl"],
        MessageBody=json.dumps(body),
        MessageSystemAttributes={"AWSTraceHeader": header},
    )
    assert ending(stack, "traced", "completed")[0]["trace_id"] == "5759e988bd862e3fe1be46a994272793"


def test_without_filing_a_failed_job_stays_in_its_queue(aws, direct):
    job_id = direct.send("total_invoice", NEGATIVE)
    ending(direct, job_id, "failed")
    assert [row["id"] for row in direct.rows("failed", "list")] == [job_id]
    assert job_id in aws.client("sqs").receive_message(QueueUrl=direct.outputs["FailedQueueUrl"])["Messages"][0]["Body"]


def test_a_retry_on_fifo_is_allowed_to_change_visibility(aws, stack):
    job_id = stack.send("import_row", FAILING_ROW, "--queue", "fifo", "--tries", "2")
    assert ending(stack, job_id, "failed")[0]["attempt"] == 2
    wait_until_filed(aws, stack)
    stack.jobs("failed", "forget", job_id)


def test_a_fifo_job_behind_a_failing_one_keeps_its_tries(aws, stack):
    failing = {"job": "import_row", "data": FAILING_ROW, "queue": "fifo", "tries": 3}
    sent = stack.jobs("send", "--file", "-", "--json", stdin=(json.dumps(failing) + "\n") * 2)
    ids = [json.loads(line)["id"] for line in sent.splitlines()]
    for job_id in ids:
        assert ending(stack, job_id, "failed")[0]["attempt"] == 3
        assert [line["attempt"] for line in stack.logs(id=job_id, outcome="retried")] == [1, 2]
    wait_until_filed(aws, stack)
    stack.jobs("failed", "forget", *ids)


def test_a_large_job_is_parked_and_started_by_hand(aws, stack):
    tick(aws, stack)
    line = {"job": "total_invoice", "data": {"lines": [{"quantity": 1, "cents": 1}] * 100_000}, "delay": "72h"}
    job_id = json.loads(stack.jobs("send", "--file", "-", "--json", stdin=json.dumps(line)))["id"]
    (row,) = wait_for("it to be parked", lambda: stack.rows("waiting", "list"), 60, 0.3)
    assert (row["id"], row["job"]) == (job_id, "total_invoice")
    stack.jobs("waiting", "run", job_id)
    assert ending(stack, job_id, "completed")[0]["job"] == "total_invoice"


def test_a_file_of_jobs_runs(stack):
    stack.jobs("send", "--file", "-", "--tenant", "bulk", stdin='{"job": "log"}\n' * 200)
    assert len(stack.wait_for_logs(200, tenant="bulk", outcome="completed")) == 200


def test_a_published_message_runs_through_the_queue_and_directly(stack, direct):
    for deployed in (stack, direct):
        assert ending(deployed, deployed.publish({"user": 7}), "completed")[0]["job"] == "log"


def test_a_worker_stopped_mid_job_hands_it_back(aws, stack, world):
    url = aws.client("sqs").create_queue(QueueName="containers")["QueueUrl"]
    stack.jobs("send", "--file", "-", "--queue", url, "--unchecked", stdin=job(sleep_ms=4000))
    worker = world.start("work", "--stack", stack.name, "--queue", url, "--grace", "0.2", env=aws.env)
    wait_for("the job to start", world.runs)
    worker.terminate()
    assert worker.wait(3.5) == 0
    assert world.start("work", "--stack", stack.name, "--queue", url, "--stop-when-empty", env=aws.env).wait(30) == 0
    assert [run["attempt"] for run in world.runs()] == [1, 1]


def test_the_real_schedule_ticks_and_claims_its_firing(aws, stack, tmp_path):
    (tmp_path / "jobs.toml").write_text("schedule = [{ job = 'log', data.from = 'tick', cron = '* * * * *' }]")
    functions, name = aws.client("lambda"), f"{stack.name}-schedule"
    environment = functions.get_function_configuration(FunctionName=name)["Environment"]
    environment["Variables"]["JOBS_CONFIG"] = str(tmp_path / "jobs.toml")
    functions.update_function_configuration(FunctionName=name, Environment=environment)
    wait_for("a tick", lambda: stack.logs(data=json.dumps({"from": "tick"}, separators=(",", ":"))), 130, 1)
    table = stack.outputs["StoreUrl"].removeprefix("dynamodb://")
    wait_for("its firing", lambda: '"done"' in json.dumps(aws.client("dynamodb").scan(TableName=table)["Items"]))


@pytest.mark.parametrize("handler", ["sqs", "sns", "schedule"])
def test_make_invoke(handler):
    shown = run_quietly(["make", "invoke", f"HANDLER={handler}"], cwd=ROOT, env=local_env())
    assert '"message":"log"' in shown and '{"batchItemFailures":[]}' in shown


def test_make_run():
    assert "retried, retried, failed" in run_quietly(["make", "run"], cwd=ROOT, env=local_env())
