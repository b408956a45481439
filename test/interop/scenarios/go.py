"""amqp091-go, RabbitMQ's own Go client."""

import os

import programs
from support import HERE, run

DEBIAN = ["golang-go", "golang-github-rabbitmq-amqp091-go-dev"]
SLOW = True


def _build(t):
    program = t.directory / "go_client"
    run("/usr/bin/go", "build", "-o", program, HERE / "clients" / "go_client.go",
        env={**os.environ, "GO111MODULE": "off", "GOPATH": "/usr/share/gocode"})
    return program


def everyday_use(t):
    programs.everyday_use(t, _build(t))


def blocked_notices(t):
    programs.blocked_notices(t, _build(t))


def recovery(t):
    programs.recovery(t, _build(t))
