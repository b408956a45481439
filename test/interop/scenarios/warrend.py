"""warrend as a process: its data directory, its signals, and many connections."""

import resource
import stat

from client import bodies
from support import PATIENCE, expect

CONNECTIONS = 10_000


def a_second_one_cannot_share_the_directory(t):
    first = t.warrend("--data-dir", t.directory / "data")
    second = t.warrend("--data-dir", t.directory / "data", wait=False)
    assert second.wait() > 0, "it did not exit with a failure"
    assert str(t.directory / "data") in second.output(), "it did not name the directory"
    t.connect(first).channel().call("queue.declare", queue="still-working", durable=True)


def sigterm_keeps_what_is_durable_and_only_that(t):
    warrend = t.warrend()
    connection = t.connect(warrend)
    channel = connection.channel()
    channel.call("queue.declare", queue="durable", durable=True)
    channel.call("queue.declare", queue="transient")
    channel.call("queue.declare", queue="exclusive", durable=True, exclusive=True)
    channel.put("durable", "acked", "held", "unconfirmed", delivery_mode=2)
    channel.put("durable", "transient")
    channel.ack(channel.hold("durable", 2)[0].delivery_tag)
    channel.sync()
    expect(warrend.stop(), 0)
    assert "320 CONNECTION_FORCED" in connection.fate(), connection.fate()

    data = t.directory / "warren-data"
    expect([path for path in (data, *data.iterdir()) if stat.S_IMODE(path.stat().st_mode) & 0o077],
           [])
    warrend.start()
    connection = t.connect(warrend)
    expect(bodies(connection.channel().drain("durable")), ["held (redelivered)", "unconfirmed"])
    for queue in "transient", "exclusive":
        assert "404" in connection.channel().attempt("queue.declare", queue=queue, passive=True)


def ten_thousand_connections_need_no_more_threads(t):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    t.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    warrend = t.warrend("--ephemeral")
    channels = []
    for number in range(CONNECTIONS):
        channels.append(channel := t.connect(warrend).channel())
        queue = channel.call("queue.declare", exclusive=True).queue
        channel.call("queue.bind", queue=queue, exchange="amq.fanout")
        channel.consume(queue, no_ack=True)
        if number == 100:
            threads = warrend.status("Threads")
    channels[0].publish("amq.fanout", "", "to everyone")
    expect({channel.next().text for channel in channels}, {"to everyone"})
    # One more may be waiting to trim the heap.
    assert warrend.status("Threads") <= threads + 1 < 100, (threads, warrend.status("Threads"))
    expect(warrend.stop(), 0)
    assert "CONNECTION_FORCED" in channels[-1].connection.fate(PATIENCE)
