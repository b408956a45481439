/*
 * A second seeded model, for what comes and goes around plain queues: idle queues, slow consumers,
 * reply addresses, late confirms, and the delayed and consistent-hash exchanges. Each step acts on
 * the broker and on the reference, and then the queues and the event hook's counts are compared.
 */
#include "lifetime_model.h"

#include <inttypes.h>
#include <sched.h>
#include <time.h>

enum {
    PATIENCE_S = 20
};

static const char *const weights[QUEUES] = {"1", "2", "3"};

static void agree(uint64_t actual, uint64_t expected, const char *what, int line)
{
    if (actual != expected) {
        fail_msg("seed %" PRIu64 ", step %zu, line %d: %s is %" PRIu64 ", and %" PRIu64
                 " in the model",
                 run.seed, run.step, line, what, actual, expected);
    }
}

#define AGREE(actual, expected) agree((uint64_t)(actual), (uint64_t)(expected), #actual, __LINE__)

static size_t below(size_t bound)
{
    return generator_below(&run.generator, bound);
}

static uint64_t random_span_ms(size_t most_ticks, uint64_t offset_ms)
{
    return TICK_MS * below(most_ticks) + offset_ms;
}

/* ---- Comparing ----------------------------------------------------------------------------- */

static void hear_event(void *context, const warren_event *event)
{
    (void)context;
    run.heard[event->kind][event->reason] += event->count;
}

static void hear_confirm(void *context, uint64_t confirm_id, warren_status status)
{
    struct client *client = context;
    AGREE(client->confirmed_count < client->pending_count, true);
    AGREE(confirm_id, client->confirm_ids[client->confirmed_count++]);
    AGREE(status, WARREN_OK);
    reached.confirms++;
}

static bool has_heard_all(void)
{
    for (size_t kind = 0; kind < EVENT_KINDS; kind++) {
        for (size_t reason = 0; reason < WARREN_REASON_COUNT; reason++) {
            if (run.heard[kind][reason] < run.events[kind][reason]) {
                return false;
            }
        }
    }
    return true;
}

static void compare(void)
{
    for (const struct queue *queue = run.queues; queue < run.queues + QUEUES; queue++) {
        AGREE(queue_exists(name_of(queue)), queue->exists);
        if (queue->exists) {
            warren_queue_report report = queue_report(name_of(queue));
            AGREE(report.ready, count_in(queue, READY));
            AGREE(report.unacknowledged, count_in(queue, HELD));
            AGREE(report.consumers, count_consumers(queue));
        }
    }
    for (size_t kind = 0; kind < EVENT_KINDS; kind++) {
        for (size_t reason = 0; reason < WARREN_REASON_COUNT; reason++) {
            if (run.heard[kind][reason] != run.events[kind][reason]) {
                print_error("events of kind %zu, with reason %zu\n", kind, reason);
            }
            AGREE(run.heard[kind][reason], run.events[kind][reason]);
        }
    }
}

static void compare_delivery(const warren_delivery *delivery, const struct message *wanted)
{
    uint64_t number = 0;
    AGREE(warren_delivery_body(delivery).size, sizeof number);
    memcpy(&number, warren_delivery_body(delivery).data, sizeof number);
    AGREE(number, wanted->number);
    AGREE(warren_delivery_redelivered(delivery), wanted->redelivered);
    expect_event(WARREN_EVENT_DELIVERED);
}

/* ---- Steps: publishing --------------------------------------------------------------------- */

/* Publishes a new message, which the caller then places. It is a request if replies can come. */
static void publish_new(struct client *client, struct message *message, warren_message sent,
                        uint64_t delay_ms, bool is_routed)
{
    *message = (struct message){.number = ++run.serial, .address = client->address};
    message->persistent = below(4) != 0;
    warren_field delay = warren_field_integer("x-delay", (int64_t)delay_ms);
    sent.properties =
        &(warren_properties){.delivery_mode = message->persistent ? WARREN_PERSISTENT : 0,
                             .headers = {.fields = &delay, .count = delay_ms != 0},
                             .reply_to = warren_text(client->replies ? WARREN_REPLY_TO : NULL)};
    sent.body = (warren_bytes){&message->number, sizeof message->number};
    sent.mandatory = below(2);
    sent.confirm_id = below(8) ? message->number : 0;

    warren_status expected = WARREN_OK;
    expect_event(WARREN_EVENT_PUBLISHED);
    if (!is_routed) {
        expected = WARREN_ERR_UNROUTABLE;
        sent.mandatory ? expect_event(WARREN_EVENT_RETURNED)
                       : drop(message, WARREN_REASON_UNROUTABLE);
    } else if (run.store && (message->persistent || (delay_ms && *sent.exchange))) {
        expected = WARREN_PENDING;
        client->confirm_ids[client->pending_count] = sent.confirm_id;
        client->pending_count += sent.confirm_id != 0;
    }
    AGREE(warren_publish(client->channel, &sent), expected);
}

