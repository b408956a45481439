/* Bodies that arrive in parts. They grow as they arrive, and count against the memory bound. */
#include "broker/channel.h"

enum {
    DRAFT_GROWTH = 4,

    /* How many times the bound may be taken by bodies that one connection interleaves. */
    DRAFT_INTERLEAVED_BOUNDS = 2
};

struct draft_body {
    const warren_host *host;
    uint64_t bytes[];
};

static void draft_body_free(void *context)
{
    struct draft_body *body = context;
    if (body) {
        warren__free(body->host, body);
    }
}

/* Sizes wrap, so a negated one takes away. */
static void draft_count_partial(warren_channel *channel, size_t size)
{
    atomic_fetch_add(&channel->broker->held.partial_bytes, size);
    atomic_fetch_add(&channel->vhost->account->held.partial_bytes, size);
}

void warren__draft_end(warren_channel *channel, bool handed_over)
{
    struct draft *draft = &channel->draft;
    if (!handed_over) {
        draft_body_free(draft->body);
    }
    if (draft->may_finish) {
        atomic_store(&channel->broker->finishing, NULL);
    }
    if (draft->capacity) {
        atomic_fetch_sub(&channel->connection->partial_bodies, 1);
        draft_count_partial(channel, 0 - draft->capacity);
        warren__account_discharge(channel->carver.account, draft->capacity);
        warren__memory_notify(&channel->broker->memory);
    }
    *draft = (struct draft){0};
}

warren_status warren_body_begin(warren_channel *channel, uint64_t size)
{
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    warren__draft_end(channel, false);
    if (size > channel->broker->options.max_message_bytes) {
        return warren__refuse_body(channel, size);
    }
    channel->draft = (struct draft){.total = (size_t)size, .begun = true};
    return WARREN_OK;
}

static bool draft_bound_is_ours(const atomic_size_t *used, const struct held_memory *held,
                                size_t limit)
{
    size_t partial = atomic_load(&held->partial_bytes);
    size_t all = atomic_load(used);
    return all < partial || all - partial < limit - limit / 4;
}

static bool drafts_fill_memory(const warren_channel *channel)
{
    const warren_broker *broker = channel->broker;
    const struct vhost_account *own = channel->vhost->account;
    return draft_bound_is_ours(&broker->memory.used, &broker->held, broker->memory.limit) &&
           draft_bound_is_ours(&own->account.used, &own->held, atomic_load(&own->account.limit));
}

bool warren__draft_needs_passage(warren_channel *channel)
{
    return !warren__channel_waits(channel) &&
           atomic_load(&channel->connection->partial_bodies) > 0 && drafts_fill_memory(channel);
}

/* Whether the body that may finish shares a stream with this one, and so cannot finish alone. */
static bool draft_is_interleaved(const warren_channel *channel)
{
    return !warren__channel_waits(channel) &&
           atomic_load(&channel->broker->finishing) == channel->connection;
}

/* When partial bodies are what fills memory, nothing frees it unless one of them finishes. */
static bool draft_may_finish(warren_channel *channel)
{
    if (!drafts_fill_memory(channel)) {
        return false;
    }
    const warren_connection *nobody = NULL;
    channel->draft.may_finish =
        atomic_compare_exchange_strong(&channel->broker->finishing, &nobody, channel->connection);
    return channel->draft.may_finish || draft_is_interleaved(channel);
}

static bool draft_overruns(const struct held_memory *held, size_t more, size_t limit)
{
    return ((uint64_t)atomic_load(&held->partial_bytes) + more) / DRAFT_INTERLEAVED_BOUNDS > limit;
}

static warren_status draft_await_room(warren_channel *channel, size_t more)
{
    const warren_broker *broker = channel->broker;
    const struct vhost_account *own = channel->vhost->account;
    if (draft_is_interleaved(channel) &&
        (draft_overruns(&broker->held, more, broker->memory.limit) ||
         draft_overruns(&own->held, more, atomic_load(&own->account.limit)))) {
        return FAIL(&channel->error, WARREN_ERR_TOO_LARGE,
                    "the bodies that are arriving at once would take over %d times the memory "
                    "bound; send fewer at a time",
                    DRAFT_INTERLEAVED_BOUNDS);
    }
    return warren__channel_await_room(channel, more, draft_may_finish);
}

static warren_status draft_grow(warren_channel *channel, size_t needed)
{
    struct draft *draft = &channel->draft;
    size_t capacity = needed > draft->total / DRAFT_GROWTH ? draft->total : DRAFT_GROWTH * needed;
    size_t more = capacity - draft->capacity;
    if (!draft->may_finish && !warren__account_has_room(channel->carver.account, more, false)) {
        warren_status status = draft_await_room(channel, more);
        if (status != WARREN_OK) {
            return status;
        }
    }
    const warren_host *host = &channel->broker->host;
    struct draft_body *body = warren__reallocate(host, draft->body, sizeof *body + capacity);
    if (!body) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    if (!draft->capacity) {
        atomic_fetch_add(&channel->connection->partial_bodies, 1);
    }
    body->host = host;
    draft->body = body;
    draft->capacity = capacity;
    warren__account_charge(channel->carver.account, more);
    draft_count_partial(channel, more);
    return WARREN_OK;
}

warren_status warren_body_append(warren_channel *channel, warren_bytes part)
{
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    struct draft *draft = &channel->draft;
    if (!draft->begun) {
        return FAIL(&channel->error, WARREN_ERR_STATE, "no body has been begun");
    }
    if (part.size > draft->total - draft->size || (part.size && !part.data)) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "a part of %zu bytes does not fit a body that has %zu of its %zu", part.size,
                    draft->size, draft->total);
    }
    if (draft->size + part.size > draft->capacity) {
        status = draft_grow(channel, draft->size + part.size);
    }
    if (status == WARREN_OK && part.size) {
        memcpy((char *)draft->body->bytes + draft->size, part.data, part.size);
        draft->size += part.size;
    }
    return status;
}

warren_status warren__draft_peek(warren_channel *channel, warren_bytes *out_body,
                                 struct lent_body *out_lent)
{
    const struct draft *draft = &channel->draft;
    if (!draft->begun || draft->size != draft->total) {
        return FAIL(&channel->error, WARREN_ERR_STATE, "the appended body %s",
                    draft->begun ? "is not complete" : "was never begun");
    }
    *out_body = (warren_bytes){draft->body ? (const void *)draft->body->bytes : "", draft->size};
    *out_lent = (struct lent_body){out_body->data, draft_body_free, draft->body};
    return WARREN_OK;
}
