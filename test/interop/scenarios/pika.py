"""pika, the Python client of RabbitMQ's tutorials."""

import datetime
import decimal
import random
import time

import pika
from pika import exceptions

from support import PATIENCE, expect, wait_for

DEBIAN = ["python3-pika"]

PERSISTENT = pika.BasicProperties(delivery_mode=2)


def _connect(t, broker, options=""):
    connection = pika.BlockingConnection(pika.URLParameters(f"{broker.url}%2F?{options}"))
    t.callback(_close, connection)
    return connection


def _close(connection):
    try:
        connection.close()
    except exceptions.AMQPError:
        pass  # The case has closed it, or has stopped the broker.


def _queue(channel, **arguments):
    return channel.queue_declare("", exclusive=True, arguments=arguments).method.queue


def _collect(channel, queue, **options):
    """Starts a consumer, and returns the list that its (method, properties, body) go to."""
    got = []
    channel.basic_consume(queue, lambda _, *delivery: got.append(delivery), **options)
    return got


def _pump(condition, what, *connections):
    def turn():
        for connection in connections:
            connection.process_data_events(0)
        return condition()
    wait_for(turn, what)


def _refusal(kind, action, *arguments, **options):
    try:
        action(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} from {action.__name__}")


def confirms_and_returns(t):
    channel = _connect(t, t.broker()).channel()
    channel.confirm_delivery()
    queue = _queue(channel, **{"x-max-length": 1, "x-overflow": "reject-publish"})
    channel.basic_publish("", queue, b"fits", PERSISTENT, mandatory=True)
    _refusal(exceptions.NackError, channel.basic_publish, "", queue, b"does not fit")
    error = _refusal(exceptions.UnroutableError, channel.basic_publish,
                     "amq.direct", t.name("nowhere"), b"lost", mandatory=True)
    expect([(m.method.reply_code, m.method.reply_text, m.body) for m in error.messages],
           [(312, "NO_ROUTE", b"lost")])
    expect(channel.basic_get(queue, auto_ack=True)[2], b"fits")


def prefetch_spares_a_busy_worker(t):
    broker = t.broker()
    connections = _connect(t, broker), _connect(t, broker)
    busy, free = (connection.channel() for connection in connections)
    queue = free.queue_declare(t.name("work"), durable=True).method.queue
    for channel in busy, free:
        channel.basic_qos(prefetch_count=2)
    held = _collect(busy, queue)
    for number in range(200):
        free.basic_publish("", queue, b"%d" % number, PERSISTENT)
    _pump(lambda: len(held) == 2, "the busy worker's share", *connections)
    done = []

    def work(channel, method, _, body):
        done.append((int(body), method.redelivered))
        channel.basic_ack(method.delivery_tag)

    free.basic_consume(queue, work)
    _pump(lambda: len(done) == 198, "the rest", *connections)
    connections[0].close()
    _pump(lambda: len(done) == 200, "the busy worker's share again", connections[1])
    expect(done, [(number, False) for number in range(2, 200)] + [(0, True), (1, True)])
    expect(free.queue_delete(queue).method.message_count, 0)


def transactions(t):
    channel = _connect(t, t.broker()).channel()
    source, target = _queue(channel), _queue(channel)
    channel.basic_publish("", source, b"order", PERSISTENT)
    method, _, body = wait_for(lambda: (got := channel.basic_get(source))[0] and got, "the order")
    channel.tx_select()
    for end in channel.tx_rollback, channel.tx_commit:
        channel.basic_ack(method.delivery_tag)
        channel.basic_publish("", target, body + b" " + end.__name__.encode(), PERSISTENT)
        end()
    channel.basic_recover(requeue=True)
    expect([channel.basic_get(queue, auto_ack=True)[2] for queue in (source, target, target)],
           [None, b"order tx_commit", None])


def properties_and_large_bodies(t):
    channel = _connect(t, t.broker(), "frame_max=8192").channel()
    queue = _queue(channel)
    sent = pika.BasicProperties(
        content_type="application/json", content_encoding="gzip", delivery_mode=2, priority=0,
        correlation_id="c", reply_to="", expiration="60000", message_id="m", timestamp=1,
        type="tÿpe", user_id="guest", app_id="a", cluster_id="k",
        headers={"text": "žluť", "bytes": b"\0\xff", "flag": False, "none": None, "small": -1,
                 "large": 1 << 40, "price": decimal.Decimal("12.34"), "list": [1, "two", [3]],
                 "when": datetime.datetime(2020, 2, 29), "table": {"inner": {}}})
    for size in 0, 1, 8184, 8185, 5_000_000:
        body = random.Random(size).randbytes(size)
        channel.basic_publish("", queue, body, sent)
        _, properties, got = next(channel.consume(queue, True, inactivity_timeout=PATIENCE))
        expect(vars(properties), vars(sent))
        assert got == body, f"a body of {size} bytes changed"


def direct_reply_to(t):
    broker = t.broker()
    connections = _connect(t, broker), _connect(t, broker)
    server, client = (connection.channel() for connection in connections)
    queue = _queue(server)

    def serve(channel, _, properties, body):
        channel.basic_publish("", properties.reply_to, body.upper(),
                              pika.BasicProperties(correlation_id=properties.correlation_id))

    server.basic_consume(queue, serve, auto_ack=True)
    replies = _collect(client, "amq.rabbitmq.reply-to", auto_ack=True)
    for word in "one", "two":
        client.basic_publish("", queue, word, pika.BasicProperties(
            reply_to="amq.rabbitmq.reply-to", correlation_id=word))
    _pump(lambda: len(replies) == 2, "the replies", *connections)
    expect([(p.correlation_id, body) for _, p, body in replies], [("one", b"ONE"), ("two", b"TWO")])


