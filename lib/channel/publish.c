#include "channel/publish.h"

#include <inttypes.h>

#include "channel/completion.h"
#include "channel/partial_body.h"
#include "channel/rights.h"
#include "channel/room.h"
#include "channel/transaction.h"
#include "message/properties.h"
#include "vhost/send.h"

/* One message on its way. */
struct outgoing {
    struct message_parts parts;
    struct routing routing;
    warren_bytes id;
    uint64_t delay_ms;
};

/* What a caller adds to a plain publish, and learns from it. */
struct publish_extras {
    const struct lent_body *lent;
    bool lent_taken;
    uint64_t ticket;
};

static ALWAYS_INLINE warren_bytes publish_name(const char *name, size_t size)
{
    return (warren_bytes){name, LIKELY(name && !size) ? strlen(name) : size};
}

static COLD warren_status publish_explain_limits(warren_channel *channel, size_t exchange_size,
                                                 size_t key_size, size_t body_size,
                                                 uint64_t delay_ms)
{
    warren_error *error = &channel->error;
    if (exchange_size > WARREN_NAME_MAX || key_size > WARREN_NAME_MAX) {
        return FAIL(error, WARREN_ERR_INVALID, "the %s is longer than %d bytes",
                    exchange_size > WARREN_NAME_MAX ? "exchange name" : "routing key",
                    WARREN_NAME_MAX);
    }
    if (delay_ms > DELAY_MAX_MS) {
        return FAIL(error, WARREN_ERR_INVALID, "a delay of %" PRIu64 " ms is over a hundred years",
                    delay_ms);
    }
    if (body_size > channel->broker->options.max_message_bytes) {
        return warren__refuse_body(channel, body_size);
    }
    return FAIL(error, WARREN_ERR_INVALID, "the body or a name has a size but no data");
}

warren_status warren__refuse_body(warren_channel *channel, uint64_t size)
{
    return FAIL(&channel->error, WARREN_ERR_TOO_LARGE,
                "message size %" PRIu64 " is larger than the limit of %zu bytes", size,
                channel->broker->options.max_message_bytes);
}

static warren_status publish_check_user(warren_channel *channel, warren_bytes user_id)
{
    const char *user = channel->connection->options.user;
    if (user && user_id.data && !warren__bytes_are(user_id, user) &&
        !warren__access_may_impersonate(channel->connection)) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "the user_id property is '%.*s', but the connection's user is '%s'",
                    BYTES_FORMAT(user_id), user);
    }
    return WARREN_OK;
}

/* Hides the BCC header, and puts the channel's address in place of WARREN_REPLY_TO. */
static warren_status publish_rewrite(warren_channel *channel,
                                     const struct property_summary *summary, warren_bytes *encoded)
{
    const warren_host *host = &channel->broker->host;
    if (summary->bcc.encoded.data) {
        struct buffer *edited = &channel->properties[1];
        warren__buffer_clear(edited);
        if (!warren__properties_remove_header(host, edited, *encoded, "BCC")) {
            return FAIL_NO_MEMORY(&channel->error);
        }
        *encoded = warren__buffer_bytes(edited);
    }
    if (warren__bytes_are(summary->reply_to, WARREN_REPLY_TO)) {
        if (!channel->replies) {
            return FAIL(&channel->error, WARREN_ERR_STATE,
                        "reply_to is '%s', but the channel has no consumer of it", WARREN_REPLY_TO);
        }
        struct buffer *edited = &channel->properties[2];
        warren__buffer_clear(edited);
        if (!warren__properties_set_reply_to(
                host, edited, *encoded, warren__named_of(channel->replies->queue)->resource.name)) {
            return FAIL_NO_MEMORY(&channel->error);
        }
        *encoded = warren__buffer_bytes(edited);
    }
    return WARREN_OK;
}

