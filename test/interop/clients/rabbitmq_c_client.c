/* Uses rabbitmq-c as applications do. See programs.py for the arguments. */
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include <amqp.h>
#include <amqp_tcp_socket.h>

#include "expect.h"

enum {
    MESSAGE_COUNT = 1000,
    PREFETCH = 10
};

static amqp_connection_state_t connect_to(int port)
{
    amqp_connection_state_t connection = amqp_new_connection();
    EXPECT(amqp_socket_open(amqp_tcp_socket_new(connection), "127.0.0.1", port) == AMQP_STATUS_OK);
    amqp_rpc_reply_t reply = amqp_login(connection, "/", 0, AMQP_DEFAULT_FRAME_SIZE, 1,
                                        AMQP_SASL_METHOD_PLAIN, "guest", "guest");
    EXPECT(reply.reply_type == AMQP_RESPONSE_NORMAL);
    return connection;
}

static void publish(amqp_connection_state_t connection, amqp_channel_t channel, amqp_bytes_t key,
                    int number)
{
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG,
                                          .delivery_mode = AMQP_DELIVERY_PERSISTENT};
    EXPECT(amqp_basic_publish(connection, channel, amqp_empty_bytes, key, 1, 0, &properties,
                              (amqp_bytes_t){sizeof number, &number}) == AMQP_STATUS_OK);
}

static void expect_number(const amqp_message_t *message, int number)
{
    EXPECT(message->body.len == sizeof number);
    EXPECT(memcmp(message->body.bytes, &number, sizeof number) == 0);
}

static void expect_content(amqp_connection_state_t connection, amqp_channel_t channel, int number)
{
    amqp_message_t message;
    EXPECT(amqp_read_message(connection, channel, &message, 0).reply_type == AMQP_RESPONSE_NORMAL);
    expect_number(&message, number);
    amqp_destroy_message(&message);
}

static void confirms_and_returns(amqp_connection_state_t connection, amqp_bytes_t queue)
{
    amqp_method_t method;
    EXPECT(amqp_confirm_select(connection, 1) != NULL);
    publish(connection, 1, queue, -1);
    EXPECT(amqp_simple_wait_method(connection, 1, AMQP_BASIC_RETURN_METHOD, &method) == 0);
    expect_content(connection, 1, -1);
    EXPECT(amqp_simple_wait_method(connection, 1, AMQP_BASIC_ACK_METHOD, &method) == 0);

    EXPECT(amqp_queue_declare(connection, 1, queue, 0, 1, 0, 0, amqp_empty_table) != NULL);
    for (int number = 0; number < MESSAGE_COUNT; number++) {
        publish(connection, 1, queue, number);
    }
    for (uint64_t confirmed = 1; confirmed <= MESSAGE_COUNT;) {
        EXPECT(amqp_simple_wait_method(connection, 1, AMQP_BASIC_ACK_METHOD, &method) == 0);
        confirmed = ((amqp_basic_ack_t *)method.decoded)->delivery_tag;
    }
}

static void prefetch_and_heartbeats(amqp_connection_state_t connection, amqp_bytes_t queue)
{
    amqp_envelope_t envelope;
    EXPECT(amqp_basic_qos(connection, 1, 0, PREFETCH, 0) != NULL);
    EXPECT(amqp_basic_consume(connection, 1, queue, queue, 0, 0, 0, amqp_empty_table) != NULL);
    for (int number = 0; number < MESSAGE_COUNT; number++) {
        amqp_rpc_reply_t reply = amqp_consume_message(connection, &envelope, NULL, 0);
        EXPECT(reply.reply_type == AMQP_RESPONSE_NORMAL);
        expect_number(&envelope.message, number);
        uint64_t tag = envelope.delivery_tag;
        amqp_destroy_envelope(&envelope);
        if (tag == PREFETCH) {
            /* Only heartbeats may come now. Without them, the error would be another one. */
            reply = amqp_consume_message(connection, &envelope, &(struct timeval){.tv_sec = 3}, 0);
            EXPECT(reply.library_error == AMQP_STATUS_TIMEOUT);
        }
        if (tag % PREFETCH == 0) {
            EXPECT(amqp_basic_ack(connection, 1, tag, 1) == AMQP_STATUS_OK);
        }
    }
    EXPECT(amqp_basic_cancel(connection, 1, queue) != NULL);
}

static void transactions(amqp_connection_state_t connection, amqp_bytes_t queue)
{
    EXPECT(amqp_channel_open(connection, 2) != NULL);
    EXPECT(amqp_tx_select(connection, 2) != NULL);
    publish(connection, 2, queue, 1);
    EXPECT(amqp_tx_rollback(connection, 2) != NULL);
    publish(connection, 2, queue, 2);
    EXPECT(amqp_tx_commit(connection, 2) != NULL);
    EXPECT(amqp_basic_get(connection, 2, queue, 1).reply.id == AMQP_BASIC_GET_OK_METHOD);
    expect_content(connection, 2, 2);
    EXPECT(amqp_basic_get(connection, 2, queue, 1).reply.id == AMQP_BASIC_GET_EMPTY_METHOD);
}

static void errors(amqp_connection_state_t connection, amqp_bytes_t queue)
{
    EXPECT(amqp_queue_delete(connection, 1, queue, 1, 1) != NULL);
    amqp_rpc_reply_t reply = amqp_basic_get(connection, 1, queue, 1);
    EXPECT(reply.reply.id == AMQP_CHANNEL_CLOSE_METHOD);
    EXPECT(((amqp_channel_close_t *)reply.reply.decoded)->reply_code == AMQP_NOT_FOUND);
    EXPECT(amqp_send_method(connection, 1, AMQP_CHANNEL_CLOSE_OK_METHOD,
                            &(amqp_channel_close_ok_t){0}) == AMQP_STATUS_OK);
    EXPECT(amqp_channel_open(connection, 1) != NULL);
}

int main(int count, char **arguments)
{
    EXPECT(count == 4);
    amqp_connection_state_t connection = connect_to((int)strtol(arguments[1], NULL, 10));
    amqp_bytes_t queue = amqp_cstring_bytes(arguments[3]);
    EXPECT(amqp_channel_open(connection, 1) != NULL);
    confirms_and_returns(connection, queue);
    prefetch_and_heartbeats(connection, queue);
    transactions(connection, queue);
    errors(connection, queue);
    EXPECT(amqp_connection_close(connection, AMQP_REPLY_SUCCESS).reply_type ==
           AMQP_RESPONSE_NORMAL);
    return amqp_destroy_connection(connection);
}
