"""Less travelled paths, and features in combination."""

from client import Channel, bodies, outcome
from harness import Case
from wire import Typed


def redeclare_with_an_unknown_argument(t: Case):
    """Arguments that the broker does not know take no part in equivalence."""
    q, x = t.queue("q", {"x-custom": 1, "owner": "a"}), t.exchange("x", "direct", {"owner": "a"})
    return [t.attempt("queue.declare", queue=q, arguments={"x-custom": 2}),
            t.attempt("exchange.declare", exchange=x, type="direct", arguments={"owner": "b"})]


def arguments_of_every_integer_width(t: Case):
    """A limit may have any integer type, and equals itself in any other."""
    q = t.queue("q", {"x-max-length": 5, "x-message-ttl": 100})
    return {tag: t.attempt("queue.declare", queue=q, arguments={
        "x-max-length": Typed(tag, 5), "x-message-ttl": Typed(tag, 100)}) for tag in "bBsuil"}


def longest_names(t: Case):
    """Names and keys may have 255 bytes."""
    q, x = (label * (255 - len(t.prefix)) for label in "qx")
    q, x, key = t.queue(q, durable=True), t.exchange(x, "topic", durable=True), "k." * 127 + "k"
    t.bind(q, x, key)
    t.ch.consume(q, "c" * 255)
    t.ch.publish(x, key, delivery_mode=2)
    message = t.ch.next()
    return [len(message.exchange), len(message.routing_key), len(message.consumer_tag)]


def keys_may_hold_any_byte(t: Case):
    """A routing key with a zero byte, or one that is not UTF-8, is matched whole."""
    x = t.exchange()
    q = t.bound("q", x, "a\0b")
    for key in "a", "a\0b", "a\0c", "é":
        t.ch.publish(x, key, "m")
    return [message.routing_key for message in t.ch.drain(q, 1)]


def zero_bytes_in_names(t: Case):
    """A name does not end at a zero byte."""
    q = t.queue()
    t.ch.put(q + "\0more", "m")
    return [t.attempt("queue.declare", queue=q + "\0more", passive=True) == "ok",
            t.attempt("basic.get", queue=q + "\0more") == "ok",
            t.attempt("basic.publish", exchange="amq.direct\0more"), t.ch.contents(q)]


def large_headers(t: Case):
    """Headers may fill most of a frame, and survive dead-lettering."""
    q, dead = t.with_dead_letters(durable=True)
    t.ch.put(q, "m", headers={"big": "x" * 120_000}, delivery_mode=2)
    t.ch.reject(t.ch.fetch(q).delivery_tag, requeue=False)
    return len(t.ch.fetch(dead).headers["big"])


def settle_after_the_queue_is_deleted(t: Case):
    """A delivery can be settled after its queue has gone, and does not enter a namesake."""
    q = t.filled("abc")
    held = t.ch.hold(q, 3)
    t.ch.call("queue.delete", queue=q)
    t.queue()
    t.ch.ack(held[0].delivery_tag)
    t.ch.reject(held[1].delivery_tag, requeue=True)
    t.ch.call("basic.recover", requeue=True)
    return [t.ch.state(), t.ch.contents(q)]


def deleting_a_queue_keeps_the_global_prefetch_used(t: Case):
    """Deliveries from a deleted queue count against the channel's limit until they are settled."""
    q, other = t.filled("a"), t.queue("other")
    t.ch.qos(1, global_=True)
    t.ch.consume(q)
    held = t.ch.next()
    t.ch.put(other, "b")
    t.ch.consume(other, "d")
    t.other().call("queue.delete", queue=q)
    before = bodies(t.ch.take(1))
    t.ch.ack(held.delivery_tag)
    return [before, bodies(t.ch.take(1))]


def tag_is_free_after_a_cancel(t: Case):
    """A consumer tag can be used again after either side cancels, with a prefetch of its own."""
    q = t.filled("abc")
    t.ch.qos(1)
    t.ch.consume(q)
    t.ch.cancel()
    t.ch.consume(q)
    first = bodies(t.ch.take(2))
    t.ch.call("queue.delete", queue=q)
    return [first, bodies(t.ch.take(1)), outcome(t.ch.consume, t.queue())]


def ack_across_queues(t: Case):
    """One cumulative ack covers gets and deliveries from several queues."""
    queues = [t.queue(label) for label in "pqr"]
    for q in queues:
        t.ch.put(q, "a", "b")
    t.ch.hold(queues[0], 2)
    t.ch.consume(queues[1])
    t.ch.take(2)
    t.ch.hold(queues[2], 2)
    t.ch.ack(5, multiple=True)
    t.ch.close()
    return [t.other().contents(q) for q in queues]


def cumulative_ack_of_a_settled_tag(t: Case):
    """A cumulative ack must name a delivery that is still unsettled."""
    t.ch.hold(t.filled("ab"), 2)
    t.ch.ack(2)
    t.ch.ack(2, multiple=True)
    return t.ch.state()


