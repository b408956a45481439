"""pytest fixtures that give each test a broker of its own, in place of a RabbitMQ container.

    WARREND=build/warrend pytest examples/python_tests
"""

import os
import subprocess

import pika
import pytest


@pytest.fixture
def amqp_url():
    command = [os.environ.get("WARREND", "warrend"), "--ephemeral", "--amqp", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as warrend:
        try:
            ready = warrend.stdout.readline()  # Such as "amqp 127.0.0.1:41817", once it listens.
            assert ready, "warrend did not start; its log says why"
            yield f"amqp://guest:guest@{ready.split()[1]}/"
        finally:
            warrend.terminate()


@pytest.fixture
def channel(amqp_url):
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        yield connection.channel()
