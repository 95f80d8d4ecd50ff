"""TLS for servers on loopback."""

import contextlib
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.processes import run_quietly


@contextlib.contextmanager
def self_signed() -> Iterator[tuple[ssl.SSLContext, str]]:
    """A server's context, and an SSL_CERT_FILE that trusts it beside the system's roots, which take time to load."""
    with tempfile.TemporaryDirectory() as folder:
        request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=127.0.0.1 -days 1"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        run_quietly(f"{request} {extensions}".split(), cwd=folder)
        roots = Path(folder, "roots")
        roots.write_text(Path("/etc/ssl/certs/ca-certificates.crt").read_text() + Path(folder, "cert").read_text())
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(Path(folder, "cert"), Path(folder, "key"))
        yield tls, str(roots)
