"""SIGKILL under load, again and again: nothing confirmed is lost, and nothing is invented."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from client import Closed
from support import expect, slow, wait_for

WINDOW = 50
NOISE = random.Random(0).randbytes(400_000)
BACKLOGS = {"plain": {}, "lazy": {"x-queue-mode": "lazy"}}
QUEUES = {**BACKLOGS, "dead": {}, "left": {}, "right": {},
          "work": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}}


def _body(number):
    """Most bodies are small, and a few span several frames."""
    size = 300_000 if number % 97 == 0 else number * 7919 % 3000
    return NOISE[number % 1000:][:size]


def _publish(channel, exchange, key, number):
    channel.publish(exchange, key, _body(number), delivery_mode=2, message_id=str(number))


def _number(message):
    number = int(message.properties["message_id"])
    assert message.body == _body(number), f"the body of message {number} changed"
    return number


def _is_bad(number):
    return number % 7 == 0


class _Ledger:
    """Three clients, and what they were told. Each works until its connection is cut."""

    def __init__(self):
        self.sent, self.confirmed = 0, set()
        self.begun, self.committed = 0, set()
        self.worked = set()

    def publish(self, channel):
        channel.call("confirm.select")
        before = self.sent
        while True:
            for _ in range(WINDOW):
                self.sent += 1
                _publish(channel, "everyone", "", self.sent)
            verdicts = {}
            while len(verdicts) < WINDOW:
                verdicts |= channel.confirms(WINDOW - len(verdicts))
            expect(set(verdicts.values()), {"ack"})
            self.confirmed.update(before + tag for tag in verdicts)

    def transact(self, channel):
        channel.call("tx.select")
        while True:
            self.begun += 1
            for queue in "left", "right":
                _publish(channel, "", queue, self.begun)
            channel.call("tx.commit")
            self.committed.add(self.begun)

    def work(self, channel):
        channel.qos(WINDOW)
        channel.consume("work")
        while True:
            with suppress(TimeoutError):
                self.settle(channel, channel.next())

    def settle(self, channel, message):
        number = _number(message)
        assert message.redelivered or number not in self.worked, f"{number} claims to be new"
        self.worked.add(number)
        if _is_bad(number):
            channel.reject(message.delivery_tag, requeue=False)
        else:
            channel.ack(message.delivery_tag)


def _load_and_kill(t, warrend, ledger, seconds):
    progress = len(ledger.confirmed), len(ledger.committed)
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client, t.connect(warrend).channel())
                   for client in (ledger.publish, ledger.transact, ledger.work)]
        try:
            wait_for(lambda: any(client.done() for client in clients) or (
                len(ledger.confirmed) > progress[0] and len(ledger.committed) > progress[1]),
                "a confirm and a commit")
            time.sleep(seconds)
            ended = [client.exception() for client in clients if client.done()]
        finally:
            warrend.kill()
    expect(ended, [])
    for client in clients:
        with suppress(Closed):
            client.result()


def _messages(channel, queue):
    """Yields all that a queue holds. The caller settles each."""
    count = channel.counts(queue)["messages"]
    channel.consume(queue, queue)
    yield from (channel.next() for _ in range(count))
    channel.cancel(queue)
    channel.connection.frames.clear()


def _drain(channel, queue):
    numbers = []
    for message in _messages(channel, queue):
        numbers.append(_number(message))
        channel.ack(message.delivery_tag)
    return numbers


def _check(queue, numbers, promised, last_sent):
    assert not (lost := promised - set(numbers)), f"{queue} lost {sorted(lost)[:20]}"
    assert max(numbers) <= last_sent, f"{queue} invented {max(numbers)}"
    wrong = [pair for pair in itertools.pairwise(numbers) if pair[0] >= pair[1]]
    assert not wrong, f"{queue} repeats or reorders {wrong[:20]}"


def _audit(channel, ledger):
    channel.qos(WINDOW)
    for queue in BACKLOGS:
        _check(queue, _drain(channel, queue), ledger.confirmed, ledger.sent)
    for message in _messages(channel, "work"):
        ledger.settle(channel, message)
    _check("work", sorted(ledger.worked), ledger.confirmed, ledger.sent)
    dead = sorted(_drain(channel, "dead"))
    _check("dead", dead, set(filter(_is_bad, ledger.confirmed)), ledger.sent)
    assert all(map(_is_bad, dead)), "an acknowledged message was dead-lettered"
    left = _drain(channel, "left")
    _check("left", left, ledger.committed, ledger.begun)
    expect(_drain(channel, "right"), left)


def _crash_repeatedly(t, rounds, *flags):
    warrend = t.warrend("--data-dir", t.directory / "data", *flags)
    channel = t.connect(warrend).channel()
    channel.call("exchange.declare", exchange="everyone", type="fanout", durable=True)
    for queue, arguments in QUEUES.items():
        channel.call("queue.declare", queue=queue, durable=True, arguments=arguments)
    for queue in *BACKLOGS, "work":
        channel.call("queue.bind", queue=queue, exchange="everyone")
    ledger, chance = _Ledger(), random.Random(rounds)
    for _ in range(rounds):
        _load_and_kill(t, warrend, ledger, chance.uniform(0, 0.4))
        if chance.random() < 0.5:  # Once more, during recovery.
            interrupted = t.warrend("--data-dir", t.directory / "data", *flags, wait=False)
            time.sleep(chance.uniform(0, 0.03))
            interrupted.kill()
        warrend.start()
    _audit(t.connect(warrend).channel(), ledger)

    expect(warrend.stop(), 0)
    warrend.start()
    channel = t.connect(warrend).channel()
    expect([queue for queue in QUEUES if channel.get(queue)], [])


def a_few_times(t):
    _crash_repeatedly(t, 5)


def while_paging(t):
    _crash_repeatedly(t, 6, "--memory-limit", 2 << 20)


@slow
def many_times(t):
    _crash_repeatedly(t, 40, "--memory-limit", 16 << 20)
