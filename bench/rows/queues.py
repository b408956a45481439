"""What a queue's features cost, with a plain queue as the peer."""

from collections.abc import Iterator

from harness import Bench, Row, Unit

TITLE = "Queue features"
ORDER = 2


def rows(bench: Bench) -> Iterator[Row]:
    seconds = f"seconds={bench.seconds}"
    for name, title, plain in [
            ("ttl", "A time to live of a minute, 16 B", "direct"),
            ("short-ttl", "A time to live of 5 s, 16 B", "direct"),
            ("priority", "Four priorities in turn, 16 B; the plain queue gets the same messages",
             "unprioritised"),
            ("limit", "A length limit, 16 B", "direct")]:
        yield Row(name, title, Unit.PER_SECOND, bench.side("threads", name, seconds),
                  bench.side("threads", plain, seconds), "plain", target=0.5)
