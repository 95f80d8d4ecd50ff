"""Steps on Temporal: `temporal_steps.py ADDRESS JOBS STEPS`. Prints the seconds that they take, once it is warm."""

import asyncio
import sys
import time
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def step() -> None:
    pass


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, steps: int) -> None:
        # Not a local activity, whose result is saved only with later ones, so that it may run again after it has ended.
        for _ in range(steps):
            await workflow.execute_activity(step, start_to_close_timeout=timedelta(seconds=30))


async def run(client: Client, jobs: int, steps: int) -> float:
    began = time.perf_counter()
    await asyncio.gather(
        *(client.execute_workflow(Steps.run, steps, id=str(uuid.uuid4()), task_queue="jobs") for _ in range(jobs))
    )
    return time.perf_counter() - began


async def main() -> None:
    client, runner = await Client.connect(sys.argv[1]), UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue="jobs", workflows=[Steps], activities=[step], workflow_runner=runner):
        await run(client, 20, 5)
        print(await run(client, int(sys.argv[2]), int(sys.argv[3])))


asyncio.run(main())
