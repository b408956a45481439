/*
 * Runs random programs on a broker and on the reference model, and compares every status, delivery
 * and count. A failure prints the steps that led to it.
 */
#include "model.h"
#include "scene.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

#include <warren/storage.h>

enum {
    HANDLES = 64,
    HELD_MAX = 16, /* What is held or staged cannot be paged, so it must fit the bound. */
    HISTORY = 20,
    PATIENCE_S = 20
};

struct client {
    warren_channel *channel;
    warren_consumer *consumer;
    warren_delivery *handles[HANDLES]; /* By tag, until a later tag takes the place. */
};

struct run {
    uint64_t seed;
    struct generator generator;
    warren_memory_store *store; /* With one, loads finish in their own time. */
    struct client clients[MODEL_CHANNELS];
    struct model model;
    struct model trial;
    struct model_result expected;
    _Atomic uint64_t discards_heard[MODEL_QUEUES];
    size_t peeked;
    size_t step_count;
    struct model_step history[HISTORY];
};

static struct run run;
static size_t times_done[MODEL_ACTIONS];
static size_t times_paged;

/* ---- Reporting ----------------------------------------------------------------------------- */

static void print_queue(unsigned queue)
{
    const warren_queue_options *options = &run.model.queues[queue].options;
    print_error("q%u: ttl %d, length %d, bytes %d, overflow %d, priorities %d, dead letters %d, "
                "limit %d, retry %d, ids %d for %d, single %d, lazy %d\n",
                queue, (int)options->message_ttl_ms, (int)options->max_length,
                (int)options->max_bytes, (int)options->overflow, options->max_priority,
                options->dead_letter_exchange != NULL, (int)options->delivery_limit,
                (int)options->retry_delay_ms, (int)options->deduplication_size,
                (int)options->deduplication_ms, options->single_active_consumer, options->lazy);
}

static void print_step(const struct model_step *step)
{
    static const char *const actions[MODEL_ACTIONS] = {
        "publish", "get",      "next",      "settle", "settle up to", "recover",  "consume",
        "cancel",  "prefetch", "reopen",    "select", "commit",       "rollback", "peek",
        "purge",   "redrive",  "redeclare", "wait",   "restart"};
    const struct model_content *content = &step->content;
    print_error("%s: channel %u, q%u, amount %d, outcome %d, auto-ack %d, push %d, prefetch %u",
                actions[step->action], step->channel, step->queue, (int)step->amount,
                (int)step->outcome, step->consumer.auto_ack, step->consumer.push,
                (unsigned)step->consumer.prefetch);
    print_error(content->size ? "; #%u of %u, priority %d, id %d, persistent %d, ttl %d, delay %d\n"
                              : "\n",
                (unsigned)content->number, (unsigned)content->size, content->priority, content->id,
                content->persistent, (int)content->ttl_ms, (int)content->delay_ms);
}

static void report_difference(const char *words)
{
    for (size_t i = run.step_count > HISTORY ? run.step_count - HISTORY : 0; i < run.step_count;
         i++) {
        print_step(&run.history[i % HISTORY]);
    }
    for (unsigned queue = 0; queue < MODEL_QUEUES; queue++) {
        print_queue(queue);
    }
    fail_msg("seed %" PRIu64 ", step %zu: %s", run.seed, run.step_count, words);
}

static void agree(uint64_t actual, uint64_t expected, const char *what)
{
    if (actual != expected) {
        char words[256];
        (void)snprintf(words, sizeof words, "%s is %" PRIu64 ", and %" PRIu64 " in the model", what,
                       actual, expected);
        report_difference(words);
    }
}

#define AGREE(actual, expected) agree((uint64_t)(actual), (uint64_t)(expected), #actual)

/* ---- Comparing ----------------------------------------------------------------------------- */

static void fill_body(uint8_t *body, const struct model_content *content)
{
    memset(body, (uint8_t)content->number, content->size);
    memcpy(body, &content->number, sizeof content->number);
}

