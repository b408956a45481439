"""Makes a random AMQP program from a seed.

A program is a list of steps, and any selection of them is a program too, which is what lets one be
shrunk. Each name has one usual declaration, so that most steps succeed and state builds up.
"""

from __future__ import annotations

import random
from typing import Any, NamedTuple

from wire import Table, Typed

CHANNELS = 4  # The first half are on one connection, and the rest on another.
QUEUES = ("q0", "q1", "q2")
EXCHANGES = ("x0", "x1", "x2")

_HASHING = "x-consistent-hash"
_KEYS = ("", "a", "b", "a.b", "a.b.c", "a..b", "q0", "q1")
_PATTERNS = (*_KEYS, "#", "*", "a.*", "a.#", "#.b", "*.*", "#.#", "*.#.c")
_VALUES = (1, Typed("l", 1), Typed("b", 1), Typed("d", 1.0), "1", Typed("x", b"1"), True, None,
           Typed("T", 1), 1000, [1], [Typed("l", 1)], {"n": 1}, [], {})
_ODD_VALUES = (-1, 0, 1, 256, Typed("l", 1 << 40), Typed("d", 1.0), "", "odd", "1", True, None, [],
               {}, Typed("x", b"q0"), Typed("T", 1))
_QUEUE_ARGUMENTS = (
    "x-max-length", "x-max-length-bytes", "x-overflow", "x-max-priority", "x-message-ttl",
    "x-expires", "x-dead-letter-exchange", "x-dead-letter-routing-key", "x-queue-type",
    "x-single-active-consumer", "x-queue-mode", "x-queue-version", "x-queue-leader-locator",
    "x-unknown")
_PROPERTIES = {
    "content_type": ("", "text/plain"), "content_encoding": ("gzip",), "correlation_id": ("", "7"),
    "delivery_mode": (0, 1, 2, 2, 3), "reply_to": ("q0",), "message_id": ("id",), "type": ("t",),
    "timestamp": (0, 1), "user_id": ("guest",), "app_id": ("app",), "cluster_id": ("c",)}


class Step(NamedTuple):
    """One method on one channel. In a settlement, `pick` chooses among the unsettled deliveries."""

    channel: int
    method: str
    fields: Table


def _may_overflow_when_empty(arguments: Table) -> bool:
    """Then a message with no time to live dies of the limit in RabbitMQ, and expires in warren."""
    return arguments.get("x-max-length") == 0 or "x-max-length-bytes" in arguments


