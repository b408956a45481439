/* An end of a link in this broker, on a non-waiting channel. */
#include "link/window.h"

struct local_end {
    struct link *link;
    warren_channel *channel; /* The source's, if the end has no connection. */
    const char *trouble;     /* Why the consumer has ended, or NULL. */
    bool paused;
};

static warren_status local_check(struct link_end *end, warren_status status)
{
    const struct local_end *local = end->state;
    if (status == WARREN_OK || status == WARREN_PENDING) {
        return WARREN_OK;
    }
    return FAIL(&end->error, status, "%s", warren_channel_error(local->channel));
}

static void local_on_wake(void *context)
{
    const struct local_end *local = context;
    warren__loop_post(local->link->loop, &local->link->wake);
}

static void local_on_confirm(void *context, uint64_t tag, warren_status status)
{
    const struct local_end *local = context;
    warren__link_confirm(local->link, tag, status == WARREN_OK);
}

/* A declaration needs no sync of its own: it is stored before any message that follows it. */
static void local_on_complete(void *context, warren_status status)
{
    (void)context;
    (void)status;
}

/* Every turn of the link offers its messages again. */
static void local_on_retry(void *context)
{
    (void)context;
}

static void local_on_delivery(void *context, warren_delivery *delivery)
{
    struct local_end *local = context;
    struct link_slot slot = {.content = warren_delivery_content(delivery), .delivery = delivery};
    if (!warren__link_take(local->link, warren_delivery_tag(delivery), slot)) {
        local->trouble = "a delivery came out of turn";
    } else if (warren__link_window_is_full(local->link)) {
        local->paused = true;
        warren_channel_pause(local->channel, true);
    }
}

static void local_on_cancel(void *context, warren_consumer *consumer, warren_status cause)
{
    struct local_end *local = context;
    (void)consumer;
    local->trouble = cause == WARREN_ERR_CANCELLED ? "the queue was deleted"
                                                   : "the queue's consumer timeout ran out";
}

/* A channel may publish as much as its deliveries will free, so a move cannot deadlock. */
static bool local_can_borrow(const struct link_end *end)
{
    const struct link_end *source = &end->link->source;
    return end != source && source->calls == end->calls && !source->uri.has_login &&
           !end->uri.has_login && strcmp(source->uri.vhost, end->uri.vhost) == 0;
}

static warren_status local_open(struct link_end *end)
{
    struct link *link = end->link;
    struct local_end *local = end->state = warren__allocate_zeroed(link->host, sizeof *local);
    if (!local) {
        return FAIL_NO_MEMORY(&end->error);
    }
    local->link = link;
    if (local_can_borrow(end)) {
        local->channel = ((const struct local_end *)link->source.state)->channel;
        return WARREN_OK;
    }
    warren_connection_options connection = {.vhost = end->uri.vhost,
                                            .user = end->uri.has_login ? end->uri.user : NULL,
                                            .password = warren_text(end->uri.password),
                                            .from_loopback = true};
    warren_status status = warren__link_join(end, connection);
    if (status != WARREN_OK) {
        return status;
    }
    warren_channel_options channel = {.connection = end->connection,
                                      .number = 1,
                                      .on_confirm = local_on_confirm,
                                      .on_complete = local_on_complete,
                                      .on_retry = local_on_retry,
                                      .on_wake = local_on_wake,
                                      .context = local,
                                      .error = &end->error};
    return warren_channel_open(link->broker, &channel, &local->channel);
}

static bool local_has_storage(const struct link *link)
{
    warren_channel *channel = NULL;
    warren_broker_report report = {.has_storage = true};
    if (warren_channel_open(link->broker, &(warren_channel_options){.no_vhost = true}, &channel) ==
        WARREN_OK) {
        (void)warren_broker_inspect(channel, &report);
    }
    warren_channel_close(channel);
    return report.has_storage;
}

static warren_status local_declare_queue(struct link_end *end, bool passive, uint64_t *out_ready)
{
    const struct local_end *local = end->state;
    warren_queue_info info = {0};
    warren_queue_options queue = {.name = end->side->queue.text,
                                  .passive = passive,
                                  .durable = true,
                                  .arguments = end->side->queue_arguments};
    warren_status status = warren_queue_declare(local->channel, &queue, &info);
    if (status == WARREN_ERR_STORAGE && !local_has_storage(end->link)) {
        queue.durable = false;
        status = warren_queue_declare(local->channel, &queue, &info);
    }
    *out_ready = info.ready;
    return local_check(end, status);
}

