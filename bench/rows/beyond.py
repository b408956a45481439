"""Mirrored storage beside a quorum queue, and a link beside a shovel."""

import contextlib
import functools
import json
import os
import secrets
import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from harness import Bench, Row, Sample, Side, Unit, install_debian
from servers import HOST, RabbitMQ, Server, Warrend, free_port, scratch_directory

TITLE = "Beyond one machine"
ORDER = 8
PATIENCE_S = 300
LINK_MESSAGES_PER_SECOND = 100_000  # Sizes the backlog that a run moves.


def api(port: int, method: str, path: str, body: object = None) -> Any:
    request = urllib.request.Request(
        f"http://{HOST}:{port}/api/{path}", method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q=", "Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.loads(response.read() or "null")


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.01)
    raise TimeoutError(f"timed out waiting for {what}")


def kept(bench: Bench, server: Server) -> Server:
    bench.cleanup.callback(server.close)
    return server


def start_warren_cluster(bench: Bench) -> Server:
    if not shutil.which("etcd"):
        install_debian("etcd-server")
    directory = bench.cleanup.enter_context(scratch_directory(bench))
    ports = [free_port(1) for _ in range(3)]
    peers = {f"m{port}": f"http://{HOST}:{port + 1}" for port in ports}
    for port, (name, peer) in zip(ports, peers.items()):
        member = bench.cleanup.enter_context(subprocess.Popen(
            ["etcd", "--name", name, "--listen-client-urls", f"http://{HOST}:{port}",
             "--advertise-client-urls", f"http://{HOST}:{port}", "--listen-peer-urls", peer,
             "--initial-advertise-peer-urls", peer,
             "--initial-cluster", ",".join(map("=".join, peers.items()))],
            cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        bench.cleanup.callback(member.kill)
    endpoints = ",".join(f"{HOST}:{port}" for port in ports)
    server = kept(bench, Warrend(bench, "--etcd", endpoints, "--cluster", "b", "--node", "a"))
    server.start()
    with socket.socket() as probe:
        wait_for(lambda: probe.connect_ex((HOST, server.port)) == 0, "an active broker")
    return server


def start_rabbitmq_cluster(bench: Bench) -> Server:
    nodes = [kept(bench, RabbitMQ()) for _ in range(3)]
    cookie = f"c{secrets.token_hex()}"
    for count, node in enumerate(nodes, 1):
        names = ",".join(f"ref{member.port}@localhost" for member in nodes[:count])
        arguments = f"-setcookie {cookie} -rabbit cluster_nodes {{[{names}],disc}}"
        with mock.patch.dict(os.environ, RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=arguments):
            node.start()
    port = nodes[0].port + 10000
    api(port, "PUT", "queues/%2F/probe", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    wait_for(lambda: len(api(port, "GET", "queues/%2F/probe").get("members", [])) == 3,
             "a queue with three replicas")
    return nodes[0]


def mirrored(bench: Bench, start: Callable[[Bench], Server]) -> Side:
    cluster = functools.cache(lambda: start(bench))
    return lambda: Sample(bench.run("amqp", "quorum", f"port={cluster().port}",
                                    f"seconds={3 * bench.seconds}")["rate"])


def start_warren_pair(bench: Bench) -> tuple[Server, int, Server]:
    """Gives the broker that runs the link, its HTTP port, and the broker at the far end."""
    port = free_port()
    near = kept(bench, Warrend(bench, "--http", f"{HOST}:{port}"))
    far = kept(bench, Warrend(bench))
    near.start()
    far.start()
    return near, port, far


def start_rabbitmq_pair(bench: Bench) -> tuple[Server, int, Server]:
    near, far = (kept(bench, RabbitMQ()) for _ in range(2))
    near.start()
    far.start()
    return near, near.port + 10000, far


def linked(bench: Bench, start: Callable[[Bench], tuple[Server, int, Server]]) -> Side:
    """Times a link that moves a backlog and deletes itself, then checks what arrived."""
    pair = functools.cache(lambda: start(bench))
    count = int(LINK_MESSAGES_PER_SECOND * bench.seconds)

    def measure() -> Sample:
        near, port, far = pair()
        bench.run("amqp", "fill", "size=256", f"count={count}", f"port={near.port}")
        queue, = (queue["name"] for queue in api(port, "GET", "queues"))
        began = time.monotonic()
        api(port, "PUT", "parameters/shovel/%2F/bench", {"value": {
            "src-uri": "amqp://", "src-queue": queue, "src-delete-after": count,
            "dest-uri": f"amqp://{HOST}:{far.port}", "dest-queue": queue,
            "dest-queue-args": {"x-queue-mode": "lazy"}}})
        wait_for(lambda: not api(port, "GET", "parameters/shovel"), "the link to finish")
        seconds = time.monotonic() - began
        bench.run("amqp", "drain", "size=256", f"count={count}", f"port={far.port}")
        api(port, "DELETE", f"queues/%2F/{queue}")
        return Sample(count / seconds)

    return measure


def rows(bench: Bench) -> Iterator[Row]:
    yield Row("mirrored", "Mirrored on three members, 256 B, 1,000 unconfirmed, consumer acking",
              Unit.PER_SECOND, mirrored(bench, start_warren_cluster),
              mirrored(bench, start_rabbitmq_cluster), "RabbitMQ quorum queue", 2)
    yield Row("link", "Link between two brokers, persistent 256 B", Unit.PER_SECOND,
              linked(bench, start_warren_pair), linked(bench, start_rabbitmq_pair),
              "RabbitMQ shovel", 5)
