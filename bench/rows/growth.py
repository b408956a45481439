"""The time that one operation takes among many objects, with fewer of them as the peer."""

from collections.abc import Iterator

from harness import Bench, Row, Unit

TITLE = "Growth"
ORDER = 4

# For each case of the program: the larger count, what is counted, and the operations.
CASES = {
    "queues": (100_000, "queues", ["declare", "use", "delete"]),
    "bindings": (100_000, "direct bindings", ["bind", "match", "unbind"]),
    "topics": (100_000, "topic bindings", ["bind", "match", "unbind"]),
    "consumers": (100_000, "consumers of a queue", ["open", "deliver", "close"]),
    "connections": (100_000, "connections", ["open", "publish", "close"]),
    "backlog": (1_000_000, "queued messages", ["publish", "consume"]),
    "unacked": (100_000, "unacknowledged messages", ["requeue", "ack"]),
    "delays": (1_000_000, "pending delays", ["publish", "deliver"]),
}


def rows(bench: Bench) -> Iterator[Row]:
    def compare(name: str, case: str, operation: str, many: int, few: int, target: float) -> Row:
        large, small = (bench.side("growth", case, count, figure=operation, shared=True)
                        for count in (many, few))
        return Row(name, f"{many:,} {CASES[case][1]}: {operation}", Unit.SECONDS, large, small,
                   f"at {few:,}", target)

    for case, (count, _, operations) in CASES.items():
        for operation in operations:
            yield compare(f"{case}-{operation}", case, operation, count, count // 10, 1 / 2)

    yield Row("million-bind", "1,000,000 topic bindings: bind (2 s for all)", Unit.SECONDS,
              bench.side("growth", "topics", 1_000_000, figure="fresh", shared=True), limit=2e-6)
    yield compare("million-match", "topics", "match", 1_000_000, 1000, 1 / 3)
