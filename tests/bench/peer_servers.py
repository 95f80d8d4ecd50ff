"""The servers that DBOS and Temporal need, from conda-forge, on loopback and with fsync on."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.processes import TOOLS, free_port, local_env, run_quietly, server, wait_for

PREFIX = TOOLS / "peers"


def program(name: str) -> Path:
    if not PREFIX.exists():
        if not shutil.which("micromamba"):
            raise SystemExit("the benchmark of steps gets PostgreSQL and Temporal with micromamba; install that")
        run_quietly(["micromamba", "create", "-y", "-p", PREFIX, "-c", "conda-forge", "postgresql", "temporalio-cli"])
    return PREFIX / "bin" / name


@contextlib.contextmanager
def postgres() -> Iterator[str]:
    # It refuses to run as root.
    port, user = free_port(), "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        run_quietly([program("initdb"), "-D", folder, "-U", "postgres", "-A", "trust"], user=user, cwd=folder)
        options = ["-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", folder, "-c", "fsync=on"]
        with server([program("postgres"), *options], port, user=user, cwd=folder):
            ask = [str(program("pg_isready")), "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]
            wait_for("PostgreSQL", lambda: subprocess.run(ask).returncode == 0)
            yield f"postgresql://postgres:none@127.0.0.1:{port}/steps"


@contextlib.contextmanager
def temporal() -> Iterator[str]:
    port, env = free_port(), local_env(TEMPORAL_VERSION_CHECK_DISABLED="1")
    # Its default throttle would hold it to about 100 activities a second.
    settings = ["frontend.enableServerVersionCheck=false", "history.transferProcessorMaxPollRPS=10000"]
    with tempfile.TemporaryDirectory() as folder:
        options = f"server start-dev --headless --ip 127.0.0.1 --port {port} --db-filename {folder}/db".split()
        options += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"]
        options += [word for setting in settings for word in ("--dynamic-config-value", setting)]
        with server([program("temporal"), *options], port, env):
            ask = [str(program("temporal")), "workflow", "count", "--address", f"127.0.0.1:{port}"]
            wait_for("Temporal", lambda: subprocess.run(ask, env=env, capture_output=True).returncode == 0)
            yield f"127.0.0.1:{port}"
