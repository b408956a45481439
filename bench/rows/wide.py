"""Every feature over AMQP, small and large, beside RabbitMQ."""

from collections.abc import Iterator

from harness import Bench, Row, Unit
from servers import Brokers

TITLE = "Every feature over AMQP"
ORDER = 3

# A name, a title, the generator's arguments, and the window that suits RabbitMQ if it needs one.
FEATURES = [
    ("headers-10", "Headers exchange, 10 bindings", "few-headers", 500),
    ("headers-2000", "Headers exchange, 2,000 bindings", "many-headers", 20),
    ("long-keys", "Topic keys of 30 words, 100 bindings", "long-keys", 500),
    ("hashes", "Topic keys of 16 words, 100 patterns with four #", "hashes", 100),
    ("chain", "A chain of 10 exchanges", "chain", 500),
    ("rebind", "A bind and an unbind for each 100 messages, among 1,000", "rebind", 500),
    ("properties", "Every property and 50 headers", "properties", 500),
    ("1m", "1 MiB bodies", "64k size=1048576 in_flight=4", None),
    ("16m", "16 MB bodies", "64k size=16000000 in_flight=2", None),
    ("prefetch-1", "Prefetch 1", "acked prefetch=1 in_flight=100", None),
    ("prefetch-10", "Prefetch 10", "acked prefetch=10 in_flight=100", None),
    ("get-1", "Get, one at a time", "get", None),
    ("get-100", "Get, 100 at a time", "get in_flight=100", None),
    ("scattered-acks", "Acks out of order, 100,000 outstanding", "scattered-acks count=1e5", None),
    ("requeue", "Requeue 50,000 at once, until all are back", "requeue count=5e4", None),
    ("expiry", "Expire 50,000 at once", "expiry count=5e4", None),
    ("dead-letter", "Reject 20,000 at once, until all are back", "dead-letter count=2e4", None),
    ("delay", "A stream that expires into its dead-letter queue", "delay", 2000),
    ("commit-1", "Transactions of one message", "commit", None),
    ("commit-1000", "Transactions of 1,000 messages", "commit commit_every=1000", 2000),
    ("commit-synced", "Transactions of one persistent message", "commit-synced", None),
    ("reply-to-1", "Direct reply-to, one call at a time", "reply-to", None),
    ("reply-to-100", "Direct reply-to, 100 calls at a time", "reply-to in_flight=100", None),
    ("consumers", "1,000 queues with a consumer each, 100 in flight",
     "acked queues=1000 in_flight=100", None),
    ("idle", "One stream beside 1,000 connections with idle consumers", "among-idle", 500),
    ("paged-16", "Drain a lazy queue of 50,000 of 16 B, each acked", "paged count=5e4", None),
    ("paged-4k", "Drain a lazy queue of 20,000 of 4 KiB, each acked",
     "paged count=2e4 size=4096", None),
    ("queue-churn", "Declare, bind, use and delete a queue", "queue-churn", None),
    ("durable-churn", "Declare, bind, use and delete a durable queue", "durable-churn", None),
    ("connection-churn", "Connect, open a channel and leave", "connection-churn", None),
]


def rows(bench: Bench) -> Iterator[Row]:
    side = Brokers(bench).side
    threads = 16 * bench.threads
    crowd = ("crowd", f"{threads} threads with two connections each, 10 in flight",
             f"crowd count={threads} in_flight=10", None)
    for name, title, arguments, window in [*FEATURES, crowd]:
        theirs = f"{arguments} in_flight={window}" if window else arguments
        yield Row(name, title, Unit.PER_SECOND, side(False, arguments), side(True, theirs),
                  "RabbitMQ", 2)

    for name, title, theirs in [
        ("c-publisher", "Publisher in C, consumer remote", "small in_flight=500"),
        ("c-consumer", "Publisher remote, consumer in C, each acked", "acked in_flight=1000"),
    ]:
        yield Row(name, title, Unit.PER_SECOND, side(False, name), side(True, theirs),
                  "RabbitMQ, both remote", 2)
