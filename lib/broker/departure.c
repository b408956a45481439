/*
 * Messages that leave a queue for somewhere other than a consumer: dead letters, retries, and
 * those whose delay is over. Each move is one journal commit, so a crash cannot split it.
 *
 * A move that runs out of memory halfway is repeated whole: a duplicate is better than a loss.
 */
#include "broker/send.h"
#include "message/death.h"
#include "queue/seen.h"

enum {
    TEND_AT_ONCE = 64,
    LEAVING_KEPT_BYTES = 4096
};

static void departure_complete(struct work *work, struct queue *queue,
                               const struct loose_entry *loose)
{
    warren__work_unstore(work, queue, &loose->entry, loose->lane);
    warren__message_release(loose->entry.message);
}

static void departure_count(struct work *work, struct queue *queue, const struct loose_entry *loose,
                            warren_event_kind kind, warren_reason reason)
{
    warren__work_lose(
        work, (struct happening){kind, reason, warren__hosted_of(queue), loose->entry.message, 1});
}

/* Takes out the queues where a dead letter would close a cycle. Returns whether there were any. */
static bool departure_cut_cycles(struct destinations *to, warren_table headers)
{
    size_t all = to->count;
    for (size_t at = 0; at < to->count;) {
        struct hosted_queue *queue = to->queues[at];
        if (queue->role != ROLE_HOLDING && warren__death_is_cycle(headers, queue->node.name)) {
            to->queues[at] = to->queues[--to->count];
            to->queues[to->count] = queue;
        } else {
            at++;
        }
    }
    return to->count < all;
}

struct forwarding {
    warren_bytes exchange;
    struct message_parts parts;
    bool is_dead_letter;
    bool by_key_alone;
    const struct hosted_queue *shunned; /* If it is a destination, nothing is sent. */

    /* Results. */
    bool routed;
    bool cut;
};

/* Routes a changed copy of a message, and sends it. */
static bool departure_forward(struct work *work, struct forwarding *forwarding)
{
    struct workspace *space = work->space;
    const struct message_parts *parts = &forwarding->parts;
    struct node *exchange = warren__node_find(work->vhost, false, forwarding->exchange, 0);
    if (!exchange) {
        return true;
    }
    struct property_summary summary = {0};
    (void)warren__properties_summarize(parts->content.encoded_properties, &summary, NULL);
    struct routing routing = {
        .query = {parts->content.routing_key, parts->content.encoded_properties, summary.headers}};
    if (!forwarding->by_key_alone) {
        routing.cc = summary.cc;
        routing.bcc.encoded = parts->bcc;
    }
    bool done = warren__reach_compute(&space->reach, warren__as_exchange(exchange), &routing, 0);
    struct destinations to = warren__reach_destinations(&space->reach);
    forwarding->cut = forwarding->is_dead_letter && departure_cut_cycles(&to, summary.headers);
    for (size_t at = 0; at < to.count; at++) {
        done &= to.queues[at] != forwarding->shunned;
    }
    if (done && to.count) {
        struct arrival arrival = {.message = warren__message_compose(&space->carver, parts),
                                  .ttl_ms = parts->ttl_ms};
        if (!forwarding->is_dead_letter) {
            arrival.id = summary.message_id;
        }
        struct sent sent =
            arrival.message ? warren__forward(work, to, &arrival) : (struct sent){.failed = 1};
        forwarding->routed = sent.accepted || sent.refused;
        done = !sent.failed;
    }
    warren__reach_clear(&space->reach);
    warren__release(&exchange->counted);
    return done;
}

struct dead_letter_route {
    bool queue_deleted;
    warren_bytes exchange;
    warren_bytes key;
    uint8_t text[2 * WARREN_NAME_MAX];
};

/* A policy may change these at any time, so they are copied. */
static void dead_letter_route_of(struct queue *queue, struct dead_letter_route *route)
{
    uint8_t *at = route->text;
    warren__queue_lock(queue);
    route->queue_deleted = queue->deleted;
    route->exchange = warren__settings_copy_string(&at, queue->settings->dead_letter_exchange);
    route->key = warren__settings_copy_string(&at, queue->settings->dead_letter_key);
    warren__queue_unlock(queue);
}

static bool dead_letter_prepare(struct work *work, struct queue *queue,
                                const struct loose_entry *loose,
                                const struct dead_letter_route *route,
                                struct forwarding *forwarding)
{
    const warren_host *host = queue->services->host;
    struct workspace *space = warren__work_space(work);
    if (!space) {
        return false;
    }
    struct message_parts parts = warren__message_parts(loose->entry.message);
    struct death death = {.queue = warren__hosted_of(queue)->node.name,
                          .reason = warren_reason_text((warren_reason)loose->reason),
                          .exchange = parts.content.exchange,
                          .routing_key = parts.content.routing_key,
                          .rekeyed = parts.rekeyed,
                          .time_s = warren__wall_ms(host) / 1000,
                          .from_client = !parts.has_died};
    warren__buffer_clear(&space->properties);
    if (!warren__death_record(host, &space->properties, parts.content.encoded_properties, &death)) {
        return false;
    }
    parts.content.encoded_properties = warren__buffer_bytes(&space->properties);
    parts.content.exchange = route->exchange;
    parts.ttl_ms = NEVER;
    parts.has_died = true;
    if (route->key.data) {
        parts.content.routing_key = route->key;
        parts.bcc = (warren_bytes){0};
        parts.rekeyed = true;
    }
    *forwarding = (struct forwarding){.exchange = route->exchange,
                                      .shunned = forwarding->shunned,
                                      .parts = parts,
                                      .is_dead_letter = true,
                                      .by_key_alone = parts.rekeyed};
    return true;
}

