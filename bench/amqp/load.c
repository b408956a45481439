/*
 * The generator shares its cores with the broker, so it does little per message: the frames of a
 * batch are built once and only their numbers are rewritten, and reads and writes are large.
 */
#include "load.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    BATCH_BYTES = 256 * 1024,
    IN_FLIGHT_MESSAGES = 20000,
    IN_FLIGHT_BYTES = 2 << 20,
    TOPIC_BINDINGS = 1000,
    INDEX_LETTERS = 3,  /* Name a queue or a binding. */
    SERIAL_LETTERS = 8, /* Make a topic key unique. */
    NAME_BYTES = 64,
    ACK_BYTES = 21,
    ACK_TAG_OFFSET = FRAME_PREFIX + 4,
    ACK_BATCH = 4096,
    PATIENCE_S = 60
};

struct load {
    struct workload workload;
    char prefix[NAME_BYTES / 2]; /* Of the queues, and the name of the exchange. */
    unsigned copies;             /* Deliveries for each message. */
    unsigned stride;             /* Between the numbers that one queue gets. */

    struct client publisher;
    uint8_t *batch;
    size_t batch_capacity; /* In messages. */
    size_t batch_size;     /* In bytes, of which `batch_sent` have been written. */
    size_t batch_sent;
    size_t message_bytes;
    size_t key_end; /* The offset in a message. */
    uint64_t published;
    uint64_t confirmed;    /* All up to this one are. */
    bool *confirmed_ahead; /* A ring, for confirms that overtake others. */

    struct client consumer;
    bool consuming;
    uint8_t due_frame;  /* The type of the next frame. */
    uint64_t tag;       /* Of the delivery that is arriving... */
    unsigned queue;     /* ...its queue... */
    size_t body_left;   /* ...and how much of it is still to come. */
    uint64_t *expected; /* The next number from each queue. */
    uint64_t delivered;
    uint8_t acks[ACK_BATCH][ACK_BYTES];
    size_t ack_count;

    struct load_plan plan; /* Of the present run, which... */
    double start;          /* ...began at this time... */
    uint64_t first;        /* ...with this message. */
};

/* ---- Names --------------------------------------------------------------------------------- */

/* Numbers in names are in base 16 with the digits a to p, which is quick to write and to read. */
static inline void spell(uint8_t *at, uint64_t number, size_t letters)
{
    for (size_t i = 0; i < letters; i++) {
        at[i] = (uint8_t)('a' + (number >> 4 * i & 15));
    }
}

static unsigned read_index(const uint8_t *at)
{
    return (at[0] - (unsigned)'a') | (at[1] - (unsigned)'a') << 4 | (at[2] - (unsigned)'a') << 8;
}

struct name {
    char text[NAME_BYTES];
};

static struct name indexed_name(const char *before, unsigned index, const char *after)
{
    uint8_t letters[INDEX_LETTERS + 1] = {0};
    spell(letters, index, INDEX_LETTERS);
    struct name name;
    (void)snprintf(name.text, sizeof name.text, "%s%s%s", before, (const char *)letters, after);
    return name;
}

/* ---- Publishing ---------------------------------------------------------------------------- */

static void build_batch(struct load *load)
{
    const struct workload *workload = &load->workload;
    uint8_t *start = load->batch = must_allocate(1, BATCH_BYTES);
    struct name keys[] = {[ROUTING_DIRECT] = indexed_name(load->prefix, 0, ""),
                          [ROUTING_FANOUT] = {""},
                          [ROUTING_TOPIC] = {"site.III.SSSSSSSS"}};
    uint8_t *header = frame_method(start, BASIC_PUBLISH, "2ss1", 0,
                                   workload->routing == ROUTING_DIRECT ? "" : load->prefix,
                                   keys[workload->routing].text, 0);
    load->key_end = (size_t)(header - start) - 2;

    uint8_t *at = store(store(header + FRAME_PREFIX, 60 << 16, 4), workload->body_bytes, 8);
    at = workload->persistent ? store(store(at, 0x1000, 2), 2, 1) : store(at, 0, 2);
    uint8_t *body = frame_finish(header, FRAME_HEADER, (size_t)(at - header) - FRAME_PREFIX);
    memset(body + FRAME_PREFIX, 'x', workload->body_bytes);
    load->message_bytes = (size_t)(frame_finish(body, FRAME_BODY, workload->body_bytes) - start);

    load->batch_capacity = BATCH_BYTES / load->message_bytes;
    for (size_t i = 1; i < load->batch_capacity; i++) {
        memcpy(start + i * load->message_bytes, start, load->message_bytes);
    }
}

