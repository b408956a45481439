#include "channel/receive.h"

#include "channel/completion.h"
#include "channel/consumer.h"
#include "channel/room.h"
#include "channel/waiting.h"
#include "message/properties.h"
#include "queue/loan.h"
#include "queue/paging.h"
#include "queue/probation.h"
#include "queue/sweep.h"

/* A copy of the message with its delivery count as a header, or NULL. */
static struct message *delivery_counted_copy(warren_channel *channel,
                                             const warren_delivery *delivery)
{
    const warren_host *host = &channel->broker->host;
    struct message_parts parts = warren__message_parts(delivery->shown);
    struct buffer properties = {0};
    struct message *copy = NULL;
    if (warren__properties_set_header(
            host, &properties, parts.content.encoded_properties,
            warren_field_integer("x-delivery-count", warren_delivery_count(delivery)))) {
        parts.content.encoded_properties = warren__buffer_bytes(&properties);
        copy = warren__message_compose(&channel->carver, &parts);
    }
    warren__buffer_free(host, &properties);
    return copy;
}

/* Counts a delivery now, as a requeue would later, in case it crashes the host. */
static void delivery_record(struct work *work, const warren_delivery *delivery, struct queue *queue)
{
    warren__work_journal(work);
    if (!delivery->auto_ack) {
        warren__queue_amend(queue, warren__queue_place(queue, &delivery->entry, delivery->lane),
                            warren_delivery_count(delivery) + 1);
    }
    /* A listener does not run the job, and must not keep its other clients waiting. */
    work->needs_sync =
        !delivery->ledger->is_remote && warren__probation_needs_sync(queue, &delivery->entry);
}

void warren__delivery_prepare_slowly(warren_delivery *delivery, struct queue *queue)
{
    warren_channel *channel = warren__channel_of(delivery->ledger);
    struct message *copy = warren_delivery_count(delivery) && atomic_load(&queue->counts_deliveries)
                               ? delivery_counted_copy(channel, delivery)
                               : NULL;
    uint64_t timeout_ms = delivery->auto_ack ? NEVER : atomic_load(&queue->ack_timeout_ms);
    struct work work;
    warren__work_init(&work, channel->vhost);
    warren__work_note(&work, WARREN_EVENT_DELIVERED, warren__named_of(queue), delivery->shown);
    if (delivery->auto_ack) {
        warren__work_note(&work, WARREN_EVENT_ACKNOWLEDGED, warren__named_of(queue),
                          delivery->shown);
        warren__work_unstore(&work, queue, &delivery->entry, delivery->lane);
    }
    if ((delivery->entry.state & ENTRY_STORED) && atomic_load(&queue->records_deliveries)) {
        delivery_record(&work, delivery, queue);
    }
    warren__delivery_finish_handing_over(delivery, copy, timeout_ms);
    uint64_t ticket = warren__work_finish(&work);
    if (ticket) {
        /* If the sync fails, the delivery goes ahead: consumers outlast a failing disk. */
        (void)warren__journal_wait(queue->services->journal, ticket);
    }
}

warren_status warren__channel_take(warren_channel *channel, warren_consumer *consumer,
                                   enum take_mode mode, struct taken *taken)
{
    taken->delivery = consumer->loan_kind ? warren__loan_take(consumer, consumer->loan_kind) : NULL;
    if (taken->delivery) {
        warren__delivery_prepare(channel, taken->delivery, consumer->queue);
        return WARREN_OK;
    }
    struct follow_up after;
    warren__follow_up_init(&after);
    warren_status status = warren__consumer_take(consumer, mode, taken, &after);
    warren__channel_follow_up(channel, &after);
    if (LIKELY(status == WARREN_OK)) {
        warren__delivery_prepare(channel, taken->delivery, consumer->queue);
    }
    consumer->caught_up = status == WARREN_OK && taken->streaming;
    return status;
}

warren_status warren__channel_await_take(warren_channel *channel, warren_consumer *consumer,
                                         const struct taken *taken)
{
    size_t reserved;
    if (taken->lacks_room) {
        return warren__channel_await_room(channel, (struct need){.consumer = consumer}, &reserved);
    }
    if (!taken->unfinished) {
        return warren__channel_await_load(channel, consumer->queue);
    }
    if (!warren__channel_waits(channel)) {
        warren__ledger_ring_later(&channel->ledger);
        return FAIL(&channel->error, WARREN_ERR_WOULD_BLOCK,
                    "the queue is busy with other messages");
    }
    /* The host's timers may be waiting for this very call. */
    if (taken->awaits_sweep && !warren__sweep_help(consumer->queue)) {
        warren__doorbell_wait(&channel->ledger.bell, BELL_CLOSED, warren__deadline_after(1));
    }
    return warren__channel_is_ended(channel) ? warren__channel_refuse(channel) : WARREN_OK;
}

