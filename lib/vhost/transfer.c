#include "vhost/transfer.h"

#include "message/death.h"
#include "queue/consumer.h"
#include "queue/held.h"
#include "vhost/send.h"

static enum transferred transfer_complete(struct work *work, const struct transfer *transfer)
{
    warren__work_unstore(work, transfer->queue, &transfer->entry, transfer->lane);
    warren__message_drop(transfer->entry.message);
    return TRANSFERRED;
}

static void transfer_count(struct work *work, const struct transfer *transfer,
                           warren_event_kind kind, warren_reason reason)
{
    warren__work_lose(work, (struct noted_event){kind, reason, warren__named_of(transfer->queue),
                                                 transfer->entry.message, 1});
}

/* Takes out the queues where a dead letter would close a cycle. Returns whether there were any. */
static bool transfer_cut_cycles(struct destinations *to, warren_table headers)
{
    size_t all = to->count;
    for (size_t at = 0; at < to->count;) {
        struct named_queue *queue = to->queues[at];
        if (queue->role != ROLE_HOLDING && warren__death_is_cycle(headers, queue->resource.name)) {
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
    bool insists; /* It counts as routed only if every queue takes it. */

    /* Results. */
    bool routed;
    bool cut;
};

/*
 * Dead letters grow by their history, so those that go round a cycle of retries can take all the
 * room that moving them needs. If nothing can be paged, a few still go to queues that pass them on.
 */
static bool transfer_keeps_flowing(struct work *work, struct destinations to)
{
    size_t window = atomic_load(&work->vhost->services.account->limit) / 32;
    bool flows = !warren__reclaimer_can_page(&work->vhost->broker->vhosts->reclaimer);
    for (size_t at = 0; flows && at < to.count; at++) {
        struct footprint footprint = warren__queue_measure(&to.queues[at]->queue, &work->after);
        flows = footprint.queued + footprint.unsettled <= (footprint.drains ? window : 0);
    }
    return flows;
}

/*
 * A move frees about what it takes, so it may go a little further than a publish. What is leaving a
 * target is not counted, or two queues that lead to each other would each wait for the other.
 */
static bool transfer_has_room(struct work *work, struct destinations to, size_t size)
{
    const struct account *account = work->vhost->services.account;
    size_t leeway = atomic_load(&account->limit) / 16;
    return warren__account_is_ample(account, size) ||
           warren__account_admits(account, warren__demand_to_send(to, size, COUNT_ROUGHLY, NULL),
                                  leeway + size) ||
           warren__account_admits(account,
                                  warren__demand_to_send(to, size, COUNT_STAYING, &work->after),
                                  leeway + size) ||
           transfer_keeps_flowing(work, to);
}

/* Asking first spares the other queues a duplicate at each try. */
static bool transfer_is_welcome(struct work *work, struct destinations to, size_t body_size)
{
    for (size_t at = 0; at < to.count; at++) {
        if (warren__queue_would_refuse(&to.queues[at]->queue, body_size, &work->after)) {
            return false;
        }
    }
    return true;
}

/* Routes a changed copy of a message, and sends it. */
static enum transferred transfer_forward(struct work *work, const struct transfer *transfer,
                                         struct forwarding *forwarding)
{
    struct workspace *space = work->space;
    const struct message_parts *parts = &forwarding->parts;
    struct resource *exchange = warren__resource_find(work->vhost, false, forwarding->exchange, 0);
    if (!exchange) {
        return TRANSFERRED;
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
    forwarding->cut = forwarding->is_dead_letter && transfer_cut_cycles(&to, summary.headers);
    for (size_t at = 0; at < to.count; at++) {
        done &=
            &to.queues[at]->queue != transfer->queue || (transfer->liberties & TRANSFER_MAY_RETURN);
    }
    if (done && forwarding->insists && !transfer_is_welcome(work, to, parts->content.body.size)) {
        to.count = 0;
    }
    bool has_room =
        !done || !to.count || (transfer->liberties & TRANSFER_PAST_BOUND) ||
        transfer_has_room(work, to,
                          parts->content.encoded_properties.size + parts->content.body.size);
    if (done && to.count && has_room) {
        struct arrival arrival = {.message = warren__message_compose(&space->carver, parts),
                                  .ttl_ms = parts->ttl_ms,
                                  .keeps_refusal = forwarding->insists};
        if (!forwarding->is_dead_letter) {
            arrival.id = summary.message_id;
        }
        struct sent sent =
            arrival.message ? warren__forward(work, to, &arrival) : (struct sent){.failed = 1};
        forwarding->routed =
            forwarding->insists ? sent.accepted == to.count : sent.accepted || sent.refused;
        done = !sent.failed;
    }
    warren__reach_clear(&space->reach);
    warren__release(&exchange->counted);
    return !has_room ? TRANSFER_NO_ROOM : done ? TRANSFERRED : TRANSFER_NOT_YET;
}

static bool dead_letter_prepare(struct work *work, const struct transfer *transfer,
                                const struct dead_letter_route *route,
                                struct forwarding *forwarding)
{
    const warren_host *host = work->vhost->services.host;
    struct workspace *space = warren__work_space(work);
    if (!space) {
        return false;
    }
    struct message_parts parts = warren__message_parts(transfer->entry.message);
    struct death death = {.queue = warren__named_of(transfer->queue)->resource.name,
                          .reason = warren_reason_text((warren_reason)transfer->reason),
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
    parts.persistent |= transfer->queue->stores_all;
    if (route->key.data) {
        parts.content.routing_key = route->key;
        parts.bcc = (warren_bytes){0};
        parts.rekeyed = true;
    }
    *forwarding = (struct forwarding){.exchange = route->exchange,
                                      .parts = parts,
                                      .insists = route->insists,
                                      .is_dead_letter = true,
                                      .by_key_alone = parts.rekeyed};
    return true;
}

/* Sends an entry back into its own queue, as an arrival whose reference this takes over. */
static enum transferred transfer_reenter(struct work *work, const struct transfer *transfer,
                                         struct arrival arrival)
{
    struct named_queue *named = warren__named_of(transfer->queue);
    arrival.ttl_ms = warren__message_parts(arrival.message).ttl_ms;
    arrival.deliveries =
        arrival.is_held ? transfer->reason : warren__entry_deliveries(&transfer->entry);
    arrival.flags = transfer->entry.state & ENTRY_REDELIVERED;
    arrival.again = true;
    struct sent sent = warren__forward(work, (struct destinations){&named, 1, 0}, &arrival);
    if (sent.failed) {
        return TRANSFER_NOT_YET;
    }
    if (!sent.accepted) {
        transfer_count(work, transfer, WARREN_EVENT_DROPPED, WARREN_REASON_QUEUE_DELETED);
    }
    return transfer_complete(work, transfer);
}

static enum transferred dead_letter_hold(struct work *work, const struct transfer *transfer)
{
    if (transfer->lane == LANE_HELD && !(transfer->liberties & TRANSFER_MAY_REJOIN)) {
        return TRANSFER_NOT_YET;
    }
    warren__message_retain(transfer->entry.message);
    return transfer_reenter(work, transfer,
                            (struct arrival){.message = transfer->entry.message, .is_held = true});
}

static enum transferred dead_letter(struct work *work, const struct transfer *transfer)
{
    struct dead_letter_route route;
    warren__queue_dead_letter_route(transfer->queue, &route);
    warren_reason reason = (warren_reason)transfer->reason;
    struct forwarding forwarding = {0};
    if (route.queue_deleted && reason == WARREN_REASON_REJECTED &&
        !(transfer->liberties & TRANSFER_WAS_LEAVING)) {
        reason = WARREN_REASON_QUEUE_DELETED;
    } else if (route.exchange.data && route.has_earlier &&
               !(transfer->liberties & TRANSFER_IS_NEXT)) {
        return TRANSFER_NOT_YET;
    } else if (route.insists && route.has_held && transfer->lane != LANE_HELD) {
        return dead_letter_hold(work, transfer);
    } else if (route.exchange.data) {
        enum transferred transferred = dead_letter_prepare(work, transfer, &route, &forwarding)
                                           ? transfer_forward(work, transfer, &forwarding)
                                           : TRANSFER_NOT_YET;
        if (transferred != TRANSFERRED) {
            return transferred;
        }
        if (route.insists && !forwarding.routed) {
            return dead_letter_hold(work, transfer);
        }
    }
    if (forwarding.routed) {
        transfer_count(work, transfer, WARREN_EVENT_DEAD_LETTERED, reason);
    }
    if (forwarding.cut || !forwarding.routed) {
        transfer_count(work, transfer, WARREN_EVENT_DROPPED,
                       forwarding.cut ? WARREN_REASON_CYCLE : reason);
    }
    return transfer_complete(work, transfer);
}

static enum transferred transfer_retry(struct work *work, const struct transfer *transfer)
{
    const struct entry *entry = &transfer->entry;
    uint64_t delay_ms = warren__queue_retry_delay(transfer->queue, warren__entry_deliveries(entry));
    uint64_t expiry_ms = warren__entry_deadline(entry);
    if (expiry_ms == NO_DEADLINE) {
        warren__message_retain(entry->message);
        return transfer_reenter(work, transfer,
                                (struct arrival){.message = entry->message, .delay_ms = delay_ms});
    }
    /* The wait counts against its time to live, so a copy carries what will be left of that. */
    uint64_t now_ms = warren__start_ms(work->vhost->services.timers);
    uint64_t life_ms = expiry_ms > now_ms ? expiry_ms - now_ms : 0;
    struct message_parts parts = warren__message_parts(entry->message);
    delay_ms = MIN_OF(delay_ms, life_ms);
    parts.ttl_ms = life_ms - delay_ms;
    struct workspace *space = warren__work_space(work);
    struct message *copy = space ? warren__message_compose(&space->carver, &parts) : NULL;
    return copy ? transfer_reenter(work, transfer,
                                   (struct arrival){.message = copy, .delay_ms = delay_ms})
                : TRANSFER_NOT_YET;
}

/* As the RabbitMQ plugin does, this negates "x-delay", which also keeps it from waiting again. */
static enum transferred transfer_release_held(struct work *work, const struct transfer *transfer)
{
    struct workspace *space = warren__work_space(work);
    if (!space) {
        return TRANSFER_NOT_YET;
    }
    struct forwarding forwarding = {.exchange = warren__named_of(transfer->queue)->resource.name,
                                    .parts = warren__message_parts(transfer->entry.message)};
    warren_bytes *properties = &forwarding.parts.content.encoded_properties;
    struct property_summary summary = {0};
    (void)warren__properties_summarize(*properties, &summary, NULL);
    warren_field negated =
        warren_field_integer("x-delay", -(int64_t)warren__header_delay(summary.headers));
    warren__buffer_clear(&space->properties);
    if (!warren__properties_set_header(work->vhost->services.host, &space->properties, *properties,
                                       negated)) {
        return TRANSFER_NOT_YET;
    }
    *properties = warren__buffer_bytes(&space->properties);
    enum transferred transferred = transfer_forward(work, transfer, &forwarding);
    if (transferred != TRANSFERRED) {
        return transferred;
    }
    if (!forwarding.routed) {
        transfer_count(work, transfer, WARREN_EVENT_DROPPED, WARREN_REASON_UNROUTABLE);
    }
    return transfer_complete(work, transfer);
}

enum transferred warren__transfer(struct work *work, const struct transfer *transfer)
{
    if (transfer->reason == REASON_RETRY) {
        return transfer_retry(work, transfer);
    }
    if (transfer->reason != WARREN_REASON_NONE) {
        return dead_letter(work, transfer);
    }
    if (warren__named_of(transfer->queue)->role == ROLE_HOLDING) {
        return transfer_release_held(work, transfer);
    }
    warren__message_retain(transfer->entry.message);
    return transfer_reenter(work, transfer, (struct arrival){.message = transfer->entry.message});
}
