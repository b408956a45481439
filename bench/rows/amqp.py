"""One publishing and one consuming connection on loopback, beside RabbitMQ."""

from collections.abc import Iterator

from harness import Bench, Row, Unit
from servers import Brokers

TITLE = "Over AMQP"
ORDER = 2

# RabbitMQ is fastest when its queues stay short, so it gets the window that suits it best.
PEER_IN_FLIGHT = {"small": 500, "acked": 1000, "1k": 256, "fanout": 200, "topic": 1000}


def rows(bench: Bench) -> Iterator[Row]:
    side = Brokers(bench).side

    for name, title, target in [
        ("small", "16 B, no ack", 30),
        ("acked", "16 B, each acked, prefetch 1,000", 33),
        ("1k", "1 KiB, no ack", 20),
        ("64k", "64 KiB, no ack", 2),
        ("fanout", "Fanout to 10 queues, 16 B, deliveries", 40),
        ("topic", "Topic, 1,000 wildcard bindings, keys never repeat", 70),
        ("single", "One message in flight", 1.9),
        ("persistent", "Persistent 1 KiB, 1,000 unconfirmed, consumer acking", 12),
        ("queues", "Persistent 1 KiB to 1,000 queues in turn, no consumer", None),
        ("confirm", "Persistent 1 KiB, one confirm at a time", 3.4),
    ]:
        window = f" in_flight={PEER_IN_FLIGHT[name]}" if name in PEER_IN_FLIGHT else ""
        yield Row(name, title, Unit.PER_SECOND, side(False, name), side(True, name + window),
                  "RabbitMQ", target, charted=True)

    yield Row("64k-window", "64 KiB, each at its best window: 8 in flight, and RabbitMQ 128",
              Unit.PER_SECOND, side(False, "64k in_flight=8"),
              side(True, "64k in_flight=128"), "RabbitMQ", 2)

    yield Row("relay", "One message in flight, beside a bare relay that sleeps between messages",
              Unit.PER_SECOND, side(False, "single"),
              bench.side("amqp", "relay", f"seconds={bench.seconds}"), "bare relay")

    yield Row("bare", "One confirm at a time, beside a bare loopback-and-fdatasync loop",
              Unit.PER_SECOND, side(False, "confirm"),
              bench.side("amqp", "bare", f"seconds={bench.seconds}"), "bare loop", 0.8)

    for rate in (1000, 20_000):
        for percentile in ("p50", "p99", "p99.9"):
            yield Row(f"latency-{rate // 1000}k-{percentile}",
                      f"Latency at {rate:,} a second, {percentile}", Unit.SECONDS,
                      side(False, f"latency rate={rate}", figure=percentile),
                      side(True, f"latency rate={rate}", figure=percentile), "RabbitMQ")