/* The same, waiting for no new message but, if the channel can, for one that is paged. */
static warren_status receive_without_waiting(warren_channel *channel, warren_consumer *consumer,
                                             struct taken *taken)
{
    for (;;) {
        warren_status status = warren__channel_take(channel, consumer, TAKE_LEAVE, taken);
        if (status != WARREN_ERR_WOULD_BLOCK) {
            return status;
        }
        bool may_load = consumer->is_getter || (warren__channel_waits(channel) &&
                                                !channel->ledger.has_descriptor && !taken->stalled);
        if (!may_load) {
            return status;
        }
        status = warren__channel_await_take(channel, consumer, taken);
        if (status == WARREN_ERR_FULL && !consumer->is_getter) {
            return WARREN_ERR_WOULD_BLOCK;
        }
        if (status != WARREN_OK) {
            return status;
        }
    }
}

static bool status_is_nothing_yet(warren_status status)
{
    return status == WARREN_ERR_EMPTY || status == WARREN_ERR_WOULD_BLOCK;
}

/*
 * First it watches the queue without asking to be served, which leaves the gate open and costs the
 * publisher nothing. To everyone else, the call has simply not begun yet.
 */
static NO_INLINE warren_status consumer_await(warren_channel *channel, warren_consumer *consumer,
                                              int timeout_ms, struct taken *taken)
{
    warren_status status = WARREN_ERR_EMPTY;
    if (taken->may_spin && warren__consumer_watch(consumer)) {
        status = warren__channel_take(channel, consumer, TAKE_LOOK, taken);
    }
    uint64_t deadline_ns = status_is_nothing_yet(status) ? warren__deadline_after(timeout_ms) : 0;
    for (int pause_ms = 1; status_is_nothing_yet(status);
         pause_ms = MIN_OF(2 * pause_ms, RETRY_MAX_MS)) {
        warren__doorbell_take(&channel->ledger.bell, BELL_CALL);
        status = warren__channel_take(channel, consumer, TAKE_WAIT, taken);
        if (!status_is_nothing_yet(status)) {
            break;
        }
        /* What a timer would try again is tried from here too, as the host's timers may be waiting.
         */
        bool polls = taken->lacks_room || taken->stalled || taken->unfinished;
        uint64_t until_ns =
            polls ? MIN_OF(warren__deadline_after(pause_ms), deadline_ns) : deadline_ns;
        bool rung =
            warren__channel_wait(channel, BELL_CALL | BELL_CLOSED, &consumer->spinner, until_ns);
        if ((!rung && until_ns == deadline_ns) || warren__channel_is_ended(channel)) {
            return warren__channel_take(channel, consumer, TAKE_LEAVE, taken);
        }
    }
    return status;
}

static COLD warren_status consumer_explain(warren_channel *channel, const warren_consumer *consumer,
                                           warren_status status)
{
    const char *queue = warren__queue_name(consumer->queue);
    if (warren__channel_is_ended(channel)) {
        return warren__channel_refuse(channel);
    }
    switch (status) {
    case WARREN_ERR_CANCELLED:
        return FAIL(&channel->error, status, "queue '%s' was deleted", queue);
    case WARREN_ERR_ACK_TIMEOUT:
        return FAIL(&channel->error, status, "a delivery from queue '%s' was not settled in time",
                    queue);
    default:
        return FAIL(&channel->error, status, "cannot take from queue '%s': %s", queue,
                    warren_status_text(status));
    }
}

static warren_status channel_say(warren_channel *channel, warren_status status, const char *before,
                                 const struct queue *queue)
{
    /* Finding nothing is routine, so this sentence is put together without printf. */
    uint8_t *at = warren__store_bytes((uint8_t *)channel->error.text, warren_text(before));
    memcpy(warren__store_bytes(at, warren__named_of(queue)->resource.name), "'", 2);
    return status;
}

static NO_INLINE warren_status consumer_next(warren_consumer *consumer, int timeout_ms,
                                             warren_delivery **out_delivery)
{
    warren_channel *channel = warren__channel_of(consumer->ledger);
    *out_delivery = NULL;
    if (UNLIKELY(warren__channel_is_ended(channel))) {
        return warren__channel_refuse(channel);
    }
    if (UNLIKELY(consumer->options.on_delivery)) {
        return FAIL(&channel->error, WARREN_ERR_STATE,
                    "consumer '%s' has a callback: use warren_channel_dispatch",
                    consumer->options.tag);
    }
    struct taken taken;
    warren_status status;
    if (timeout_ms == 0) {
        status = receive_without_waiting(channel, consumer, &taken);
    } else {
        if (UNLIKELY(consumer->caught_up)) {
            warren__let_gather(consumer);
        }
        status = warren__channel_take(channel, consumer, TAKE_LOOK, &taken);
        if (UNLIKELY(status_is_nothing_yet(status))) {
            status = consumer_await(channel, consumer, timeout_ms, &taken);
        }
    }
    if (LIKELY(status == WARREN_OK)) {
        *out_delivery = taken.delivery;
        return WARREN_OK;
    }
    return status_is_nothing_yet(status) && !warren__channel_is_ended(channel)
               ? channel_say(channel, WARREN_ERR_TIMEOUT, "no message came from queue '",
                             consumer->queue)
               : consumer_explain(channel, consumer, status);
}

