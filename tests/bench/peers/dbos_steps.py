"""Steps on DBOS: `dbos_steps.py DATABASE_URL JOBS STEPS`. Prints the seconds that they take, once it is warm."""

import sys
import time

from dbos import DBOS

DBOS(config={"name": "bench", "system_database_url": sys.argv[1], "enable_otlp": False, "log_level": "ERROR"})


@DBOS.step()
def step() -> None:
    pass


@DBOS.workflow()
def workflow(steps: int) -> None:
    for _ in range(steps):
        step()


def run(jobs: int, steps: int) -> float:
    began = time.perf_counter()
    # Started directly, which is quicker than through one of its queues.
    for handle in [DBOS.start_workflow(workflow, steps) for _ in range(jobs)]:
        handle.get_result()
    return time.perf_counter() - began


DBOS.launch()
run(20, 5)
print(run(int(sys.argv[2]), int(sys.argv[3])))
DBOS.destroy()
