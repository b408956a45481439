"""The Celery application that both the worker and its caller load."""

import os
import time

from celery import Celery


def create(url, queue):
    app = Celery("tasks", broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(task_default_queue=queue, control_exchange=queue,
                    task_queue_max_priority=9, worker_prefetch_multiplier=1,
                    broker_transport_options={"confirm_publish": True})

    @app.task(name="add", shared=False)
    def add(left, right):
        return left + right

    @app.task(name="clock", shared=False)
    def clock():
        return time.time()

    @app.task(name="flaky", bind=True, shared=False)
    def flaky(task, failures):
        if task.request.retries < failures:
            raise task.retry(countdown=0.1, max_retries=2, exc=ValueError("still failing"))
        return task.request.retries

    return app


if __name__ == "__main__":
    create(os.environ["BROKER_URL"], os.environ["QUEUE"]).worker_main(
        ["worker", "--concurrency=2", "--hostname=worker@test", "--loglevel=INFO", "--task-events"])
