"""A real Celery worker, with its results, control commands and events all over AMQP."""

import os
import sys
import time

from clients import celery_tasks
from support import HERE, PATIENCE, expect, slow

DEBIAN = ["python3-celery"]


def _start(t, broker):
    queue = t.name("tasks")
    worker = t.spawn(sys.executable, HERE / "clients" / "celery_tasks.py",
                     env={**os.environ, "BROKER_URL": broker.url, "QUEUE": queue})
    worker.await_output("worker@test ready")
    return t.enter_context(celery_tasks.create(broker.url, queue)), worker


def a_worker_at_work(t):
    app, worker = _start(t, t.broker())
    add, clock, flaky = (app.tasks[name] for name in ("add", "clock", "flaky"))

    sums = [add.apply_async((n, n), priority=n) for n in range(10)]
    expect([result.get(PATIENCE) for result in sums], list(range(0, 20, 2)))
    expect((add.s(1, 2) | add.s(3) | add.s(4)).delay().get(PATIENCE), 10)

    # More waiting tasks than the prefetch: the worker raises its limit so that others get by.
    start = time.time()
    later = [clock.apply_async(countdown=4) for _ in range(6)]
    prompt = clock.delay().get(PATIENCE)
    earliest = min(result.get(PATIENCE) for result in later)
    assert prompt < start + 4 <= earliest, (prompt - start, earliest - start)

    expect(flaky.delay(2).get(PATIENCE), 2)
    expect(repr(flaky.delay(3).get(PATIENCE, propagate=False)), "ValueError('still failing')")

    expect(app.control.inspect(timeout=PATIENCE, limit=1).ping(), {"worker@test": {"ok": "pong"}})

    worker.kill()  # A warm shutdown of Celery's process pool may wait 30 s for its children.
    with app.connection() as connection:
        expect(connection.default_channel.queue_delete(t.name("tasks")), 0)
        connection.default_channel.exchange_delete(t.name("tasks"))
        for exchange in "{}.pidbox", "reply.{}.pidbox":
            connection.default_channel.exchange_delete(exchange.format(t.name("tasks")))


@slow
def a_worker_outlives_a_crash(t):
    warrend = t.warrend("--data-dir", t.directory / "data")
    app, worker = _start(t, warrend)
    task = app.tasks["add"].apply_async((40, 2), countdown=3, ignore_result=True)
    worker.await_output(f"add[{task.id}] received")
    warrend.kill()
    warrend.start()
    worker.await_output(f"add[{task.id}] succeeded")
    with celery_tasks.create(warrend.url, t.name("tasks")) as fresh:
        expect(fresh.tasks["add"].delay(1, 2).get(PATIENCE), 3)
