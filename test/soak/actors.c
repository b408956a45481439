/* What the clients do. Each part is played both through C and over AMQP. */
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "soak.h"

enum {
    OWED_MAX = 12000, /* Publishers rest here, at about three times what fits in memory. */
    HELD_MAX = 4000
};

#define TO_DEAD .dead_letter_exchange = "", .dead_letter_routing_key = "dead"

static const warren_queue_options queues[] = {
    {.name = "plain", .durable = true, TO_DEAD},
    {.name = "passing", TO_DEAD},
    {.name = "lazy", .durable = true, .lazy = true, TO_DEAD},
    {.name = "ranked", .durable = true, .max_priority = 3, TO_DEAD},
    {.name = "hasty", .durable = true, .message_ttl_ms = 500, TO_DEAD},
    {.name = "short", .durable = true, .max_length = 100, TO_DEAD},
    {.name = "retried", .durable = true, .retry_delay_ms = 10, .delivery_limit = 2, TO_DEAD},
    {.name = "dead", .durable = true},
    {.name = "audit", .durable = true},
};

enum {
    WORK_QUEUES = 7,
    DEAD_QUEUE = 7,
    AUDIT_QUEUE = 8
};

void declare_topology(warren_channel *channel)
{
    for (size_t i = 0; i <= AUDIT_QUEUE; i++) {
        char key[32];
        snprintf(key, sizeof key, "%s.*", i == AUDIT_QUEUE ? "*" : queues[i].name);
        assert_ok(warren_queue_declare(channel, &queues[i], NULL));
        assert_ok(warren_queue_bind(
            channel,
            &(warren_binding){.exchange = "amq.topic", .key = key, .destination = queues[i].name}));
    }
}

static size_t roll(struct actor *actor, size_t sides)
{
    return generator_below(&actor->generator, sides);
}

static bool is_lively(struct actor *actor)
{
    actor->steps++;
    return !actor->soak->draining;
}

static void dawdle(struct actor *actor, size_t naps)
{
    for (; naps > 0 && is_lively(actor); naps--) {
        nap();
    }
}

static void publish_batch(struct actor *actor, void *client, bool confirm)
{
    warren_message messages[BATCH_MAX];
    uint32_t numbers[BATCH_MAX];
    char keys[BATCH_MAX][32];
    uint8_t properties[BATCH_MAX][4];
    uint8_t *bodies = malloc(2 * (size_t)BODY_BYTES_MAX);
    assert_non_null(bodies);
    size_t count = 0;
    for (size_t used = 0, most = 1 + roll(actor, BATCH_MAX); count < most && used <= BODY_BYTES_MAX;
         count++) {
        size_t size;
        numbers[count] = accounts_issue(actor->soak->accounts, bodies + used, &size);
        snprintf(keys[count], sizeof keys[count], "%s.%zu", queues[roll(actor, WORK_QUEUES)].name,
                 roll(actor, 1000));
        uint8_t delivery_mode = roll(actor, 4) ? 2 : 1;
        memcpy(properties[count], (uint8_t[]){0x18, 0, delivery_mode, (uint8_t)roll(actor, 5)}, 4);
        messages[count] = (warren_message){.exchange = "amq.topic",
                                           .routing_key = keys[count],
                                           .encoded_properties = {properties[count], 4},
                                           .body = {bodies + used, size}};
        used += size;
    }
    actor->calls->publish(client, messages, count, confirm);
    for (size_t i = 0; i < count && confirm; i++) {
        accounts_confirmed(actor->soak->accounts, numbers[i]);
    }
    free(bodies);
}

void publisher_session(struct actor *actor, void *client)
{
    for (size_t left = roll(actor, 150); left > 0 && is_lively(actor); left--) {
        if (accounts_totals(actor->soak->accounts).owed < OWED_MAX) {
            publish_batch(actor, client, true);
        }
        if (roll(actor, 100) == 0) {
            actor->calls->renew_channel(client);
        }
        dawdle(actor, left % BATCHES_PER_NAP == 0);
    }
    publish_batch(actor, client, false); /* The connection ends with this on its way. */
    nap();
}

struct shift {
    struct actor *actor;
    void *client;
    enum place place;
    size_t held_count; /* Kept, to be settled together or abandoned. */
    uint64_t held_tag;
    uint32_t held[HELD_MAX];
};

