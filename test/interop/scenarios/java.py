"""RabbitMQ's own Java client."""

import programs
from support import HERE

DEBIAN = ["default-jdk-headless", "librabbitmq-client-java", "libslf4j-java"]
SLOW = True

JARS = [f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop")]
COMMAND = "java", "-cp", ":".join(JARS), HERE / "clients" / "JavaClient.java"


def everyday_use(t):
    programs.everyday_use(t, *COMMAND)


def blocked_notices(t):
    programs.blocked_notices(t, *COMMAND)


def recovery(t):
    programs.recovery(t, *COMMAND)
