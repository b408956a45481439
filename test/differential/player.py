"""Performs a program's steps on one broker, and says what each one led to."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from typing import Any, NamedTuple

from client import Channel, Closed, Connection
from observation import normalise
from program import CHANNELS, EXCHANGES, QUEUES, Step
from wire import Method, Table

PROGRAM_SECONDS = 240

# The parts of a reply text that clients match. The rest is each broker's own prose.
_PHRASES = re.compile(r"inequivalent arg '(?:x-|[^']*')|unknown delivery tag \d+|"
                      r"no (?:queue|exchange) '[^']*'|in use|not empty")
_UNANSWERED = {"basic.ack", "basic.nack", "basic.reject", "basic.recover-async"}


class Held(NamedTuple):
    """An unsettled delivery."""

    step: int
    consumer: str
    tag: int
    priority: int


class Actor(Channel):
    """A channel that keeps what it needs to choose a delivery or a consumer."""

    def __init__(self, connection: Connection, number: int) -> None:
        super().__init__(connection, number)
        self.held: list[Held] = []
        self.uncommitted: list[Held] = []
        self.consumers: set[str] = set()
        self.transactional = False
        self.last_tag = 0
        self.confirmed: set[int] = set()
        self.call("channel.open")

    def _handle(self, method: Method) -> None:
        super()._handle(method)
        if method.name == "channel.close":
            phrases = _PHRASES.findall(method.reply_text)
            if method.reply_code == 403 and "exclusive" in method.reply_text:
                phrases.append("exclusive")
            self.closed = " ".join([self.closed, *phrases])

    def is_open(self) -> bool:
        return not (self.closed or self.connection.closed)

    def take_events(self) -> list[Method]:
        events, self._events = self._events, []
        return events

    def hold_delivery(self, delivery: Method, step: int, no_ack: bool) -> Table:
        """Consumers race for a channel's tags, so a tag is only checked to be the next one."""
        self.last_tag += 1
        if not no_ack:
            self.held.append(Held(step, delivery.fields.get("consumer_tag", ""), self.last_tag,
                                  delivery.properties.get("priority", 0)))
        shown = normalise(delivery, "\0")
        shown["delivery_tag"] = "next" if delivery.delivery_tag == self.last_tag else "out of turn"
        return shown

    def choose(self, pick: int, multiple: bool) -> int:
        """A tag that stands for the same deliveries, however consumers' races came out."""
        chosen = sorted(self.held)[pick % len(self.held)]
        batch = [held for held in self.held if held.step == chosen.step]
        if multiple and len({held.consumer for held in batch}) > 1:
            return batch[-1].tag
        return chosen.tag

    def holds_a_mixture(self) -> bool:
        """RabbitMQ dead-letters what one call rejects in groups, and not in order of delivery."""
        return len({(held.consumer, held.priority) for held in self.held}) > 1

    def forget(self, tag: int, multiple: bool) -> None:
        gone = [held for held in self.held
                if held.tag == tag or (multiple and (tag == 0 or held.tag < tag))]
        self.held = [held for held in self.held if held not in gone]
        self.uncommitted += gone


