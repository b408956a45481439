/*
 * The generator shares its cores with the broker, so it does little per message: the frames of a
 * batch are built once and only their numbers are rewritten, and reads and writes are large.
 */
#include "load.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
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
    PREFIX_BYTES = 32,
    HEAD_BYTES = 4096, /* Room for a method, or for properties. */
    ACK_TAG_OFFSET = FRAME_PREFIX + 4,
    ACK_BATCH = 4096,
    PATIENCE_S = 60
};

struct load {
    struct workload workload;
    char prefix[PREFIX_BYTES]; /* Of the queues, and the name of the exchange. */
    unsigned copies;           /* Deliveries for each message. */
    unsigned stride;           /* Between the numbers that one queue gets. */

    struct client publisher;
    uint8_t *batch;
    size_t batch_capacity; /* In messages. */
    size_t batch_size;     /* In bytes, of which `batch_sent` have been written. */
    size_t batch_sent;
    size_t message_bytes;
    size_t body_at; /* These are offsets in a message. A mark that it lacks has 0. */
    size_t index_at;
    size_t serial_at;
    unsigned indexes;
    unsigned index_step;
    unsigned interval; /* Between commits or bindings, in messages. */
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

    warren_channel *channel; /* For the end that is in C, if one is. */
    warren_consumer *c_consumer;

    struct load_plan plan; /* Of the present run, which... */
    double start;          /* ...began at this time... */
    uint64_t first;        /* ...with this message. */
};

/* ---- Publishing ---------------------------------------------------------------------------- */

static size_t find_mark(const struct load *load, const char *mark)
{
    const uint8_t *at = memmem(load->batch, load->body_at, mark, strlen(mark));
    return at ? (size_t)(at - load->batch) : 0;
}

static void build_batch(struct load *load)
{
    const struct workload *workload = &load->workload;
    const struct topology *topology = workload->topology;
    uint8_t properties[HEAD_BYTES];
    uint8_t *end =
        workload->persistent ? store_fields(properties, "21", 0x1000, 2) : store(properties, 0, 2);
    if (topology && topology->store_properties) {
        end = topology->store_properties(properties);
    }
    warren_bytes encoded = {properties, (size_t)(end - properties)};
    struct name queue;
    (void)snprintf(queue.text, sizeof queue.text, "%s%s", load->prefix, INDEX_MARK);
    if (workload->queues == 1) {
        queue = load_queue(load);
    }

    uint8_t *start = load->batch = must_allocate(1, BATCH_BYTES + workload->body_bytes);
    uint8_t *header = frame_method(start, BASIC_PUBLISH, "2ss1", 0, topology ? load->prefix : "",
                                   topology ? topology->key : queue.text, 0);
    load->body_at =
        (size_t)(frame_content(header, encoded, (warren_bytes){0}) - start) + FRAME_PREFIX;
    void *body = memset(must_allocate(1, workload->body_bytes), 'x', workload->body_bytes);
    end = frame_content(header, encoded, (warren_bytes){body, workload->body_bytes});
    free(body);
    load->message_bytes = (size_t)(end - start);
    load->index_at = find_mark(load, INDEX_MARK);
    load->serial_at = find_mark(load, SERIAL_MARK);
    load->indexes = topology ? topology->bindings : workload->queues;
    load->index_step = topology ? 7 : 1;

    load->batch_capacity = MAX(1, BATCH_BYTES / load->message_bytes);
    for (size_t i = 1; i < load->batch_capacity; i++) {
        memcpy(start + i * load->message_bytes, start, load->message_bytes);
    }
}

static void number_batch(struct load *load, size_t count)
{
    const size_t size = load->message_bytes;
    const size_t body_at = load->body_at;
    const size_t index_at = load->index_at;
    const size_t serial_at = load->serial_at;
    uint8_t *message = load->batch;
    uint64_t number = load->published;
    load->published += count;
    load->batch_size = count * size;
    load->batch_sent = 0;
    for (; count > 0; count--, number++, message += size) {
        memcpy(message + body_at, &number, sizeof number);
        memcpy(message + size - 1 - sizeof number, &number, sizeof number);
        if (index_at) {
            spell(message + index_at, number * load->index_step % load->indexes, INDEX_LETTERS);
        }
        if (serial_at) {
            spell(message + serial_at, number, SERIAL_LETTERS);
        }
    }
}