def publishes_before_a_close_are_kept(t: Case):
    """What is published just before a close, with no confirm awaited, is queued."""
    q = t.queue(durable=True)
    channel = t.other()
    channel.call("confirm.select")
    channel.put(q, *map(str, range(500)), delivery_mode=2)
    channel.connection.close()
    return t.ch.contents(q, 500) == list(map(str, range(500)))


def acks_before_a_close_count(t: Case):
    """An ack that is followed at once by a close is not lost."""
    q, channel = t.filled("ab"), t.other()
    channel.hold(q, 2)
    channel.ack(1)
    channel.connection.close()
    return t.ch.contents(q, 1)


def publishes_before_an_error_are_kept(t: Case):
    """A channel error discards the publishes after it, not those before."""
    q, channel = t.queue(durable=True), t.other()
    channel.put(q, "before", delivery_mode=2)
    channel.publish(t.name("missing"))
    channel.put(q, "after")
    return [channel.state(), t.ch.contents(q, 1)]


def no_dead_letters_from_a_closed_exclusive_queue(t: Case):
    """Unsettled messages vanish with their exclusive queue, and are not dead-lettered."""
    dead, owner = t.queue("dead"), t.other()
    owner.call("queue.declare", queue=t.name("q"), exclusive=True, arguments={
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    owner.put(t.name("q"), "rejected", "held", "ready")
    owner.reject(owner.hold(t.name("q"), 2)[0].delivery_tag, requeue=False)
    t.ch.fetch(dead)
    owner.connection.close()
    return t.ch.contents(dead)


def dead_letter_to_an_internal_exchange(t: Case):
    """An internal exchange takes dead letters, and passes them to its alternate."""
    spare = t.exchange("spare", "fanout", internal=True)
    dead = t.bound("dead", spare)
    dlx = t.exchange("dlx", "direct", {"alternate-exchange": spare}, internal=True)
    q = t.filled("a", {"x-dead-letter-exchange": dlx})
    t.ch.reject(t.ch.fetch(q).delivery_tag, requeue=False)
    return t.ch.fetch(dead)


def dead_letter_by_its_new_headers(t: Case):
    """A headers exchange can route dead letters by the headers that their death added."""
    dlx = t.exchange("dlx", "headers")
    dead = t.bound("dead", dlx, "", {"x-match": "all-with-x", "x-first-death-reason": "rejected"})
    q = t.filled("a", {"x-dead-letter-exchange": dlx})
    t.ch.reject(t.ch.fetch(q).delivery_tag, requeue=False)
    return t.ch.contents(dead, 1)


def dead_letter_changes_only_its_own_copy(t: Case):
    """When one queue's copy of a message dies, another queue's copy keeps its properties."""
    q, dead = t.with_dead_letters()
    x = t.exchange("x", "fanout")
    t.bind(q, x)
    other = t.bound("other", x)
    t.ch.publish(x, "key", expiration="60000", headers={"k": "v"})
    t.ch.reject(t.ch.fetch(q).delivery_tag, requeue=False)
    return [t.ch.fetch(dead), t.ch.fetch(other)]


def return_keeps_everything(t: Case):
    """A returned message has its properties and all of a large body."""
    t.ch.publish("amq.direct", t.name("k"), bytes(300_000), mandatory=True, expiration="5",
                 headers={"CC": [t.name("c")], "BCC": [t.name("b")]}, delivery_mode=2)
    return t.ch.take(1)


def return_in_a_transaction(t: Case):
    """A return waits for the commit, and a rollback drops it."""
    t.ch.call("tx.select")
    t.ch.publish("amq.direct", t.name("k"), "rolled back", mandatory=True)
    t.ch.call("tx.rollback")
    t.ch.publish("amq.direct", t.name("k"), "committed", mandatory=True)
    early = t.ch.take(0)
    t.ch.call("tx.commit")
    return [early, t.ch.log[-2:], [message.text for message in t.ch.take(1)]]


def commit_to_a_full_queue(t: Case):
    """A commit fails if a queue refuses one of its messages."""
    q = t.queue("q", {"x-max-length": 1, "x-overflow": "reject-publish"})
    channel = t.other()
    channel.call("tx.select")
    channel.put(q, "a", "b")
    return [channel.attempt("tx.commit"), t.ch.contents(q, 1)]


def quorum_dead_letters(t: Case):
    """A quorum queue's dead letter has the usual history."""
    dead = t.queue("dead")
    q = t.quorum("q", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    t.ch.put(q, "m", delivery_mode=2)
    t.ch.reject(t.ch.fetch(q).delivery_tag, requeue=False)
    return t.ch.fetch(dead)


def quorum_arguments(t: Case):
    """The arguments that applications give quorum queues are accepted."""
    return {key: t.try_argument(key, [value], {"x-queue-type": "quorum"}) for key, value in {
        "x-quorum-initial-group-size": 3, "x-dead-letter-strategy": "at-most-once",
        "x-queue-leader-locator": "balanced", "x-max-in-memory-length": 0, "x-delivery-limit": -1,
        "x-consumer-timeout": 600_000}.items()}


def quorum_counts_a_lost_consumer(t: Case):
    """A delivery that is lost with its channel is counted."""
    q, channel = t.quorum(), t.other()
    t.ch.put(q, "m")
    channel.consume(q)
    channel.next()
    channel.close()
    message = t.ch.fetch(q)
    return [message.redelivered, message.headers]


def large_reply_with_confirms(t: Case):
    """Only the default exchange leads to a direct reply-to address."""
    q = t.queue()
    t.ch.consume("amq.rabbitmq.reply-to", no_ack=True)
    t.ch.put(q, "request", reply_to="amq.rabbitmq.reply-to")
    address, server = t.ch.fetch(q).properties["reply_to"], t.other()
    server.call("confirm.select")
    server.publish("amq.direct", address, "astray")
    server.publish("", address, bytes(300_000), delivery_mode=2)
    return [server.confirms(2), t.ch.take(1)]


def every_channel_at_once(t: Case):
    """A connection can have all 2,047 channels open."""
    connection = t.connect()
    channels = [Channel(connection, number) for number in range(1, 2048)]
    for channel in channels:
        channel.send("channel.open")
    for channel in channels:
        channel.reply("channel.open-ok")
    channel.put(q := t.queue(), "m")
    return t.ch.contents(q, 1)


def cancel_follows_its_deliveries(t: Case):
    """Nothing is lost between a no-ack consumer and its cancellation."""
    q = t.filled(map(str, range(2000)))
    t.ch.consume(q, no_ack=True)
    t.ch.cancel()
    last = t.ch.log[-1]
    return [last, bodies(t.ch.take(0)) + t.ch.contents(q) == list(map(str, range(2000)))]


def purge_spares_unsettled_messages(t: Case):
    """After a purge, requeued messages come before new ones."""
    q = t.filled("abcd", {"x-max-priority": 2})
    t.ch.hold(q, 2)
    t.ch.call("queue.purge", queue=q)
    t.ch.put(q, "e")
    t.ch.nack(0, multiple=True, requeue=True)
    return t.ch.contents(q, 3)


def self_binding(t: Case):
    """An exchange can be bound to itself, and then deleted."""
    x = t.exchange("x", "fanout", auto_delete=True)
    t.link(x, x)
    q = t.bound("q", x)
    t.ch.publish(x)
    return [t.ch.contents(q, 1), t.attempt("exchange.delete", exchange=x), t.exists("exchange", x)]


def binding_arguments_in_any_order(t: Case):
    """An unbind matches a binding whose arguments were given in another order."""
    x = t.exchange("x", "headers")
    q = t.bound("q", x, "", {"a": 1, "b": "two"})
    t.unbind(q, x, "", {"b": "two", "a": 1})
    t.ch.publish(x, headers={"a": 1, "b": "two"})
    return t.ch.contents(q)


def headers_of_other_types(t: Case):
    """A headers exchange compares booleans, arrays, tables and bytes too."""
    values = {"true": True, "one": 1, "array": [1, "a"], "table": {"k": "v"}, "text": "ab",
              "bytes": Typed("x", b"ab"), "decimal": Typed("D", (0, 1))}
    tables = {label: {"h": value} for label, value in values.items()}
    return t.header_matches(tables, tables)


def headers_that_are_converted(t: Case):
    """A timestamp is seconds in a binding and milliseconds in a message. Nested widths count."""
    values = {"1": 1, "1000": 1000, "time": Typed("T", 1), "array": [1], "wide": [Typed("l", 1)],
              "no items": [], "no fields": {}}
    tables = {label: {"h": value} for label, value in values.items()}
    return t.header_matches(tables, tables)


def empty_alternate_exchange(t: Case):
    """An empty name means no alternate exchange, and not the default one."""
    q, x = t.queue(), t.exchange("x", "direct", {"alternate-exchange": ""})
    t.ch.publish(x, q, mandatory=True)
    return [t.ch.next().name, t.ch.contents(q)]


def commit_to_a_deleted_queue(t: Case):
    """The commit fails: in one way if the queue is gone, and in another if it has a namesake."""
    outcomes = []
    for again in False, True:
        q, publisher = t.queue(), t.other()
        publisher.call("tx.select")
        publisher.put(q, "m")
        publisher.sync()
        t.ch.call("queue.delete", queue=q)
        if again:
            t.queue()
        outcomes.append(publisher.attempt("tx.commit"))
    return [outcomes, t.ch.contents(q)]


def two_faults_at_once(t: Case):
    """A missing exchange comes before bad properties, and a reused tag before a missing queue."""
    missing, consumer = t.name("missing"), t.other()
    consumer.consume(t.queue())
    return [t.attempt("basic.publish", exchange=missing, expiration="soon"),
            consumer.attempt("basic.consume", queue=missing, consumer_tag="c")]


def unbind_from_anothers_exclusive_queue(t: Case):
    """That is refused only if the binding exists."""
    q, x = t.queue(exclusive=True), t.exchange()
    t.bind(q, x, "bound")
    return {key: t.attempt("queue.unbind", queue=q, exchange=x, routing_key=key)
            for key in ("bound", "not bound")}
