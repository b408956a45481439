"""A C application's own threads and its remote clients share one broker."""

from support import HOST, Broker, expect, free_port
from wire import Typed

HEADERS = {
    "V": None, "t": True, "b": Typed("b", -128), "B": Typed("B", 255), "s": Typed("s", -32768),
    "u": Typed("u", 65535), "I": -2**31, "i": Typed("i", 2**32 - 1), "l": Typed("l", -2**63),
    "f": Typed("f", 1.5), "d": Typed("d", -2.25e100), "D": Typed("D", (2, 12345)),
    "T": Typed("T", 10**9), "S": "a\0b", "x": Typed("x", b"\0\xff"), "F": {"list": [1, "two"]}}
SAMPLES = [
    {"content_type": "text/plain", "content_encoding": "utf-8", "headers": HEADERS,
     "delivery_mode": 2, "priority": 7, "correlation_id": "c\0d", "reply_to": "answers",
     "expiration": "600000", "message_id": "id", "timestamp": 2**64 - 1, "type": "kind",
     "user_id": "guest", "app_id": "app", "cluster_id": "cluster"},
    {"content_type": "", "headers": {}, "priority": 0, "timestamp": 0},
    {}]


def every_property_crosses_both_ways(t):
    t.require_warren()
    port = free_port()
    host = t.spawn(t.compile("c_host.c", warren=True), f"{HOST}:{port}")
    host.await_port(port)
    channel = t.connect(Broker(port)).channel()
    expect([(message.properties, message.body) for message in channel.drain("to-wire", 3)],
           [(properties, b"bo\0dy") for properties in SAMPLES])
    for properties in SAMPLES:
        channel.put("to-c", b"bo\0dy", **properties)
    expect(host.wait(), 0)
