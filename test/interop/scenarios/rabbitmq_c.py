"""rabbitmq-c, and the command-line tools that are built on it."""

import programs
from support import expect, run

DEBIAN = ["librabbitmq-dev", "amqp-tools"]


def everyday_use(t):
    programs.everyday_use(t, t.compile("rabbitmq_c_client.c", "-lrabbitmq"))


def command_line_tools(t):
    url, queue = f"--url={t.broker().url}%2F", t.name("q")
    run("amqp-declare-queue", url, "--durable", "--queue", queue)
    run("amqp-publish", url, "--persistent", "--line-buffered", "--routing-key", queue,
        input="one\ntwo\nthree\n")
    expect(run("amqp-consume", url, "--queue", queue, "--count=2", "--prefetch-count=1", "cat"),
           "one\ntwo\n")
    expect(run("amqp-delete-queue", url, "--queue", queue), "1\n")
