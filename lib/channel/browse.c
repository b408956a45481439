/* Looking at a queue's messages, waiting for them to be gone, and sending dead letters back. */
#include <inttypes.h>

#include "channel/completion.h"
#include "channel/consumer.h"
#include "channel/receive.h"
#include "channel/room.h"
#include "channel/waiting.h"
#include "message/death.h"
#include "queue/peek.h"
#include "queue/settling.h"
#include "vhost/named_queue.h"
#include "vhost/outcome.h"
#include "vhost/send.h"

enum {
    BROWSE_PAUSE_MAX_MS = 32
};

/* It ends early, with some messages, where it would have to wait or hold more than its share. */
static warren_status peek_gather(warren_channel *channel, struct queue *queue, struct peek *peek)
{
    for (;;) {
        struct follow_up after;
        warren__follow_up_init(&after);
        warren_status status = warren__queue_peek(queue, peek, &after);
        warren__channel_follow_up(channel, &after);
        if (status != WARREN_ERR_WOULD_BLOCK && status != WARREN_ERR_FULL) {
            return status == WARREN_OK ? status : FAIL_NO_MEMORY(&channel->error);
        }
        if (peek->held_bytes &&
            (!warren__channel_waits(channel) ||
             (status == WARREN_ERR_FULL && warren__peek_has_enough(queue, peek)))) {
            return WARREN_OK;
        }
        size_t reserved = 0;
        status = status == WARREN_ERR_FULL
                     ? warren__channel_await_room(
                           channel, (struct need){.size = peek->wanted_bytes}, &reserved)
                     : warren__channel_await_load(channel, queue);
        warren__account_discharge(channel->carver.account, reserved);
        if (status != WARREN_OK) {
            return status;
        }
    }
}

warren_status warren_queue_peek(warren_channel *channel, const char *name, uint64_t limit,
                                bool (*visit)(void *context, const warren_peeked *), void *context)
{
    if (!channel || !visit) {
        return FAIL(channel ? &channel->error : NULL, WARREN_ERR_INVALID,
                    "a peek needs a callback");
    }
    struct named_queue *queue;
    warren_status status = warren__channel_find_queue(channel, name, &queue);
    if (status != WARREN_OK) {
        return status;
    }
    struct peek peek = {.limit = limit ? (size_t)MIN_OF(limit, (uint64_t)SIZE_MAX) : SIZE_MAX};
    status = peek_gather(channel, &queue->queue, &peek);
    const struct peeked *found = (void *)peek.found.data;
    for (size_t at = 0; status == WARREN_OK && at < warren__peek_count(&peek); at++) {
        warren_peeked peeked = {warren__message_content(found[at].entry.message),
                                found[at].entry.state & ENTRY_REDELIVERED};
        if (!visit(context, &peeked)) {
            break;
        }
    }
    warren__peek_free(&channel->broker->host, &peek);
    warren__release(&queue->resource.counted);
    return status;
}

/* It looks again and again, ever less often, so that settling has nobody to tell. */
warren_status warren_queue_wait_empty(warren_channel *channel, const char *name, int timeout_ms)
{
    uint64_t deadline_ns = warren__deadline_after(timeout_ms);
    for (int pause_ms = 1;; pause_ms = MIN_OF(2 * pause_ms, BROWSE_PAUSE_MAX_MS)) {
        struct named_queue *queue;
        warren_status status = warren__channel_find_queue(channel, name, &queue);
        if (status != WARREN_OK) {
            return status;
        }
        warren_queue_report report;
        warren__named_inspect(queue, false, &report);
        uint64_t set_aside;
        bool is_empty = warren__queue_holds_nothing(&queue->queue, &set_aside);
        warren__release(&queue->resource.counted);
        if (is_empty) {
            return WARREN_OK;
        }
        if (warren__real_ns() >= deadline_ns) {
            return FAIL(&channel->error, WARREN_ERR_TIMEOUT,
                        "queue '%s' still has %" PRIu64 " ready, %" PRIu64
                        " unacknowledged, %" PRIu64 " set aside, %" PRIu64 " delayed and %" PRIu64
                        " dead letters",
                        name, report.ready, report.unacknowledged, set_aside, report.delayed,
                        report.held_dead_letters);
        }
        uint64_t look_ns = warren__deadline_after(pause_ms);
        warren__channel_wait(channel, BELL_CLOSED, NULL, MIN_OF(look_ns, deadline_ns));
    }
}

struct redrive {
    warren_channel *channel;
    struct named_queue *source;
    struct chain staying; /* Claimed, and kept out of the way until the end. */
    uint64_t staying_bytes;
    uint64_t moved;
    uint64_t ticket;
};

/* The queue where the message last died, retained, with `parts` as they were there. */
static struct named_queue *redrive_target(const struct redrive *redrive,
                                          struct message_parts *parts)
{
    struct property_summary summary;
    struct death death;
    if (warren__properties_summarize(parts->content.encoded_properties, &summary, NULL) !=
            WARREN_OK ||
        !warren__death_latest(summary.headers, &death) || death.exchange.size > WARREN_NAME_MAX ||
        death.routing_key.size > WARREN_NAME_MAX) {
        return NULL;
    }
    parts->content.exchange = death.exchange;
    parts->content.routing_key = death.routing_key;
    /* A retry here may have left it with the rest of this queue's time to live. */
    parts->ttl_ms = summary.has_expiration ? summary.expiration_ms : NEVER;
    parts->has_died = false; /* Sending it back is a fresh start, not a turn of a cycle. */
    struct resource *resource =
        warren__resource_find(redrive->channel->vhost, true, death.queue, redrive->channel->slot);
    if (resource && resource == &redrive->source->resource) {
        warren__release(&resource->counted);
        return NULL;
    }
    return resource ? warren__as_queue(resource) : NULL;
}

