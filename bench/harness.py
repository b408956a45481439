"""What a family of rows is written with: rows, samples, programs and peers."""

import itertools
import functools
import json
import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RUN_TIMEOUT_S = 600


class Missing(Exception):
    """Something is not installed. The side that needs it is skipped, with this as the reason."""


class Unit(Enum):
    """More is better for a rate, and less for the others."""

    PER_SECOND = "/s"
    SECONDS = "s"
    BYTES = "B"


@dataclass(frozen=True)
class Sample:
    value: float
    cpu_s: float | None = None  # Processor time per message.


Side = Callable[[], Sample]


@dataclass(frozen=True)
class Row:
    name: str  # Within its family, for selecting it.
    title: str
    unit: Unit
    warren: Side
    peer: Side | None = None
    peer_name: str = ""
    target: float | None = None  # How many times better than the peer warren should be.
    limit: float | None = None  # Or a figure, in `unit`, that it should equal or beat.
    charted: bool = False


@dataclass
class Bench:
    """One family's view of the run."""

    build: Path
    threads: int
    seconds: float  # How long one timed run should last.
    cleanup: ExitStack = field(default_factory=ExitStack)  # Unwound after the family's last row.
    _built: set[str] = field(default_factory=set)
    _shared: dict[tuple[str, ...], list[dict[str, float]]] = field(default_factory=dict)

    def make(self, target: str) -> Path:
        """Builds a file, named from the build directory, such as "bench/threads" or "warrend"."""
        path = self.build / target
        if target not in self._built:
            subprocess.run(["make", "-s", f"BUILD={self.build}", str(path)], cwd=ROOT, check=True)
            self._built.add(target)
        return ROOT / path

    def run(self, program: str, *arguments: object) -> dict[str, float]:
        """Runs a program from bench/, whose last line is a JSON object of figures."""
        command = [str(self.make(f"bench/{program}")), *map(str, arguments)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True,
                                timeout=RUN_TIMEOUT_S).stdout
        return {name: float(value) for name, value in json.loads(output.splitlines()[-1]).items()}

    def side(self, program: str, *arguments: object, figure: str = "rate",
             shared: bool = False) -> Side:
        """A side that runs a program and takes one figure, and "cpu_s" beside a rate or a median.

        Shared sides with the same command take their figures from the same runs.
        """
        key = (program, *map(str, arguments))
        runs = self._shared.setdefault(key, []) if shared else []
        turns = itertools.count()
        has_cpu = figure in ("rate", "p50")

        def measure() -> Sample:
            turn = next(turns)
            if turn >= len(runs):
                runs.append(self.run(program, *arguments))
            return Sample(runs[turn][figure], runs[turn].get("cpu_s") if has_cpu else None)

        return measure


def install_debian(package: str) -> None:
    """Installs a package if this user can do so without a password, or raises Missing."""
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    for arguments in (["update"], ["install", "-y", "--no-install-recommends", package]):
        command = [*sudo, "apt-get", "-qq", *arguments]
        if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
            raise Missing(f"install {package}")


@functools.cache
def need_zeromq() -> None:
    probe = [*os.environ.get("CC", "cc").split(), "-E", "-include", "zmq.h", "-xc", os.devnull]
    if subprocess.run(probe, capture_output=True).returncode:
        install_debian("libzmq3-dev")
