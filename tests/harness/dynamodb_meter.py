"""A proxy in front of the emulator's DynamoDB, which counts calls and the units that they would be billed."""

from __future__ import annotations

import contextlib
import http.client
import json
import math
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Meter:
    endpoint: str = ""
    calls: int = 0
    write_units: float = 0
    read_units: float = 0
    # How often each item is written.
    writes: Counter[str] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)


def _read_units(items: list[dict[str, dict[str, str]]]) -> int:
    """The emulator's own figure ignores size. Numbers are counted as their digits, which is a little too much."""
    size = sum(
        len(name) + len(text.encode()) for item in items for name, value in item.items() for text in value.values()
    )
    return max(1, math.ceil(size / 4096))


def _handler(meter: Meter, target: str) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            headers = {name: value for name, value in self.headers.items() if name.lower() != "content-length"}
            with contextlib.closing(http.client.HTTPConnection(target)) as connection:
                connection.request("POST", "/", json.dumps({**request, "ReturnConsumedCapacity": "TOTAL"}), headers)
                answer = connection.getresponse()
                body = answer.read()
            with meter.lock:
                meter.calls += 1
                if self.headers["X-Amz-Target"].endswith("Query"):
                    meter.read_units += _read_units(json.loads(body).get("Items", []))
                else:
                    meter.writes[json.dumps(request["Key"], sort_keys=True)] += 1
                    # A write whose condition fails reports no units, but is billed for at least one.
                    meter.write_units += json.loads(body).get("ConsumedCapacity", {}).get("CapacityUnits", 1)
            self.send_response(answer.status)
            self.send_header("Content-Type", "application/x-amz-json-1.0")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    return Handler


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextlib.contextmanager
def metered(endpoint: str) -> Iterator[Meter]:
    meter = Meter()
    with _Server(("127.0.0.1", 0), _handler(meter, endpoint.removeprefix("http://"))) as server:
        meter.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield meter
        server.shutdown()
