"""Runs the named benchmarks, or all. `handlers=PATH` measures another build of sqs-handler."""

import sys
from collections.abc import Callable
from pathlib import Path

from bench import control, fairness, features, flows, handlers, laravel, throughput, waiting

BENCHMARKS: dict[str, Callable[..., None]] = {
    "handlers": handlers.run,
    "throughput": throughput.run,
    "fairness": fairness.run,
    "features": features.run,
    "routing": features.routing,
    "waiting": waiting.run,
    "control": control.run,
    "flows": flows.run,
    "laravel": laravel.run,
}

for word in sys.argv[1:] or BENCHMARKS:
    name, *paths = word.split("=")
    if name not in BENCHMARKS:
        sys.exit(f"there is no benchmark `{name}`; choose from {', '.join(BENCHMARKS)}")
    BENCHMARKS[name](*(Path(path).resolve() for path in paths))
