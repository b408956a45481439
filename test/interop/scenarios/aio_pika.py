"""aio-pika, which pipelines calls and confirms, and reconnects by itself."""

import asyncio
import functools
import logging

import aio_pika
from aio_pika import DeliveryMode, Message
from aio_pika.patterns import RPC

from support import PATIENCE, expect

DEBIAN = ["python3-aio-pika"]

for library in "aio_pika", "aiormq":
    logging.getLogger(library).setLevel(logging.CRITICAL)  # They log what the cases provoke.


def _asynchronous(case):
    @functools.wraps(case)
    def run(t):
        asyncio.run(asyncio.wait_for(case(t), 2 * PATIENCE))
    return run


def _persistent(text):
    return Message(str(text).encode(), delivery_mode=DeliveryMode.PERSISTENT)


@_asynchronous
async def many_confirms_at_once(t):
    async with await aio_pika.connect(t.broker().url) as connection:
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=50)
        queue = await channel.declare_queue(t.name("q"), durable=True)
        confirms = await asyncio.gather(*(
            channel.default_exchange.publish(_persistent(n), queue.name) for n in range(1000)))
        expect({confirm.name for confirm in confirms}, {"Basic.Ack"})
        got = []
        async with queue.iterator() as messages:
            async for message in messages:
                async with message.process():
                    got.append(int(message.body))
                if len(got) == 1000:
                    break
        expect(got, list(range(1000)))
        expect((await queue.delete(if_unused=False, if_empty=False)).message_count, 0)


@_asynchronous
async def returns_raise(t):
    async with await aio_pika.connect(t.broker().url) as connection:
        channel = await connection.channel(on_return_raises=True)
        outcome, = await asyncio.gather(
            channel.default_exchange.publish(Message(b"lost"), t.name("nowhere")),
            return_exceptions=True)
        assert isinstance(outcome, aio_pika.exceptions.DeliveryError), outcome


@_asynchronous
async def many_channels_on_a_topic(t):
    async def subscribe(number):
        queue = await (await connection.channel()).declare_queue(exclusive=True)
        await queue.bind("amq.topic", t.name(f"*.{number % 10}.#"))
        inbox = asyncio.Queue()
        await queue.consume(inbox.put, no_ack=True)
        return inbox

    async with await aio_pika.connect(t.broker().url) as connection:
        inboxes = await asyncio.gather(*map(subscribe, range(100)))
        topic = await (await connection.channel()).get_exchange("amq.topic")
        for digit in range(10):
            await topic.publish(_persistent(digit), t.name(f"eu.{digit}.a.b"))
        expect([int((await inbox.get()).body) for inbox in inboxes], list(range(10)) * 10)


@_asynchronous
async def transactions(t):
    async with await aio_pika.connect(t.broker().url) as connection:
        channel = await connection.channel(publisher_confirms=False)
        queue = await channel.declare_queue(exclusive=True)
        for text in "rollback", "commit":
            transaction = channel.transaction()
            await transaction.select()
            await channel.default_exchange.publish(_persistent(text), queue.name)
            await getattr(transaction, text)()
        expect((await queue.get(no_ack=True)).body, b"commit")
        expect(await queue.get(fail=False), None)


@_asynchronous
async def remote_calls(t):
    async def multiply(*, left, right):
        return left * right

    async with await aio_pika.connect(t.broker().url) as connection:
        server, client = [await RPC.create(await connection.channel()) for _ in range(2)]
        await server.register(t.name("multiply"), multiply, auto_delete=True)
        products = await asyncio.gather(*(
            client.call(t.name("multiply"), {"left": n, "right": 3}) for n in range(50)))
        expect(products, list(range(0, 150, 3)))


@_asynchronous
async def a_robust_connection_outlives_a_crash(t):
    warrend = t.warrend("--data-dir", t.directory / "data")
    async with await aio_pika.connect_robust(warrend.url + "?reconnect_interval=0.1") as connection:
        channel, inbox = await connection.channel(), asyncio.Queue()
        queue = await channel.declare_queue("jobs", durable=True)
        await queue.bind("amq.direct", "job")
        await queue.consume(inbox.put)
        exchange = await channel.get_exchange("amq.direct")
        await exchange.publish(_persistent("before"), "job")
        expect((await inbox.get()).body, b"before")
        warrend.kill()
        warrend.start()
        again = await inbox.get()
        expect((again.body, again.redelivered), (b"before", True))
        await again.ack()
        await exchange.publish(_persistent("after"), "job")
        expect((await inbox.get()).body, b"after")