/* Only the delayed exchange heeds the header. */
static void publish_by_name(struct client *client, struct queue *queue)
{
    struct message *message = find_free();
    bool timed = below(2);
    uint64_t delay_ms = below(3) ? random_span_ms(30, DELAY_OFFSET_MS) : 0;
    bool waits = timed && delay_ms;
    bool is_routed = waits || (timed ? queue->timed : queue->exists);
    if (!message) {
        return;
    }
    publish_new(client, message,
                (warren_message){.exchange = timed ? "timed" : "", .routing_key = name_of(queue)},
                delay_ms, is_routed);
    message->queue = queue;
    if (is_routed) {
        enqueue(message);
    }
    if (waits) { /* The exchange counts as its first queue. */
        message->state = DELAYED;
        message->due_ms = run.now_ms + delay_ms;
    }
}

/* The reference does not know the hash: it learns where a key went, and holds the broker to it. */
static void publish_by_hash(struct client *client, struct queue *unused)
{
    (void)unused;
    struct message *message = find_free();
    size_t key = below(KEYS);
    if (!message) {
        return;
    }
    publish_new(client, message,
                (warren_message){.exchange = "hashed", .routing_key = long_name(key)}, 0,
                hashed_queues() != 0);
    EACH(queue, queue, run.queues)
    {
        if (queue->hashed && queue_report(name_of(queue)).ready > count_in(queue, READY)) {
            message->queue = queue;
        }
    }
    AGREE(message->queue != NULL, hashed_queues() != 0);
    if (message->queue) {
        AGREE(run.homes[key] & bit_of(message->queue), bit_of(message->queue));
        reached.repeated_keys += run.homes[key] != hashed_queues();
        run.homes[key] = bit_of(message->queue);
        enqueue(message);
    }
}

static void await_confirms(struct client *client, struct queue *unused)
{
    (void)unused;
    assert_ok(warren_channel_sync(client->channel));
    while (dispatch_works(client->channel, 0)) {
    }
    AGREE(client->confirmed_count, client->pending_count);
}

/* ---- Steps: replies ------------------------------------------------------------------------ */

static void answer(struct client *server, const warren_delivery *request, uint64_t address)
{
    struct message *reply = find_free();
    if (!reply) {
        return;
    }
    *reply = (struct message){.number = ++run.serial, .address = address};
    expect_event(WARREN_EVENT_PUBLISHED);
    EACH(client, client, run.clients)
    {
        if (client->address == address) {
            enqueue(reply);
            reply->state = REPLY;
        }
    }
    if (reply->state != REPLY) {
        reached.late_replies++;
        drop(reply, WARREN_REASON_UNROUTABLE);
    }
    AGREE(warren_reply(server->channel, request,
                       (warren_bytes){&reply->number, sizeof reply->number}),
          reply->state == REPLY ? WARREN_OK : WARREN_ERR_UNROUTABLE);
}

static struct message *first_reply(const struct client *client)
{
    struct message *first = NULL;
    EACH(message, message, run.messages)
    {
        if (message->state == REPLY && message->address == client->address &&
            (!first || message->order < first->order)) {
            first = message;
        }
    }
    return first;
}

static void collect_replies(struct client *client, struct queue *unused)
{
    (void)unused;
    warren_delivery *delivery = NULL;
    if (!client->replies) {
        client->replies = CONSUMER(client->channel, .queue = WARREN_REPLY_TO, .auto_ack = true);
        client->address = ++run.serial;
    }
    for (struct message *reply; (reply = first_reply(client)); reply->state = FREE) {
        AGREE(warren_consumer_next(client->replies, 0, &delivery), WARREN_OK);
        compare_delivery(delivery, reply);
        expect_event(WARREN_EVENT_ACKNOWLEDGED);
        warren_delivery_release(delivery);
        reached.replies++;
    }
    AGREE(warren_consumer_next(client->replies, 0, &delivery), WARREN_ERR_TIMEOUT);
}

static void stop_replies(struct client *client, struct queue *unused)
{
    (void)unused;
    for (struct message *reply; (reply = first_reply(client));) {
        drop(reply, WARREN_REASON_QUEUE_DELETED);
    }
    warren_consumer_close(client->replies);
    client->replies = NULL;
    client->address = 0;
}

/* ---- Steps: consuming ---------------------------------------------------------------------- */

