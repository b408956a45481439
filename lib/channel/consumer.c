#include "channel/consumer.h"

#include <errno.h>

#include "queue/sweep.h"
#include "vhost/named_queue.h"
#include "vhost/outcome.h"
#include "vhost/queue_declare.h"

static uint64_t tag_hash(const warren_channel *channel, const char *tag)
{
    return warren__hash(warren_text(tag), channel->broker->seed);
}

static warren_consumer *tagged_consumer(const struct map_cell *cell)
{
    return CONTAINER_OF(cell, warren_consumer, tag_cell);
}

static warren_status consumer_check_tag(warren_channel *channel, const char *tag)
{
    for (const struct map_cell *cell =
             warren__map_find(&channel->consumers, tag_hash(channel, tag));
         cell; cell = warren__map_find_next(cell)) {
        if (strcmp(tagged_consumer(cell)->options.tag, tag) == 0) {
            return FAIL(&channel->error, WARREN_ERR_EXISTS, "attempt to reuse consumer tag '%s'",
                        tag);
        }
    }
    return warren__check_name(tag, "consumer", &channel->error);
}

/* Checks the arguments, and leaves them encoded in the channel's first buffer. */
static warren_status consumer_read_arguments(warren_channel *channel,
                                             warren_consumer_options *options)
{
    struct buffer *encoded = &channel->properties[0];
    warren__buffer_clear(encoded);
    warren_status status = warren__table_append(&channel->broker->host, encoded, options->arguments,
                                                "arguments", &channel->error);
    options->arguments = warren__table_view(warren__buffer_bytes(encoded));
    warren_value priority;
    if (status != WARREN_OK || !warren_table_find(options->arguments, "x-priority", &priority)) {
        return status;
    }
    if (!warren_value_is_integer(&priority)) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "invalid arg 'x-priority': expected an integer, but got %s",
                    warren__value_text(&priority).text);
    }
    if (options->priority && options->priority != priority.integer) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "invalid arg 'x-priority': the options and the arguments disagree");
    }
    options->priority = (int32_t)MAX_OF(MIN_OF(priority.integer, INT32_MAX), INT32_MIN);
    return WARREN_OK;
}

static void consumer_set_listed(warren_consumer *consumer, bool listed)
{
    warren_channel *channel = warren__channel_of(consumer->ledger);
    warren__mutex_lock(&channel->broker->clients->registry);
    if (listed) {
        warren__map_insert(&channel->broker->host, &channel->consumers, &consumer->tag_cell,
                           tag_hash(channel, consumer->options.tag));
    } else {
        warren__map_remove(&channel->consumers, &consumer->tag_cell);
    }
    warren__mutex_unlock(&channel->broker->clients->registry);
}

static warren_status consumer_attach_or_explain(warren_channel *channel, warren_consumer *consumer)
{
    struct follow_up after;
    warren__follow_up_init(&after);
    warren_status status = warren__consumer_attach(consumer, &after);
    warren__channel_follow_up(channel, &after);
    const struct resource *resource = &warren__named_of(consumer->queue)->resource;
    if (status == WARREN_ERR_ACCESS) {
        return FAIL(&channel->error, status,
                    consumer->queue->traits.single_active_consumer
                        ? "queue '%s' has a single active consumer, so none can be exclusive"
                        : "queue '%s' is in exclusive use",
                    warren__resource_name(resource));
    }
    return status == WARREN_OK ? status
                               : warren__caller_not_found(&channel->caller, true, resource->name);
}

static warren_status consumer_start(warren_channel *channel, struct named_queue *queue,
                                    const warren_consumer_options *options,
                                    warren_consumer **out_consumer)
{
    char generated[WARREN_NAME_MAX + 1];
    warren_consumer_options own = *options;
    warren_status status = consumer_read_arguments(channel, &own);
    if (status == WARREN_OK && (!own.tag || !*own.tag)) {
        own.tag = generated;
        status = warren__random_name("amq.ctag-", generated, &channel->error);
    }
    if (status != WARREN_OK) {
        return status;
    }
    warren_consumer *consumer =
        warren__ledger_stock(&channel->ledger, false)
            ? warren__consumer_create(&channel->ledger, &queue->queue, &own, false)
            : NULL;
    if (!consumer) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    consumer->heeds_channel = queue->role != ROLE_REPLY;
    /* Once it is listed, a revocation will find it; this catches one that came just before. */
    consumer_set_listed(consumer, true);
    if (queue->role == ROLE_ORDINARY) {
        status = warren__channel_permit(channel, WARREN_RIGHT_READ, true,
                                        warren__resource_name(&queue->resource));
    }
    if (status == WARREN_OK) {
        status = consumer_attach_or_explain(channel, consumer);
    }
    if (status == WARREN_OK) {
        *out_consumer = consumer;
    } else {
        consumer_set_listed(consumer, false);
        warren__consumer_let_go(consumer);
    }
    return status;
}