static void compare_deaths(warren_table headers, const struct model_message *wanted)
{
    static const char *const reasons[WARREN_REASON_COUNT] = {[WARREN_REASON_REJECTED] = "rejected",
                                                             [WARREN_REASON_EXPIRED] = "expired",
                                                             [WARREN_REASON_OVERFLOW] = "maxlen",
                                                             [WARREN_REASON_DELIVERY_LIMIT] =
                                                                 "delivery_limit"};
    warren_value history = {.array = {0}};
    AGREE(warren_table_find(headers, "x-death", &history), wanted->death_count > 0);
    warren_value record;
    for (const struct model_death *death = wanted->deaths;
         death < wanted->deaths + wanted->death_count; death++) {
        AGREE(warren_array_next(&history.array, &record), true);
        AGREE(
            memcmp(field_of(record.table, "queue").bytes.data, model_queue_names[death->queue], 2),
            0);
        AGREE(memcmp(field_of(record.table, "reason").bytes.data, reasons[death->reason], 6), 0);
        AGREE(field_of(record.table, "count").integer, death->count);
    }
    AGREE(warren_array_next(&history.array, &record), false);
}

static void compare_content(const warren_content *content, const struct model_message *wanted)
{
    uint32_t number = 0;
    memcpy(&number, content->body.data, sizeof number);
    AGREE(number, wanted->content.number);
    AGREE(content->body.size, wanted->content.size);
    uint8_t body[MODEL_BODY_MAX];
    fill_body(body, &wanted->content);
    AGREE(memcmp(content->body.data, body, content->body.size), 0);

    warren_properties properties;
    assert_ok(warren_properties_decode(content->encoded_properties, &properties));
    AGREE(properties.priority, wanted->content.priority);
    AGREE(properties.expiration.data != NULL, wanted->content.ttl_ms != MODEL_NEVER);
    compare_deaths(properties.headers, wanted);
}

static void receive_delivery(warren_delivery *delivery, const struct model_message *wanted)
{
    warren_content content = warren_delivery_content(delivery);
    compare_content(&content, wanted);
    AGREE(warren_delivery_tag(delivery), wanted->tag);
    AGREE(warren_delivery_count(delivery), wanted->requeues);
    AGREE(warren_delivery_redelivered(delivery), wanted->requeues > 0);
    if (wanted->state != MODEL_HELD) {
        warren_delivery_release(delivery);
        return;
    }
    warren_delivery **handle = &run.clients[wanted->channel].handles[wanted->tag % HANDLES];
    warren_delivery_release(*handle);
    *handle = delivery;
}

static bool compare_peeked(void *context, const warren_peeked *peeked)
{
    (void)context;
    AGREE(run.peeked < run.expected.shown_count, true);
    const struct model_message *wanted = &run.expected.shown[run.peeked++];
    compare_content(&peeked->content, wanted);
    AGREE(peeked->redelivered, wanted->requeues > 0);
    return true;
}

static warren_status next_delivery(unsigned client, bool expected, warren_delivery **out_delivery)
{
    int timeout_ms = run.store && expected ? 1000 * PATIENCE_S : 0;
    return warren_consumer_next(run.clients[client].consumer, timeout_ms, out_delivery);
}

static void collect_pushed(size_t first)
{
    warren_delivery *delivery = NULL;
    for (size_t i = first; i < run.expected.shown_count; i++) {
        const struct model_message *wanted = &run.expected.shown[i];
        AGREE(next_delivery(wanted->channel, true, &delivery), WARREN_OK);
        receive_delivery(delivery, wanted);
    }
    for (unsigned client = 0; client < MODEL_CHANNELS; client++) {
        const struct model_channel *modelled = &run.model.channels[client];
        if (modelled->consumer && modelled->options.push) {
            AGREE(next_delivery(client, false, &delivery),
                  modelled->queue == MODEL_DELETED ? WARREN_ERR_CANCELLED : WARREN_ERR_TIMEOUT);
        }
    }
}

