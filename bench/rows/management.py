"""The management API with 10,000 durable queues, beside RabbitMQ."""

import base64
import functools
import itertools
import json
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection

from harness import RUN_TIMEOUT_S, Bench, Row, Sample, Unit
from servers import HOST, RabbitMQ, Server, Warrend, free_port

TITLE = "Management"
ORDER = 6

COUNT = 10_000
HEADERS = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
           "Content-Type": "application/json"}


def definitions(queues: int, exchanges: int, bindings: int) -> str:
    flags = {"durable": True, "auto_delete": False, "arguments": {}}
    return json.dumps({
        "queues": [{"name": f"q{i}", **flags} for i in range(queues)],
        "exchanges": [{"name": f"x{i}", "type": "topic", **flags} for i in range(exchanges)],
        "bindings": [{"source": f"x{i % exchanges}", "destination": f"q{i % queues}",
                      "destination_type": "queue", "routing_key": f"k{i}.#", "arguments": {}}
                     for i in range(bindings)]})


class Api:
    """A running broker, by way of its management API."""

    def __init__(self, bench: Bench, is_peer: bool) -> None:
        self._port = free_port()
        self.server: Server = (RabbitMQ() if is_peer
                               else Warrend(bench, "--http", f"{HOST}:{self._port}"))
        if is_peer:
            self._port = self.server.port + 10000
        bench.cleanup.callback(self.server.close)
        self.server.start()
        for _ in range(500):
            with suppress(ConnectionRefusedError):
                self.call("GET", "whoami")
                break
            time.sleep(0.02)

    def call(self, method: str, path: str, body: str | None = None) -> tuple[float, bytes]:
        """The seconds until the last byte of the answer, and the answer."""
        with closing(HTTPConnection(HOST, self._port, timeout=RUN_TIMEOUT_S)) as connection:
            start = time.perf_counter()
            connection.request(method, f"/api/{path}", body, HEADERS)
            response = connection.getresponse()
            answer = response.read()
            seconds = time.perf_counter() - start
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} gave {response.status}: {answer!r}")
        return seconds, answer


def check_count(found: int) -> None:
    if found != COUNT:
        raise RuntimeError(f"found {found} objects, not {COUNT}")


def rows(bench: Bench) -> Iterator[Row]:
    vhosts = (f"v{number}" for number in itertools.count())

    @functools.cache
    def running(is_peer: bool) -> Api:
        return Api(bench, is_peer)

    @functools.cache
    def filled(is_peer: bool) -> Api:
        running(is_peer).call("POST", "definitions/%2F", definitions(COUNT, 0, 0))
        return running(is_peer)

    def importing(is_peer: bool) -> Sample:
        api, vhost = running(is_peer), next(vhosts)
        api.call("PUT", f"vhosts/{vhost}", "{}")
        seconds, _ = api.call("POST", f"definitions/{vhost}", definitions(2000, 1000, 7000))
        exported = json.loads(api.call("GET", f"definitions/{vhost}")[1])
        check_count(sum(len(exported[kind]) for kind in ("queues", "exchanges", "bindings")))
        api.call("DELETE", f"vhosts/{vhost}")
        return Sample(seconds)

    def listing(is_peer: bool) -> Sample:
        seconds, answer = filled(is_peer).call("GET", "queues")
        check_count(len(json.loads(answer)))
        return Sample(seconds)

    for name, title, side in [
        ("import", "Import 10,000 definitions: queues, exchanges and bindings", importing),
        ("list", "List 10,000 queues", listing),
    ]:
        yield Row(name, title, Unit.SECONDS, functools.partial(side, False),
                  functools.partial(side, True), "RabbitMQ", 10)
