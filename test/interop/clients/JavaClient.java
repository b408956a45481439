// Uses RabbitMQ's Java client as applications do. See programs.py for the arguments.

import com.rabbitmq.client.*;
import java.io.IOException;
import java.math.BigDecimal;
import java.util.*;
import java.util.concurrent.*;

public class JavaClient {
    static final AMQP.BasicProperties PERSISTENT = MessageProperties.PERSISTENT_BASIC;
    static final ConnectionFactory factory = new ConnectionFactory();
    static String name;

    static void expect(Object got, Object wanted) {
        if (!Objects.deepEquals(got, wanted)) {
            throw new AssertionError("expected " + wanted + ", got " + got);
        }
    }

    static <T> T next(BlockingQueue<T> events) throws InterruptedException {
        return Objects.requireNonNull(events.poll(30, TimeUnit.SECONDS), "nothing arrived");
    }

    static BlockingQueue<Delivery> consume(Channel channel, String queue, boolean autoAck)
            throws IOException {
        var deliveries = new LinkedBlockingQueue<Delivery>();
        channel.basicConsume(queue, autoAck, (tag, delivery) -> deliveries.add(delivery), tag -> {});
        return deliveries;
    }

    static void confirmsAndPrefetch(Connection connection) throws Exception {
        Channel channel = connection.createChannel();
        channel.queueDeclare(name, true, false, false, Map.of("x-queue-type", "quorum"));
        channel.confirmSelect();
        for (int number = 0; number < 5000; number++) {
            channel.basicPublish("", name, PERSISTENT, ("" + number).getBytes());
        }
        channel.waitForConfirmsOrDie(30_000);
        channel.basicQos(100);
        var deliveries = consume(channel, name, false);
        for (int number = 0; number < 5000; number++) {
            Delivery delivery = next(deliveries);
            expect(new String(delivery.getBody()), "" + number);
            if (number == 99) {
                expect(deliveries.poll(200, TimeUnit.MILLISECONDS), null);
            }
            if (number % 100 == 99) {
                channel.basicAck(delivery.getEnvelope().getDeliveryTag(), true);
            }
        }
        channel.queueDelete(name);
    }

    static void returnsAndErrors(Connection connection) throws Exception {
        Channel channel = connection.createChannel();
        var returns = new LinkedBlockingQueue<Return>();
        channel.addReturnListener((ReturnCallback) returns::add);
        channel.basicPublish("amq.direct", name, true, null, "lost".getBytes());
        expect(next(returns).getReplyCode(), AMQP.NO_ROUTE);
        var closes = new LinkedBlockingQueue<ShutdownSignalException>();
        channel.addShutdownListener(closes::add);
        channel.basicAck(99, false);
        var close = (AMQP.Channel.Close) next(closes).getReason();
        expect(close.getReplyText(), "PRECONDITION_FAILED - unknown delivery tag 99");
    }

    static void transactionsAndHeaders(Connection connection) throws Exception {
        Channel channel = connection.createChannel();
        String queue = channel.queueDeclare().getQueue();
        Map<String, Object> headers = Map.of(
                "byte", (byte) -1, "short", (short) -2, "int", -3, "long", -4L, "float", 0.5f,
                "double", 0.25, "decimal", new BigDecimal("-12.34"), "date", new Date(86_400_000),
                "flag", true, "nested", Map.of("list", List.of(1, 2L)));
        channel.txSelect();
        channel.basicPublish("", queue, null, "rolled back".getBytes());
        channel.txRollback();
        channel.basicPublish("", queue, PERSISTENT.builder().headers(headers).build(), null);
        channel.txCommit();
        expect(channel.basicGet(queue, true).getProps().getHeaders(), headers);
        expect(channel.basicGet(queue, true), null);
    }

    // RpcClient uses direct reply-to.
    static void remoteCalls(Connection connection) throws Exception {
        var server = new StringRpcServer(connection.createChannel()) {
            @Override
            public String handleStringCall(String request) {
                return request.toUpperCase();
            }
        };
        var serving = new FutureTask<>(server::mainloop);
        new Thread(serving).start();
        var client = new RpcClient(connection.createChannel(), "", server.getQueueName(), 30_000);
        for (int number = 0; number < 100; number++) {
            expect(client.stringCall("call " + number), "CALL " + number);
        }
    }

    static void everyday() throws Exception {
        factory.setAutomaticRecoveryEnabled(false);
        factory.setRequestedHeartbeat(2);
        try (Connection connection = factory.newConnection("everyday")) {
            confirmsAndPrefetch(connection);
            returnsAndErrors(connection);
            transactionsAndHeaders(connection);
            Thread.sleep(5000); // The client hangs up after two heartbeats' silence.
            remoteCalls(connection);
        }
    }

    static void blocked() throws Exception {
        try (Connection publisher = factory.newConnection();
                Connection consumer = factory.newConnection()) {
            var notices = new LinkedBlockingQueue<String>();
            publisher.addBlockedListener(why -> notices.add("blocked"), () -> notices.add("free"));
            Channel channel = publisher.createChannel();
            channel.queueDeclare(name, false, false, false, null);
            var publishing = new FutureTask<>(() -> {
                for (int number = 0; number < 200; number++) {
                    channel.basicPublish("", name, null, new byte[65536 + number]);
                }
                return null;
            });
            new Thread(publishing).start();
            expect(next(notices), "blocked");
            var deliveries = consume(consumer.createChannel(), name, true);
            for (int number = 0; number < 200; number++) {
                expect(next(deliveries).getBody().length, 65536 + number);
            }
            expect(next(notices), "free");
            publishing.get();
        }
    }

    // The client declares its transient topology again, and renames its server-named queue.
    static void recovery() throws Exception {
        factory.setNetworkRecoveryInterval(200);
        try (Connection connection = factory.newConnection()) {
            var recoveries = new LinkedBlockingQueue<Recoverable>();
            ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
                public void handleRecovery(Recoverable recovered) {
                    recoveries.add(recovered);
                }

                public void handleRecoveryStarted(Recoverable recovering) {}
            });
            Channel channel = connection.createChannel();
            channel.exchangeDeclare(name, "fanout");
            channel.queueBind(channel.queueDeclare(name, true, false, false, null).getQueue(),
                    name, "");
            String temporary = channel.queueDeclare().getQueue();
            channel.queueBind(temporary, name, "");
            var jobs = consume(channel, name, false);
            var copies = consume(channel, temporary, true);
            channel.confirmSelect();
            channel.basicPublish(name, "", PERSISTENT, "before".getBytes());
            channel.waitForConfirmsOrDie(30_000);
            next(jobs);
            next(copies);
            System.out.println("holding");
            next(recoveries);
            Delivery again = next(jobs);
            expect(new String(again.getBody()), "before");
            expect(again.getEnvelope().isRedeliver(), true);
            channel.basicAck(again.getEnvelope().getDeliveryTag(), false);
            channel.basicPublish(name, "", PERSISTENT, "after".getBytes());
            expect(new String(next(jobs).getBody()), "after");
            expect(new String(next(copies).getBody()), "after");
        }
    }

    public static void main(String[] arguments) throws Exception {
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(arguments[0]));
        name = arguments[2];
        JavaClient.class.getDeclaredMethod(arguments[1]).invoke(null);
    }
}
