"""A new user's first steps, outside the checkout."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from world import job

from harness.lambda_host import Function
from harness.processes import ROOT, local_env, run_quietly

# Shared by these tests, so that the AWS SDK is compiled once.
TARGET = ROOT / "target/adoption"
MANIFEST = """
package = { name = "greeter", edition = "2024" }

[dependencies]
lambda-jobs = { SOURCE }
serde = { version = "1", features = ["derive"] }
tokio = { version = "1", features = ["macros"] }
"""


def cargo(*words, cwd):
    return run_quietly(
        ["cargo", *words], cwd=cwd, env=local_env(CARGO_TARGET_DIR=str(TARGET), CARGO_PROFILE_DEV_DEBUG="false")
    )


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the checkout as it stands, uncommitted changes included."""
    folder = tmp_path_factory.mktemp("repository")
    git = [
        "git",
        "--git-dir",
        folder / ".git",
        "--work-tree",
        ROOT,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.test",
    ]
    run_quietly(["git", "init", folder])
    run_quietly([*git, "add", "--all"], cwd=ROOT)
    run_quietly([*git, "commit", "--message", "A snapshot"], cwd=ROOT)
    return folder.as_uri()


@pytest.fixture
def package(tmp_path):
    cargo("package", "--package", "lambda-jobs", "--no-verify", "--allow-dirty", cwd=ROOT)
    with tarfile.open(max((TARGET / "package").glob("lambda-jobs-*.crate"))) as crate:
        crate.extractall(tmp_path / "package", filter="data")
    return next((tmp_path / "package").iterdir())


@pytest.mark.parametrize("key, fixture", [("path", "package"), ("git", "git_url")])
def test_a_new_project_defines_tests_and_serves_a_job(request, world, key, fixture):
    project = world.folder / "greeter"
    shutil.copytree(Path(__file__).parent / "new_project", project / "src")
    (project / "Cargo.toml").write_text(MANIFEST.replace("SOURCE", f'{key} = "{request.getfixturevalue(fixture)}"'))
    assert "1 passed" in cargo("test", cwd=project)
    cargo("build", cwd=project)
    with Function([str(TARGET / "debug/greeter")], world.env) as function:
        world.put(json.dumps({"job": "greet", "data": {"name": "Lambda"}}))
        assert world.deliver(function).failed_ids == set()
        assert "Hello, Lambda" in function.log()


def test_the_installed_command_sends_and_lists_jobs(world, git_url):
    # `cargo install --git` would reuse our crates as it built them from an earlier snapshot.
    cargo("clean", "--workspace", cwd=ROOT)
    cargo("install", "--git", git_url, "--locked", "--debug", "--root", world.folder, "jobs", cwd=world.folder)
    jobs, env = world.folder / "bin/jobs", local_env(**world.env)
    run_quietly([jobs, "send", "total_invoice", "--data", '{"lines": []}'], env=env)
    world.put(job(), queue="failed")
    assert json.loads(world.bodies()[0])["job"] == "total_invoice"
    assert "probe" in run_quietly([jobs, "failed", "list"], env=env)
