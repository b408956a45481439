"""Drives the client programs of other languages, which all take `PORT STEP NAME`.

NAME is unique, for the step's queues. A program exits with 0 if its step went as it should.
"""

from support import expect, run


def everyday_use(t, *command, **options):
    run(*command, t.broker().port, "everyday", t.name("q"), **options)


def blocked_notices(t, *command, **options):
    run(*command, t.cramped_broker().port, "blocked", t.name("q"), **options)


def recovery(t, *command, **options):
    """Crashes and restarts the broker once the program holds a delivery, and says so."""
    warrend = t.warrend("--data-dir", t.directory / "data")
    program = t.spawn(*command, warrend.port, "recovery", t.name("q"), **options)
    program.await_output("holding")
    warrend.kill()
    warrend.start()
    expect(program.wait(), 0)