static void number_batch(struct load *load, size_t count)
{
    const struct workload workload = load->workload;
    const size_t size = load->message_bytes;
    const size_t key_end = load->key_end;
    uint8_t *message = load->batch;
    uint64_t number = load->published;
    load->published += count;
    load->batch_size = count * size;
    load->batch_sent = 0;
    for (; count > 0; count--, number++, message += size) {
        uint8_t *body_end = message + size - 1;
        memcpy(body_end - workload.body_bytes, &number, sizeof number);
        memcpy(body_end - sizeof number, &number, sizeof number);
        if (workload.routing == ROUTING_TOPIC) {
            uint8_t *serial = message + key_end - SERIAL_LETTERS;
            spell(serial - 1 - INDEX_LETTERS, number * 7 % TOPIC_BINDINGS, INDEX_LETTERS);
            spell(serial, number, SERIAL_LETTERS);
        } else if (workload.routing == ROUTING_DIRECT && workload.queues > 1) {
            spell(message + key_end - INDEX_LETTERS, number % workload.queues, INDEX_LETTERS);
        }
    }
}

/* How many messages the windows allow now. */
static uint64_t room(const struct load *load)
{
    const struct workload *workload = &load->workload;
    uint64_t count = load->batch_capacity;
    if (!load->plan.publish_only) {
        uint64_t in_flight = load->published - load->delivered / load->copies;
        count = MIN(count, workload->in_flight - MIN(in_flight, workload->in_flight));
    }
    if (workload->unconfirmed) {
        count = MIN(count, workload->unconfirmed - (load->published - load->confirmed));
    }
    return count;
}

/* Writes what the socket takes, and returns whether that was all. */
static bool send_batch(struct load *load)
{
    if (load->batch_sent < load->batch_size) {
        ssize_t size = send(load->publisher.socket, load->batch + load->batch_sent,
                            load->batch_size - load->batch_sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (size < 0 && errno != EAGAIN) {
            give_up("cannot publish: %s", strerror(errno));
        }
        load->batch_sent += size < 0 ? 0 : (size_t)size;
    }
    return load->batch_sent == load->batch_size;
}

static void take_confirms(struct load *load)
{
    const unsigned window = load->workload.unconfirmed;
    struct frame frame;
    while (client_next_frame(&load->publisher, &frame)) {
        if (!window || !frame_is(frame, BASIC_ACK)) {
            client_fail_on(frame);
        }
        uint64_t tag = read64(frame.payload + 4);
        bool multiple = frame.payload[12] & 1;
        if (tag <= load->confirmed || tag > load->published) {
            give_up("a confirm for message %" PRIu64 ", which awaits none", tag);
        }
        load->confirmed_ahead[tag % window] = true;
        while (load->confirmed < load->published &&
               ((multiple && load->confirmed < tag) ||
                load->confirmed_ahead[(load->confirmed + 1) % window])) {
            load->confirmed_ahead[++load->confirmed % window] = false;
        }
    }
}

/* ---- Consuming ----------------------------------------------------------------------------- */

static void send_acks(struct load *load)
{
    if (load->ack_count) {
        socket_write_all(load->consumer.socket, load->acks, load->ack_count * ACK_BYTES);
        load->ack_count = 0;
    }
}

static void check_number(const struct load *load, const uint8_t *at)
{
    uint64_t number;
    memcpy(&number, at, sizeof number);
    if (number != load->expected[load->queue]) {
        give_up("queue %u delivered message %" PRIu64 " where %" PRIu64 " was due", load->queue,
                number, load->expected[load->queue]);
    }
}

static void finish_delivery(struct load *load)
{
    if (load->plan.latencies) {
        uint64_t index = load->delivered - load->first;
        double due = load->start + (double)index / load->plan.rate;
        load->plan.latencies[index] = now_s() - due;
    }
    load->expected[load->queue] += load->stride;
    load->delivered++;
    if (load->workload.prefetch) {
        store(load->acks[load->ack_count] + ACK_TAG_OFFSET, load->tag, 8);
        if (++load->ack_count == ACK_BATCH) {
            send_acks(load);
        }
    }
}

static void take_body(struct load *load, struct frame frame)
{
    if (frame.size > load->body_left) {
        give_up("a body is too long");
    }
    if (load->body_left == load->workload.body_bytes) {
        check_number(load, frame.payload);
    }
    load->body_left -= frame.size;
    if (load->body_left == 0) {
        if (frame.size >= sizeof(uint64_t)) {
            check_number(load, frame.payload + frame.size - sizeof(uint64_t));
        }
        finish_delivery(load);
        load->due_frame = FRAME_METHOD;
    }
}

static void take_deliveries(struct load *load)
{
    struct frame frame;
    while (client_next_frame(&load->consumer, &frame)) {
        if (frame.type != load->due_frame) {
            client_fail_on(frame);
        } else if (frame.type == FRAME_BODY) {
            take_body(load, frame);
        } else if (frame.type == FRAME_HEADER) {
            load->body_left = load->workload.body_bytes;
            load->due_frame = FRAME_BODY;
        } else {
            if (!frame_is(frame, BASIC_DELIVER) ||
                (load->queue = read_index(frame.payload + 5)) >= load->workload.queues) {
                client_fail_on(frame);
            }
            load->tag = read64(frame.payload + 5 + INDEX_LETTERS);
            load->due_frame = FRAME_HEADER;
        }
    }
    send_acks(load);
}

static void start_consumers(struct load *load)
{
    const struct workload *workload = &load->workload;
    if (load->consuming) {
        return;
    }
    load->consuming = true;
    client_call(&load->consumer, BASIC_QOS, "421", 0, workload->prefetch, 0);
    for (unsigned i = 0; i < workload->queues; i++) {
        /* With no-wait, as deliveries may come between the answers. */
        unsigned flags = (workload->prefetch ? 0 : 2) | 8;
        uint8_t frame[4 * NAME_BYTES];
        uint8_t *end =
            frame_method(frame, BASIC_CONSUME, "2ss14", 0, indexed_name(load->prefix, i, "").text,
                         indexed_name("", i, "").text, flags, 0);
        socket_write_all(load->consumer.socket, frame, (size_t)(end - frame));
    }
}

/* ---- Running ------------------------------------------------------------------------------- */

/* Handles what either connection has for us. Returns false if nothing came in time. */
static bool serve(struct load *load, double timeout_s)
{
    bool sending = load->batch_sent < load->batch_size;
    struct pollfd sockets[] = {{load->publisher.socket, sending ? POLLIN | POLLOUT : POLLIN, 0},
                               {load->consumer.socket, POLLIN, 0}};
    long long timeout_ns = timeout_s > 0 ? (long long)(timeout_s * 1e9) : 0;
    struct timespec timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000};
    int ready = ppoll(sockets, 2, &timeout, NULL);
    if (sockets[0].revents & ~POLLOUT) {
        client_receive(&load->publisher);
        take_confirms(load);
    }
    if (sockets[1].revents) {
        client_receive(&load->consumer);
        take_deliveries(load);
    }
    return ready != 0;
}

