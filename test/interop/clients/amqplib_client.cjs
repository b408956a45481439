// Uses amqplib as applications do. See programs.py for the arguments.
"use strict";

const assert = require("node:assert/strict");
const { Buffer } = require("node:buffer");
const { EventEmitter, on, once } = require("node:events");
const process = require("node:process");
const { setTimeout: sleep } = require("node:timers/promises");
const amqp = require("amqplib");

const [port, step, name] = process.argv.slice(2);
const REPLY_TO = "amq.rabbitmq.reply-to";

const connect = (heartbeat = 60) => amqp.connect(`amqp://127.0.0.1:${port}?heartbeat=${heartbeat}`);

// Returns a function that waits for the next delivery, or for null if the broker cancels.
async function consume(channel, queue, options) {
    const emitter = new EventEmitter();
    const deliveries = on(emitter, "delivery");
    await channel.consume(queue, (message) => emitter.emit("delivery", message), options);
    return async () => (await deliveries.next()).value[0];
}

async function confirmsAndPrefetch(connection) {
    const channel = await connection.createConfirmChannel();
    await channel.assertQueue(name, { durable: true });
    for (let number = 0; number < 5000; number++) {
        if (!channel.sendToQueue(name, Buffer.from(`${number}`), { persistent: true })) {
            await once(channel, "drain");
        }
    }
    await channel.waitForConfirms();
    await channel.prefetch(10);
    const next = await consume(channel, name);
    for (let number = 0; number < 5000; number++) {
        const message = await next();
        assert.equal(message.content.toString(), `${number}`);
        if (number === 9) {
            assert.equal((await channel.checkQueue(name)).messageCount, 4990);
        }
        if (number % 10 === 9) {
            channel.ack(message, true);
        }
    }
    await channel.deleteQueue(name);
    assert.equal(await next(), null);
}

async function returnsAndRefusals(connection) {
    const channel = await connection.createConfirmChannel();
    const returned = once(channel, "return");
    channel.publish("amq.direct", name, Buffer.from("lost"), { mandatory: true });
    assert.equal((await returned)[0].fields.replyText, "NO_ROUTE");
    const { queue } = await channel.assertQueue("", {
        exclusive: true, maxLength: 0, arguments: { "x-overflow": "reject-publish" },
    });
    channel.sendToQueue(queue, Buffer.from("refused"));
    await assert.rejects(channel.waitForConfirms(), /nacked/);
    channel.on("error", () => {});
    await assert.rejects(channel.checkQueue(`${name}.missing`), { code: 404 });
}

async function headersAndReplies(connection) {
    const server = await connection.createChannel();
    const client = await connection.createChannel();
    const { queue } = await server.assertQueue("", { exclusive: true });
    // amqplib sends each number in the narrowest type that holds it.
    const headers = {
        to: name, byte: -7, short: 300, int: 70000, long: 2 ** 40, real: 0.5, flag: true,
        bytes: Buffer.from([0, 255]), none: null, nested: { list: [1, "two"] },
    };
    await server.bindQueue(queue, "amq.headers", "", { "x-match": "all", to: name, short: 300 });
    await server.consume(queue, ({ content, properties }) => {
        server.sendToQueue(properties.replyTo, content, { headers: properties.headers });
    }, { noAck: true });
    const next = await consume(client, REPLY_TO, { noAck: true });
    const body = Buffer.alloc(1 << 20, "warren");
    client.publish("amq.headers", "", body, { replyTo: REPLY_TO, headers });
    const reply = await next();
    assert.deepEqual(reply.properties.headers, headers);
    assert.ok(reply.content.equals(body));
}

async function everyday() {
    const idle = await connect(1);
    const idleLongEnough = sleep(3500);
    const connection = await connect();
    await confirmsAndPrefetch(connection);
    await returnsAndRefusals(connection);
    await headersAndReplies(connection);
    await connection.updateSecret(Buffer.from("guest"), "rotation");
    await connection.close();
    await idleLongEnough;
    await idle.createChannel();
    await idle.close();
}

async function blocked() {
    const [publisher, consumer] = [await connect(), await connect()];
    const notices = [once(publisher, "blocked"), once(publisher, "unblocked")];
    const channel = await publisher.createConfirmChannel();
    await channel.assertQueue(name, { durable: false });
    for (let number = 0; number < 200; number++) {
        channel.sendToQueue(name, Buffer.alloc(1 << 16, number));
    }
    await notices[0];
    const next = await consume(await consumer.createChannel(), name, { noAck: true });
    for (let number = 0; number < 200; number++) {
        assert.equal((await next()).content[0], number);
    }
    await notices[1];
    await channel.waitForConfirms();
    await Promise.all([publisher.close(), consumer.close()]);
}

// amqplib leaves reconnecting to the application.
async function recovery() {
    let connection = await connect();
    const lost = once(connection, "error");
    const channel = await connection.createConfirmChannel();
    await channel.assertQueue(name, { durable: true });
    channel.sendToQueue(name, Buffer.from("job"), { persistent: true });
    await channel.waitForConfirms();
    await (await consume(channel, name))();
    process.stdout.write("holding\n");
    await lost;
    while (!(connection = await connect().catch(() => null))) {
        await sleep(50);
    }
    const again = await (await consume(await connection.createChannel(), name))();
    assert.deepEqual([again.content.toString(), again.fields.redelivered], ["job", true]);
    await connection.close();
}

process.exitCode = 1; // In case the event loop runs dry before the step has ended.
({ everyday, blocked, recovery })[step]().then(() => {
    process.exitCode = 0;
});
