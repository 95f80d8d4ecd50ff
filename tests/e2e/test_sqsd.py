"""Beanstalk's protocol in both directions: forwarding as its daemon does, and `jobs serve`."""

import http.client
import http.server
import json
import threading
import time

import pytest
from laravel import wait_for_room_in_the_minute
from world import job

from harness.processes import free_port, is_listening, wait_for
from harness.tls import self_signed


@pytest.fixture
def posts(world):
    """What an app that answers as each job's data says has been sent."""
    posts = []

    class App(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            posts.append({"path": self.path, "headers": self.headers, "body": self.body, "from": self.client_address})
            data = json.loads(self.body or "{}").get("data", {})
            time.sleep(data.get("sleep", 0))
            self.send_response(data.get("status", 200))
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), App) as server, self_signed() as (tls, roots):
        # The Laravel tests forward over plain HTTP.
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        world.env |= {
            "JOBS_FORWARD_URL": f"https://127.0.0.1:{server.server_port}/worker/queue",
            "SSL_CERT_FILE": roots,
        }
        world.configure("forward.protocol = 'sqsd'")
        yield posts
        server.shutdown()


def php_job(**data):
    return json.dumps({"job": "App\\Jobs\\Legacy@handle", "data": data}, indent=1)


def test_a_body_goes_byte_for_byte_with_its_true_attempt_and_only_200_is_success(world, posts):
    world.configure("forward.protocol = 'sqsd'\ndefaults = { tries = 2, backoff = 0 }")
    world.put(php_job(status=204), php_job(status=500), php_job(), receives=1)
    world.drain()
    assert sorted(world.bodies("failed")) == [php_job(status=204), php_job(status=500)]
    assert {post["path"] for post in posts} == {"/worker/queue"}
    counts = [post["headers"]["X-Aws-Sqsd-Receive-Count"] for post in posts if post["body"] == php_job(status=500)]
    assert counts == ["1", "2"]


def test_attributes_become_headers_and_cannot_add_others(world, posts):
    values = {"plan": "gold", "evil": "x\r\nX-Injected: 1"}
    world.put(php_job(), attributes={name: {"DataType": "String", "StringValue": v} for name, v in values.items()})
    world.deliver()
    assert (posts[0]["headers"]["X-Aws-Sqsd-Attr-plan"], posts[0]["headers"]["X-Injected"]) == ("gold", None)


def test_routed_jobs_commands_and_jobs_switched_back_are_forwarded(world, posts):
    world.configure(
        "concurrency = 1\nforward.protocol = 'sqsd'\njobs.probe.forward = true\n"
        "route = [{ queue = 'raw', job = 'Plain' }]\nschedule = [{ command = 'schedule:run', cron = '* * * * *' }]"
    )
    world.put('{"order": 1}', queue="raw")
    world.deliver(queue="raw")
    assert {"job": "Plain@handle", "data": {"order": 1}}.items() <= json.loads(posts[0]["body"]).items()
    wait_for_room_in_the_minute()
    world.function("schedule").invoke({"time": time.strftime("%Y-%m-%dT%H:%M:00Z", time.gmtime())})
    assert (posts[1]["path"], posts[1]["headers"]["X-Aws-Sqsd-Taskname"]) == ("/worker/schedule", "schedule")
    world.put(job())
    world.deliver()
    assert (posts[2]["body"], world.runs()) == (job(), [])


def test_forwards_are_capped_and_keep_their_connections(world, posts):
    world.configure("forward = { protocol = 'sqsd', concurrency = 2 }")
    world.put(*[php_job(sleep=0.1)] * 10)
    assert world.deliver().seconds >= 0.5
    assert len(posts) == 10 and len({post["from"] for post in posts}) <= 4


@pytest.mark.parametrize("status", [302, 429, 503])
def test_an_app_that_turns_a_job_away_costs_no_try_and_no_redirect_is_followed(world, posts, status):
    world.put(php_job(status=status))
    world.deliver()
    assert ([history.get("failures") for history in world.histories()], len(posts)) == ([None], 1)


def test_a_slow_app_costs_a_try_and_an_absent_one_does_not(world, posts):
    world.configure("forward.protocol = 'sqsd'\ndefaults = { timeout = 0.3, backoff = 0 }")
    world.put(php_job(sleep=1))
    world.deliver()
    world.env["JOBS_FORWARD_URL"] = f"http://127.0.0.1:{free_port()}/"
    world.deliver()
    assert [history["failures"] for history in world.histories()] == [1]


def test_serve_answers_the_daemon(world):
    world.configure("defaults = { tries = 2, retention = '1h' }\nschedule = [{ job = 'probe', cron = '0 10 * * *' }]")
    port = free_port()
    server = world.start("serve", "--listen", f"127.0.0.1:{port}")
    wait_for("the server", lambda: is_listening(port))

    def post(body, path="queue", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        named = {f"X-Aws-Sqsd-{name.replace('_', '-')}": value for name, value in headers.items()}
        connection.request("POST", f"/worker/{path}", body.encode(), named)
        return connection.getresponse().status

    assert [post(job()), post(job(then="fail")), post(job(then="fail"), Receive_Count="2")] == [200, 500, 200]
    assert world.bodies("failed") == [job(then="fail")]
    assert post(job(), First_Received_At="2020-01-01T00:00:00Z") == 200
    assert post("", "schedule", Taskname="schedule", Scheduled_At="2027-01-04T10:00:00Z") == 200
    assert post("", "schedule", Taskname="probe --now") == 200
    assert [run["data"] for run in world.runs()[3:]] == [{}, {"args": ["--now"]}]
    assert [post("", "other"), post("x" * ((1 << 20) + 1))] == [404, 413]
    server.terminate()
    assert server.wait(5) == 0


def test_serve_takes_a_paused_job_from_the_daemon_which_would_count_tries(world, redis_url):
    world.env["JOBS_RECORDS_URL"] = redis_url
    world.cli("pause")
    port = free_port()
    world.start("serve", "--listen", f"127.0.0.1:{port}")
    wait_for("the server", lambda: is_listening(port))
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/worker/queue", job(), {"X-Aws-Sqsd-Queue": "beanstalk"})
    assert (connection.getresponse().status, world.runs(), world.bodies("beanstalk")) == (200, [], [job()])


def test_under_the_laravel_protocol_a_bare_200_is_a_failure(world, posts):
    world.configure("forward.protocol = 'laravel'\ndefaults.tries = 1")
    world.env["JOBS_FORWARD_SECRET"] = "s" * 32
    world.put(php_job())
    world.drain()
    assert "no outcome" in world.histories("failed")[0]["failed"]["reason"]


def test_serve_restarts_after_a_blocked_thread_and_finishes_a_job_whose_daemon_hung_up(world):
    world.configure("jobs.probe = { timeout = 0.2, tries = 1 }")
    world.env["PROBE_NAMES"] = "probe,long"
    port, log = free_port(), world.folder / "log"
    with open(log, "w") as file:
        server = world.start("serve", "--listen", f"127.0.0.1:{port}", stderr=file)
    wait_for("it to listen", lambda: is_listening(port))
    for body in (job(block_ms=600_000), job(sleep_ms=6000).replace("probe", "long")):
        daemon, started = http.client.HTTPConnection("127.0.0.1", port), len(world.runs())
        daemon.request("POST", "/worker/queue", body)
        wait_for("the job", lambda started=started: len(world.runs()) > started)
        daemon.close()
    wait_for("a restart", lambda: log.read_text().count("listening") == 2)
    assert "job completed" in log.read_text() and server.poll() is None