static void acknowledging(struct shift *shift, uint32_t number)
{
    accounts_acknowledging(shift->actor->soak->accounts, shift->place, number,
                           shift->actor->calls == &local_calls);
}

static warren_outcome pick_outcome(struct shift *shift)
{
    size_t luck = roll(shift->actor, 20);
    return luck == 0                                 ? WARREN_REQUEUE
           : luck == 1 && shift->place == PLACE_WORK ? WARREN_REJECT
                                                     : WARREN_ACK;
}

static void settle_held(struct shift *shift)
{
    warren_outcome outcome = pick_outcome(shift);
    for (size_t i = 0; i < shift->held_count && outcome == WARREN_ACK; i++) {
        acknowledging(shift, shift->held[i]);
    }
    if (shift->held_count) {
        shift->actor->calls->settle(shift->client, shift->held_tag, true, outcome);
    }
    shift->held_count = 0;
}

/* Consumes until the queue has seemed empty a few times, or for some thousands of messages. */
static void consume(struct actor *actor, void *client, size_t queue)
{
    static const uint16_t prefetches[] = {0, 0, 1, 10, 100, 1000};
    struct shift shift = {.actor = actor,
                          .client = client,
                          .place = queue == AUDIT_QUEUE  ? PLACE_AUDIT
                                   : queue == DEAD_QUEUE ? PLACE_DEAD
                                                         : PLACE_WORK};
    size_t hold_one_in = (size_t[]){1, 10, 1000, 1000}[roll(actor, 4)];
    actor->calls->consume(client, queues[queue].name, prefetches[roll(actor, 6)]);
    for (size_t left = roll(actor, 5000), idle = 0; left > 0 && idle < 4; left--) {
        struct received received;
        if (!actor->calls->receive(client, &received)) {
            idle++;
            continue;
        }
        uint32_t number = accounts_delivered(actor->soak->accounts, shift.place, received.body,
                                             received.redelivered);
        if (roll(actor, hold_one_in) == 0 && shift.held_count < HELD_MAX) {
            shift.held[shift.held_count++] = number;
            shift.held_tag = received.tag;
        } else {
            warren_outcome outcome = pick_outcome(&shift);
            if (outcome == WARREN_ACK) {
                acknowledging(&shift, number);
            }
            actor->calls->settle(client, received.tag, false, outcome);
        }
        dawdle(actor, roll(actor, 1000) == 0 ? roll(actor, 25) : 0);
    }
    if (roll(actor, 4)) {
        settle_held(&shift);
    }
}

void worker_session(struct actor *actor, void *client)
{
    for (size_t left = 1 + roll(actor, 3); left > 0; left--) {
        consume(actor, client, roll(actor, 4) ? roll(actor, WORK_QUEUES) : DEAD_QUEUE);
        if (left > 1) {
            actor->calls->renew_channel(client);
        }
    }
}

/* Stays away for long enough that its backlog is paged out. */
void auditor_session(struct actor *actor, void *client)
{
    dawdle(actor, roll(actor, 4) ? 0 : roll(actor, 400));
    consume(actor, client, AUDIT_QUEUE);
}

/* Its queues collect copies of the traffic, and go with those unread. */
void churner_session(struct actor *actor, void *client)
{
    char queue[48];
    char key[32];
    bool durable = roll(actor, 2);
    snprintf(queue, sizeof queue, "churn-%llx",
             (unsigned long long)generator_next(&actor->generator));
    actor->calls->declare(client, queue, durable);
    actor->calls->bind(client, queue, roll(actor, 2) ? "#" : "plain.#", true);
    for (size_t left = roll(actor, 10); left > 0; left--) {
        snprintf(key, sizeof key, "#.%zu", roll(actor, 100000));
        actor->calls->bind(client, queue, key, true);
        dawdle(actor, 1);
        if (roll(actor, 2)) {
            actor->calls->bind(client, queue, key, false);
        }
    }
    if (durable) {
        actor->calls->remove(client, queue);
    }
}

void *actor_run(void *context)
{
    struct actor *actor = context;
    bool consumes = actor->session == worker_session || actor->session == auditor_session;
    while (!actor->soak->stopping && (is_lively(actor) || consumes)) {
        void *client = actor->calls->open(actor->soak);
        actor->session(actor, client);
        bool abruptly = roll(actor, 3) == 0;
        actor->calls->close(client, abruptly);
        actor->soak->sessions++;
        actor->soak->dropped_sessions += abruptly;
    }
    actor->steps = 0;
    return NULL;
}
