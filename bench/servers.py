"""The brokers that rows run against, on free loopback ports."""

import contextlib
import functools
import random
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import ROOT, Bench, Missing, Side

HOST = "127.0.0.1"


def free_port(*offsets: int) -> int:
    """With the ports at these offsets free too, and all below those of outgoing connections."""
    while True:
        port = random.randrange(7000, 32000 - max(offsets, default=0))
        with contextlib.suppress(OSError):
            for offset in (0, *offsets):
                socket.create_server((HOST, port + offset)).close()
            return port


@contextlib.contextmanager
def scratch_directory(bench: Bench) -> Iterator[Path]:
    """In the build directory, because /tmp may be in memory, where a sync costs nothing."""
    with tempfile.TemporaryDirectory(dir=ROOT / bench.build) as directory:
        yield Path(directory)


class Server:
    """A broker with default settings and an empty store, which `start` runs."""

    port: int

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        """Stops it, and deletes its data."""
        self._cleanup.close()

    def start(self) -> None:
        raise NotImplementedError

    def pid(self) -> int:
        raise NotImplementedError

    def memory(self, field: str = "VmRSS") -> float:
        """A size from /proc/PID/status, in bytes."""
        status = Path(f"/proc/{self.pid()}/status").read_text()
        return float(status.partition(f"{field}:")[2].split()[0]) * 1024


class Warrend(Server):
    """It may not be listening yet when `start` returns; the load generator waits for it."""

    def __init__(self, bench: Bench, *flags: str) -> None:
        super().__init__()
        self.port = free_port()
        self._command = [str(bench.make("warrend")), "--amqp", f"{HOST}:{self.port}", *flags]
        self._directory = self._cleanup.enter_context(scratch_directory(bench))

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, cwd=self._directory,
                                         stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._cleanup.callback(self.kill)

    def pid(self) -> int:
        return self._process.pid

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


@functools.cache
def install_rabbitmq() -> bool:
    return subprocess.run([str(ROOT / "test" / "rabbitmq"), "install"],
                          stdout=subprocess.DEVNULL).returncode == 0


class RabbitMQ(Server):
    """Its management API is on `port` + 10000."""

    def __init__(self) -> None:
        super().__init__()
        if not install_rabbitmq():
            raise Missing("RabbitMQ needs micromamba and conda-forge")
        self.port = free_port(10000, 20000)
        self._cleanup.callback(self._control, "wipe")

    def _control(self, verb: str) -> str:
        return subprocess.run([str(ROOT / "test" / "rabbitmq"), verb, str(self.port)], check=True,
                              stdout=subprocess.PIPE, text=True).stdout

    def start(self) -> None:
        self._control("start")

    def pid(self) -> int:
        return int(self._control("pid"))


class Brokers:
    """warrend and RabbitMQ under the load generator. Each starts when a row first needs it."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._running = functools.cache(self._start)

    def _start(self, is_peer: bool) -> list[str]:
        server = RabbitMQ() if is_peer else Warrend(self._bench)
        self._bench.cleanup.callback(server.close)
        server.start()
        # Past its start-up work.
        self._bench.run("amqp", "small", f"port={server.port}", "seconds=1", "in_flight=500")
        return [f"port={server.port}", f"pid={server.pid()}"]

    def side(self, is_peer: bool, arguments: str, figure: str = "rate") -> Side:
        @functools.cache
        def measure() -> Side:
            return self._bench.side("amqp", *arguments.split(), *self._running(is_peer),
                                    f"seconds={self._bench.seconds}", figure=figure,
                                    shared=figure != "rate")

        return lambda: measure()()
