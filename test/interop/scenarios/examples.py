"""The example programs that serve remote clients."""

import os
import random
import ssl
import sys

import pika

from client import outcome
from support import BUILD, HOST, PATIENCE, ROOT, Broker, expect, free_port, run, wait_for

DEBIAN = ["libssl-dev", "openssl", "python3-pika", "python3-pytest"]


def _start(t, name, *arguments):
    port = free_port()
    example = t.spawn(t.example(name), *arguments, f"{HOST}:{port}")
    example.await_port(port)
    return example, port


def amqps(t):
    certificate, key = t.directory / "certificate.pem", t.directory / "key.pem"
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost",
        "-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate)
    example, port = _start(t, "amqps", certificate, key)
    assert outcome(t.connect, Broker(port)) != "ok", "it spoke without TLS"
    example.await_output("lost: ")
    for version in ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3:
        context = ssl.create_default_context(cafile=certificate)
        context.maximum_version = version
        options = pika.SSLOptions(context, "localhost")
        with pika.BlockingConnection(pika.ConnectionParameters(
                HOST, port, ssl_options=options)) as connection:
            channel = connection.channel()
            queue = channel.queue_declare("", exclusive=True).method.queue
            # The largest is more than the sockets hold, so writes stop in the middle of a record.
            sizes = 16384, 20_000_000, 100_000, *range(300)
            sent = [random.Random(size).randbytes(size) for size in sizes]
            for body in sent:
                channel.basic_publish("", queue, body)
            deliveries = channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE)
            assert [next(deliveries)[2] for _ in sent] == sent, "a body changed"
    expect(example.stop(), 0)


def remote_requests(t):
    example, port = _start(t, "remote_requests")
    channel = pika.BlockingConnection(pika.ConnectionParameters(HOST, port)).channel()
    replies = channel.consume("amq.rabbitmq.reply-to", auto_ack=True, inactivity_timeout=0.05)
    expect(next(replies), (None, None, None))  # This starts the consumer.
    channel.basic_publish("", "echo", b"nobody to answer")
    channel.basic_publish("", "echo", b"hello", pika.BasicProperties(
        reply_to="amq.rabbitmq.reply-to", correlation_id="7"))
    _, properties, body = wait_for(lambda: (reply := next(replies))[0] and reply, "the echo")
    expect((properties.correlation_id, body), ("7", b"hello"))
    channel.basic_publish("", "echo", b"quit")
    expect(example.wait(), 0)


def python_tests(t):
    t.require_warren()
    run(sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider",
        ROOT / "examples" / "python_tests", env={**os.environ, "WARREND": str(BUILD / "warrend")})