static void await_progress(struct load *load)
{
    if (!serve(load, PATIENCE_S)) {
        give_up("stalled with %" PRIu64 " published, %" PRIu64 " confirmed and %" PRIu64
                " delivered",
                load->published, load->confirmed, load->delivered);
    }
}

static void publish_all(struct load *load)
{
    const struct load_plan *plan = &load->plan;
    for (;;) {
        double elapsed = now_s() - load->start;
        uint64_t done = load->published - load->first;
        if (plan->messages ? done == plan->messages : elapsed >= plan->seconds) {
            return;
        }
        uint64_t due = plan->rate ? (uint64_t)(elapsed * plan->rate) + 1 : UINT64_MAX;
        due = (plan->messages ? MIN(due, plan->messages) : due) - done;
        if (load->batch_sent == load->batch_size) {
            uint64_t count = room(load);
            number_batch(load, (size_t)MIN(count, due));
        }
        if (!send_batch(load) || room(load) == 0) {
            await_progress(load);
        } else {
            serve(load, due == 0 ? (double)done / plan->rate - elapsed : 0);
        }
    }
}

uint64_t load_run(struct load *load, struct load_plan plan)
{
    if (!plan.publish_only) {
        start_consumers(load);
    }
    if (plan.rate) {
        prctl(PR_SET_TIMERSLACK, 1UL); /* Or 50 us of our own lateness would count as latency. */
    }
    uint64_t delivered_before = load->delivered;
    load->plan = plan;
    load->first = load->published;
    load->start = now_s();
    publish_all(load);
    while (!send_batch(load) || (load->workload.unconfirmed && load->confirmed < load->published) ||
           (!plan.publish_only && load->delivered < load->published * load->copies)) {
        await_progress(load);
    }
    return plan.publish_only ? load->published - load->first : load->delivered - delivered_before;
}

