"""A real Laravel behind PHP's own web server, on Debian's Laravel 8 or on the 13 that `make servers` unpacks."""

import base64
import json
import sqlite3
import subprocess
import time
from pathlib import Path

from world import json_lines

from harness.processes import TOOLS, free_port, local_env, server, wait_for

INDEX = Path(__file__).parent / "laravel_app/index.php"
PHP = {8: "php", 13: TOOLS / "laravel-13/php"}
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


def wait_for_room_in_the_minute():
    wait_for("the next minute", lambda: time.time() % 60 < 50)


class Laravel:
    def __init__(self, world, version, name="laravel", **env):
        self.world, self.version, self.state, self.port = world, version, world.folder / name, free_port()
        for folder in ("bootstrap/cache", "storage/framework"):
            (self.state / folder).mkdir(parents=True)
        for file in ("notes", "events", "sent"):
            (self.state / file).touch()
        self.db = sqlite3.connect(self.state / "db", isolation_level=None)
        self.db.executescript(TABLES)
        self.env, self.carried = local_env(APP_STATE=str(self.state), TMPDIR=str(self.state), **SECRETS, **env), 0
        world.env |= {"JOBS_FORWARD_URL": f"http://127.0.0.1:{self.port}/lambda-jobs/queue", **SECRETS}
        world.configure("forward.protocol = 'laravel'")

    def serve(self, *options, workers=4):
        command = [PHP[self.version], *options, "-S", f"127.0.0.1:{self.port}", INDEX]
        env = self.env | ({"PHP_CLI_SERVER_WORKERS": str(workers)} if workers > 1 else {})
        self.process = self.world.cleanup.enter_context(server(command, self.port, env))
        return self

    def php(self, *words, status=0, **env):
        done = subprocess.run([PHP[self.version], INDEX, *words], env=self.env | env, capture_output=True, text=True)
        assert status is None or done.returncode == status, (done.stdout + done.stderr)[-2000:]
        return done.stdout + done.stderr

    def dispatch(self, name, **fields):
        self.php("dispatch", name)
        self.carry_over(**fields)

    def sent(self):
        return json_lines((self.state / "sent").read_text())

    def carry_over(self, **fields):
        """Puts on the queue what the app has sent since the last call."""
        sent = self.sent()[self.carried :]
        self.carried += len(sent)
        for message in sent:
            self.world.put(message["MessageBody"], visible_at=time.time() + message.get("DelaySeconds", 0), **fields)
        return sent

    def notes(self):
        return (self.state / "notes").read_text().splitlines()

    def rows(self, query):
        return self.db.execute(query).fetchall()

    def story(self):
        """What each job did and was told, the failed jobs, and the locks that are left."""
        events = {}
        for subject, what in json_lines((self.state / "events").read_text()):
            events.setdefault(subject, []).append(what)
        failed = self.rows("select connection, queue, payload, exception from failed_jobs")
        rows = [(c, q, json.loads(p)["displayName"], e.split()[0].rstrip(":")) for c, q, p, e in failed]
        return (
            {subject: sorted(seen) for subject, seen in events.items()},
            sorted(rows),
            self.rows("select key from cache_locks"),
        )
