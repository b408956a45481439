"""amqplib, the usual Node.js client."""

import os

import programs
from support import HERE, install_npm

COMMAND = "node", HERE / "clients" / "amqplib_client.cjs"


def _environment():
    return {**os.environ, "NODE_PATH": str(install_npm("amqplib@0.10.9"))}


def everyday_use(t):
    programs.everyday_use(t, *COMMAND, env=_environment())


def blocked_notices(t):
    programs.blocked_notices(t, *COMMAND, env=_environment())


def recovery(t):
    programs.recovery(t, *COMMAND, env=_environment())
