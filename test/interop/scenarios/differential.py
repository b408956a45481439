"""Random programs, on warrend and on RabbitMQ. See ../../differential/README.md."""

import sys

from support import ROOT, run

SLOW = True
PROGRAMS = 30  # For each way of running warrend.


def random_programs(t):
    rabbitmq = t.rabbitmq()
    for turn, flags in enumerate((["--ephemeral"], ["--data-dir", t.directory / "data"])):
        warrend = t.warrend(*flags, http=True)
        run(sys.executable, ROOT / "test" / "differential" / "run",
            "--warren", warrend.port, warrend.http_port,
            "--rabbitmq", rabbitmq.port, rabbitmq.http_port,
            "--seed", 1 + turn * PROGRAMS, "--count", PROGRAMS)