def retry_through_a_dead_letter_exchange(t):
    channel = _connect(t, t.broker()).channel()
    work, rest = t.name("work"), t.name("rest")
    for queue, target, extra in (work, rest, {}), (rest, work, {"x-message-ttl": 20}):
        channel.queue_declare(queue, exclusive=True, arguments={
            "x-dead-letter-exchange": "", "x-dead-letter-routing-key": target, **extra})
    channel.basic_publish("", work, b"job")
    deliveries = channel.consume(work, inactivity_timeout=PATIENCE)
    for _ in range(3):
        channel.basic_reject(next(deliveries)[0].delivery_tag, requeue=False)
    deaths = next(deliveries)[1].headers["x-death"]
    expect([(death["queue"], death["reason"], death["count"]) for death in deaths],
           [(rest, "expired", 3), (work, "rejected", 3)])


def errors_become_the_right_exceptions(t):
    broker = t.broker()
    connection = _connect(t, broker)
    queue = connection.channel().queue_declare(t.name("q"), durable=True).method.queue
    error = _refusal(exceptions.ChannelClosedByBroker, connection.channel().queue_declare, queue)
    assert error.reply_code == 406 and "inequivalent arg 'durable'" in error.reply_text, error
    connection.channel().queue_delete(queue)
    for url, kind, phrase in (
            (broker.url.replace(":guest", ":wrong"), exceptions.ProbableAuthenticationError, "403"),
            (broker.url + "missing", exceptions.ProbableAccessDeniedError, "530")):
        error = _refusal(kind, pika.BlockingConnection, pika.URLParameters(url))
        assert phrase in str(error), error


def a_deleted_queue_cancels_its_consumer(t):
    connection = _connect(t, t.broker())
    channel, cancels = connection.channel(), []
    queue = _queue(channel)
    channel.add_on_cancel_callback(lambda frame: cancels.append(frame.method.consumer_tag))
    _collect(channel, queue, consumer_tag="worker")
    connection.channel().queue_delete(queue)
    _pump(lambda: cancels == ["worker"], "the cancellation", connection)


def heartbeats_keep_the_idle_and_drop_the_frozen(t):
    broker = t.broker()
    idle, frozen = _connect(t, broker, "heartbeat=1"), _connect(t, broker, "heartbeat=1")
    channel, stuck = idle.channel(), frozen.channel()
    queue = channel.queue_declare(t.name("q"), durable=True).method.queue
    channel.basic_publish("", queue, b"job")
    wait_for(lambda: stuck.basic_get(queue)[0], "the job")
    start = time.monotonic()
    again = _collect(channel, queue)
    _pump(lambda: again, "the frozen client's job", idle)
    assert again[0][0].redelivered and time.monotonic() - start > 1
    channel.queue_delete(queue)


def blocked_notices(t):
    broker = t.cramped_broker()
    publisher, consumer = _connect(t, broker), _connect(t, broker)
    notices = []
    publisher.add_on_connection_blocked_callback(lambda *_: notices.append("blocked"))
    publisher.add_on_connection_unblocked_callback(lambda *_: notices.append("unblocked"))
    queue = consumer.channel().queue_declare("q").method.queue
    channel, sent = publisher.channel(), 0
    while not notices:
        assert sent < 1000, "never blocked"
        channel.basic_publish("", queue, bytes(16384))
        sent += 1
        publisher.process_data_events(0.002)
    got = _collect(consumer.channel(), queue, auto_ack=True)
    _pump(lambda: len(got) == sent and notices[-1] == "unblocked", "relief", publisher, consumer)
    expect(notices[:2], ["blocked", "unblocked"])


def a_worker_gets_through_a_backlog_past_the_bound(t):
    """As in the tutorials: no prefetch, and each result is confirmed before its job is acked."""
    jobs = 600
    warrend = t.warrend("--data-dir", t.directory / "data", "--memory-limit", 16 << 20)
    connection = _connect(t, warrend, f"blocked_connection_timeout={PATIENCE}")
    channel, done = connection.channel(), []
    for queue in ("jobs", "results"):
        channel.queue_declare(queue, durable=True)
    channel.confirm_delivery()
    for number in range(jobs):
        channel.basic_publish("", "jobs", b"%100000d" % number, PERSISTENT)

    def work(_, delivery, properties, body):
        channel.basic_publish("", "results", body.strip(), PERSISTENT)
        channel.basic_ack(delivery.delivery_tag)
        done.append(body.strip())

    channel.basic_consume("jobs", work)
    _pump(lambda: len(done) == jobs, "the worker to finish", connection)
    connection.close()

    warrend.stop()
    warrend.start()
    connection = _connect(t, warrend)
    channel = connection.channel()
    expect(channel.queue_declare("jobs", passive=True).method.message_count, 0)
    results = _collect(channel, "results", auto_ack=True)
    _pump(lambda: len(results) >= jobs, "the results", connection)
    expect([int(body) for *_, body in results], list(range(jobs)))


def shutdown_tells_the_client(t):
    warrend = t.warrend("--ephemeral")
    connection = _connect(t, warrend)
    connection.channel()
    warrend.child.terminate()
    error = _refusal(exceptions.ConnectionClosedByBroker, connection.sleep, PATIENCE)
    assert error.reply_code == 320 and error.reply_text.startswith("CONNECTION_FORCED"), error
    expect(warrend.stop(), 0)
