"""Persistent publishing through the C API, to files."""

from collections.abc import Iterator

from harness import Bench, Row, Sample, Unit
from servers import scratch_directory

TITLE = "Persistent, from C"
ORDER = 2


def rows(bench: Bench) -> Iterator[Row]:
    def publish(unconfirmed: int) -> Sample:
        bench.make("bench/persistent")
        with scratch_directory(bench) as directory:
            return bench.side("persistent", directory, unconfirmed, bench.seconds)()

    yield Row("waiting", "1 KiB, each publish waits for its sync", Unit.PER_SECOND,
              lambda: publish(1))
    yield Row("pipelined", "1 KiB, 1,000 unconfirmed, consumer acking", Unit.PER_SECOND,
              lambda: publish(1000))