static warren_status redrive_send(struct redrive *redrive, struct work *work,
                                  const struct entry *entry, bool *out_sent)
{
    warren_channel *channel = redrive->channel;
    struct message_parts parts = warren__message_parts(entry->message);
    struct named_queue *target = redrive_target(redrive, &parts);
    if (!target) {
        return WARREN_OK;
    }
    struct arrival arrival = {.message = warren__message_compose(&channel->carver, &parts),
                              .ttl_ms = parts.ttl_ms,
                              .keeps_refusal = true};
    struct sent sent = {.failed = 1};
    if (arrival.message) {
        sent = warren__forward(work, (struct destinations){&target, 1, 0}, &arrival);
    }
    warren__release(&target->resource.counted);
    work->needs_sync = sent.stored;
    *out_sent = sent.accepted;
    return sent.failed ? FAIL_NO_MEMORY(&channel->error) : WARREN_OK;
}

static warren_status redrive_one(struct redrive *redrive, warren_delivery *delivery)
{
    struct work work;
    bool sent = false;
    warren__work_init(&work, redrive->channel->vhost);
    warren_status status = redrive_send(redrive, &work, &delivery->entry, &sent);

    struct chain moved = {0};
    redrive->staying_bytes += sent ? 0 : warren__message_weight(delivery->entry.message);
    warren__delivery_claim_as(delivery, sent ? WARREN_ACK : OUTCOME_UNSEEN,
                              sent ? &moved : &redrive->staying);
    warren__settle_claimed(&work, moved);
    redrive->moved += sent;
    uint64_t ticket = warren__work_finish(&work);
    redrive->ticket = MAX_OF(redrive->ticket, ticket);
    return status;
}

/* What stays cannot be paged until the end, so reading more from storage has a limit. */
static warren_status redrive_await_room(const struct redrive *redrive)
{
    warren_channel *channel = redrive->channel;
    if (!channel->broker->journal) {
        return WARREN_OK;
    }
    if (redrive->staying_bytes > atomic_load(&channel->carver.account->limit) / 2 &&
        warren__account_is_tight(channel->carver.account)) {
        return FAIL(&channel->error, WARREN_ERR_FULL,
                    "memory is full of messages from queue '%s' that cannot be moved back",
                    warren__resource_name(&redrive->source->resource));
    }
    return warren__channel_await_storage(channel, false);
}

static warren_status redrive_all(struct redrive *redrive, warren_consumer *getter, uint64_t limit)
{
    warren_channel *channel = redrive->channel;
    warren_queue_report report;
    warren__named_inspect(redrive->source, true, &report);
    warren_status status = WARREN_OK;
    for (uint64_t seen = 0; status == WARREN_OK && seen < report.ready && redrive->moved < limit;) {
        struct follow_up after;
        struct taken taken;
        warren__follow_up_init(&after);
        status = redrive_await_room(redrive);
        if (status == WARREN_OK) {
            status = warren__consumer_take(getter, TAKE_LOOK, &taken, &after);
            warren__channel_follow_up(channel, &after);
            if (status == WARREN_OK) {
                seen++;
                status = redrive_one(redrive, taken.delivery);
            } else if (status == WARREN_ERR_WOULD_BLOCK) {
                status = warren__channel_await_take(channel, getter, &taken);
            }
        }
    }
    bool ran_out = status == WARREN_ERR_EMPTY || status == WARREN_ERR_CANCELLED ||
                   (status == WARREN_ERR_WOULD_BLOCK && redrive->moved);
    return ran_out ? WARREN_OK : status;
}

warren_status warren_queue_redrive(warren_channel *channel, const char *name, uint64_t limit,
                                   uint64_t *out_moved)
{
    struct redrive redrive = {.channel = channel};
    warren_status status = warren__channel_find_queue(channel, name, &redrive.source);
    if (status == WARREN_OK) {
        /* It publishes to a queue by name, as the default exchange does. */
        status = warren__channel_permit(channel, WARREN_RIGHT_WRITE, false, "");
        warren_consumer *getter;
        if (status == WARREN_OK) {
            /* If an earlier get timed out, all that its getter holds would be requeued. */
            warren__channel_drop_getter(channel);
            status = warren__channel_getter(channel, redrive.source, false, &getter);
        }
        if (status == WARREN_OK) {
            status = redrive_all(&redrive, getter, limit ? limit : UINT64_MAX);
        }
        struct work work;
        warren__work_init(&work, channel->vhost);
        warren__settle_claimed(&work, redrive.staying);
        warren__work_finish(&work);
        warren__release(&redrive.source->resource.counted);
    }
    if (out_moved) {
        *out_moved = redrive.moved;
    }
    return status == WARREN_OK && redrive.ticket ? warren__channel_complete(channel, redrive.ticket)
                                                 : status;
}