static warren_status publish_encode(warren_channel *channel, const warren_message *message,
                                    warren_bytes *out_encoded)
{
    *out_encoded = message->encoded_properties;
    if (message->properties) {
        if (out_encoded->size) {
            return FAIL(&channel->error, WARREN_ERR_INVALID,
                        "the message has both properties and encoded_properties");
        }
        struct buffer *buffer = &channel->properties[0];
        warren__buffer_clear(buffer);
        warren_status status = warren__properties_append(&channel->broker->host, buffer,
                                                         message->properties, &channel->error);
        if (status != WARREN_OK) {
            return status;
        }
        *out_encoded = warren__buffer_bytes(buffer);
    }
    if (out_encoded->size > channel->broker->options.max_message_bytes) {
        return FAIL(&channel->error, WARREN_ERR_TOO_LARGE,
                    "properties of %zu bytes are larger than the limit on a message",
                    out_encoded->size);
    }
    return WARREN_OK;
}

static NO_INLINE warren_status publish_read_properties(warren_channel *channel,
                                                       const warren_message *message,
                                                       struct outgoing *outgoing)
{
    warren_bytes encoded;
    struct property_summary summary;
    warren_status status = publish_encode(channel, message, &encoded);
    if (status == WARREN_OK) {
        status = warren__properties_summarize(encoded, &summary, &channel->error);
    }
    if (status == WARREN_OK) {
        status = publish_check_user(channel, summary.user_id);
    }
    if (status == WARREN_OK) {
        status = publish_rewrite(channel, &summary, &encoded);
    }
    if (status != WARREN_OK) {
        return status;
    }
    /* Two bytes are only the flags, which say that there are no properties. */
    outgoing->parts.content.encoded_properties = encoded.size > 2 ? encoded : (warren_bytes){0};
    outgoing->parts.bcc = summary.bcc.encoded;
    outgoing->parts.ttl_ms = summary.has_expiration ? summary.expiration_ms : NEVER;
    outgoing->parts.priority = summary.priority;
    outgoing->parts.persistent = summary.persistent;
    outgoing->routing = (struct routing){
        {outgoing->parts.content.routing_key, encoded, summary.headers}, summary.cc, summary.bcc};
    outgoing->id = summary.message_id;
    return WARREN_OK;
}

static ALWAYS_INLINE bool publish_has_properties(const warren_message *message)
{
    const uint8_t *flags = message->encoded_properties.data;
    size_t size = message->encoded_properties.size;
    return message->properties || (size && (size != 2 || !flags || flags[0] || flags[1]));
}

static ALWAYS_INLINE bool bytes_are_missing(warren_bytes bytes)
{
    return UNLIKELY(!bytes.data) && bytes.size;
}

/* As in RabbitMQ, a fault in the exchange comes before one in the properties. */
static COLD warren_status publish_blame_exchange_first(warren_channel *channel,
                                                       warren_bytes exchange, warren_status status)
{
    struct found_route found;
    warren_status first = warren__route_look_up(channel, exchange, &(struct routing){0}, &found);
    return first == WARREN_OK ? status : first;
}

/* Checks a message and finds its queues. The cache's reach may hold them afterwards. */
static ALWAYS_INLINE warren_status publish_route(warren_channel *channel,
                                                 const warren_message *message, warren_bytes body,
                                                 bool is_bare, struct outgoing *outgoing,
                                                 struct found_route *out_route)
{
    warren_content *content = &outgoing->parts.content;
    outgoing->parts = (struct message_parts){
        .content = {.exchange = publish_name(message->exchange, message->exchange_size),
                    .routing_key = publish_name(message->routing_key, message->routing_key_size),
                    .body = body},
        .ttl_ms = NEVER};
    outgoing->id = (warren_bytes){0};
    outgoing->delay_ms = is_bare ? 0 : message->delay_ms;
    if (UNLIKELY((content->exchange.size | content->routing_key.size) > WARREN_NAME_MAX ||
                 body.size > channel->broker->options.max_message_bytes ||
                 outgoing->delay_ms > DELAY_MAX_MS || bytes_are_missing(body) ||
                 bytes_are_missing(content->exchange) || bytes_are_missing(content->routing_key))) {
        return publish_explain_limits(channel, content->exchange.size, content->routing_key.size,
                                      body.size, outgoing->delay_ms);
    }
    bool has_properties = !is_bare && publish_has_properties(message);
    if (has_properties) {
        warren_status status = publish_read_properties(channel, message, outgoing);
        if (status != WARREN_OK) {
            return publish_blame_exchange_first(channel, content->exchange, status);
        }
    }
    struct known_route *last = channel->routes.last_route;
    uint64_t generation = atomic_load_explicit(&channel->vhost->generation, memory_order_acquire);
    if (LIKELY(warren__route_is(last, generation, content->exchange, content->routing_key) &&
               !(has_properties &&
                 (outgoing->routing.cc.encoded.size || outgoing->routing.bcc.encoded.size)))) {
        *out_route = warren__route_found(last);
        return WARREN_OK;
    }
    static const struct routing by_key_alone;
    struct routing routing = has_properties ? outgoing->routing : by_key_alone;
    routing.query.key = content->routing_key;
    struct found_route found = {0};
    warren_status status = warren__route_look_up(channel, content->exchange, &routing, &found);
    *out_route = found;
    return status;
}