static uint64_t discarded_by(const warren_counters *counters)
{
    uint64_t count = 0;
    for (size_t reason = 0; reason < WARREN_REASON_COUNT; reason++) {
        count += counters->dropped[reason] + counters->dead_lettered[reason];
    }
    return count - counters->dropped[WARREN_REASON_PURGED];
}

static void hear_discard(void *context, const warren_event *event)
{
    (void)context;
    if (event->queue && event->reason != WARREN_REASON_NONE &&
        event->reason != WARREN_REASON_PURGED && event->reason != WARREN_REASON_QUEUE_DELETED) {
        run.discards_heard[event->queue[1] - '0'] += event->count;
    }
}

/* Only some programs have the event hook, as the broker does less without one. */
static bool hears_events(void)
{
    return run.seed % 2;
}

/* Returns the first count that differs, in words, or NULL. */
static const char *find_wrong_count(void)
{
    static char words[128];
    for (unsigned queue = 0; queue < MODEL_QUEUES; queue++) {
        warren_queue_report report = queue_report(model_queue_names[queue]);
        const struct {
            const char *name;
            uint64_t actual;
            uint64_t expected;
        } counts[] = {
            {"discarded", discarded_by(&report.counters), run.model.queues[queue].discarded},
            {"discard events", run.discards_heard[queue],
             hears_events() ? run.model.queues[queue].discarded : 0},
            {"ready", report.ready, model_count(&run.model, queue, MODEL_READY)},
            {"delayed", report.delayed, model_count(&run.model, queue, MODEL_DELAYED)},
            {"unsettled", report.unacknowledged, model_count(&run.model, queue, MODEL_HELD)}};
        times_paged += report.paged > 0;
        for (size_t i = 0; i < COUNT(counts); i++) {
            if (counts[i].actual != counts[i].expected) {
                (void)snprintf(words, sizeof words,
                               "q%u has %" PRIu64 " %s, and the model %" PRIu64, queue,
                               counts[i].actual, counts[i].name, counts[i].expected);
                return words;
            }
        }
    }
    return NULL;
}

/* A paged message expires or is dropped only once it has been loaded. */
static void compare_counts(void)
{
    time_t start = time(NULL);
    const char *wrong = NULL;
    while ((wrong = find_wrong_count()) && run.store && time(NULL) - start < PATIENCE_S) {
        sched_yield();
        advance(0);
    }
    if (wrong) {
        report_difference(wrong);
    }
}

/* ---- Taking steps -------------------------------------------------------------------------- */

static void open_broker(void)
{
    warren_broker_close(broker);
    broker = NULL;
    warren_storage storage;
    void (*on_event)(void *, const warren_event *) = hears_events() ? hear_discard : NULL;
    memset(run.discards_heard, 0, sizeof run.discards_heard);
    if (run.store) {
        assert_ok(warren_memory_storage_open(run.store, &storage));
        storage.object_size_hint = 64 * 1024;
        REOPEN(.storage = &storage, .memory_limit_bytes = 192 * 1024, .on_event = on_event);
    } else {
        REOPEN(.ephemeral = true, .on_event = on_event);
    }
    for (unsigned client = 0; client < MODEL_CHANNELS; client++) {
        run.clients[client] = (struct client){.channel = CHANNEL(0)};
    }
}

static warren_status send_message(warren_channel *on, const struct model_step *step)
{
    const struct model_content *content = &step->content;
    uint8_t body[MODEL_BODY_MAX];
    fill_body(body, content);
    warren_properties properties = {.delivery_mode = content->persistent ? WARREN_PERSISTENT : 0,
                                    .priority = content->priority,
                                    .message_id = {&content->id, content->id != 0}};
    if (content->ttl_ms != MODEL_NEVER) {
        properties.expiration_ms = content->ttl_ms;
        properties.present = WARREN_HAS_EXPIRATION;
    }
    bool fans_out = step->queue == MODEL_FANOUT;
    return warren_publish(
        on, &(warren_message){.exchange = fans_out ? "amq.fanout" : "",
                              .routing_key = fans_out ? "" : model_queue_names[step->queue],
                              .body = {body, content->size},
                              .properties = &properties,
                              .delay_ms = content->delay_ms});
}

