"""What scenarios share: installing clients, free ports, and processes that end with the case."""

from __future__ import annotations

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

HOST = "127.0.0.1"
HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / os.environ.get("BUILD", "build")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
PEERS = Path(os.environ.get("PEERS_DIR", CACHE / "warren-peers"))
PATIENCE = 30.0  # Seconds to wait for something that should happen.

sys.path.append(str(ROOT / "test" / "conformance"))  # For its frame-level `client` and `wire`.

T = TypeVar("T")


class Skip(Exception):
    """The case needs warren itself, and the run is against another broker."""


def slow(case: T) -> T:
    """Leaves a case out of --quick."""
    setattr(case, "slow", True)
    return case


def expect(got: object, wanted: object) -> None:
    assert got == wanted, f"expected {wanted!r:.2000}\n     got {got!r:.2000}"


def wait_for(condition: Callable[[], T], what: str, seconds: float = PATIENCE) -> T:
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def run(*command: object, **options: Any) -> str:
    """Runs a command to its end and returns its output. A failure shows all that it printed."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          errors="replace", **options)
    assert done.returncode == 0, (f"{command[0]} exited with {done.returncode}\n"
                                  f"{done.stdout[-6000:]}{done.stderr[-6000:]}")
    return done.stdout


# Installing.

def install_debian(packages: Iterable[str]) -> None:
    missing = [name for name in packages if subprocess.run(
        ["dpkg-query", "-Wf", "${db:Status-Status}", name],
        capture_output=True).stdout != b"installed"]
    if missing:
        print("installing", *missing, flush=True)
        apt = ["sudo"] * (os.geteuid() != 0) + [
            "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
        run(*apt, "update")
        run(*apt, "install", "-y", "--no-install-recommends", *missing)


def install_conda(spec: str, program: str) -> Path:
    """Returns a program of a conda-forge package, such as ("etcd=3.5", "etcd")."""
    prefix = PEERS / spec.partition("=")[0]
    if not (prefix / "bin" / program).exists():
        run("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", spec)
    return prefix / "bin" / program


def install_npm(spec: str) -> Path:
    """Returns a node_modules, for NODE_PATH, that has a package such as "amqplib@0.10.9"."""
    prefix = PEERS / f"npm-{spec}"
    if not (prefix / "node_modules").exists():
        run("npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", prefix,
            spec)
    return prefix / "node_modules"


# Ports.

def is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.bind((HOST, port))
        return True
    return False


def free_port(*offsets: int) -> int:
    """A free port, with the ports at these offsets free too.

    It lies below the range of outgoing connections, so it stays free while a server restarts.
    """
    while True:
        port = random.SystemRandom().randrange(7000, 32000 - max(offsets, default=0))
        if all(is_free(port + offset) for offset in (0, *offsets)):
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


# Processes.

class Process:
    """A child in a process group of its own, whose output goes to a file."""

    def __init__(self, command: Iterable[object], log: Path, **options: Any) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        log.touch()
        self._options = options
        self.child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Starts the command, or starts it again after `stop` or `kill`."""
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log,
                                          stderr=log, start_new_session=True, **self._options)

    @property
    def pid(self) -> int:
        return self.child.pid

    @property
    def running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def status(self, field: str) -> int:
        """A number from /proc/PID/status, such as "Threads" or "VmRSS" (in KiB)."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

    def await_output(self, text: str) -> None:
        wait_for(lambda: not self.running or text in self.output(), repr(text))
        assert text in self.output(), f"{self.command[0]} ended without printing {text!r}"

    def await_port(self, port: int) -> None:
        wait_for(lambda: not self.running or is_listening(port), f"port {port}")
        assert self.running, f"{self.command[0]} exited with {self.child.returncode}"

    def wait(self, seconds: float = PATIENCE) -> int:
        return self.child.wait(seconds)

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        self.child.terminate()
        return self.wait()

    def kill(self) -> None:
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()


@dataclass
class Broker:
    """Where a broker listens. It lets in guest/guest."""

    port: int
    http_port: int | None = None

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{HOST}:{self.port}/"


class Warrend(Process, Broker):
    def __init__(self, flags: Iterable[object], log: Path, http: bool, wait: bool) -> None:
        Broker.__init__(self, free_port(), free_port() if http else None)
        self._awaits_ports = wait
        listeners = ["--amqp", f"{HOST}:{self.port}"]
        listeners += ["--http", f"{HOST}:{self.http_port}"] * http
        Process.__init__(self, [BUILD / "warrend", *listeners, *flags], log, cwd=log.parent)

    def start(self) -> None:
        super().start()
        self._ended_on_purpose = not self._awaits_ports
        if self._awaits_ports:
            for port in filter(None, (self.port, self.http_port)):
                self.await_port(port)

    def stop(self) -> int:
        self._ended_on_purpose = True
        return super().stop()

    def kill(self) -> None:
        self._ended_on_purpose = True
        super().kill()

    def finish(self) -> None:
        """Fails the case if warrend died unasked, or does not stop cleanly now."""
        if self.running or not self._ended_on_purpose:
            assert self.running, f"warrend died with status {self.child.returncode}"
            assert (status := self.stop()) == 0, f"warrend exited with {status} on SIGTERM"


class RabbitMQ(Broker):
    def __init__(self) -> None:
        port = free_port(10000, 20000)
        super().__init__(port, port + 10000)

    def control(self, verb: str) -> str:
        """Runs `test/rabbitmq` with start, stop, wipe or pid."""
        return run(ROOT / "test" / "rabbitmq", verb, self.port)


class Case(ExitStack):
    """The `t` that each case receives. Whatever it starts or creates ends with the case."""

    def __init__(self, other: Broker | None = None) -> None:
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(prefix="warren-interop-"))
        self.callback(shutil.rmtree, self.directory)
        self.processes: list[Process] = []
        self._other = other

    def name(self, label: str) -> str:
        """A queue or exchange name that no other run uses."""
        return f"{self.directory.name}.{label}"

    def _next_log(self) -> Path:
        return self.directory / f"process-{len(self.processes)}.log"

    def _launch(self, process: Process) -> None:
        self.processes.append(process)
        self.callback(process.kill)
        process.start()

    def spawn(self, *command: object, **options: Any) -> Process:
        process = Process(command, self._next_log(), **options)
        self._launch(process)
        return process

    def require_warren(self) -> None:
        if self._other:
            raise Skip

    def warrend(self, *flags: object, http: bool = False, wait: bool = True) -> Warrend:
        """Starts warrend with these flags. With `wait`, it must listen, and must not die."""
        self.require_warren()
        warrend = Warrend(flags, self._next_log(), http, wait)
        self._launch(warrend)
        return warrend

    def broker(self) -> Broker:
        """A warrend with a data directory, or the broker that --against names."""
        return self._other or self.warrend("--data-dir", self.directory / "data")

    def cramped_broker(self) -> Warrend:
        """A warrend that cannot page, and so blocks publishers once it holds 4 MiB."""
        return self.warrend("--ephemeral", "--memory-limit", 4 << 20)

    def connect(self, broker: Broker, **options: Any) -> Any:
        """A frame-level connection, as described in ../conformance/client.py."""
        from client import Connection
        connection = Connection(broker.port, time.monotonic() + 4 * PATIENCE)
        self.callback(connection.drop)
        return connection.handshake(**options)

    def rabbitmq(self) -> RabbitMQ:
        """Starts a RabbitMQ of the case's own, which takes several seconds."""
        rabbitmq = RabbitMQ()
        self.callback(rabbitmq.control, "wipe")
        rabbitmq.control("start")
        return rabbitmq

    def example(self, name: str) -> Path:
        """Builds an example, now that the libraries that it needs are installed."""
        self.require_warren()
        build = Path(os.environ.get("BUILD", "build"))
        run("make", "-C", ROOT, f"BUILD={build}", build / "examples" / name)
        return BUILD / "examples" / name

    def compile(self, source: str, *flags: object, warren: bool = False) -> Path:
        """Builds a C file of clients/, linked with warren if asked."""
        program = self.directory / Path(source).stem
        library = [f"-I{ROOT / 'include'}", BUILD / "libwarren.a", "-pthread"] * warren
        run(os.environ.get("CC", "cc"), "-std=c11", "-D_GNU_SOURCE", "-O1", "-g", "-o", program,
            HERE / "clients" / source, *library, *flags, *os.environ.get("LDFLAGS", "").split())
        return program

    def finish(self) -> None:
        for process in self.processes:
            if isinstance(process, Warrend):
                process.finish()
