"""What warrend costs at rest, and with a backlog much larger than its memory."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness import Bench, Row, Sample, Side, Unit
from servers import RabbitMQ, Server, Warrend

TITLE = "warrend"
ORDER = 4
BACKLOG = 10_000_000
OVERFLOW = 6_000_000  # Half as much again as the memory bound holds.
CONNECTIONS = 5000

Figures = dict[str, float]


def time_start(bench: Bench, server: Server, *arguments: str) -> Figures:
    """Starts a server while the generator is knocking. "delay" is until the generator's "at"."""
    bench.make("bench/amqp")
    with ThreadPoolExecutor() as pool:
        knocking = pool.submit(bench.run, "amqp", *arguments, f"port={server.port}")
        time.sleep(0.05)
        started = time.clock_gettime(time.CLOCK_MONOTONIC)
        server.start()
        return {**knocking.result(), "delay": knocking.result()["at"] - started}


def at_rest(bench: Bench, server: Server) -> Figures:
    with closing(server):
        return {**time_start(bench, server, "handshake"), "resident": server.memory()}


def with_connections(bench: Bench) -> Sample:
    with closing(Warrend(bench)) as warrend:
        warrend.start()
        return Sample(bench.run("amqp", "idle", f"port={warrend.port}", f"pid={warrend.pid()}",
                                f"count={CONNECTIONS}")["resident"])


def with_backlog(bench: Bench) -> Figures:
    with closing(Warrend(bench)) as warrend:
        warrend.start()
        filling = bench.run("amqp", "fill", f"port={warrend.port}", f"count={BACKLOG}")
        figures = {"fill": filling["rate"], "resident": warrend.memory()}
        peak = warrend.memory("VmHWM")
        warrend.kill()
        return {**figures, **time_start(bench, warrend, "drain", f"count={BACKLOG}"),
                "peak": max(peak, warrend.memory("VmHWM"))}


def with_overflow(bench: Bench) -> Figures:
    with closing(Warrend(bench)) as warrend:
        warrend.start()
        filling = bench.run("amqp", "overflow", f"port={warrend.port}", f"count={OVERFLOW}")
        time.sleep(2.5)  # It gives memory back after a quiet second.
        return {"fill": filling["rate"], "peak": warrend.memory("VmHWM"), "after": warrend.memory()}


def sharing(experiment: Callable[[], Figures]) -> Callable[[str], Side]:
    """Makes sides that take their figures from the same runs of an experiment."""
    runs: list[Figures] = []

    def side(figure: str) -> Side:
        turns = itertools.count()

        def measure() -> Sample:
            turn = next(turns)
            if turn == len(runs):
                runs.append(experiment())
            return Sample(runs[turn][figure])

        return measure

    return side


def rows(bench: Bench) -> Iterator[Row]:
    warren = sharing(lambda: at_rest(bench, Warrend(bench)))
    peer = sharing(lambda: at_rest(bench, RabbitMQ()))
    yield Row("start", "Start to first AMQP handshake, empty", Unit.SECONDS,
              warren("delay"), peer("delay"), "RabbitMQ", limit=0.01)
    yield Row("idle", "Resident when idle", Unit.BYTES,
              warren("resident"), peer("resident"), "RabbitMQ", limit=3e6)
    yield Row("connection", "Resident per idle connection with one channel", Unit.BYTES,
              lambda: with_connections(bench), limit=8000)

    backlog = sharing(lambda: with_backlog(bench))
    yield Row("lazy-fill", "Filling a lazy queue with 10 million messages of 16 B",
              Unit.PER_SECOND, backlog("fill"))
    yield Row("lazy-resident", "Resident with that backlog", Unit.BYTES, backlog("resident"),
              limit=12e6)
    yield Row("lazy-restart", "Restart after kill -9, to first delivery", Unit.SECONDS,
              backlog("delay"), limit=1)
    yield Row("lazy-drain", "Draining it, each acked", Unit.PER_SECOND, backlog("rate"))
    yield Row("lazy-peak", "Most resident during all of that", Unit.BYTES, backlog("peak"))

    overflow = sharing(lambda: with_overflow(bench))
    yield Row("overflow-fill", "Filling a plain queue past the bound: 6 million of 16 B",
              Unit.PER_SECOND, overflow("fill"))
    yield Row("overflow-peak", "Most resident then, under a bound of 268 MB", Unit.BYTES,
              overflow("peak"))
    yield Row("overflow-after", "Resident once it is drained", Unit.BYTES, overflow("after"))
