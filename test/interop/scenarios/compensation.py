"""The compensation example pays each job once, although its broker's disk is lost."""

import shutil
import sqlite3
from contextlib import closing

from support import expect, run, wait_for

DEBIAN = ["libsqlite3-dev"]
SLOW = True
JOBS = 3000


def _query(ledger, sql):
    with closing(sqlite3.connect(ledger, timeout=10)) as connection:
        return connection.execute(sql).fetchall()


def _count(ledger, table):
    if not _query(ledger, f"SELECT 1 FROM sqlite_master WHERE name = '{table}'"):
        return 0
    return _query(ledger, f"SELECT count(*) FROM {table}")[0][0]


def _interrupt(t, lose_disk):
    """Kills the example while it sends and again while it works, then lets it finish."""
    ledger, data = t.directory / "ledger.db", t.directory / "data"
    command = [t.example("compensation"), ledger, data, JOBS]
    for table in ("sent", "payments"):
        example = t.spawn(*command)
        wait_for(lambda: ledger.with_suffix(".db-wal").exists() and _count(ledger, table) > 50,
                 f"rows in {table}", seconds=120)
        if lose_disk:
            data.rename(t.directory / "lost")
            shutil.rmtree(t.directory / "lost", ignore_errors=True)
        example.kill()
        shutil.rmtree(t.directory / "lost", ignore_errors=True)
    outstanding = _count(ledger, "sent") - _count(ledger, "processed")
    assert outstanding > 0, "the example finished before it was interrupted"

    report = run(*command).splitlines()
    expect(report[0], f"resent {outstanding}")
    expect(_query(ledger, "SELECT job, cents FROM payments ORDER BY cents"),
           [(f"job-{number}", 100 + number) for number in range(1, JOBS + 1)])


def data_directory_is_deleted_mid_run(t):
    _interrupt(t, lose_disk=True)


def resending_to_an_intact_broker_is_harmless(t):
    _interrupt(t, lose_disk=False)
