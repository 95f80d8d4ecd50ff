"""Powertools Batch for Python, on Lambda's own runtime client."""

import json
import time
from typing import Any

from aws_lambda_powertools.utilities import batch

STANDARD = batch.BatchProcessor(batch.EventType.SQS)
FIFO = batch.SqsFifoPartialProcessor(skip_group_on_error=True)


def run(record: Any) -> None:
    data = json.loads(record.body)["data"]
    if "sleep_ms" in data:
        time.sleep(data["sleep_ms"] / 1000)
    if sum(line["quantity"] * line["cents"] for line in data["lines"]) < 0:
        raise ValueError("negative")


def handler(event: Any, context: Any) -> Any:
    processor = FIFO if event["Records"][0]["eventSourceARN"].endswith(".fifo") else STANDARD
    return batch.process_partial_response(event, run, processor, context)
