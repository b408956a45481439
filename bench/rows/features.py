"""What each feature costs through the C API, with the plain path as the peer."""

from collections.abc import Iterator
from functools import partial

from harness import Bench, Row, Sample, Unit
from servers import scratch_directory

TITLE = "Features, from C"
ORDER = 2

# On one thread: each case of the program, what it does with its count, and the counts to try.
CASES = [
    ("plain", "Bodies of {} B", [1 << 20]),
    ("properties", "Every property and {} headers, encoded and decoded", [2, 100]),
    ("headers-all", "Headers exchange, {} bindings that want all of three", [10, 10_000]),
    ("headers-any", "Headers exchange, {} bindings that want any of three", [10, 10_000]),
    ("long-keys", "Topic keys of 42 words, {} bindings", [10_000]),
    ("hashes", "Topic keys of 22 words, {} patterns with five `#` each", [10, 10_000]),
    ("chain", "A chain of {} topic exchanges, keys never repeat", [2, 20]),
    ("exchanges", "One channel publishing to {} exchanges in turn", [1000]),
    ("rebind", "A bind or an unbind for every {} published", [1, 100]),
    ("fanout", "Fanout to {} queues, deliveries", [10_000]),
    ("transactions", "Publishes and acks in transactions of {}", [1, 1000]),
    ("priorities", "{} priorities", [255]),
    ("expiry", "{} expire at once and are dead-lettered", [100_000]),
    ("reject", "{} are rejected at once and dead-lettered", [100_000]),
    ("requeue", "{} are requeued at once and delivered again", [100_000]),
    ("paged", "{} go to disk in a lazy queue, and are drained", [500_000]),
    ("queue-churn", "A queue, binding and consumer for each message; policies: {}", [1, 1000]),
    ("connection-churn", "A connection and consumer for each message; vhosts: {}", [1, 1000]),
    ("channel-churn", "A channel for each message, {} to a connection", [2000]),
    ("prefetch", "Prefetch {}", [1]),
    ("get", "Get, in turn from queues: {}", [1, 1000]),
    ("batches", "Publishing and receiving in batches of {}", [100]),
    ("callbacks", "Callbacks; consumers of the queue: {}", [1, 10_000]),
    ("descriptor", "Polling the descriptor, bursts of {}", [1, 100]),
    ("trickle", "One message at a time to {} callback consumers of a queue", [10_000]),
    ("idle", "One message at a time to {} consumers with a queue each", [1000]),
    ("scattered-acks", "Acks in random order, {} outstanding", [100_000]),
    ("timeouts", "{} consumers of a channel time out, with 4 deliveries each", [10_000]),
    ("closing", "{} consumers of a channel close, with 4 set aside for each", [10_000]),
    ("replies", "Direct reply-to, {} in flight, round trips", [1, 100]),
]

# These are too unlike a small message to be compared with one.
PEERLESS = {"plain", "queue-churn", "connection-churn"}

# Between threads: the row, its title, and the arguments of the program for each side.
THREADED = [
    ("ttl", "Two threads, a time to live of a minute", ["ttl"], ["direct"]),
    ("short-ttl", "Two threads, a time to live of 5 s", ["short-ttl"], ["direct"]),
    ("limit", "Two threads, a length limit", ["limit"], ["direct"]),
    ("priority", "Two threads, four priorities; the plain queue gets the same messages",
     ["priority"], ["unprioritised"]),
    ("crowd", "32 publishing and 32 consuming threads on one queue", ["direct", "threads=32"],
     ["direct"]),
]


def rows(bench: Bench) -> Iterator[Row]:
    seconds = bench.seconds / 2  # One thread's figures are steadier.

    def measure(case: str, count: int) -> Sample:
        bench.make("bench/features")
        with scratch_directory(bench) as directory:
            return bench.side("features", case, count, seconds, directory)()

    for case, title, counts in CASES:
        for count in counts:
            small = bench.side("features", "plain", 16, seconds, shared=True)
            yield Row(f"{case}-{count}", title.format(f"{count:,}"), Unit.PER_SECOND,
                      partial(measure, case, count), None if case in PEERLESS else small, "plain")

    for name, title, feature, plain in THREADED:
        duration = f"seconds={bench.seconds}"
        yield Row(name, title, Unit.PER_SECOND, bench.side("threads", *feature, duration),
                  bench.side("threads", *plain, duration, shared=True), "plain", target=0.5)