static warren_status settle_one(struct client *client, const struct model_step *step)
{
    warren_delivery *handle = client->handles[step->amount % HANDLES];
    if (!handle || warren_delivery_tag(handle) != step->amount ||
        generator_below(&run.generator, 3) == 0) {
        return warren_channel_settle(client->channel, step->amount, step->outcome);
    }
    client->handles[step->amount % HANDLES] = NULL;
    if (step->outcome == WARREN_ACK) {
        return warren_delivery_ack(handle);
    }
    return step->outcome == WARREN_REJECT ? warren_delivery_reject(handle)
                                          : warren_delivery_requeue(handle);
}

static void reopen_channel(struct client *client)
{
    warren_channel_close(client->channel);
    for (size_t i = 0; i < HANDLES; i++) {
        if (client->handles[i]) {
            AGREE(warren_delivery_ack(client->handles[i]), WARREN_ERR_STALE);
        }
    }
    *client = (struct client){.channel = CHANNEL(0)};
}

static warren_status redeclare(const struct model_step *step, uint64_t *out_count)
{
    const char *name = model_queue_names[step->queue];
    assert_done(warren_queue_delete(channel, name, 0, out_count));
    run.discards_heard[step->queue] = 0;
    assert_done(warren_queue_declare(channel, &step->declaration, NULL));
    return step->queue % 2 ? WARREN_OK : TRY_BIND(.exchange = "amq.fanout", .destination = name);
}

static warren_status perform(const struct model_step *step, warren_delivery **out_delivery,
                             uint64_t *out_count)
{
    struct client *client = &run.clients[step->channel];
    warren_channel *on = client->channel;
    const char *queue = model_queue_names[step->queue % MODEL_QUEUES];
    switch (step->action) {
    case MODEL_PUBLISH:
        return send_message(on, step);
    case MODEL_GET:
        return warren_queue_get(on, queue, step->consumer.auto_ack, out_delivery, NULL);
    case MODEL_NEXT:
        return next_delivery(step->channel, run.expected.shown_count > 0, out_delivery);
    case MODEL_SETTLE:
        return settle_one(client, step);
    case MODEL_SETTLE_UP_TO:
        return warren_channel_settle_up_to(on, step->amount, step->outcome);
    case MODEL_RECOVER:
        return warren_channel_recover(on);
    case MODEL_CONSUME:
        return warren_consumer_open(on, &step->consumer, &client->consumer);
    case MODEL_CANCEL:
        warren_consumer_close(client->consumer);
        client->consumer = NULL;
        return WARREN_OK;
    case MODEL_SET_PREFETCH:
        return warren_channel_set_prefetch(on, (uint32_t)step->amount);
    case MODEL_REOPEN_CHANNEL:
        reopen_channel(client);
        return WARREN_OK;
    case MODEL_SELECT:
        return warren_transaction_select(on);
    case MODEL_COMMIT:
        return warren_transaction_commit(on);
    case MODEL_ROLLBACK:
        return warren_transaction_rollback(on);
    case MODEL_PEEK:
        return warren_queue_peek(on, queue, step->amount, compare_peeked, NULL);
    case MODEL_PURGE:
        return warren_queue_purge(on, queue, out_count);
    case MODEL_REDRIVE:
        return warren_queue_redrive(channel, queue, step->amount, out_count);
    case MODEL_REDECLARE:
        return redeclare(step, out_count);
    case MODEL_WAIT:
        advance(step->amount);
        return WARREN_OK;
    default:
        open_broker();
        return WARREN_OK;
    }
}

