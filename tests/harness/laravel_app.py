"""A real Laravel behind PHP's own web server, on Debian's Laravel 8 or on the 13 that `make servers` unpacks."""

import base64
import json
import sqlite3
import subprocess
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from harness.processes import ROOT, TOOLS, free_port, local_env, server

INDEX = ROOT / "tests/e2e/laravel_app/index.php"
PHP = {8: "php", 13: str(TOOLS / "laravel-13/php")}
SECRETS = {"APP_KEY": "base64:" + base64.b64encode(b"k" * 32).decode(), "JOBS_FORWARD_SECRET": "s" * 32}
TABLES = """
    create table jobs (id integer primary key, queue, payload, attempts int, reserved_at int, available_at int,
        created_at);
    create table failed_jobs (id integer primary key, uuid unique, connection, queue, payload, exception, failed_at);
    create table job_batches (id primary key, name, total_jobs int, pending_jobs int, failed_jobs int, failed_job_ids,
        options, cancelled_at int, created_at int, finished_at int);
    create table cache (key primary key, value, expiration int);
    create table cache_locks (key primary key, owner, expiration int);
    create table users (id integer primary key);
    insert into users values (1);
"""


class LaravelApp:
    def __init__(self, state: Path, version: int, **env: str) -> None:
        self.version, self.state, self.port = version, state, free_port()
        for folder in ("bootstrap/cache", "storage/framework"):
            (state / folder).mkdir(parents=True)
        for file in ("notes", "events", "sent"):
            (state / file).touch()
        self.db = sqlite3.connect(state / "db", isolation_level=None)
        self.db.executescript(TABLES)
        self.env = local_env(APP_STATE=str(state), TMPDIR=str(state), **SECRETS, **env)
        self.forward_env = {"JOBS_FORWARD_URL": f"http://127.0.0.1:{self.port}/lambda-jobs/queue", **SECRETS}

    def server(self, *options: str, workers: int = 1) -> AbstractContextManager[subprocess.Popen[bytes]]:
        env = self.env | ({"PHP_CLI_SERVER_WORKERS": str(workers)} if workers > 1 else {})
        return server([PHP[self.version], *options, "-S", f"127.0.0.1:{self.port}", INDEX], self.port, env)

    def php(self, *words: str, status: int | None = 0, **env: str) -> str:
        done = subprocess.run([PHP[self.version], INDEX, *words], env=self.env | env, capture_output=True, text=True)
        assert status is None or done.returncode == status, (done.stdout + done.stderr)[-2000:]
        return done.stdout + done.stderr

    def sent(self) -> list[Any]:
        return [json.loads(line) for line in (self.state / "sent").read_text().splitlines()]

    def notes(self) -> list[str]:
        return (self.state / "notes").read_text().splitlines()

    def rows(self, query: str) -> list[Any]:
        return self.db.execute(query).fetchall()