static void hold(struct client *client, uint64_t consumer_id, struct message *message,
                 warren_delivery *delivery)
{
    uint64_t timeout_ms = message->queue->options.ack_timeout_ms;
    compare_delivery(delivery, message);
    message->state = HELD;
    message->client = client;
    message->consumer_id = consumer_id;
    message->tag = warren_delivery_tag(delivery);
    message->due_ms = timeout_ms ? run.now_ms + timeout_ms : NEVER;
    AGREE(warren_delivery_properties(delivery).reply_to.size != 0, message->address != 0);
    if (message->address) {
        answer(client, delivery, message->address);
    }
    warren_delivery_release(delivery);
}

static void take_next(struct client *client, struct queue *queue)
{
    if (!client->consumer && queue->exists) {
        client->consumer = CONSUMER(client->channel, .queue = name_of(queue));
        client->consumer_id = ++run.serial;
        client->queue = queue;
        client->ended = WARREN_OK;
    }
    if (!client->consumer) {
        return;
    }
    warren_delivery *delivery = NULL;
    struct message *front = client->ended ? NULL : front_of(client->queue);
    warren_status failure = client->ended ? client->ended : WARREN_ERR_TIMEOUT;
    int timeout_ms = run.store && front ? 1000 * PATIENCE_S : 0;
    AGREE(warren_consumer_next(client->consumer, timeout_ms, &delivery),
          front ? WARREN_OK : failure);
    if (front) {
        hold(client, client->consumer_id, front, delivery);
    }
}

/* One at a time, as the API leaves open whether a channel's gets time out together. */
static void take_one(struct client *client, struct queue *queue)
{
    EACH(message, message, run.messages)
    {
        if (message->state == HELD && message->client == client && !message->consumer_id) {
            return;
        }
    }
    warren_delivery *delivery = NULL;
    struct message *front = front_of(queue);
    warren_status failure = queue->exists ? WARREN_ERR_EMPTY : WARREN_ERR_NOT_FOUND;
    AGREE(warren_queue_get(client->channel, name_of(queue), false, &delivery, NULL),
          front ? WARREN_OK : failure);
    queue->used_ms = run.now_ms;
    if (front) {
        hold(client, 0, front, delivery);
    }
}

static void settle_some(struct client *client, struct queue *unused)
{
    (void)unused;
    EACH(message, message, run.messages)
    {
        if (message->state != HELD || message->client != client || below(2)) {
            continue;
        }
        warren_outcome outcome = (warren_outcome)below(3);
        AGREE(warren_channel_settle(client->channel, message->tag, outcome), WARREN_OK);
        if (outcome == WARREN_REQUEUE) {
            requeue(message);
        } else if (outcome == WARREN_REJECT) {
            drop(message,
                 message->queue->exists ? WARREN_REASON_REJECTED : WARREN_REASON_QUEUE_DELETED);
        } else {
            message->state = FREE;
            expect_event(WARREN_EVENT_ACKNOWLEDGED);
        }
    }
}

static void cancel(struct client *client, struct queue *unused)
{
    (void)unused;
    end_consumer(client, WARREN_ERR_CANCELLED);
    warren_consumer_close(client->consumer);
    client->consumer = NULL;
}

/* ---- Steps: objects and time --------------------------------------------------------------- */

static void declare(struct client *client, struct queue *queue)
{
    if (!queue->exists) {
        queue->options = (warren_queue_options){.name = name_of(queue), .durable = true};
        queue->options.expires_ms = below(3) ? random_span_ms(60, IDLE_OFFSET_MS) : 0;
        queue->options.ack_timeout_ms = below(3) ? random_span_ms(30, TIMEOUT_OFFSET_MS) : 0;
    }
    queue->exists = true;
    queue->used_ms = run.now_ms;
    AGREE(warren_queue_declare(client->channel, &queue->options, NULL), WARREN_OK);
}

static void delete_queue(struct client *client, struct queue *queue)
{
    AGREE(warren_queue_delete(client->channel, name_of(queue), 0, NULL), WARREN_OK);
    forget_queue(queue);
}

static void rebind(struct client *client, struct queue *queue)
{
    bool hashes = below(2);
    bool binds = below(5) != 0;
    warren_binding binding = {.exchange = hashes ? "hashed" : "timed",
                              .key = hashes ? weights[queue - run.queues] : name_of(queue),
                              .destination = name_of(queue)};
    AGREE((binds ? warren_queue_bind : warren_queue_unbind)(client->channel, &binding),
          binds && !queue->exists ? WARREN_ERR_NOT_FOUND : WARREN_OK);
    if (!hashes) {
        queue->timed = binds && queue->exists;
    } else if (queue->exists && queue->hashed != binds) {
        set_hashed(queue, binds);
    }
}

