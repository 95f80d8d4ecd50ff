"""What forwarding adds to a job that does nothing, beside `queue:work`, on Laravel 13."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.features import world
from bench.measure import PROBE, event, milliseconds, table, turn_about
from harness.lambda_host import Function
from harness.laravel_app import LaravelApp

SIZES = (10, 1000)


def under_queue_work(app: LaravelApp, bodies: list[str]) -> float:
    app.db.executemany("insert into jobs values (null, 'default', ?, 0, null, 0, 0)", [(body,) for body in bodies])
    started = time.perf_counter()
    app.php("artisan", "queue:work --stop-when-empty --sleep=0 --quiet", QUEUE="database")
    return (time.perf_counter() - started) * 1000


def forwarded(app: LaravelApp, bodies: list[str], names: str = "") -> float:
    config = app.state / "jobs.toml"
    config.write_text("forward = { protocol = 'laravel', concurrency = 1 }")
    settings = {"JOBS_CONFIG": str(config), "PROBE_NAMES": names or "probe", **app.forward_env}
    with (
        app.server("-d", "zend_extension=opcache"),
        world() as env,
        Function([PROBE, "sqs"], env | settings) as function,
    ):
        took = sum(milliseconds(function, event(bodies[at : at + 10])) for at in range(0, len(bodies), 10))
    assert len(app.notes()) == (0 if names else len(bodies))
    return took


def for_each_job(contender: Callable[[LaravelApp, list[str]], float], count: int) -> float:
    # In memory, so that SQLite's wait for the disk is not what is measured.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        app = LaravelApp(Path(folder), 13)
        app.php("dispatch", "many", str(count))
        return contender(app, [message["MessageBody"] for message in app.sent()]) / count


def run() -> None:
    contenders: dict[str, Callable[[LaravelApp, list[str]], float]] = {
        "`queue:work`": under_queue_work,
        "Forwarded": forwarded,
        "Moved to Rust": partial(forwarded, names="App\\Act"),
    }
    results = [
        turn_about(3, {name: partial(for_each_job, contender, size) for name, contender in contenders.items()})
        for size in SIZES
    ]
    rows = [[name, *(f"{result[name]:.3g}" for result in results)] for name in contenders]
    table("Laravel: milliseconds for each job", ["", *(f"{size:,} jobs" for size in SIZES)], rows)