static void publish_batch_in_c(struct load *load)
{
    struct name queue = load_queue(load);
    for (; load->batch_sent < load->batch_size; load->batch_sent += load->message_bytes) {
        warren_bytes body = {load->batch + load->batch_sent + load->body_at,
                             load->workload.body_bytes};
        MUST(warren_publish(load->channel,
                            &(warren_message){.routing_key = queue.text, .body = body}));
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
    return load->interval ? MIN(count, load->interval - load->published % load->interval) : count;
}

static void end_interval(struct load *load)
{
    if (load->workload.commit_every) {
        client_call(&load->publisher, TX_COMMIT, "");
    } else {
        struct name queue = load_queue(load);
        topology_churn(&(struct site){&load->publisher, load->prefix, queue.text},
                       (unsigned)(load->published / load->interval));
    }
}

/* Writes what the socket takes, and returns whether that was all. */
static bool send_batch(struct load *load)
{
    if (load->workload.in_c == END_PUBLISHER) {
        publish_batch_in_c(load);
    }
    if (load->batch_sent == load->batch_size) {
        return true;
    }
    ssize_t size = send(load->publisher.socket, load->batch + load->batch_sent,
                        load->batch_size - load->batch_sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN) {
        give_up("cannot publish: %s", strerror(errno));
    }
    load->batch_sent += size < 0 ? 0 : (size_t)size;
    bool all = load->batch_sent == load->batch_size;
    if (all && load->interval && load->published % load->interval == 0) {
        end_interval(load);
    }
    return all;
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
        load->plan.latencies[load->delivered - load->first] += now_s();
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
        load->body_left = load->workload.body_bytes;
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
            load->due_frame = FRAME_BODY;
        } else if (frame_is(frame, BASIC_GET_OK)) {
            load->due_frame = FRAME_HEADER;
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

static void take_deliveries_in_c(struct load *load)
{
    warren_delivery *delivery;
    while (warren_consumer_next(load->c_consumer, 0, &delivery) == WARREN_OK) {
        warren_bytes body = warren_delivery_body(delivery);
        take_body(load, (struct frame){FRAME_BODY, (uint32_t)body.size, body.data});
        MUST(warren_delivery_ack(delivery));
    }
}

static void start_consumers(struct load *load)
{
    const struct workload *workload = &load->workload;
    if (load->consuming) {
        return;
    }
    load->consuming = true;
    if (workload->in_c == END_CONSUMER) {
        struct name queue = load_queue(load);
        MUST(warren_consumer_open(load->channel, &(warren_consumer_options){.queue = queue.text},
                                  &load->c_consumer));
        take_deliveries_in_c(load);
        return;
    }
    client_call(&load->consumer, BASIC_QOS, "421", 0, workload->prefetch, 0);
    for (unsigned i = 0; i < workload->queues; i++) {
        /* With no-wait, as deliveries may come between the answers. */
        unsigned flags = (workload->prefetch || workload->holding ? 0 : 2) | 8;
        client_send(&load->consumer, BASIC_CONSUME, "2ss14", 0,
                    indexed_name(load->prefix, i, "").text, indexed_name("", i, "").text, flags, 0);
    }
}

/* ---- Running ------------------------------------------------------------------------------- */

/* Handles what either connection has for us. Returns false if nothing came in time. */
static bool serve(struct load *load, double timeout_s)
{
    bool sending = load->batch_sent < load->batch_size;
    struct pollfd sockets[] = {{load->publisher.socket, sending ? POLLIN | POLLOUT : POLLIN, 0},
                               {load->consumer.socket, POLLIN, 0}};
    if (load->c_consumer) {
        MUST(warren_channel_descriptor(load->channel, &sockets[1].fd));
    }
    long long timeout_ns = timeout_s > 0 ? (long long)(timeout_s * 1e9) : 0;
    struct timespec timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000};
    int ready = ppoll(sockets, 2, &timeout, NULL);
    if (sockets[0].revents & ~POLLOUT) {
        client_receive(&load->publisher);
        take_confirms(load);
    }
    if (sockets[1].revents && load->c_consumer) {
        take_deliveries_in_c(load);
    } else if (sockets[1].revents) {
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

/* From when each was due or, if the generator overslept, from when it woke. */
static void start_latencies(const struct load *load, uint64_t first, double woke)
{
    for (uint64_t i = first; load->plan.latencies && i < load->published - load->first; i++) {
        load->plan.latencies[i] = -MAX(load->start + (double)i / load->plan.rate, woke);
    }
}

static void publish_all(struct load *load)
{
    const struct load_plan *plan = &load->plan;
    for (double woke = 0;;) {
        double elapsed = now_s() - load->start;
        uint64_t done = load->published - load->first;
        bool midway = load->interval && load->published % load->interval;
        if (plan->messages ? done == plan->messages : elapsed >= plan->seconds && !midway) {
            return;
        }
        uint64_t due = plan->rate ? (uint64_t)(elapsed * plan->rate) + 1 : UINT64_MAX;
        due = (plan->messages ? MIN(due, plan->messages) : due) - done;
        if (load->batch_sent == load->batch_size) {
            uint64_t count = room(load);
            number_batch(load, (size_t)MIN(count, due));
            start_latencies(load, done, woke);
        }
        if (!send_batch(load) || room(load) == 0) {
            await_progress(load);
        } else if (due > 0) {
            serve(load, 0);
        } else {
            serve(load, (double)done / plan->rate - elapsed);
            woke = now_s();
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

void load_get(struct load *load, unsigned window)
{
    uint8_t *requests = must_allocate(window, FRAME_OVERHEAD + 2 * PREFIX_BYTES);
    size_t size = 0;
    for (unsigned i = 0; i < window; i++) {
        uint8_t *request = requests + i * size;
        size = (size_t)(frame_method(request, BASIC_GET, "2s1", 0, load_queue(load).text, 1) -
                        request);
    }
    while (load->delivered < load->published) {
        uint64_t count = MIN(window, load->published - load->delivered);
        socket_write_all(load->consumer.socket, requests, size * (size_t)count);
        for (uint64_t goal = load->delivered + count; load->delivered < goal;) {
            client_receive(&load->consumer);
            take_deliveries(load);
        }
    }
    free(requests);
}

void load_rewind(struct load *load, uint64_t messages)
{
    load->delivered -= messages;
    load->expected[0] -= messages;
}

struct client *load_consumer(struct load *load)
{
    return &load->consumer;
}

struct name load_queue(const struct load *load)
{
    return indexed_name(load->prefix, 0, "");
}

/* ---- Setting up ---------------------------------------------------------------------------- */

static void declare_topology(struct load *load)
{
    const struct workload *workload = &load->workload;
    const struct topology *topology = workload->topology;
    client_call(&load->publisher, EXCHANGE_DECLARE, "2ss14", 0, load->prefix,
                topology ? topology->exchange_type : "fanout", 0, 0);
    for (unsigned i = 0; i < workload->queues; i++) {
        struct name queue = indexed_name(load->prefix, i, "");
        client_call(&load->publisher, QUEUE_DECLARE, "2s1S", 0, queue.text,
                    workload->persistent ? 2 : 0, workload->arguments);
        for (unsigned j = 0; topology && j < topology->bindings; j++) {
            topology->bind(&(struct site){&load->publisher, load->prefix, queue.text}, j);
        }
    }
}

struct load *load_open(int port, const struct workload *workload)
{
    static atomic_uint opened;
    if (workload->body_bytes < 2 * sizeof(uint64_t) ||
        (workload->body_bytes - 1) % (FRAME_MAX - FRAME_OVERHEAD) < sizeof(uint64_t)) {
        give_up("a body has at least 16 bytes, and more than 8 in its last frame");
    }
    struct load *load = must_allocate(1, sizeof *load);
    *load = (struct load){.workload = *workload,
                          .interval = workload->commit_every + workload->churn_every,
                          .due_frame = FRAME_METHOD,
                          .body_left = workload->body_bytes};
    struct workload *own = &load->workload;
    own->queues += !own->queues;
    load->copies = own->topology ? own->queues : 1;
    load->stride = own->queues / load->copies;
    if (!own->in_flight) {
        own->in_flight = (unsigned)MIN(IN_FLIGHT_MESSAGES, IN_FLIGHT_BYTES / own->body_bytes);
    }
    own->in_flight = MAX(own->in_flight, MAX(1, own->commit_every));
    (void)snprintf(load->prefix, sizeof load->prefix, "b%x.",
                   own->lasting ? 0 : (unsigned)getpid() + (opened++ << 22));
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
    if (own->commit_every) {
        client_call(&load->publisher, TX_SELECT, "");
    }
    if (own->in_c) {
        MUST(warren_channel_open(own->broker, NULL, &load->channel));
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
    /* Closing would requeue anything that was not settled. */
    client_close(&load->consumer);
    warren_channel_close(load->channel);
    for (unsigned i = 0; i < load->workload.queues; i++) {
        struct name queue = indexed_name(load->prefix, i, "");
        uint32_t left =
            read32(client_call(&load->publisher, QUEUE_DELETE, "2s1", 0, queue.text, 0));
        /* The count of one of RabbitMQ's quorum queues lags behind its acks. */
        warren_bytes arguments = load->workload.arguments;
        if (left && !(arguments.size && memmem(arguments.data, arguments.size, "quorum", 6))) {
            give_up("queue %u has messages that were delivered already", i);
        }
    }
    client_call(&load->publisher, EXCHANGE_DELETE, "2s1", 0, load->prefix, 0);
    load_abandon(load);
}
