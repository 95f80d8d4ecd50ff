"""A Laravel app that a world forwards to."""

import json
import time

from world import json_lines

from harness.laravel_app import LaravelApp
from harness.processes import wait_for


def wait_for_room_in_the_minute():
    wait_for("the next minute", lambda: time.time() % 60 < 50)


class Laravel(LaravelApp):
    def __init__(self, world, version, name="laravel", **env):
        super().__init__(world.folder / name, version, **env)
        self.world, self.carried = world, 0
        world.env |= self.forward_env
        world.configure("forward.protocol = 'laravel'")

    def serve(self, *options, workers=4):
        self.process = self.world.cleanup.enter_context(self.server(*options, workers=workers))
        return self

    def dispatch(self, name, **fields):
        self.php("dispatch", name)
        self.carry_over(**fields)

    def carry_over(self, **fields):
        """Puts on the queue what the app has sent since the last call."""
        sent = self.sent()[self.carried :]
        self.carried += len(sent)
        for message in sent:
            self.world.put(message["MessageBody"], visible_at=time.time() + message.get("DelaySeconds", 0), **fields)
        return sent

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
