"""Confirmed, persistent load that carries on through faults, and a check of what came of it."""

import hashlib
import itertools
import json
import threading
import time
import urllib.request
from contextlib import suppress

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException

from support import HOST, wait_for

PERSISTENT = pika.BasicProperties(delivery_mode=2)
TROUBLE = (pika.exceptions.AMQPError, AMQPConnectorException, OSError)


def connect(*brokers):
    """To the first that answers. Without heartbeats, a client stays with a paused broker."""
    return pika.BlockingConnection([
        pika.ConnectionParameters(HOST, broker.port, heartbeat=0, socket_timeout=1, stack_timeout=2)
        for broker in brokers])


def api(broker, method, path, body=None):
    request = urllib.request.Request(
        f"http://{HOST}:{broker.http_port}/api/{path}", method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q=", "Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.loads(response.read() or "null")


def body_of(number):
    """Mostly small, and now and then larger than a frame or one of etcd's requests."""
    size = 1_700_000 if number % 1000 == 150 else 40_000 if number % 50 == 7 else 256
    return b"%d " % number + hashlib.shake_128(b"%d" % number).digest(size)


class Load:
    """Threads that reconnect until the case ends. Each message has a number of its own."""

    def __init__(self, t):
        self._numbers = itertools.count()
        self._publishing = True
        self._running = True
        self._publishers = []
        self.sent, self.confirmed = set(), set()
        self.received, self.invented = [], []
        t.callback(setattr, self, "_running", False)

    def _keep(self, brokers, work, wanted):
        def loop():
            while self._running and wanted():
                with suppress(*TROUBLE), connect(*brokers) as connection:
                    work(connection.channel())
                time.sleep(0.1)

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return thread

    def publish(self, brokers, queue, threads=2):
        def work(channel):
            channel.confirm_delivery()
            while self._running and self._publishing:
                self.sent.add(number := next(self._numbers))
                channel.basic_publish("", queue, body_of(number), PERSISTENT, mandatory=True)
                self.confirmed.add(number)

        self._publishers += [self._keep(brokers, work, lambda: self._publishing)
                             for _ in range(threads)]

    def consume(self, brokers, queue):
        def work(channel):
            channel.basic_qos(prefetch_count=100)
            for method, _, body in channel.consume(queue, inactivity_timeout=0.2):
                if not self._running:
                    return
                if method:
                    self._record(body)
                    channel.basic_ack(method.delivery_tag)

        self._keep(brokers, work, lambda: True)

    def _record(self, body):
        head = body.partition(b" ")[0]
        if head.isdigit() and int(head) in self.sent and body == body_of(int(head)):
            self.received.append(int(head))
        else:
            self.invented.append(body[:40])

    def await_confirms(self, count=300, seconds=60):
        goal = len(self.confirmed) + count
        wait_for(lambda: len(self.confirmed) >= goal, f"{count} more confirms", seconds)

    def stop_publishing(self):
        self._publishing = False
        wait_for(lambda: not any(thread.is_alive() for thread in self._publishers), "publishers")

    def check(self):
        """Every confirmed message must arrive, and nothing that was not sent."""
        with suppress(AssertionError):
            wait_for(lambda: self.confirmed.issubset(self.received), "the last messages", 60)
        lost = sorted(self.confirmed.difference(self.received))
        assert not lost, f"{len(lost)} of {len(self.confirmed)} confirmed were lost: {lost[:20]}"
        assert not self.invented, f"never sent: {self.invented[:20]}"