static void consumer_delete_unused_queue(struct named_queue *queue)
{
    /* Consumers that leave because the broker is stopping take no queue with them. */
    if (queue->resource.auto_delete && !atomic_load(&queue->resource.vhost->broker->shut_down)) {
        struct work work;
        warren__work_init(&work, queue->resource.vhost);
        warren__named_delete_if(&work, queue, WARREN_IF_UNUSED);
        warren__work_finish(&work);
    }
}

warren_status warren__reply_consumer_open(warren_channel *channel,
                                          const warren_consumer_options *options,
                                          warren_consumer **out_consumer)
{
    struct named_queue *queue;
    warren_status status = warren__reply_queue_create(&channel->caller, &queue);
    if (status == WARREN_OK) {
        status = consumer_start(channel, queue, options, out_consumer);
        if (status != WARREN_OK) {
            consumer_delete_unused_queue(queue);
        }
        warren__release(&queue->resource.counted);
    }
    return status;
}

static warren_status consumer_open_replies(warren_channel *channel,
                                           const warren_consumer_options *options)
{
    if (channel->replies) {
        return FAIL(&channel->error, WARREN_ERR_STATE, "the channel has a reply consumer already");
    }
    if (!options->auto_ack) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "a reply consumer cannot acknowledge");
    }
    return warren__reply_consumer_open(channel, options, &channel->replies);
}

warren_status warren_consumer_open(warren_channel *channel, const warren_consumer_options *options,
                                   warren_consumer **out_consumer)
{
    warren_consumer *consumer = NULL;
    warren_status status =
        warren__channel_enter_named(channel, true, options ? options->queue : NULL);
    if (status == WARREN_OK && options && !out_consumer && !options->on_delivery) {
        status = FAIL(&channel->error, WARREN_ERR_INVALID,
                      "a consumer needs a callback, or a place for its handle");
    }
    if (status == WARREN_OK && options && options->tag && *options->tag) {
        status = consumer_check_tag(channel, options->tag);
    }
    if (status == WARREN_OK && options && strcmp(options->queue, WARREN_REPLY_TO) == 0) {
        status = consumer_open_replies(channel, options);
        consumer = status == WARREN_OK ? channel->replies : NULL;
    } else if (status == WARREN_OK && options) {
        struct named_queue *queue;
        status = warren__channel_find_queue(channel, options->queue, &queue);
        if (status == WARREN_OK) {
            status = consumer_start(channel, queue, options, &consumer);
            warren__release(&queue->resource.counted);
        }
    }
    if (out_consumer) {
        *out_consumer = consumer;
    }
    return status;
}

warren_status warren__channel_getter(warren_channel *channel, struct named_queue *queue,
                                     bool auto_ack, warren_consumer **out_getter)
{
    warren_consumer *getter = channel->getter;
    if (!getter || getter->queue != &queue->queue || getter->options.auto_ack != auto_ack) {
        getter = warren__consumer_create(&channel->ledger, &queue->queue,
                                         &(warren_consumer_options){.auto_ack = auto_ack}, true);
        if (!getter) {
            return FAIL_NO_MEMORY(&channel->error);
        }
        warren_status status = consumer_attach_or_explain(channel, getter);
        warren_consumer *unwanted = status == WARREN_OK ? channel->getter : getter;
        if (unwanted) {
            warren__consumer_let_go(unwanted);
        }
        if (status != WARREN_OK) {
            return status;
        }
        channel->getter = getter;
    }
    *out_getter = getter;
    return WARREN_OK;
}