static NO_INLINE warren_status publish_route_any(warren_channel *channel,
                                                 const warren_message *message, warren_bytes body,
                                                 struct outgoing *outgoing,
                                                 struct found_route *out_route)
{
    return publish_route(channel, message, body, false, outgoing, out_route);
}

struct destinations warren__publish_foresee(warren_channel *channel, const warren_message *message)
{
    struct outgoing outgoing;
    struct found_route route = {0};
    warren_status status =
        publish_route_any(channel, message, (warren_bytes){0}, &outgoing, &route);
    return status == WARREN_OK ? route.to : (struct destinations){0};
}

static NO_INLINE void publish_report(const warren_channel *channel, warren_event_kind kind,
                                     warren_reason reason, const warren_content *content)
{
    const warren_broker_options *options = &channel->broker->options;
    if (options->on_event) {
        ASSERT_MAY_CALL_HOOK();
        options->on_event(options->context,
                          &(warren_event){kind, reason, channel->vhost->name, NULL, *content, 1});
    }
}

warren_status warren__publish_unroutable(warren_channel *channel, const warren_content *content,
                                         bool mandatory)
{
    warren__count_up(mandatory ? &channel->returned : &channel->unroutable, 1);
    publish_report(channel, mandatory ? WARREN_EVENT_RETURNED : WARREN_EVENT_DROPPED,
                   mandatory ? WARREN_REASON_NONE : WARREN_REASON_UNROUTABLE, content);
    if (mandatory && channel->options.on_return) {
        ASSERT_NO_LOCK_HELD();
        channel->options.on_return(channel->options.context, content);
    }
    /* Publishing to nobody is routine, so this sentence is put together without printf. */
    uint8_t *at = (uint8_t *)channel->error.text;
    at = warren__store_bytes(at, (warren_bytes)WARREN_TEXT_INIT("exchange '"));
    at = warren__store_bytes(at, content->exchange);
    at =
        warren__store_bytes(at, (warren_bytes)WARREN_TEXT_INIT("' has no queue for routing key '"));
    at = warren__store_bytes(at, content->routing_key);
    memcpy(at, "'", 2);
    return WARREN_ERR_UNROUTABLE;
}

warren_status warren__publish_await_storage(warren_channel *channel, struct destinations to,
                                            bool persistent)
{
    bool stored = false;
    bool lazy = false;
    for (size_t at = 0; at < to.count; at++) {
        stored |= warren__is_stored_in(to.queues[at], persistent);
        lazy |= atomic_load_explicit(&to.queues[at]->queue.lazy, memory_order_relaxed);
    }
    return stored || lazy ? warren__channel_await_storage(channel, stored) : WARREN_OK;
}

warren_status warren__publish_await_uploads(warren_channel *channel, struct destinations to,
                                            size_t size, struct upload *upload)
{
    bool is_small = size <= atomic_load(&channel->carver.account->limit) / 128;
    if ((is_small && !upload) || warren__storage_works(channel->broker)) {
        return WARREN_OK;
    }
    return warren__uploads_await_way(channel, warren__demand_to_send(to, size, COUNT_ROUGHLY, NULL),
                                     upload);
}