static size_t count_unpageable(const struct model *model)
{
    size_t count = 0;
    for (unsigned queue = 0; queue <= MODEL_DELETED; queue++) {
        count += model_count(model, queue, MODEL_HELD) + model_count(model, queue, MODEL_STAGED);
    }
    return count;
}

/* Returns false, having done nothing, if the model cannot say what the step would do. */
static bool try_step(struct model_step step)
{
    run.trial = run.model;
    model_apply(&run.trial, &step, &run.expected);
    if (run.expected.undecided || (run.store && count_unpageable(&run.trial) > HELD_MAX)) {
        return false;
    }
    run.model = run.trial;
    run.history[run.step_count++ % HISTORY] = step;
    times_done[step.action]++;

    warren_delivery *delivery = NULL;
    uint64_t count = 0;
    run.peeked = 0;
    AGREE(perform(&step, &delivery, &count), run.expected.status);
    AGREE(count, run.expected.count);
    if (step.action == MODEL_PEEK) {
        AGREE(run.peeked, run.expected.shown_count);
    } else if (run.expected.status == WARREN_OK &&
               (step.action == MODEL_GET || step.action == MODEL_NEXT)) {
        receive_delivery(delivery, &run.expected.shown[run.peeked++]);
    }
    collect_pushed(run.peeked);
    compare_counts();
    return true;
}

static void try_restart(void)
{
    for (unsigned client = 0; client < MODEL_CHANNELS; client++) {
        if (!try_step((struct model_step){.action = MODEL_REOPEN_CHANNEL, .channel = client})) {
            return;
        }
    }
    (void)try_step((struct model_step){.action = MODEL_RESTART});
}

static void take_a_step(void)
{
    struct model_step step = model_random_step(&run.generator, &run.model);
    bool has_consumer = run.clients[step.channel].consumer;
    if (step.action == MODEL_RESTART) {
        if (run.store) {
            try_restart();
        }
    } else if ((step.action != MODEL_CONSUME || !has_consumer) &&
               (step.action != MODEL_NEXT || has_consumer) && !try_step(step) &&
               step.action == MODEL_WAIT) {
        /* Time cannot pass until the deadlines that coincide are gone. */
        (void)try_step(
            (struct model_step){.action = MODEL_PURGE, .queue = step.channel % MODEL_QUEUES});
    }

    /* So that few deadlines coincide. */
    if (run.model.now_ms + 1 < model_next_deadline(&run.model)) {
        run.model.now_ms++;
        advance(1);
    }
}

static void run_programs(bool stored, size_t program_count, size_t step_count)
{
    memset(times_done, 0, sizeof times_done);
    for (uint64_t seed = 0; seed < program_count; seed++) {
        memset(&run, 0, sizeof run);
        run.seed = seed;
        run.model.pages = stored;
        run.generator = generator_seeded(2 * seed + stored);
        if (stored) {
            assert_ok(warren_memory_store_create(NULL, &run.store));
        }
        open_broker();
        for (unsigned queue = 0; queue < MODEL_QUEUES; queue++) {
            struct model_step step = {
                .queue = queue, .declaration = model_random_declaration(&run.generator, queue)};
            run.model.queues[queue].options = step.declaration;
            assert_done(redeclare(&step, NULL));
        }
        while (run.step_count < step_count) {
            take_a_step();
        }
        REOPEN(0);
        warren_memory_store_destroy(run.store);
    }
    for (size_t action = 0; action < MODEL_ACTIONS; action++) {
        assert_true(times_done[action] > 0 || (action == MODEL_RESTART && !stored));
    }
}

static void in_memory(void **state)
{
    (void)state;
    run_programs(false, 100, 500);
}

static void with_paging_and_restarts(void **state)
{
    (void)state;
    run_programs(true, 25, 500);
    assert_true(times_paged > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(in_memory),
        broker_test(with_paging_and_restarts),
    };
    return cmocka_run_group_tests_name("model", tests, NULL, NULL);
}