void warren__channel_drop_getter(warren_channel *channel)
{
    if (channel->getter) {
        warren__consumer_let_go(channel->getter);
        channel->getter = NULL;
    }
}

void warren__consumer_dismiss(warren_consumer *consumer)
{
    if (consumer->options.on_close) {
        ASSERT_NO_LOCK_HELD();
        consumer->options.on_close(consumer->options.context);
    }
    warren__consumer_let_go(consumer);
}

static void consumer_finish_closing(warren_consumer *consumer)
{
    warren_channel *channel = warren__channel_of(consumer->ledger);
    struct follow_up after;
    warren__follow_up_init(&after);
    warren__consumer_visit(consumer, true, &after);
    warren__channel_follow_up(channel, &after);
    consumer_set_listed(consumer, false);
    consumer_delete_unused_queue(warren__named_of(consumer->queue));
    channel->replies = channel->replies == consumer ? NULL : channel->replies;
    channel->requester = channel->requester == consumer ? NULL : channel->requester;
    if (channel->running != consumer) {
        warren__consumer_dismiss(consumer);
    }
}

void warren_consumer_close(warren_consumer *consumer)
{
    if (!consumer || consumer->closed) {
        return;
    }
    struct work work;
    struct chain claimed = {0};
    warren__work_init(&work, warren__channel_of(consumer->ledger)->vhost);

    warren__consumer_detach(consumer, WARREN_ERR_CLOSED, &work.after);
    warren__consumer_withdraw(consumer, &claimed, &work.after);
    warren__settle_claimed(&work, claimed);
    warren__work_finish(&work);
    consumer_finish_closing(consumer);
}

void warren__channel_close_consumers(warren_channel *channel)
{
    if (!channel->vhost) {
        return;
    }
    struct work work;
    struct chain claimed = {0};
    warren__work_init(&work, channel->vhost);
    /* All stop before anything is requeued, or it would only go to the next of them. */
    MAP_EACH (cell, &channel->consumers) {
        warren__consumer_detach(tagged_consumer(cell), WARREN_ERR_CLOSED, &work.after);
    }
    MAP_EACH (cell, &channel->consumers) {
        warren__consumer_withdraw(tagged_consumer(cell), &claimed, &work.after);
    }
    warren__sweep_requeue_all(&channel->ledger, claimed);
    warren__work_finish(&work);
    MAP_EACH (cell, &channel->consumers) {
        consumer_finish_closing(tagged_consumer(cell));
    }
    warren__channel_drop_getter(channel);
}

const char *warren_consumer_tag(const warren_consumer *consumer)
{
    return consumer->options.tag;
}

warren_status warren_channel_set_prefetch(warren_channel *channel, uint32_t prefetch)
{
    warren_status status = warren__channel_enter(channel);
    if (status == WARREN_OK) {
        struct follow_up after;
        warren__follow_up_init(&after);
        warren__ledger_set_prefetch(&channel->ledger, prefetch, &after);
        warren__channel_follow_up(channel, &after);
    }
    return status;
}

void warren_channel_pause(warren_channel *channel, bool paused)
{
    if (!channel || !channel->vhost) {
        return;
    }
    struct follow_up after;
    warren__follow_up_init(&after);
    warren__ledger_pause(&channel->ledger, paused, &after);
    warren__channel_follow_up(channel, &after);
}

warren_status warren_channel_descriptor(warren_channel *channel, int *out_descriptor)
{
    if (!channel || !out_descriptor) {
        return warren__channel_lacks_result(channel, "descriptor");
    }
    struct ledger *ledger = &channel->ledger;
    *out_descriptor = warren__doorbell_descriptor(&ledger->bell);
    if (*out_descriptor < 0) {
        return FAIL(&channel->error, WARREN_ERR_SYSTEM, "cannot open a descriptor: %s",
                    warren__errno_text(errno).text);
    }
    if (ledger->has_descriptor) {
        return WARREN_OK;
    }
    warren_consumer_close(channel->requester);
    warren__ledger_listen(ledger, true, true);
    struct follow_up after;
    warren__follow_up_init(&after);
    MAP_EACH (cell, &channel->consumers) {
        warren__consumer_visit(tagged_consumer(cell), true, &after);
    }
    warren__channel_follow_up(channel, &after);
    return WARREN_OK;
}