static NO_INLINE warren_status publish_await_room(warren_channel *channel, struct destinations to,
                                                  size_t size, bool is_gathered,
                                                  size_t *out_reserved)
{
    if (is_gathered && channel->partial.is_admitted) {
        return WARREN_OK;
    }
    struct need need = {.to = to,
                        .held = channel->uncommitted_bytes,
                        .size = size,
                        .begun = is_gathered ? size : 0};
    warren_status status =
        is_gathered ? WARREN_OK : warren__publish_await_uploads(channel, to, size, NULL);
    return status == WARREN_OK ? warren__channel_await_room(channel, need, out_reserved) : status;
}

static ALWAYS_INLINE warren_status publish_await_turn(warren_channel *channel,
                                                      const warren_message *message,
                                                      const struct outgoing *outgoing,
                                                      struct destinations to, size_t *out_reserved)
{
    const struct message_parts *parts = &outgoing->parts;
    warren_broker *broker = channel->broker;
    size_t size = parts->content.encoded_properties.size + parts->content.body.size;
    warren_status status = WARREN_OK;
    if (UNLIKELY(parts->ttl_ms != NEVER || outgoing->delay_ms || to.header_delay_ms) &&
        !warren__timers_start(&broker->timers)) {
        return FAIL(&channel->error, WARREN_ERR_SYSTEM, "cannot start the timer thread");
    }
    if (UNLIKELY(channel->transactional)) {
        status = warren__transaction_admit(channel, size);
    } else if (UNLIKELY(broker->journal)) {
        status = warren__publish_await_storage(channel, to, parts->persistent);
    }
    if (UNLIKELY(!warren__account_is_ample(channel->carver.account, size)) && status == WARREN_OK) {
        size_t reserved = 0;
        status = publish_await_room(channel, to, size,
                                    message->body_appended && parts->content.body.size, &reserved);
        *out_reserved = reserved;
    }
    return status;
}

static COLD warren_status publish_explain_refusal(warren_channel *channel, struct sent sent)
{
    const struct named_queue *first = sent.first_refusal;
    if (!sent.accepted && !sent.refused) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    size_t refusals = sent.refused + sent.failed;
    if (sent.accepted + refusals == 1) {
        return FAIL(&channel->error, WARREN_ERR_REFUSED,
                    "queue '%s' is at its length limit, and refused the message",
                    warren__resource_name(&first->resource));
    }
    return FAIL(&channel->error, WARREN_ERR_REFUSED,
                "%zu of %zu queues refused the message, %s; the first is '%s'", refusals,
                sent.accepted + refusals, sent.refused ? "being full" : "for want of memory",
                warren__resource_name(&first->resource));
}

static ALWAYS_INLINE warren_status publish_send(warren_channel *channel,
                                                const warren_message *message,
                                                const struct outgoing *outgoing,
                                                struct destinations to, size_t reserved,
                                                struct publish_extras *extras)
{
    struct arrival arrival = {
        .message = warren__message_create(&channel->carver, &outgoing->parts, extras->lent),
        .ttl_ms = outgoing->parts.ttl_ms,
        .delay_ms = outgoing->delay_ms,
        .id = outgoing->id};
    if (UNLIKELY(reserved)) {
        warren__account_discharge(channel->carver.account, reserved);
    }
    if (UNLIKELY(!arrival.message)) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    if (UNLIKELY(message->body_appended)) {
        warren__partial_end(channel, true);
    }
    extras->lent_taken = true;
    if (UNLIKELY(channel->transactional)) {
        struct arrival held = arrival;
        return warren__transaction_hold(channel, to, &held, message->mandatory);
    }
    if (UNLIKELY(extras->lent)) {
        warren__message_retain(arrival.message); /* The body may still have to be returned. */
    }
    struct work work;
    warren__work_init(&work, channel->vhost);
    work.is_unhurried = warren__channel_waits(channel);
    warren__work_note(&work, WARREN_EVENT_PUBLISHED, NULL, arrival.message);
    struct sent sent;
    warren__send(&work, to, &arrival, &sent);
    work.needs_sync = sent.stored;
    extras->ticket = warren__work_finish(&work);