bool warren__dead_letter(struct work *work, struct queue *queue, struct loose_entry loose,
                         bool may_return)
{
    struct dead_letter_route route;
    dead_letter_route_of(queue, &route);
    warren_reason reason = (warren_reason)loose.reason;
    struct forwarding forwarding = {.shunned = may_return ? NULL : warren__hosted_of(queue)};
    if (route.queue_deleted && reason == WARREN_REASON_REJECTED) {
        reason = WARREN_REASON_QUEUE_DELETED;
    } else if (route.exchange.data &&
               !(dead_letter_prepare(work, queue, &loose, &route, &forwarding) &&
                 departure_forward(work, &forwarding))) {
        return false;
    }
    if (forwarding.routed) {
        departure_count(work, queue, &loose, WARREN_EVENT_DEAD_LETTERED, reason);
    }
    if (forwarding.cut || !forwarding.routed) {
        departure_count(work, queue, &loose, WARREN_EVENT_DROPPED,
                        forwarding.cut ? WARREN_REASON_CYCLE : reason);
    }
    departure_complete(work, queue, &loose);
    return true;
}

/* Sends an entry back into its own queue, as `message`, whose reference this takes over. */
static bool departure_reenter(struct work *work, struct queue *queue,
                              const struct loose_entry *loose, struct message *message,
                              uint64_t delay_ms)
{
    struct hosted_queue *hosted = warren__hosted_of(queue);
    struct arrival arrival = {.message = message,
                              .ttl_ms = warren__message_parts(message).ttl_ms,
                              .delay_ms = delay_ms,
                              .deliveries = warren__entry_deliveries(&loose->entry),
                              .flags = loose->entry.state & ENTRY_REDELIVERED,
                              .again = true};
    struct sent sent = warren__forward(work, (struct destinations){&hosted, 1, 0}, &arrival);
    if (sent.failed) {
        return false;
    }
    if (!sent.accepted) {
        departure_count(work, queue, loose, WARREN_EVENT_DROPPED, WARREN_REASON_QUEUE_DELETED);
    }
    departure_complete(work, queue, loose);
    return true;
}

bool warren__retry_later(struct work *work, struct queue *queue, const struct entry *entry,
                         uint64_t delay_ms)
{
    struct loose_entry loose = {*entry, (uint16_t)warren__queue_lane_of(queue, entry->message), 0};
    uint64_t expiry_ms = warren__entry_deadline(entry);
    if (expiry_ms == NO_DEADLINE) {
        warren__message_retain(entry->message);
        return departure_reenter(work, queue, &loose, entry->message, delay_ms);
    }
    /* The wait counts against its time to live, so a copy carries what will be left of that. */
    uint64_t now_ms = warren__start_ms(queue->services->timers);
    uint64_t life_ms = expiry_ms > now_ms ? expiry_ms - now_ms : 0;
    struct message_parts parts = warren__message_parts(entry->message);
    delay_ms = MIN_OF(delay_ms, life_ms);
    parts.ttl_ms = life_ms - delay_ms;
    struct workspace *space = warren__work_space(work);
    struct message *copy = space ? warren__message_compose(&space->carver, &parts) : NULL;
    return copy && departure_reenter(work, queue, &loose, copy, delay_ms);
}

/* As the RabbitMQ plugin does, this negates "x-delay", which also keeps it from waiting again. */
static bool departure_release_held(struct work *work, struct queue *queue,
                                   const struct loose_entry *loose)
{
    struct workspace *space = warren__work_space(work);
    if (!space) {
        return false;
    }
    struct forwarding forwarding = {.exchange = warren__hosted_of(queue)->node.name,
                                    .parts = warren__message_parts(loose->entry.message)};
    warren_bytes *properties = &forwarding.parts.content.encoded_properties;
    struct property_summary summary = {0};
    (void)warren__properties_summarize(*properties, &summary, NULL);
    warren_field negated =
        warren_field_integer("x-delay", -(int64_t)warren__header_delay(summary.headers));
    warren__buffer_clear(&space->properties);
    if (!warren__properties_set_header(queue->services->host, &space->properties, *properties,
                                       negated)) {
        return false;
    }
    *properties = warren__buffer_bytes(&space->properties);
    if (!departure_forward(work, &forwarding)) {
        return false;
    }
    if (!forwarding.routed) {
        departure_count(work, queue, loose, WARREN_EVENT_DROPPED, WARREN_REASON_UNROUTABLE);
    }
    departure_complete(work, queue, loose);
    return true;
}