class _Author(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.channels = self.sample(range(CHANNELS), self.randint(1, CHANNELS))
        self.queues = QUEUES[:self.randint(1, len(QUEUES))]
        self.mistakes = self.choice((0.01, 0.03, 0.15))
        self.quorum = self.chance(0.15)
        # Several queues would race for the room that a channel's consumers share.
        self.shares_prefetch = len(self.queues) == 1 and not self.quorum and self.chance(0.4)
        # Dead letters from two queues would race to a third, so either only one queue has any, or
        # each sends them to a queue of its own.
        self.heirs = dict(zip(self.queues, self.sample(self.queues, len(self.queues))))
        self.chained = self.chance(0.4)
        self.usual = {name: self.queue_fields(name) for name in self.queues}
        self.usual |= {name: self.exchange_fields(name) for name in EXCHANGES}
        self.bindings: list[Step] = []
        self.published = 0

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def errs(self) -> bool:
        return self.chance(self.mistakes)

    def some(self, probability: float, choices: dict[str, tuple[Any, ...]]) -> Table:
        return {key: self.choice(values) for key, values in choices.items()
                if self.chance(probability)}

    def flags(self, probability: float, *names: str) -> Table:
        return {name: True for name in names if self.chance(probability)}

    def queue(self) -> str:
        return self.choice(("", "", "missing", "amq.q") if self.errs() else self.queues)

    def exchange(self) -> str:
        return self.choice(("", "missing", "amq.x", "x0\n") if self.errs() else EXCHANGES)

    # Declarations.

    def usual_values(self, argument: str) -> set[Any]:
        return {self.usual[name]["arguments"].get(argument) for name in self.queues} - {None}

    def dead_lettering(self, name: str) -> Table:
        if self.quorum:  # RabbitMQ's delivery count would follow a dead letter back.
            onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q1"}
            return onward if name == "q0" else {}
        if self.shares_prefetch:
            return {}
        if self.chained and self.chance(0.8):
            return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self.heirs[name]}
        if not self.chained and name == "q0" and self.chance(0.5):
            return {"x-dead-letter-exchange": self.choice(("", *EXCHANGES)),
                    **self.some(0.4, {"x-dead-letter-routing-key": _KEYS})}
        return {}

    def queue_fields(self, name: str) -> Table:
        arguments = self.dead_lettering(name) | self.some(0.3, {"x-max-length": (0, 1, 2, 3, 5)})
        if self.quorum and name == "q0":
            arguments |= self.some(0.5, {"x-delivery-limit": (0, 1, 2)})
            arguments["x-queue-type"] = "quorum"
            arguments.pop("x-max-length", None)  # After a requeue, their heads may differ.
            return {"queue": name, "durable": True, "arguments": arguments}
        arguments |= self.some(0.3, {
            "x-overflow": ("drop-head", "reject-publish", "reject-publish-dlx"),
            "x-max-priority": (0, 1, 3, 10), "x-single-active-consumer": (True, True, False)})
        arguments |= self.some(0.1, {
            "x-max-length-bytes": (0, 8, 20), "x-message-ttl": (0, 3_600_000),
            "x-queue-type": ("classic",), "x-queue-mode": ("lazy", "default")})
        if _may_overflow_when_empty(arguments):
            arguments.pop("x-message-ttl", None)
        if arguments.get("x-overflow", "drop-head") != "drop-head":
            # RabbitMQ refuses what an empty queue cannot hold, even if a consumer is waiting.
            least = {"x-max-length": 1, "x-max-length-bytes": 20}
            arguments |= {key: max(arguments[key], least[key]) for key in least if key in arguments}
        # warren requeues into an auto-delete queue before it goes, which may make dead letters.
        flags = ["exclusive"] + ["auto_delete"] * ("x-dead-letter-exchange" not in arguments)
        return {"queue": name, "arguments": arguments, **self.flags(0.3, "durable"),
                **self.flags(0.15, *flags)}

    def exchange_fields(self, name: str) -> Table:
        kind = self.choice(("direct", "fanout", "topic", "headers") * 3 + (_HASHING,))
        return {"exchange": name, "type": kind, **self.flags(0.15, "durable", "auto_delete"),
                **self.flags(0.05, "internal"),
                "arguments": self.some(0.3, {"alternate-exchange": ("", "missing", *EXCHANGES)})}

    def queue_declare(self) -> tuple[str, Table]:
        fields = dict(self.usual[self.choice(self.queues)])
        if self.errs():
            flag = self.choice(("durable", "exclusive", "auto_delete"))
            fields[flag] = not fields.get(flag)
        if self.errs() and fields["arguments"] and "x-delivery-limit" not in fields["arguments"]:
            fields["arguments"] = dict(fields["arguments"])
            del fields["arguments"][self.choice(list(fields["arguments"]))]
            if "x-dead-letter-exchange" not in fields["arguments"]:  # One fault at a time.
                fields["arguments"].pop("x-dead-letter-routing-key", None)
        if self.errs():
            fields["queue"] = self.choice(("amq.q", fields["queue"] + "\n"))
        return "queue.declare", fields | self.flags(0.1, "passive", "no_wait")

    def odd_queue_declare(self) -> tuple[str, Table]:
        """Nothing uses this queue, so it may have any argument but a short life."""
        arguments = {self.choice(_QUEUE_ARGUMENTS): self.choice(_ODD_VALUES)}
        if arguments.get("x-expires") in (1, 256):
            del arguments["x-expires"]
        return "queue.declare", {"queue": f"odd{self.getrandbits(32)}", "exclusive": True,
                                 "arguments": arguments}

    def exchange_declare(self) -> tuple[str, Table]:
        fields = dict(self.usual[self.choice(EXCHANGES)])
        if self.errs() and (other := self.exchange_fields(fields["exchange"]))["type"] != _HASHING:
            fields = other
        if self.errs():
            fields |= self.choice((
                {"type": "odd"}, {"type": ""}, {"exchange": ""}, {"exchange": "amq.x"},
                {"exchange": "amq.topic"}, {"exchange": "odd", "type": _HASHING},
                {"exchange": "bad", "arguments": {"alternate-exchange": self.choice((1, []))}}))
        return "exchange.declare", fields | self.flags(0.1, "passive", "no_wait")

    def queue_delete(self) -> tuple[str, Table]:
        conditions = () if self.quorum else ("if_unused", "if_empty")
        return "queue.delete", {"queue": self.queue(), **self.flags(0.35, *conditions, "no_wait")}

    def exchange_delete(self) -> tuple[str, Table]:
        return "exchange.delete", {"exchange": self.exchange(),
                                   **self.flags(0.4, "if_unused", "no_wait")}

    def purge(self) -> tuple[str, Table]:
        return "queue.purge", {"queue": self.queue(), **self.flags(0.1, "no_wait")}

    # Bindings.

    def matching(self, probability: float) -> Table:
        return self.some(probability, dict.fromkeys(("h", "i", "x-h"), _VALUES))

    def bind(self) -> tuple[str, Table]:
        source = self.exchange()
        fields: Table = {"routing_key": self.choice(_PATTERNS)}
        if self.usual.get(source, {}).get("type") == "headers" or self.chance(0.1):
            modes = _ODD_VALUES if self.errs() else ("all", "any", "all-with-x", "any-with-x")
            fields["arguments"] = self.matching(0.35) | self.some(0.7, {"x-match": modes})
        if self.usual.get(source.strip(), {}).get("type") == _HASHING:
            # The brokers place keys differently, so there is only one place.
            binding = "queue.bind", {"queue": "q0", "exchange": source, "routing_key": "1"}
        elif self.chance(0.75):
            binding = "queue.bind", {"queue": self.queue(), "exchange": source, **fields}
        else:
            binding = "exchange.bind", {"source": source, "destination": self.exchange(), **fields}
        self.bindings.append(Step(0, *binding))
        return binding

    def unbind(self) -> tuple[str, Table]:
        if self.chance(0.2):
            self.bind()
        _, method, fields = self.choice(self.bindings)
        return method.replace("bind", "unbind"), fields

    # Messages.

    def publish(self) -> tuple[str, Table]:
        self.published += 1
        fields = {"body": str(self.published) + "." * self.choice((0, 0, 3, 9))}
        if self.chance(0.03) and not self.usual_values("x-max-length-bytes"):
            fields["body"] = self.choice(("", fields["body"] + "." * 140_000))
        if self.chance(0.5):
            fields |= {"exchange": "", "routing_key": self.queue()}
        else:
            fields |= {"exchange": self.exchange(), "routing_key": self.choice(_KEYS)}
        fields |= self.flags(0.4, "mandatory") | self.some(0.06, _PROPERTIES)
        cramped = any(_may_overflow_when_empty(self.usual[q]["arguments"]) for q in self.queues)
        fields |= self.some(0.2, {"expiration": ("3600000",) if cramped else ("0", "3600000")})
        if not self.quorum:
            fields |= self.some(0.4, {"priority": (0, 1, 2, 3, 255)})
            fields |= {"priority": 255} if fields.get("expiration") == "0" else {}
        if self.chance(0.5):
            # RabbitMQ drops a key from x-death if it is also a blind one.
            keys = self.sample([k for k in ("a", "b", *QUEUES) if k != fields["routing_key"]], 4)
            later = self.usual_values("x-dead-letter-routing-key")
            blind = [key for key in keys[2:] if key not in later]
            fields["headers"] = self.matching(0.4) | self.some(0.2, {
                "CC": ([], keys[:1], [keys[0], 1, keys[1]]), "BCC": ([], blind)})
        if self.errs() and self.chance(0.5):
            fields |= self.choice((
                {"expiration": self.choice(("", "-1", "soon", "1.5", " 5", "9" * 20))},
                {"user_id": "other"}, {"immediate": True}, {"reply_to": "amq.rabbitmq.reply-to"},
                {"headers": {self.choice(("CC", "BCC")): self.choice(_ODD_VALUES)}}))
        return "basic.publish", fields

    def burst(self) -> tuple[str, Table]:
        """Publishes with no round trip between. They go to one queue, so as to race nothing."""
        first = self.publish()[1] | {"exchange": "", "routing_key": self.queue()}
        first |= {"expiration": None, "headers": None}
        return "burst", {"messages": [
            first | {"body": f"{self.published}-{number}"} for number in range(self.randint(2, 6))]}

    def get(self) -> tuple[str, Table]:
        # RabbitMQ counts an unsettled get against a new shared limit, and never gives it back.
        no_ack = self.flags(1 if self.shares_prefetch else 0.25, "no_ack")
        return "basic.get", {"queue": self.queue(), **no_ack}

    def consume(self) -> tuple[str, Table]:
        priorities = ("odd", None, Typed("d", 1.0)) if self.errs() else (-1, 0, 1, Typed("l", 5))
        return "basic.consume", {
            "queue": self.queue(), "consumer_tag": f"c{self.randrange(12)}",
            "arguments": self.some(0.2, {"x-priority": priorities}), **self.flags(0.15, "no_ack"),
            **self.flags(0.06, "no_wait", "no_local", *["exclusive"] * (not self.quorum))}

    def cancel(self) -> tuple[str, Table]:
        return "basic.cancel", {"pick": self.randrange(12), **self.flags(0.1, "no_wait")}

    def qos(self) -> tuple[str, Table]:
        return "basic.qos", {"prefetch_count": self.choice((0, 1, 1, 2, 3)),
                             "global_": self.shares_prefetch and self.chance(0.7)}

    def settle(self) -> tuple[str, Table]:
        method = self.choice(("basic.ack", "basic.nack", "basic.reject"))
        fields: Table = {"pick": self.randrange(12)}
        if self.errs():
            fields = {"delivery_tag": self.choice((0, 0, 1000))}
        if method != "basic.reject":
            fields |= self.flags(0.3, "multiple")
        return method, fields | ({} if method == "basic.ack" else self.flags(0.5, "requeue"))

    def recover(self) -> tuple[str, Table]:
        if self.shares_prefetch:  # RabbitMQ's queue and limiter would race to hear of it.
            return self.settle()
        return self.choice(("basic.recover", "basic.recover-async")), {"requeue": not self.errs()}

    # Channels.

    def mode(self) -> tuple[str, Table]:
        return self.choice(("confirm.select", "confirm.select", "tx.select")), {}

    def end_transaction(self) -> tuple[str, Table]:
        return self.choice(("tx.commit", "tx.commit", "tx.rollback")), {"anyway": self.errs()}

    def close(self) -> tuple[str, Table]:
        return self.choice(("channel.close", "channel.close", "connection.close", "drop")), {}

    def write(self, length: int) -> list[Step]:
        first = self.channels[0]
        steps = [Step(first, "exchange.declare", self.usual[name]) for name in EXCHANGES]
        steps += [Step(first, "queue.declare", self.usual[name]) for name in self.queues]
        steps += [Step(first, *self.bind()) for _ in range(4)]
        usual_weights = {
            self.publish: 30, self.burst: 3, self.settle: 20, self.get: 8,
            self.consume: 6, self.qos: 4,
            self.queue_declare: 5, self.exchange_declare: 3, self.bind: 5, self.unbind: 2,
            self.cancel: 2, self.recover: 1, self.purge: 1, self.queue_delete: 1, self.mode: 2,
            self.exchange_delete: 0.5, self.end_transaction: 8, self.close: 1.5,
            self.odd_queue_declare: 20 * self.mistakes}
        weights = [weight * self.choice((0.2, 1, 1, 2)) for weight in usual_weights.values()]
        for writer in self.choices(list(usual_weights), weights, k=length):
            steps.append(Step(self.choice(self.channels), *writer()))
        return steps + [Step(first, "drain", {"queue": name}) for name in self.queues]


def generate(seed: int, length: int) -> list[Step]:
    return _Author(seed).write(length)