    warren_status status = WARREN_OK;
    if (UNLIKELY(sent.first_refusal)) {
        status = publish_explain_refusal(channel, sent);
    } else if (UNLIKELY(!sent.accepted)) {
        warren_content content = outgoing->parts.content;
        status = warren__publish_unroutable(channel, &content, message->mandatory);
    }
    if (UNLIKELY(extras->lent)) {
        warren__message_release(arrival.message);
    }
    return status;
}

/* All of a publish but the wait for its ticket. */
static ALWAYS_INLINE warren_status publish_steps(warren_channel *channel,
                                                 const warren_message *message, warren_bytes body,
                                                 bool is_bare, struct publish_extras *extras)
{
    struct outgoing outgoing;
    struct found_route route = {0};
    warren_status status = is_bare ? publish_route(channel, message, body, true, &outgoing, &route)
                                   : publish_route_any(channel, message, body, &outgoing, &route);
    bool is_sent = status == WARREN_OK && (route.to.count || channel->transactional);
    size_t reserved = 0;
    if (LIKELY(is_sent)) {
        status = publish_await_turn(channel, message, &outgoing, route.to, &reserved);
    }
    if (LIKELY(status == WARREN_OK)) {
        warren__count_up(&channel->published, 1);
        warren__count_up(&route.use->published_in, 1);
        warren__count_up(&route.use->published_out, route.to.count);
        if (message->confirm_id) {
            atomic_store_explicit(&channel->confirming, true, memory_order_relaxed);
        }
        if (LIKELY(is_sent)) {
            status = publish_send(channel, message, &outgoing, route.to, reserved, extras);
        } else {
            warren_content content = outgoing.parts.content;
            publish_report(channel, WARREN_EVENT_PUBLISHED, WARREN_REASON_NONE, &content);
            status = warren__publish_unroutable(channel, &content, message->mandatory);
        }
    }
    struct reach *reach = &channel->routes.reach;
    if (reach->queues.size || reach->exchanges.size || UNLIKELY(status != WARREN_OK)) {
        warren__reach_clear(reach);
        status = status == WARREN_ERR_UNROUTABLE && message->allow_unroutable ? WARREN_OK : status;
    }
    return status;
}

static NO_INLINE warren_status publish_one(warren_channel *channel, const warren_message *message,
                                           warren_bytes body, struct publish_extras *extras)
{
    return publish_steps(channel, message, body, false, extras);
}

static NO_INLINE warren_status publish_partial(warren_channel *channel,
                                               const warren_message *message,
                                               struct publish_extras *extras)
{
    warren_bytes body;
    struct lent_body lent;
    warren_status status = warren__partial_finish(channel, message, &body, &lent);
    if (status != WARREN_OK) {
        return status;
    }
    struct publish_extras own = {.lent = &lent};
    status = publish_one(channel, message, body, &own);
    if (status != WARREN_ERR_WOULD_BLOCK && !own.lent_taken) {
        warren__partial_end(channel, false);
    }
    extras->ticket = own.ticket;
    return status;
}

static warren_status publish_start(warren_channel *channel, const warren_message *message,
                                   struct publish_extras *extras)
{
    warren_status status = warren__channel_enter(channel);
    if (UNLIKELY(status != WARREN_OK)) {
        return status;
    }
    if (UNLIKELY(!message)) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "there is no message to publish");
    }
    return UNLIKELY(message->body_appended) ? publish_partial(channel, message, extras)
                                            : publish_one(channel, message, message->body, extras);
}

static ALWAYS_INLINE warren_status publish_confirm(warren_channel *channel,
                                                   const warren_message *message,
                                                   warren_status status,
                                                   const struct publish_extras *extras)
{
    return UNLIKELY(extras->ticket) && status == WARREN_OK
               ? warren__channel_confirm(channel, extras->ticket, message->confirm_id)
               : status;
}

static warren_status publish_whole(warren_channel *channel, const warren_message *message,
                                   struct publish_extras *extras)
{
    return publish_confirm(channel, message, publish_start(channel, message, extras), extras);
}

