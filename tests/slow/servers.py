"""Runs an engine's server on the loopback interface for the length of a `with` block."""

import contextlib
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from ..engine.harness import GREETING, Side

HOST = "127.0.0.1"
PATIENCE = 300


@dataclass(frozen=True)
class Server:
    endpoint: str
    process: subprocess.Popen
    log_file: Path

    @property
    def log(self):
        """Standard output and error so far."""
        return self.log_file.read_text(errors="replace")


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(ready, process):
    deadline = time.monotonic() + PATIENCE
    while not ready():
        assert process.poll() is None, "the server ended before it was ready"
        assert time.monotonic() < deadline, "the server did not get ready"
        time.sleep(0.05)


def is_listening(process, port):
    """Asks the kernel, since ggml-rpc-server would take a probing connection for a client."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listeners = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}
    with contextlib.suppress(FileNotFoundError):
        descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
        return any(str(descriptor.readlink()) in listeners for descriptor in descriptors)
    return False


@contextlib.contextmanager
def serving(engine, side, command, settings):
    port = free_port()
    log_file = engine.scratch / f"server-{port}.log"
    with log_file.open("w") as log:
        process = subprocess.Popen(
            [*command, "--host", HOST, "--port", str(port)],
            env=engine.environment(side, settings),
            cwd=engine.scratch,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        server = Server(f"{HOST}:{port}", process, log_file)
        try:
            wait_until(lambda: is_listening(process, port), process)
            yield server
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            process.wait()
            # pytest shows this when the test fails.
            print(server.log[-4000:])
    assert bool(GREETING.search(server.log)) == (side is Side.FERRY)
