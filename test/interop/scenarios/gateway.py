"""examples/gateway.c, with sensors on its input and a dashboard on its ports."""

import base64
import json
import os
import subprocess
import urllib.request

import pika
import pytest

from support import HOST, PATIENCE, expect, wait_for

DEBIAN = ["python3-pika", "python3-pytest"]


class _Gateway:
    def __init__(self, t):
        self.archive = t.directory / "mounted" / "archive"
        self.log = t.directory / "log"
        self.child = t.enter_context(subprocess.Popen(
            [t.example("gateway"), t.directory / "data", self.archive, f"{HOST}:0", f"{HOST}:0"],
            env={**os.environ, "DASHBOARD_PASSWORD": "secret"}, text=True, stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=t.enter_context(self.log.open("a"))))
        t.callback(self.child.kill)
        self.amqp, self.http = (self.child.stdout.readline().split()[1] for _ in range(2))

    def send(self, *lines):
        print(*lines, sep="\n", file=self.child.stdin, flush=True)

    def api(self, path, body=None):
        login = base64.b64encode(b"dashboard:secret").decode()
        request = urllib.request.Request(f"http://{self.http}/api/{path}", body,
                                         {"Authorization": f"Basic {login}"})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(opener.open(request, timeout=PATIENCE))

    def archived(self):
        return sorted(self.archive.read_text().splitlines())


def a_dashboard_watches_within_its_permissions(t):
    gateway = _Gateway(t)
    gateway.archive.parent.mkdir()
    url = f"amqp://dashboard:secret@{gateway.amqp}/"
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, "sensors", "alert.*")
        gateway.send("fridge 4", "nonsense", "oven 220\r")
        method, _, body = next(channel.consume(queue, inactivity_timeout=PATIENCE))
        expect((method.routing_key, body), ("alert.oven", b"oven 220"))
        channel.confirm_delivery()
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="ACCESS_REFUSED"):
            channel.basic_publish("sensors", "reading.oven", b"oven 0")
    gateway.child.terminate()
    expect(gateway.child.wait(PATIENCE), 0)
    expect(gateway.archived(), ["fridge 4", "oven 220"])


def finishes_its_work_at_the_end_of_input(t):
    gateway = _Gateway(t)
    gateway.archive.parent.mkdir()
    readings = [f"boiler {degrees}" for degrees in range(200)]
    gateway.send(*readings)
    gateway.child.stdin.close()
    expect(gateway.child.wait(PATIENCE), 0)
    expect(gateway.archived(), sorted(readings))


def parked_readings_outlive_the_process_and_are_redriven(t):
    gateway = _Gateway(t)
    gateway.send("boiler 61", "boiler 62")
    gateway.child.stdin.close()
    expect(gateway.child.wait(PATIENCE), 0)
    expect([line for line in gateway.log.read_text().splitlines() if "boiler 61" in line],
           [f"Attempt {count} to archive 'boiler 61' failed" for count in range(1, 6)])

    gateway = _Gateway(t)
    expect(gateway.api("queues/%2F/readings.parked")["messages"], 2)
    gateway.archive.parent.mkdir()
    expect(gateway.api("queues/%2F/readings.parked/redrive", b"{}"), {"moved": 2})
    wait_for(lambda: gateway.archive.exists() and gateway.archived() == ["boiler 61", "boiler 62"],
             "the archive to have both")