warren_status warren_publish(warren_channel *channel, const warren_message *message)
{
    if (UNLIKELY(!channel || !message || !channel->vhost || warren__channel_is_ended(channel) ||
                 publish_has_properties(message) || message->delay_ms || message->body_appended)) {
        return publish_whole(channel, message, &(struct publish_extras){0});
    }
    /* It is bare: only names and a body. */
    struct publish_extras extras = {0};
    return publish_confirm(channel, message,
                           publish_steps(channel, message, message->body, true, &extras), &extras);
}

warren_status warren_publish_owned(warren_channel *channel, const warren_message *message,
                                   void (*release)(void *context), void *context)
{
    struct lent_body lent = {message ? message->body.data : NULL, release, context};
    struct publish_extras extras = {.lent = &lent};
    warren_status status = publish_whole(channel, message, &extras);
    if (!extras.lent_taken && release) {
        release(context);
    }
    return status;
}

/* A status that a caller may let pass must not hide one that it may not. */
static int publish_gravity(warren_status status)
{
    return status <= WARREN_PENDING ? (int)status : 2 + (status != WARREN_ERR_UNROUTABLE);
}

warren_status warren_publish_batch(warren_channel *channel, const warren_message *messages,
                                   size_t count, warren_status *out_statuses)
{
    if (!channel || (count && !messages)) {
        return publish_start(channel, NULL, NULL);
    }
    bool waits = warren__channel_waits(channel) && !channel->options.on_confirm;
    warren_status first = WARREN_OK;
    warren_status status = WARREN_OK;
    warren_error sentence;
    uint64_t ticket = 0;
    for (size_t at = 0; at < count; at++) {
        struct publish_extras extras = {0};
        if (status != WARREN_ERR_FULL && status != WARREN_ERR_WOULD_BLOCK &&
            status != WARREN_ERR_CLOSED) {
            status = (waits ? publish_start : publish_whole)(channel, &messages[at], &extras);
        }
        if (publish_gravity(status) > publish_gravity(first)) {
            first = status;
            sentence = channel->error;
        }
        if (waits && extras.ticket && status == WARREN_OK) {
            ticket = extras.ticket;
            status = WARREN_PENDING;
        }
        if (out_statuses) {
            out_statuses[at] = status;
        }
    }
    warren_status synced = ticket ? warren__channel_complete(channel, ticket) : WARREN_OK;
    for (size_t at = 0; ticket && out_statuses && at < count; at++) {
        out_statuses[at] = out_statuses[at] == WARREN_PENDING ? synced : out_statuses[at];
    }
    if (first == WARREN_OK || publish_gravity(synced) > publish_gravity(first)) {
        return synced;
    }
    channel->error = sentence;
    return first;
}

COLD warren_status warren_route_trace(warren_channel *channel, const warren_message *message,
                                      void (*visit)(void *, const char *name, bool is_queue),
                                      void *context)
{
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    if (!message || !visit) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "a trace needs a message and a callback");
    }
    const warren_host *host = &channel->broker->host;
    struct outgoing outgoing;
    struct found_route route;
    warren__route_cache_free(host, &channel->routes); /* A remembered route has no path. */
    status = publish_route_any(channel, message, (warren_bytes){0}, &outgoing, &route);
    struct route_cache traced = channel->routes;
    channel->routes = (struct route_cache){0};
    if (status == WARREN_OK) {
        visit(context, warren__resource_name(&route.use->exchange->resource), false);
        struct resource **exchanges = (void *)traced.reach.exchanges.data;
        for (size_t at = 0; at < traced.reach.exchanges.size / sizeof(struct resource *); at++) {
            visit(context, warren__resource_name(exchanges[at]), false);
        }
        for (size_t at = 0; at < route.to.count; at++) {
            if (route.to.queues[at]->role == ROLE_ORDINARY) {
                visit(context, warren__resource_name(&route.to.queues[at]->resource), true);
            }
        }
    }
    warren__reach_clear(&traced.reach);
    warren__route_cache_free(host, &traced);
    return status;
}
