/* Bodies that arrive in parts. They grow as they arrive, and count against the memory bound. */
#include "broker/channel.h"

enum {
    DRAFT_GROWTH = 4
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
        atomic_store(&channel->broker->finishing_body, false);
    }
    if (draft->capacity) {
        draft_count_partial(channel, 0 - draft->capacity);
        warren__account_discharge(channel->carver.account, draft->capacity);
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

/* When partial bodies are what fills memory, nothing frees it unless one of them finishes. */
static bool draft_may_finish(warren_channel *channel)
{
    warren_broker *broker = channel->broker;
    const struct vhost_account *own = channel->vhost->account;
    channel->draft.may_finish =
        draft_bound_is_ours(&broker->memory.used, &broker->held, broker->memory.limit) &&
        draft_bound_is_ours(&own->account.used, &own->held, atomic_load(&own->account.limit)) &&
        !atomic_exchange(&broker->finishing_body, true);
    return channel->draft.may_finish;
}

static warren_status draft_grow(warren_channel *channel, size_t needed)
{
    struct draft *draft = &channel->draft;
    size_t capacity = needed > draft->total / DRAFT_GROWTH ? draft->total : DRAFT_GROWTH * needed;
    size_t more = capacity - draft->capacity;
    if (!draft->may_finish && !warren__account_has_room(channel->carver.account, more, false)) {
        warren_status status = warren__channel_await_room(channel, more, draft_may_finish);
        if (status != WARREN_OK) {
            return status;
        }
    }
    const warren_host *host = &channel->broker->host;
    struct draft_body *body = warren__reallocate(host, draft->body, sizeof *body + capacity);
    if (!body) {
        return FAIL_NO_MEMORY(&channel->error);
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
