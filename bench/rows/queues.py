"""What a queue's features cost, with a plain queue as the peer."""

from collections.abc import Iterator

from harness import Bench, Row, Unit

TITLE = "Queue features"
ORDER = 2


def rows(bench: Bench) -> Iterator[Row]:
    seconds = f"seconds={bench.seconds}"
    for name, title in [("ttl", "A time to live, 16 B"),
                        ("priority", "Four priorities in turn, 16 B"),
                        ("limit", "A length limit, 16 B")]:
        yield Row(name, title, Unit.PER_SECOND, bench.side("threads", name, seconds),
                  bench.side("threads", "direct", seconds), "plain", target=0.5)
