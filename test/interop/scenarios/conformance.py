"""The corpus of RabbitMQ's recorded behaviour, against each way of running warrend."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from support import BUILD, ROOT, run

MEMORY_LIMIT = 5 << 18  # Just over the largest message in the corpus.
EMPTY_QUEUES = 5000


def _start(t, *flags):
    t.require_warren()
    return t.warrend(*flags, http="--http" in run(BUILD / "warrend", "--help"))


def _check(warrend):
    http = ["--http-port", warrend.http_port] if warrend.http_port else []
    run(sys.executable, ROOT / "test" / "conformance" / "run", "--port", warrend.port, *http)


def _keep_at_the_bound(channel, finished):
    """Returns how many times it overfilled the memory."""
    rounds = 0
    while not finished.wait(0.02):
        channel.put("ballast", *[bytes(MEMORY_LIMIT // 8)] * 16)
        assert channel.call("queue.purge", queue="ballast").message_count == 16
        rounds += 1
    return rounds


def ephemeral(t):
    _check(_start(t, "--ephemeral"))


def with_a_data_directory(t):
    _check(_start(t, "--data-dir", t.directory / "data"))


def while_paging(t):
    """Only queues near the average size or above are paged, so empty ones bring that down."""
    warrend = _start(t, "--data-dir", t.directory / "data", "--memory-limit", MEMORY_LIMIT)
    channel, finished = t.connect(warrend).channel(), threading.Event()
    for name in "ballast", *range(EMPTY_QUEUES):
        channel.send("queue.declare", queue=str(name), no_wait=True)
    channel.sync()
    with ThreadPoolExecutor() as pool:
        pressure = pool.submit(_keep_at_the_bound, channel, finished)
        try:
            _check(warrend)
        finally:
            finished.set()
    assert pressure.result() >= 10, "memory was seldom at its bound"
