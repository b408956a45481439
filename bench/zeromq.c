/*
 * ZeroMQ's side of the rows between threads, over inproc. It copies a payload once, as warren
 * does: in zmq_send, with zmq_msg_recv reading it in place. A topic's key and payload share one
 * frame. There are no high-water marks, as the driver bounds what is in flight, and PUB would
 * drop messages at one.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <zmq.h>

#include "support/traffic.h"

struct rig {
    struct workload workload;
    void *context;
    void **outputs; /* For each publisher. */
    void **inputs;  /* For each receiver. */
    size_t key_size;
};

static void check(int result)
{
    if (result < 0) {
        give_up("ZeroMQ: %s", zmq_strerror(errno));
    }
}

static void set_option(void *socket, int option, int value)
{
    check(zmq_setsockopt(socket, option, &value, sizeof value));
}

static void *open_socket(const struct rig *rig, int type)
{
    void *socket = zmq_socket(rig->context, type);
    check(socket ? 0 : -1);
    set_option(socket, ZMQ_SNDHWM, 0);
    set_option(socket, ZMQ_RCVHWM, 0);
    set_option(socket, ZMQ_LINGER, 0);
    return socket;
}

/* Each subscription is read back from the publisher, which shows that it is in force. */
static void subscribe(const struct rig *rig, void *input)
{
    char prefix[TOPIC_PREFIX_SIZE];
    for (uint32_t i = 0; i < (rig->key_size ? TOPIC_BINDINGS : 1); i++) {
        topic_prefix(prefix, i);
        check(zmq_setsockopt(input, ZMQ_SUBSCRIBE, prefix, rig->key_size ? sizeof prefix : 0));
        check(zmq_recv(rig->outputs[0], prefix, sizeof prefix, 0));
    }
}

static void *open_rig(const struct workload *workload)
{
    enum shape shape = workload->shape;
    if (shape > SHAPE_REQUEST) {
        give_up("ZeroMQ has no such feature");
    }
    bool broadcasts = shape == SHAPE_TOPIC || shape == SHAPE_FANOUT;
    int output_type = broadcasts ? ZMQ_XPUB : shape == SHAPE_REQUEST ? ZMQ_REQ : ZMQ_PUSH;
    int input_type = broadcasts ? ZMQ_SUB : shape == SHAPE_REQUEST ? ZMQ_REP : ZMQ_PULL;
    size_t receivers = workload->threads * workload->copies;

    struct rig *rig = must_allocate(1, sizeof *rig);
    *rig = (struct rig){.workload = *workload,
                        .context = zmq_ctx_new(),
                        .outputs = must_allocate(workload->threads, sizeof(void *)),
                        .inputs = must_allocate(receivers, sizeof(void *)),
                        .key_size = shape == SHAPE_TOPIC ? TOPIC_KEY_SIZE : 0};
    for (size_t i = 0; i < receivers; i++) {
        rig->inputs[i] = open_socket(rig, input_type);
    }
    for (size_t from = 0; from < workload->threads; from++) {
        char address[40];
        snprintf(address, sizeof address, "inproc://%zu", from);
        rig->outputs[from] = open_socket(rig, output_type);
        if (broadcasts) {
            set_option(rig->outputs[from], ZMQ_XPUB_VERBOSE, 1);
        }
        check(zmq_bind(rig->outputs[from], address));
        for (size_t to = 0; to < receivers; to++) {
            if (shape != SHAPE_PAIRS || to == from) {
                check(zmq_connect(rig->inputs[to], address));
            }
            if (broadcasts) {
                subscribe(rig, rig->inputs[to]);
            }
        }
    }
    return rig;
}

static void await_reply(void *socket, const void *request, size_t size)
{
    zmq_msg_t reply;
    check(zmq_msg_init(&reply));
    check(zmq_msg_recv(&reply, socket, 0));
    if (zmq_msg_size(&reply) != size || memcmp(zmq_msg_data(&reply), request, size) != 0) {
        give_up("a reply does not match its request");
    }
    check(zmq_msg_close(&reply));
}

static void publish(void *context, struct sender *sender)
{
    const struct rig *rig = context;
    enum shape shape = rig->workload.shape;
    void *socket = rig->outputs[sender->index];
    size_t size = rig->key_size + rig->workload.size;
    char *frame = must_allocate(1, size);
    char *payload = frame + rig->key_size;
    while (sender_next(sender, payload)) {
        if (shape == SHAPE_TOPIC) {
            topic_key(frame, sender->sent);
        }
        check(zmq_send(socket, frame, size, 0));
        if (shape == SHAPE_REQUEST) {
            await_reply(socket, frame, size);
        }
    }
    free(frame);
}

static void consume(void *context, size_t index, const struct receiver *receivers)
{
    const struct rig *rig = context;
    size_t copies = rig->workload.copies;
    size_t key_size = rig->key_size;
    bool replies = rig->workload.shape == SHAPE_REQUEST;
    void **sockets = rig->inputs + index * copies;
    zmq_msg_t message;
    check(zmq_msg_init(&message));
    for (size_t turn = 0;; turn = turn + 1 == copies ? 0 : turn + 1) {
        int size = zmq_msg_recv(&message, sockets[turn], 0);
        if (size < 0 && errno == ETERM) {
            break;
        }
        check(size);
        const char *frame = zmq_msg_data(&message);
        receiver_take(&receivers[turn], frame + key_size, (size_t)size - key_size);
        if (replies) {
            check(zmq_send(sockets[turn], frame, (size_t)size, 0));
        }
    }
    check(zmq_msg_close(&message));
}

static void interrupt(void *context)
{
    const struct rig *rig = context;
    check(zmq_ctx_shutdown(rig->context));
}

static void close_rig(void *context)
{
    struct rig *rig = context;
    for (size_t i = 0; i < rig->workload.threads; i++) {
        check(zmq_close(rig->outputs[i]));
    }
    for (size_t i = 0; i < rig->workload.threads * rig->workload.copies; i++) {
        check(zmq_close(rig->inputs[i]));
    }
    check(zmq_ctx_term(rig->context));
    free(rig->outputs);
    free(rig->inputs);
    free(rig);
}

int main(int argc, char **argv)
{
    return traffic_main(argc, argv,
                        &(struct side){open_rig, publish, consume, interrupt, close_rig});
}
