"""The corpus of RabbitMQ's recorded behaviour, against each way of running warrend."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import Case
from support import PATIENCE, ROOT, run, wait_for

MEMORY_LIMIT = 5 << 18  # Just over the largest message in the corpus.
BALLAST_QUEUES = 5000


def _start(t, *flags):
    return t.warrend(*flags, http=True)


def _check(warrend):
    run(sys.executable, ROOT / "test" / "conformance" / "run", "--port", warrend.port,
        "--http-port", warrend.http_port)


def _await_paging_of_a_small_queue(warrend):
    case = Case(warrend.port, warrend.http_port, PATIENCE)
    path = f"queues/%2F/{case.filled('abc')}"
    wait_for(lambda: case.http("GET", path).body["messages_paged_out"], "three messages to page")
    case.clean_up()


def _keep_at_the_bound(channel, finished):
    while not finished.wait(0.02):
        for name in range(BALLAST_QUEUES):
            channel.put(str(name), bytes(MEMORY_LIMIT // BALLAST_QUEUES))
        channel.sync()


def ephemeral(t):
    _check(_start(t, "--ephemeral"))


def with_a_data_directory(t):
    _check(_start(t, "--data-dir", t.directory / "data"))


def while_paging(t):
    """The largest queues are paged first, so the ballast is spread over many tiny ones."""
    warrend = _start(t, "--data-dir", t.directory / "data", "--memory-limit", MEMORY_LIMIT)
    channel, finished = t.connect(warrend).channel(), threading.Event()
    for name in range(BALLAST_QUEUES):
        channel.send("queue.declare", queue=str(name), no_wait=True)
    channel.sync()
    with ThreadPoolExecutor() as pool:
        pressure = pool.submit(_keep_at_the_bound, channel, finished)
        try:
            _await_paging_of_a_small_queue(warrend)
            _check(warrend)
        finally:
            finished.set()
    pressure.result()
