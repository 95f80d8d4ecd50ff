"""The jobs of laravel_app/cases.php, under `queue:work` and forwarded."""

import time

from laravel import Laravel


def under_queue_work(world, version):
    laravel, give_up = Laravel(world, version, "worker", QUEUE="database"), time.time() + 90
    laravel.php("dispatch", "cases")
    # A job that times out or exits takes the worker with it.
    while laravel.rows("select id from jobs"):
        assert time.time() < give_up
        laravel.php("artisan", "queue:work --queue=default,emails --stop-when-empty --sleep=0", status=None)
    return laravel.story()


def forwarded(world, version):
    laravel = Laravel(world, version).serve()
    # One at a time, as SQLite fails one of two transactions that meet.
    world.configure("forward = { protocol = 'laravel', concurrency = 1 }")
    laravel.php("dispatch", "cases")
    function = world.function()
    while laravel.carry_over():
        world.drain(function, within=60)
    return laravel.story()


def test_each_job_has_the_same_runs_hooks_and_failed_jobs_rows(world, version):
    (events, failed, locks), ours = under_queue_work(world, version), forwarded(world, version)
    assert (len(events), locks) == (41, [])
    assert events["App\\Cases\\Throws"] == ["JobFailed", "failed() with RuntimeException", "run 1 on default"]
    assert {subject: ours[0].get(subject) for subject in events | ours[0]} == events
    assert ours[1:] == (failed, locks)
    assert len(world.bodies("failed")) == len(failed)
