"""Fixtures: a world of stand-ins for each test, and real servers for the whole run."""

import contextlib
import signal

import pytest
from laravel import Laravel
from world import World

from harness.emulator import emulator
from harness.processes import redis

# Under nohup, every command that a test starts would inherit an ignored SIGHUP. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture
def world(tmp_path):
    with contextlib.ExitStack() as cleanup:
        world = World(tmp_path, cleanup)
        yield world
        assert world.sqs.violations == []


@pytest.fixture(scope="session")
def aws():
    with emulator() as aws:
        yield aws


@pytest.fixture
def redis_url():
    with redis() as url:
        yield url


@pytest.fixture(params=["redis", "dynamodb"])
def stored_world(request, world):
    """A world with each kind of store, empty."""
    if request.param == "redis":
        world.env["JOBS_STORE_URL"] = request.getfixturevalue("redis_url")
    else:
        aws = request.getfixturevalue("aws")
        world.env |= {"JOBS_STORE_URL": aws.create_table(world.folder.name), "AWS_ENDPOINT_URL_DYNAMODB": aws.endpoint}
    return world


@pytest.fixture
def recorded_world(request, stored_world):
    """A world with records beside its store, whose minute tick has run."""
    world, url = stored_world, stored_world.env["JOBS_STORE_URL"]
    if url.startswith("dynamodb"):
        url = request.getfixturevalue("aws").create_table(f"{world.folder.name}-records", ("pk", "sk"))
    world.env["JOBS_RECORDS_URL"] = url
    world.tick()
    return world


@pytest.fixture(params=[8, 13])
def version(request):
    """Of Laravel."""
    return request.param


@pytest.fixture
def laravel(world, version):
    return Laravel(world, version).serve()
