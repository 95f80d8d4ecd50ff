"""`make dev`: a local stack that stays up, and shows its logs."""

import contextlib
import json
import signal
import time

from harness.emulator import emulator
from harness.lambda_host import LOCAL_AWS

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), emulator(4566) as aws:
        print("Building with sam (a few minutes the first time)", flush=True)
        aws.sam("build")
        stack = aws.deploy("dev", Fifo="true")
        variables = " ".join(f"{name}={aws.env[name]}" for name in LOCAL_AWS)
        print(f"\nThe stack is up until Ctrl-C. In another shell:\n\n  export {variables}")
        print("""  target/debug/jobs --stack dev send log --data '{"hello": "world"}'\n""", flush=True)
        shown: set[str] = set()
        while True:
            for line in (json.dumps(line) for line in stack.logs(int(time.time() - 60) * 1000) if "level" in line):
                if line not in shown:
                    shown.add(line)
                    print(line, flush=True)
            time.sleep(1)