void load_resume(struct load *load, uint64_t messages)
{
    load->published = load->confirmed = messages;
    start_consumers(load);
    while (load->delivered == 0) {
        await_progress(load);
    }
}

/* ---- Setting up ---------------------------------------------------------------------------- */

static void bind_queue(struct load *load, const char *queue, const char *key)
{
    client_call(&load->publisher, QUEUE_BIND, "2sss14", 0, queue, load->prefix, key, 0, 0);
}

static void declare_topology(struct load *load)
{
    const struct workload *workload = &load->workload;
    const warren_bytes lazy = WARREN_TEXT_INIT("\14x-queue-modeS\0\0\0\4lazy");
    const warren_bytes quorum = WARREN_TEXT_INIT("\14x-queue-typeS\0\0\0\6quorum");
    const warren_bytes classic = workload->lazy ? lazy : (warren_bytes){0};
    client_call(&load->publisher, EXCHANGE_DECLARE, "2ss14", 0, load->prefix,
                workload->routing == ROUTING_TOPIC ? "topic" : "fanout", 0, 0);
    for (unsigned i = 0; i < workload->queues; i++) {
        struct name queue = indexed_name(load->prefix, i, "");
        client_call(&load->publisher, QUEUE_DECLARE, "2s1S", 0, queue.text,
                    workload->persistent ? 2 : 0, workload->quorum ? quorum : classic);
        if (workload->routing == ROUTING_FANOUT) {
            bind_queue(load, queue.text, "");
        }
        for (unsigned j = 0; workload->routing == ROUTING_TOPIC && j < TOPIC_BINDINGS; j++) {
            const char *first = j % 4 ? "site." : "*.";
            bind_queue(load, queue.text, indexed_name(first, j, j % 2 ? ".#" : ".*").text);
        }
    }
}

struct load *load_open(int port, const struct workload *workload)
{
    if (workload->body_bytes < 2 * sizeof(uint64_t) ||
        (workload->routing == ROUTING_TOPIC && workload->queues > 1)) {
        give_up("a body has at least 16 bytes, and a topic has one queue");
    }
    struct load *load = must_allocate(1, sizeof *load);
    *load = (struct load){.workload = *workload, .due_frame = FRAME_METHOD};
    struct workload *own = &load->workload;
    own->queues += !own->queues;
    load->copies = own->routing == ROUTING_FANOUT ? own->queues : 1;
    load->stride = own->queues / load->copies;
    if (!own->in_flight) {
        own->in_flight = (unsigned)MIN(IN_FLIGHT_MESSAGES, IN_FLIGHT_BYTES / own->body_bytes);
    }
    /* A lazy queue is found again by a later process. */
    (void)snprintf(load->prefix, sizeof load->prefix, "b%x.", own->lazy ? 0 : (unsigned)getpid());
    build_batch(load);
    for (size_t i = 0; i < ACK_BATCH; i++) {
        frame_method(load->acks[i], BASIC_ACK, "81", 0, 0);
    }
    load->confirmed_ahead = must_allocate(1, own->unconfirmed + 1);
    load->expected = must_allocate(own->queues, sizeof *load->expected);
    for (unsigned i = 0; i < own->queues; i++) {
        load->expected[i] = i % load->stride;
    }

    client_open(&load->publisher, port);
    client_open(&load->consumer, port);
    declare_topology(load);
    if (own->unconfirmed) {
        client_call(&load->publisher, CONFIRM_SELECT, "1", 0);
    }
    return load;
}

void load_abandon(struct load *load)
{
    client_close(&load->publisher);
    if (load->consumer.input) {
        client_close(&load->consumer);
    }
    free(load->expected);
    free(load->confirmed_ahead);
    free(load->batch);
    free(load);
}

void load_close(struct load *load)
{
    load_run(load, (struct load_plan){0});
    client_close(&load->consumer); /* Which would requeue anything that was not settled. */
    for (unsigned i = 0; i < load->workload.queues; i++) {
        struct name queue = indexed_name(load->prefix, i, "");
        uint32_t left =
            read32(client_call(&load->publisher, QUEUE_DELETE, "2s1", 0, queue.text, 0));
        /* The count of one of RabbitMQ's quorum queues lags behind its acks. */
        if (left && !load->workload.quorum) {
            give_up("queue %u has messages that were delivered already", i);
        }
    }
    client_call(&load->publisher, EXCHANGE_DELETE, "2s1", 0, load->prefix, 0);
    load_abandon(load);
}