static void open_client(struct client *client)
{
    *client = (struct client){.channel = CHANNEL(.on_confirm = hear_confirm, .context = client)};
}

static void reopen_client(struct client *client, struct queue *unused)
{
    cancel(client, unused);
    stop_replies(client, unused);
    warren_channel_close(client->channel);
    EACH(message, message, run.messages)
    {
        if (message->state == HELD && message->client == client) {
            requeue(message);
        }
    }
    open_client(client);
}

static void open_broker(void)
{
    warren_storage storage;
    REOPEN(0);
    if (run.store) {
        assert_ok(warren_memory_storage_open(run.store, &storage));
    }
    REOPEN(.storage = run.store ? &storage : NULL, .ephemeral = !run.store, .on_event = hear_event);
    EXCHANGE(.name = "hashed", .type = WARREN_EXCHANGE_CONSISTENT_HASH, .durable = true);
    EXCHANGE(.name = "timed", .delayed = true, .durable = true);
    EACH(client, client, run.clients)
    {
        open_client(client);
    }
}

static void restart(struct client *any, struct queue *unused)
{
    (void)any;
    if (!run.store) {
        return;
    }
    EACH(client, client, run.clients)
    {
        reopen_client(client, unused);
    }
    EACH(message, message, run.messages)
    {
        /* The delayed exchange stores all that it holds. */
        message->state = message->persistent || message->state == DELAYED ? message->state : FREE;
    }
    EACH(queue, queue, run.queues)
    {
        queue->used_ms = run.now_ms;
    }
    open_broker();
}

static void move_clock_to(uint64_t ms)
{
    advance(ms - run.now_ms);
    run.now_ms = ms;
    do_what_is_due();

    /* A message that was delayed before a restart is routed only once it has been loaded. */
    for (time_t start = time(NULL);
         run.store && !has_heard_all() && time(NULL) - start < PATIENCE_S;) {
        sched_yield();
        advance(0);
    }
    compare();
}

/* Stops just before each deadline too, so that nothing can be early or late unseen. */
static void pass_time(struct client *any, struct queue *unused)
{
    (void)any;
    (void)unused;
    uint64_t end_ms = run.now_ms + random_span_ms(10, TICK_MS);
    for (uint64_t deadline_ms; (deadline_ms = next_deadline()) < end_ms;) {
        move_clock_to(deadline_ms - 1);
        move_clock_to(deadline_ms);
    }
    move_clock_to(end_ms);
}

/* ---- Programs ------------------------------------------------------------------------------ */

static void take_a_step(void)
{
    static const struct {
        void (*take)(struct client *client, struct queue *queue);
        size_t weight; /* At most the first one's. */
    } steps[] = {{publish_by_name, 20}, {publish_by_hash, 14}, {await_confirms, 5},
                 {collect_replies, 8},  {stop_replies, 2},     {take_next, 20},
                 {take_one, 6},         {settle_some, 14},     {cancel, 6},
                 {declare, 10},         {delete_queue, 1},     {rebind, 16},
                 {reopen_client, 2},    {restart, 1},          {pass_time, 14}};
    size_t pick = 0;
    do {
        pick = below(COUNT(steps));
    } while (below(steps[0].weight) >= steps[pick].weight);
    struct client *client = &run.clients[below(CLIENTS)];
    steps[pick].take(client, &run.queues[below(QUEUES)]);
    compare();
}

static void run_programs(bool stored, size_t program_count)
{
    memset(&reached, 0, sizeof reached);
    for (uint64_t seed = 0; seed < program_count; seed++) {
        memset(&run, 0, sizeof run);
        run.seed = seed;
        run.generator = generator_seeded(2 * seed + stored);
        if (stored) {
            assert_ok(warren_memory_store_create(NULL, &run.store));
        }
        open_broker();
        for (; run.step < STEPS; run.step++) {
            take_a_step();
        }
        REOPEN(0);
        warren_memory_store_destroy(run.store);
    }
    assert_true(reached.expiries && reached.timeouts && reached.releases && reached.repeated_keys);
    assert_true(reached.replies && reached.late_replies && (reached.confirms || !stored));
}

static void in_memory(void **state)
{
    (void)state;
    run_programs(false, 60);
}

static void with_confirms_and_restarts(void **state)
{
    (void)state;
    run_programs(true, 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(in_memory),
        broker_test(with_confirms_and_restarts),
    };
    return cmocka_run_group_tests_name("lifetime model", tests, NULL, NULL);
}
