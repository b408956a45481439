"""Links, set over HTTP, lose nothing while either broker is restarted."""

import json

from checker import Load, api, connect
from support import HOST, expect, free_port, slow, wait_for

DEBIAN = ["python3-pika"]


def _link(warrend, name, **value):
    api(warrend, "PUT", f"parameters/shovel/%2F/{name}",
        {"value": {key.replace("_", "-"): item for key, item in value.items()}})


def _states(warrend):
    return {link["name"]: link["state"] for link in api(warrend, "GET", "shovels")}


def _there_and_back(t, peer, restart_peer):
    """Messages go from warrend to the peer through one link, and return through another."""
    warrend = t.warrend("--data-dir", t.directory / "near", http=True)
    uris = [f"amqp://guest:guest@{HOST}:{free_port()}", peer.url]  # The first never answers.
    _link(warrend, "out", src_uri="amqp://", src_queue="outbox", dest_uri=uris, dest_queue="far",
          dest_queue_args={"x-queue-type": "quorum"}, dest_add_forward_headers=True)
    wait_for(lambda: _states(warrend) == {"out": "running"}, "the first link")
    _link(warrend, "in", src_uri=uris, src_queue="far", dest_uri="amqp://", dest_queue="inbox")
    wait_for(lambda: _states(warrend) == {"out": "running", "in": "running"}, "both links")
    assert "guest:" not in json.dumps(api(warrend, "GET", "shovels"))

    load = Load(t)
    load.publish([warrend], "outbox")
    load.consume([warrend], "inbox")

    def await_arrivals():
        goal = max(load.confirmed, default=0) + 300
        wait_for(lambda: max(load.received, default=0) > goal, "messages to come back", 90)

    await_arrivals()
    restart_peer(load)
    await_arrivals()
    warrend.kill()
    warrend.start()
    await_arrivals()
    load.stop_publishing()
    load.check()
    assert "guest:" not in warrend.output()


def to_and_from_another_warren(t):
    peer = t.warrend("--data-dir", t.directory / "far")

    def restart(load):
        peer.kill()
        load.await_confirms()
        peer.start()

    _there_and_back(t, peer, restart)


@slow
def to_and_from_rabbitmq(t):
    t.require_warren()
    peer = t.rabbitmq()

    def restart(load):
        peer.control("stop")
        load.await_confirms()
        peer.control("start")

    _there_and_back(t, peer, restart)


def moves_a_backlog_once_and_deletes_itself(t):
    warrend = t.warrend("--ephemeral", http=True)
    peer = t.warrend("--ephemeral")
    with connect(peer) as connection:
        channel = connection.channel()
        channel.queue_declare("old")
        channel.confirm_delivery()
        for number in range(50):
            channel.basic_publish("", "old", b"%d" % number)
    _link(warrend, "move", src_uri=peer.url, src_queue="old", dest_uri="amqp://", dest_queue="new",
          src_delete_after="queue-length")
    wait_for(lambda: not api(warrend, "GET", "parameters/shovel"), "the link to finish")
    with connect(warrend) as connection:
        channel = connection.channel()
        expect([channel.basic_get("new")[2] for _ in range(51)],
               [b"%d" % number for number in range(50)] + [None])
