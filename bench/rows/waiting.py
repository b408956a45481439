"""Processor time at offered rates, where most of it goes on waiting for the next message."""

import functools
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import Bench, Row, Sample, Side, Unit, install_debian, need_zeromq
from servers import HOST, Brokers, free_port

TITLE = "CPU per message at an offered rate"
ORDER = 3


@functools.cache
def need_moodycamel() -> None:
    if not Path("/usr/include/concurrentqueue").is_dir():
        install_debian("libconcurrentqueue-dev")
    if not shutil.which("g++"):
        install_debian("g++")


def consumer_rows(bench: Bench) -> Iterator[Row]:
    def side(program: str, rate: int) -> Side:
        measure = bench.side(program, "direct", "size=256", f"rate={rate}",
                             f"seconds={bench.seconds}", figure="consumer_cpu_s", shared=True)

        def install_and_measure() -> Sample:
            if program == "zeromq":
                need_zeromq()
            elif program == "moodycamel":
                need_moodycamel()
            return measure()

        return install_and_measure

    for rate in (1000, 25_000, 100_000, 200_000):
        title = f"A consuming thread, 256 B at {rate:,} a second"
        yield Row(f"consumer-{rate // 1000}k", title, Unit.SECONDS, side("threads", rate),
                  side("zeromq", rate), "ZeroMQ", target=1 / 1.25)
        yield Row(f"moodycamel-{rate // 1000}k", title, Unit.SECONDS,
                  side("threads", rate), side("moodycamel", rate), "moodycamel")


def broker_rows(bench: Bench) -> Iterator[Row]:
    @functools.cache
    def running_nats() -> tuple[int, int]:
        if not Path("/usr/sbin/nats-server").exists():
            install_debian("nats-server")
        port = free_port()
        server = bench.cleanup.enter_context(subprocess.Popen(
            ["/usr/sbin/nats-server", "--addr", HOST, "--port", str(port)],
            stderr=subprocess.DEVNULL))
        bench.cleanup.callback(server.kill)
        return port, server.pid

    def nats(rate: int) -> Sample:
        return Sample(bench.run("nats", *running_nats(), rate, bench.seconds)["cpu_s"])

    side = Brokers(bench).side
    for rate in (2000, 25_000, 100_000):
        yield Row(f"broker-{rate // 1000}k", f"The broker, 256 B, no ack, at {rate:,} a second",
                  Unit.SECONDS, side(False, f"latency size=256 rate={rate}", figure="cpu_s"),
                  functools.partial(nats, rate), "NATS", target=1)


def rows(bench: Bench) -> Iterator[Row]:
    yield from consumer_rows(bench)
    yield from broker_rows(bench)