class Player:
    def __init__(self, port: int, vhost: str) -> None:
        self._port, self._vhost = port, vhost
        self._deadline = time.monotonic() + PROGRAM_SECONDS
        self._connections: dict[int, Connection] = {}
        self._probes: dict[int, Actor] = {}
        self._actors: dict[int, Actor] = {}
        self._declarers: dict[str, int] = {}  # For each queue, a connection that may look at it.
        self._no_ack: dict[tuple[int, str], bool] = {}
        self._step = 0
        self._held_at_deletion: dict[str, set[tuple[int, Held]]] = {}
        self._held_before: set[tuple[int, Held]] = set()
        self.has_quorum_queue = self.has_length_limit = False
        self.seen: Table = {"queues": {}}

    def _channel(self, known: dict[int, Actor], key: int, side: int) -> Actor:
        """The channel, opened again if it has been closed."""
        if side not in self._connections or self._connections[side].closed:
            self._connections[side] = Connection(self._port, self._deadline)
            self._connections[side].handshake(vhost=self._vhost)
        if key not in known or not known[key].is_open():
            connection = self._connections[side]
            known[key] = Actor(connection, max(connection.channels) + 1)
        return known[key]

    def perform(self, step: Step) -> None:
        """Starts `seen` afresh, with the step's own outcome."""
        self._step += 1
        side = step.channel * 2 // CHANNELS
        actor = self._channel(self._actors, step.channel, side)
        fields = dict(step.fields)
        if fields.get("queue") in QUEUES and (arguments := fields.get("arguments")):
            self.has_quorum_queue |= arguments.get("x-queue-type") == "quorum"
            self.has_length_limit |= any(key.startswith("x-max-length") for key in arguments)
        if fields.get("expiration") == "0" and self._has_messages():
            del fields["expiration"]  # RabbitMQ expires a message only at the head of its queue.
        self.seen = {}
        self._held_before = self._all_held()
        orphans = self._held_at_deletion.get(fields.get("queue", "").strip(), set())
        if step.method == "basic.consume" and self.has_quorum_queue and self._has_consumers():
            return  # The consumers of RabbitMQ's quorum queue take turns in another order.
        if step.method == "queue.declare" and orphans & self._held_before:
            return  # RabbitMQ would apply their settlements to the new queue's messages.
        try:
            self.seen["reply"] = self._send(actor, step.method, fields)
            if actor.is_open():
                actor.sync()
        except Closed as closed:
            self.seen["reply"] = str(closed)
            return
        if step.method == "queue.declare" and step.fields["queue"].strip() in QUEUES:
            self._declarers[step.fields["queue"].strip()] = side
        if step.method == "basic.consume":
            actor.consumers.add(step.fields["consumer_tag"])
            self._no_ack[step.channel, step.fields["consumer_tag"]] = "no_ack" in step.fields

    def _all_held(self) -> set[tuple[int, Held]]:
        """Each unsettled delivery, with its channel."""
        return {(number, held) for number, actor in self._actors.items()
                for held in actor.held + actor.uncommitted * actor.transactional}

    def settled_for_several(self) -> bool:
        """Whether the latest step settled the deliveries of more than one consumer."""
        settled = self._held_before - self._all_held()
        return len({(number, held.consumer) for number, held in settled}) > 1

    def _has_consumers(self) -> bool:
        return any(actor.consumers for actor in self._actors.values())

    def _has_messages(self) -> bool:
        return (any(not counts.startswith("0 ready") for counts in self.seen["queues"].values())
                or any(actor.held or actor.transactional for actor in self._actors.values()))

    def _send(self, actor: Actor, method: str, fields: Table) -> Any:
        match method:
            case "basic.publish":
                return actor.publish(**fields)
            case "burst":
                return [actor.publish(**message) for message in fields["messages"]]
            case "basic.get":
                message = actor.get(**fields)
                return message and actor.hold_delivery(message, self._step, "no_ack" in fields)
            case "drain":
                return [actor.hold_delivery(message, self._step, False)
                        for message in iter(lambda: actor.get(**fields), None)]
            case "drop":
                return actor.connection.drop()
            case "connection.close":
                return actor.connection.close()
            case "channel.close":
                actor.close()
                del self._actors[next(k for k, known in self._actors.items() if known is actor)]
                actor.closed = "closed"
                return None
            case "basic.ack" | "basic.nack" | "basic.reject":
                if method == "basic.nack" and "requeue" not in fields and actor.holds_a_mixture():
                    fields.pop("multiple", None)
                if "pick" in fields:
                    if not actor.held:
                        return "skipped"
                    fields["delivery_tag"] = actor.choose(fields.pop("pick"), "multiple" in fields)
                actor.forget(fields["delivery_tag"], "multiple" in fields)
            case "basic.recover" | "basic.recover-async":
                actor.held = []
            case "basic.cancel":
                tags = sorted(actor.consumers) or ["unknown"]
                fields["consumer_tag"] = tags[fields.pop("pick") % len(tags)]
                actor.consumers.discard(fields["consumer_tag"])
            case "tx.select":
                if not actor.transactional:
                    actor.transactional, actor.uncommitted = True, []
            case "tx.commit" | "tx.rollback":
                if not (fields.pop("anyway") or actor.transactional):
                    return "skipped"
                if method == "tx.rollback":
                    actor.held = sorted(actor.held + actor.uncommitted, key=lambda held: held.tag)
                actor.uncommitted = []
        if method in _UNANSWERED or fields.get("no_wait"):
            return actor.send(method, **fields)
        reply = normalise(actor.call(method, **fields), "\0")
        if self.has_quorum_queue:
            reply.pop("consumer_count", None)
        return reply

    def look(self) -> None:
        """Adds to `seen` with a round trip through every queue, and then through every channel."""
        self.seen["queues"] = {name: counts for name, side in list(self._declarers.items())
                               if (counts := self._count(name, side))}
        for actor in self._actors.values():
            with suppress(Closed):
                actor.send("exchange.declare", exchange="amq.direct", passive=True)
        for number, actor in list(self._actors.items()):
            try:
                actor.reply("exchange.declare-ok")
            except Closed as closed:
                self.seen[f"end of channel {number}"] = str(closed)
                del self._actors[number]
                continue  # What it was sent while it was closing depends on timing.
            for event in actor.take_events():
                self._note(number, actor, event)

    def _count(self, queue: str, side: int) -> str | None:
        try:
            reply = self._channel(self._probes, side, side).call("queue.declare", queue=queue,
                                                                 passive=True)
        except Closed as closed:
            if " 404 " not in str(closed):
                return str(closed)
            del self._declarers[queue]
            self._held_at_deletion[queue] = self._all_held()
            return None
        # RabbitMQ's quorum queue counts whoever has an unsettled delivery as a consumer.
        consumers = "some" if self.has_quorum_queue else reply.consumer_count
        return f"{reply.message_count} ready, {consumers} consumers"

    def _note(self, number: int, actor: Actor, event: Method) -> None:
        if event.name in ("basic.ack", "basic.nack"):
            last = event.delivery_tag
            covered = set(range(1, last)) - actor.confirmed if event.multiple else set()
            actor.confirmed |= covered | {last}
            for sequence in covered | {last}:
                verdicts = self.seen.setdefault(f"confirm {sequence} on channel {number}", [])
                verdicts.append(event.name)
            return
        consumer = event.fields.get("consumer_tag", "returns")
        if event.name == "basic.deliver":
            shown = actor.hold_delivery(event, self._step, self._no_ack[number, consumer])
        else:
            shown = normalise(event, "\0")
            actor.consumers.discard(consumer)
        self.seen.setdefault(f"{consumer} on channel {number}", []).append(shown)

    def messages(self) -> list[Table]:
        """What the latest step delivered."""
        entries = (entry if isinstance(entry, list) else [entry]
                   for _, entry in sorted(self.seen.items()))
        return [item for entry in entries for item in entry
                if isinstance(item, dict) and "redelivered" in item]

    def clean_up(self) -> None:
        for connection in self._connections.values():
            with suppress(Closed):
                connection.close()
        for name in QUEUES:
            # An exclusive queue may outlive its connection for a moment.
            while self._channel(self._probes, 0, 0).attempt("queue.delete", queue=name) != "ok":
                pass
        for name in *EXCHANGES, "odd", "bad":
            self._probes[0].call("exchange.delete", exchange=name)
        self._connections[0].close()