static bool departure_handle(struct work *work, struct queue *queue,
                             const struct loose_entry *loose)
{
    struct hosted_queue *hosted = warren__hosted_of(queue);
    if (!loose->entry.message) {
        warren__work_lose(work, (struct happening){WARREN_EVENT_DROPPED, WARREN_REASON_CORRUPT,
                                                   hosted, NULL, loose->entry.sequence});
        return true;
    }
    if (loose->reason != WARREN_REASON_NONE) {
        return warren__dead_letter(work, queue, *loose, true);
    }
    if (hosted->role == ROLE_HOLDING) {
        return departure_release_held(work, queue, loose);
    }
    warren__message_retain(loose->entry.message);
    return departure_reenter(work, queue, loose, loose->entry.message, 0);
}

static void leaving_forget(struct queue *queue, size_t count)
{
    struct loose_entry *leaving = (void *)queue->leaving.data;
    for (; count; count--) {
        leaving[queue->left_count++].entry.message = NULL;
    }
    size_t rest = warren__loose_count(&queue->leaving) - queue->left_count;
    if (queue->left_count && rest <= queue->left_count) {
        memmove(leaving, leaving + queue->left_count, rest * sizeof *leaving);
        queue->leaving.size = rest * sizeof *leaving;
        queue->left_count = 0;
    }
    if (!rest && queue->leaving.capacity > LEAVING_KEPT_BYTES) {
        warren__buffer_free(queue->services->host, &queue->leaving);
    }
}

static bool departure_has_stale_ids(const struct queue *queue)
{
    uint64_t due_ms = warren__seen_due_ms(queue);
    return due_ms != NEVER && due_ms <= warren__now_ms(queue->services->timers);
}

static void departure_forget_ids(struct work *work, struct queue *queue)
{
    if (queue->stored) {
        warren__work_journal(work);
    }
    warren__queue_lock(queue);
    warren__seen_expire(queue);
    warren__queue_advance(queue, &work->after);
    warren__queue_unlock(queue);
}

struct turn_waiter {
    struct turn_waiter *next;
    struct latch turn_ended;
};

/*
 * One batch at a time keeps a queue's dead letters in order. A helper that has waited for another's
 * batch has been slowed enough, and gets no turn. Returns with the head lock held if it has one.
 */
static bool tending_take_turn(struct queue *queue, bool is_helper)
{
    warren__queue_lock(queue);
    while (queue->turn_is_taken) {
        struct turn_waiter waiter = {.next = queue->turn_waiters};
        warren__latch_init(&waiter.turn_ended);
        queue->turn_waiters = &waiter;
        warren__queue_unlock(queue);
        warren__latch_await(&waiter.turn_ended);
        if (is_helper) {
            return false;
        }
        warren__queue_lock(queue);
    }
    queue->turn_is_taken = true;
    return true;
}

/* Also unlocks the queue. */
static void tending_end_turn(struct queue *queue)
{
    struct turn_waiter *waiter = queue->turn_waiters;
    queue->turn_waiters = NULL;
    queue->turn_is_taken = false;
    warren__queue_unlock(queue);
    while (waiter) {
        struct turn_waiter *next = waiter->next;
        warren__latch_open(&waiter->turn_ended);
        waiter = next;
    }
}

void warren__tend(struct work *work, struct queue *queue, bool is_helper)
{
    struct loose_entry batch[TEND_AT_ONCE];
    if (!tending_take_turn(queue, is_helper)) {
        return;
    }
    /* With little left, the next thread to add more takes over, or a stream would keep this one. */
    bool stays = !is_helper && warren__queue_is_behind(queue);
    queue->tending &= is_helper || stays;
    size_t count =
        MIN_OF(warren__loose_count(&queue->leaving) - queue->left_count, COUNT_OF(batch));
    if (count) {
        memcpy(batch, queue->leaving.data + queue->left_count * sizeof *batch,
               count * sizeof *batch);
    }
    bool must_page = queue->page_down_to != NEVER;
    bool has_stale_ids = departure_has_stale_ids(queue);
    bool abandoned = warren__queue_is_abandoned(queue);
    warren__queue_unlock(queue);

    for (size_t at = 0; at < count; at++) {
        PREFETCH(batch[at].entry.message);
    }
    size_t done = 0;
    while (done < count && departure_handle(work, queue, &batch[done])) {
        done++;
    }
    if (has_stale_ids) {
        departure_forget_ids(work, queue);
    }
    warren__work_commit(work);
    if (abandoned) {
        warren__hosted_delete_if(work, warren__hosted_of(queue), QUEUE_IF_ABANDONED);
    } else if (must_page && !count) {
        warren__queue_page_out(queue);
    }

    warren__queue_lock(queue);
    leaving_forget(queue, done);
    queue->tending &= !stays;
    if (done < count) {
        warren__queue_stall(queue);
    } else if (!queue->tending &&
               (queue->leaving.size || queue->page_down_to != NEVER ||
                warren__queue_is_abandoned(queue) || departure_has_stale_ids(queue))) {
        warren__queue_needs_tending(queue, &work->after);
    }
    tending_end_turn(queue);
}