warren_status warren_consumer_next(warren_consumer *consumer, int timeout_ms,
                                   warren_delivery **out_delivery)
{
    if (UNLIKELY(!consumer)) {
        return WARREN_ERR_INVALID;
    }
    warren_channel *channel = warren__channel_of(consumer->ledger);
    if (UNLIKELY(!out_delivery)) {
        return warren__channel_lacks_result(channel, "delivery");
    }
    /* The commonest case is compiled here too, where it calls nothing. */
    bool may_take = consumer->loan_kind == LOAN_TIMELESS && !warren__channel_is_ended(channel) &&
                    !consumer->options.on_delivery;
    warren_delivery *delivery =
        LIKELY(may_take) ? warren__loan_take(consumer, LOAN_TIMELESS) : NULL;
    if (!delivery) {
        return consumer_next(consumer, timeout_ms, out_delivery);
    }
    *out_delivery = delivery;
    warren__delivery_prepare(channel, delivery, consumer->queue);
    return WARREN_OK;
}

warren_status warren_consumer_next_batch(warren_consumer *consumer, int timeout_ms,
                                         warren_delivery **out_deliveries, size_t capacity,
                                         size_t *out_count)
{
    if (!consumer) {
        return WARREN_ERR_INVALID;
    }
    warren_channel *channel = warren__channel_of(consumer->ledger);
    if (!out_count) {
        return warren__channel_lacks_result(channel, "count");
    }
    *out_count = 0;
    if (!capacity || !out_deliveries) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "a batch needs room for a delivery");
    }
    warren_status status = warren_consumer_next(consumer, timeout_ms, out_deliveries);
    size_t count = status == WARREN_OK;
    for (struct taken taken;
         count && count < capacity &&
         warren__channel_take(channel, consumer, TAKE_LOOK, &taken) == WARREN_OK;) {
        out_deliveries[count++] = taken.delivery;
    }
    consumer->caught_up = count > 1 && count < capacity;
    *out_count = count;
    return status;
}

warren_status warren_queue_get(warren_channel *channel, const char *name, bool auto_ack,
                               warren_delivery **out_delivery, uint64_t *out_remaining)
{
    if (!out_delivery) {
        return warren__channel_lacks_result(channel, "delivery");
    }
    *out_delivery = NULL;
    struct named_queue *queue;
    warren_status status = warren__channel_find_queue(channel, name, &queue);
    if (status != WARREN_OK) {
        return status;
    }
    warren_consumer *getter;
    struct taken taken = {0};
    status = warren__channel_getter(channel, queue, auto_ack, &getter);
    if (status == WARREN_OK) {
        status = receive_without_waiting(channel, getter, &taken);
    }
    if (status == WARREN_ERR_EMPTY) {
        channel_say(channel, status, "no message is ready in queue '", &queue->queue);
    } else if (status == WARREN_ERR_CANCELLED) {
        status = warren__caller_not_found(&channel->caller, true, queue->resource.name);
    } else if (status == WARREN_ERR_NO_MEMORY) {
        status = FAIL_NO_MEMORY(&channel->error);
    }
    *out_delivery = taken.delivery;
    if (out_remaining) {
        *out_remaining = taken.remaining;
    }
    warren__release(&queue->resource.counted);
    return status;
}

warren_bytes warren_delivery_body(const warren_delivery *delivery)
{
    return warren__message_body(delivery->shown);
}

warren_content warren_delivery_content(const warren_delivery *delivery)
{
    return warren__message_content(delivery->shown);
}

warren_properties warren_delivery_properties(const warren_delivery *delivery)
{
    warren_properties properties = {0};
    /* They were checked when the message was published. */
    (void)warren_properties_decode(warren_delivery_content(delivery).encoded_properties,
                                   &properties);
    return properties;
}

uint64_t warren_delivery_tag(const warren_delivery *delivery)
{
    return delivery->tag;
}

bool warren_delivery_redelivered(const warren_delivery *delivery)
{
    return delivery->entry.state & ENTRY_REDELIVERED;
}

uint32_t warren_delivery_count(const warren_delivery *delivery)
{
    return warren__entry_deliveries(&delivery->entry);
}
