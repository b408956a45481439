"""How long one heavy client or bulk operation keeps a quiet client waiting."""

import contextlib
from collections.abc import Iterator
from functools import partial

from harness import Bench, Row, Sample, Unit
from servers import Warrend

TITLE = "A quiet client's worst round trip"
ORDER = 4

LIMIT_S = 0.020

# A name, what the quiet client is beside, and the generator's arguments.
NEIGHBOURS = [
    ("stream", "a stream of 16 B, each acked", "acked"),
    ("16m", "a stream of 16 MB bodies", "64k size=16000000 in_flight=2"),
    ("persistent", "a stream of persistent 1 KiB", "persistent"),
    ("fanout", "a fanout to 500 queues", "fanout queues=500 in_flight=2000"),
    ("headers", "a headers exchange with 2,000 bindings", "many-headers"),
    ("commit", "transactions of 100,000 messages", "commit commit_every=1e5 in_flight=2e5"),
    ("churn", "durable queues that come and go", "durable-churn"),
    ("overflow", "a backlog of twice the memory bound", "overflow count=131072 size=4096"),
    ("ack", "one ack of a million deliveries", "ack-all count=1e6"),
    ("requeue", "one nack that requeues a million", "requeue count=1e6"),
    ("dead-letter", "one nack that dead-letters a million", "dead-letter count=1e6"),
    ("expiry", "a million that expire at once", "expiry count=1e6"),
    ("close", "the close of a channel that holds a million, persistent", "close count=1e6"),
    ("purge", "a purge of a million, persistent", "purge count=1e6"),
    ("delete", "the deletion of a queue of a million, persistent", "delete count=1e6"),
]


def rows(bench: Bench) -> Iterator[Row]:
    def worst_beside(arguments: str) -> Sample:
        # A broker for each run, so that none pays for tidying up after another.
        with contextlib.closing(Warrend(bench)) as server:
            server.start()
            return Sample(bench.run("amqp", *arguments.split(), f"port={server.port}",
                                    f"seconds={bench.seconds}", "quiet=1")["worst"])

    for name, neighbour, arguments in NEIGHBOURS:
        yield Row(name, f"Beside {neighbour}", Unit.SECONDS, partial(worst_beside, arguments),
                  limit=LIMIT_S)
