"""The examples that mount a listener, with a real client."""

import os
import socket
import ssl

import pika

from support import BUILD, HOST, PATIENCE, Skip, expect, free_port, run

DEBIAN = ["python3-pika", "openssl"]


def _start(t, example, *arguments):
    t.require_warren()
    if not (BUILD / "examples" / example).exists():
        raise Skip
    port = free_port()
    process = t.spawn(BUILD / "examples" / example, *arguments, f"{HOST}:{port}")
    process.await_port(port)
    return process, port


def _start_amqps(t):
    certificate, key = t.directory / "certificate.pem", t.directory / "key.pem"
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
        "-nodes", "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost",
        "-keyout", key, "-out", certificate)
    process, port = _start(t, "amqps", certificate, key)
    tls = pika.SSLOptions(ssl.create_default_context(cafile=certificate), "localhost")
    return process, pika.ConnectionParameters(HOST, port, ssl_options=tls)


def amqps_carries_small_and_large_messages(t):
    process, parameters = _start_amqps(t)
    bodies = [os.urandom(size) for size in (0, 1, 16384, 9 << 20, 100_000, *range(300))]
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        for body in bodies:
            channel.basic_publish("", queue, body)
        arrivals = channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE)
        assert [next(arrivals)[2] for _ in bodies] == bodies
    expect(process.stop(), 0)


def amqps_outlives_a_client_without_tls(t):
    process, parameters = _start_amqps(t)
    with socket.create_connection((HOST, parameters.port), PATIENCE) as plain:
        plain.sendall(b"AMQP\x00\x00\x09\x01")
        process.await_output("lost: ")
    with pika.BlockingConnection(parameters) as connection:
        assert connection.channel().is_open
    expect(process.stop(), 0)


def host_thread_answers_remote_requests(t):
    process, port = _start(t, "remote_requests")
    channel = pika.BlockingConnection(pika.ConnectionParameters(HOST, port)).channel()
    replies = channel.queue_declare("", exclusive=True).method.queue
    channel.basic_publish("", "echo", b"nobody to answer")
    channel.basic_publish("", "echo", b"ping",
                          pika.BasicProperties(reply_to=replies, correlation_id="7"))
    _, properties, body = next(channel.consume(replies, inactivity_timeout=PATIENCE))
    expect((properties.correlation_id, body), ("7", b"ping"))
    channel.basic_publish("", "echo", b"quit")
    expect(process.wait(), 0)
