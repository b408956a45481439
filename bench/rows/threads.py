"""Threads in one process, beside ZeroMQ's inproc transport."""

from collections.abc import Iterator

from harness import Bench, Row, Sample, Side, Unit, need_zeromq

TITLE = "Between threads"
ORDER = 1


def rows(bench: Bench) -> Iterator[Row]:
    def sides(*arguments: str, figure: str = "rate", shared: bool = False) -> tuple[Side, Side]:
        warren, zeromq = (bench.side(program, *arguments, f"seconds={bench.seconds}",
                                     figure=figure, shared=shared)
                          for program in ("threads", "zeromq"))

        def peer() -> Sample:
            need_zeromq()
            return zeromq()

        return warren, peer

    many = bench.threads
    for name, title, arguments, target in [
        ("direct-16", "Direct exchange, 16 B", "direct size=16", 3),
        ("direct-256", "Direct exchange, 256 B", "direct size=256", 3),
        ("direct-1k", "Direct exchange, 1 KiB", "direct size=1024", 3),
        ("topic", "Topic, 10,000 wildcard bindings, keys never repeat", "topic", 2),
        ("fanout", "Fanout to 10 queues, 256 B, deliveries", "fanout size=256", 2),
        ("competing", f"{many} publishers, {many} competing consumers",
         f"direct threads={many}", 2),
        ("pairs", f"{many} pairs of threads, a queue each", f"pairs threads={many}", None),
        ("request", "Request and reply, one at a time", "request", 10),
    ]:
        yield Row(name, title, Unit.PER_SECOND, *sides(*arguments.split()), "ZeroMQ", target,
                  charted=True)

    yield Row("trickle", "CPU per message at 1,000 a second", Unit.SECONDS,
              *sides("direct", "rate=1000", figure="cpu_s"), "ZeroMQ", target=1 / 1.25)

    for rate in (10_000, 100_000):
        for percentile in ("p50", "p99", "p99.9"):
            yield Row(f"latency-{rate // 1000}k-{percentile}",
                      f"Latency at {rate:,} a second, {percentile}", Unit.SECONDS,
                      *sides("direct", f"rate={rate}", figure=percentile, shared=True), "ZeroMQ")