static warren_status local_set_binding(struct link_end *end, bool bound)
{
    const struct local_end *local = end->state;
    const struct link_side *side = end->side;
    warren_binding binding = {
        .exchange = side->exchange.text, .key = side->key.text, .destination = side->queue.text};
    return local_check(end, bound ? warren_queue_bind(local->channel, &binding)
                                  : warren_queue_unbind(local->channel, &binding));
}

static warren_status local_delete_queue(struct link_end *end)
{
    const struct local_end *local = end->state;
    return local_check(end, warren_queue_delete(local->channel, end->side->queue.text,
                                                WARREN_IF_UNUSED | WARREN_IF_EMPTY, NULL));
}

static warren_status local_consume(struct link_end *end, uint16_t prefetch)
{
    struct local_end *local = end->state;
    const struct link_definition *definition = &end->link->definition;
    warren_consumer *consumer; /* It closes with the channel. */
    warren_consumer_options options = {.queue = end->side->queue.text,
                                       .tag = definition->consumer_tag.text,
                                       .prefetch = prefetch,
                                       .exclusive = end->side->owns_queue,
                                       .push = true,
                                       .on_delivery = local_on_delivery,
                                       .on_cancel = local_on_cancel,
                                       .context = local,
                                       .arguments = definition->consumer_arguments};
    return local_check(end, warren_consumer_open(local->channel, &options, &consumer));
}

static warren_status local_publish(struct link_end *end, uint64_t tag,
                                   const warren_content *content)
{
    const struct local_end *local = end->state;
    warren_message message = {.exchange = content->exchange.size ? content->exchange.data : NULL,
                              .exchange_size = (uint16_t)content->exchange.size,
                              .routing_key =
                                  content->routing_key.size ? content->routing_key.data : NULL,
                              .routing_key_size = (uint16_t)content->routing_key.size,
                              .body = content->body,
                              .encoded_properties = content->encoded_properties,
                              .confirm_id = tag};
    warren_status status = warren_publish(local->channel, &message);
    end->blocked = status == WARREN_ERR_WOULD_BLOCK && warren_channel_is_blocked(local->channel);
    switch (status) {
    case WARREN_OK:
    case WARREN_ERR_REFUSED:
    case WARREN_ERR_UNKNOWN:
    case WARREN_ERR_STORAGE:
    case WARREN_ERR_FULL:
        warren__link_confirm(end->link, tag, status == WARREN_OK);
        return WARREN_OK;
    case WARREN_ERR_UNROUTABLE:
        if (!end->link->definition.drop_unroutable) {
            return warren__link_returned(end->link, content->routing_key, &end->error);
        }
        warren__link_confirm(end->link, tag, true);
        return WARREN_OK;
    case WARREN_ERR_WOULD_BLOCK:
        return status;
    default:
        return local_check(end, status);
    }
}

static warren_status local_acknowledge(struct link_end *end, uint64_t up_to_tag)
{
    const struct local_end *local = end->state;
    return local_check(end, warren_channel_settle_up_to(local->channel, up_to_tag, WARREN_ACK));
}

static warren_status local_receive(struct link_end *end)
{
    struct local_end *local = end->state;
    if (!end->connection) {
        return WARREN_OK;
    }
    warren__link_count(end, 0); /* The broker counts its own deliveries. */
    warren_status status = warren_channel_dispatch(local->channel, 0, NULL);
    if (local->trouble) {
        return FAIL(&end->error, WARREN_ERR_CLOSED, "%s", local->trouble);
    }
    return local_check(end, status);
}

static void local_flush(struct link_end *end)
{
    struct local_end *local = end->state;
    if (local->paused && !warren__link_window_is_full(end->link)) {
        local->paused = false;
        warren_channel_pause(local->channel, false);
    }
}

static void local_close(struct link_end *end)
{
    struct local_end *local = end->state;
    if (local) {
        warren_channel_close(end->connection ? local->channel : NULL);
        warren__free(end->link->host, local);
    }
}

const struct link_end_calls warren__link_local_calls = {.open = local_open,
                                                        .declare_queue = local_declare_queue,
                                                        .set_binding = local_set_binding,
                                                        .delete_queue = local_delete_queue,
                                                        .consume = local_consume,
                                                        .publish = local_publish,
                                                        .acknowledge = local_acknowledge,
                                                        .receive = local_receive,
                                                        .flush = local_flush,
                                                        .close = local_close};
