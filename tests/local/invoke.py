"""`make invoke`: one event through `cargo lambda watch`, with no AWS and no emulator."""

import subprocess
import sys

from harness.processes import ROOT, free_port, local_env, server
from harness.strict_sqs import StrictSqs


def main(handler: str, event: str) -> int:
    binary, port, sqs = f"{handler}-handler", free_port(), StrictSqs()
    subprocess.run(["cargo", "build", "--bin", binary], check=True, cwd=ROOT)
    # Retries and dead letters need somewhere to go, so they get queues in memory.
    queues = {"JOBS_QUEUE_URL": sqs.url("jobs"), "JOBS_FAILED_QUEUE_URL": sqs.url("failed")}
    env = local_env(AWS_ENDPOINT_URL=sqs.endpoint, **queues)
    address = ["--invoke-address", "127.0.0.1", "--invoke-port", str(port)]
    watch = ["cargo", "lambda", "watch", "--wait", "--ignore-changes", "--quiet", *address]
    with server(watch, port, env, cwd=ROOT, stdout=None, stderr=None):
        status = subprocess.run(
            ["cargo", "lambda", "invoke", binary, "--data-file", event, *address], env=env
        ).returncode
    for queue, messages in sqs.queues.items():
        print(f"{len(messages)} message(s) went to the stand-in queue `{queue}`")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
