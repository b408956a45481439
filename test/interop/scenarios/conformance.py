"""The corpus of RabbitMQ's recorded behaviour, against each way of running warrend."""

import sys

from support import ROOT, run


def _check(warrend):
    run(sys.executable, ROOT / "test" / "conformance" / "run", "--port", warrend.port)


def ephemeral(t):
    _check(t.warrend("--ephemeral"))


def with_a_data_directory(t):
    _check(t.warrend("--data-dir", t.directory / "data"))
