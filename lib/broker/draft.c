/* Bodies that arrive in parts. They grow as they arrive, and count against the memory bound. */
#include "broker/room.h"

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

void warren__draft_end(warren_channel *channel, bool handed_over)
{
    struct draft *draft = &channel->draft;
    if (!handed_over) {
        draft_body_free(draft->body);
    }

    if (draft->capacity) {
        atomic_fetch_sub(&channel->connection->partial_bodies, 1);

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

/* A body grows only while all the rest of it would fit, so the last to grow can always finish. */
static warren_status draft_grow(warren_channel *channel, size_t needed)
{
    struct draft *draft = &channel->draft;
    struct account *account = channel->carver.account;
    size_t capacity = needed > draft->total / DRAFT_GROWTH ? draft->total : DRAFT_GROWTH * needed;
    if (warren__account_is_tight(account)) {
        capacity = MIN_OF(capacity, needed + needed / 4);
    }
    size_t more = capacity - draft->capacity;
    size_t reserved = 0;
    if (!warren__account_is_ample(account, draft->total)) {
        struct need need = {.held = channel->uncommitted_bytes,
                            .size = draft->total,
                            .begun = draft->capacity,
                            .is_partial = true};
        warren_status status = warren__channel_await_room(channel, need, &reserved);
        if (status != WARREN_OK) {
            return status;
        }
    }
    const warren_host *host = &channel->broker->host;
    struct draft_body *body = warren__reallocate(host, draft->body, sizeof *body + capacity);
    size_t charge = body ? more : 0;
    if (charge > reserved) {
        warren__account_charge(account, charge - reserved);
    } else {
        warren__account_discharge(account, reserved - charge);
    }
    if (!body) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    if (!draft->capacity) {
        atomic_fetch_add(&channel->connection->partial_bodies, 1);
    }
    body->host = host;
    draft->body = body;
    draft->capacity = capacity;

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
