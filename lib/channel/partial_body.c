#include "channel/partial_body.h"

#include "channel/publish.h"
#include "channel/room.h"
#include "channel/spill.h"
#include "vhost/send.h"

enum {
    PARTIAL_GROWTH = 4,
    PARTIAL_START_MAX_BYTES = 16 * 1024
};

struct gathered {
    const warren_host *host;
    uint64_t bytes[];
};

static void gathered_free(void *context)
{
    struct gathered *body = context;
    if (body) {
        warren__free(body->host, body);
    }
}

/* Leaves the charge to the caller. */
static void partial_set_body(warren_channel *channel, struct gathered *body, size_t capacity)
{
    struct partial_body *partial = &channel->partial;
    if (capacity && !partial->capacity) {
        atomic_fetch_add(&channel->connection->partial_bodies, 1);
    } else if (!capacity && partial->capacity) {
        atomic_fetch_sub(&channel->connection->partial_bodies, 1);
    }
    if (capacity != partial->capacity) {
        warren__account_count_large(channel->carver.account, capacity - partial->capacity);
    }
    partial->body = body;
    partial->capacity = capacity;
}

static void partial_drop_body(warren_channel *channel, bool handed_over)
{
    struct partial_body *partial = &channel->partial;
    if (!handed_over) {
        gathered_free(partial->body);
    }
    if (partial->capacity) {
        warren__account_discharge(channel->carver.account, partial->capacity);
        warren__memory_notify(&channel->broker->memory);
    }
    partial_set_body(channel, NULL, 0);
}

/* Takes the body out of others' reach. False if they have refused it. */
static bool partial_secure(warren_channel *channel)
{
    struct upload *upload = &channel->partial.upload;
    bool is_kept = !upload->is_open || warren__upload_close(channel, upload);
    if (!is_kept) {
        partial_set_body(channel, NULL, 0);
    }
    return is_kept;
}

void warren__partial_end(warren_channel *channel, bool handed_over)
{
    partial_secure(channel);
    partial_drop_body(channel, handed_over);
    warren__spill_close(channel->partial.spill);
    channel->partial = (struct partial_body){0};
}

static warren_status partial_explain_refusal(warren_channel *channel)
{
    size_t total = channel->partial.total;
    warren__partial_end(channel, false);
    return FAIL(&channel->error, WARREN_ERR_FULL,
                "a body of %zu bytes came too slowly, and was dropped because others needed its "
                "part of the memory bound",
                total);
}

warren_status warren_body_begin(warren_channel *channel, uint64_t size)
{
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    warren__partial_end(channel, false);
    if (size > channel->broker->options.max_message_bytes) {
        return warren__refuse_body(channel, size);
    }
    channel->partial = (struct partial_body){.total = (size_t)size, .begun = true};
    return WARREN_OK;
}

/* ---- Growing ------------------------------------------------------------------------------- */

/* Waits for `capacity` in all, as a publish to `message`'s queues would, if that is given. */
static warren_status partial_await_room(warren_channel *channel, const warren_message *message,
                                        size_t capacity, struct upload *upload,
                                        size_t *out_reserved)
{
    struct partial_body *partial = &channel->partial;
    bool is_whole = message && capacity == partial->total;
    bool is_ample = warren__account_is_ample(channel->carver.account, capacity);
    struct need need = {.held = channel->uncommitted_bytes,
                        .size = capacity,
                        .begun = partial->capacity,
                        .is_partial = !is_whole};
    if (message && !is_ample) {
        need.to = warren__publish_foresee(channel, message);
    }
    warren_status status = warren__publish_await_uploads(channel, need.to, capacity, upload);
    if (status == WARREN_OK && !is_ample) {
        status = warren__channel_await_room(channel, need, out_reserved);
    }
    warren__reach_clear(&channel->routes.reach);
    partial->is_admitted = is_whole && status == WARREN_OK;
    return status;
}

/* On success `*out_body` has what the partial's had, and is charged with `capacity`. */
static warren_status partial_allocate(warren_channel *channel, const warren_message *message,
                                      size_t capacity, struct upload *upload,
                                      struct gathered **out_body)
{
    const struct partial_body *partial = &channel->partial;
    struct account *account = channel->carver.account;
    size_t reserved = 0;
    warren_status status = partial_await_room(channel, message, capacity, upload, &reserved);
    if (status != WARREN_OK) {
        return status;
    }
    const warren_host *host = &channel->broker->host;
    struct gathered *body = warren__reallocate(host, partial->body, sizeof *body + capacity);
    size_t charge = body ? capacity - partial->capacity : 0;
    if (charge > reserved) {
        warren__account_charge(account, charge - reserved);
    } else {
        warren__account_discharge(account, reserved - charge);
    }
    if (!body) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    body->host = host;
    *out_body = body;
    return WARREN_OK;
}

static warren_status partial_start_spill(warren_channel *channel)
{
    struct partial_body *partial = &channel->partial;
    struct spill *spill = warren__spill_open(channel);
    warren_status status = spill ? WARREN_OK : FAIL_NO_MEMORY(&channel->error);
    if (status == WARREN_OK && partial->size) {
        status = warren__spill_append(spill, (warren_bytes){partial->body->bytes, partial->size});
    }
    if (status != WARREN_OK) {
        warren__spill_close(spill);
        return status;
    }
    partial_drop_body(channel, false);
    partial->spill = spill;
    return WARREN_OK;
}

/* Afterwards the body has room for `needed`, or is spilled. */
static warren_status partial_grow(warren_channel *channel, const warren_message *message,
                                  size_t needed)
{
    struct partial_body *partial = &channel->partial;
    size_t start_bytes =
        MIN_OF(atomic_load(&channel->carver.account->limit) / 256, (size_t)PARTIAL_START_MAX_BYTES);
    bool is_upload = needed > start_bytes && needed < partial->total;
    size_t capacity = needed > start_bytes
                          ? partial->total
                          : MIN_OF(MIN_OF(PARTIAL_GROWTH * needed, start_bytes), partial->total);
    if (is_upload && warren__storage_works(channel->broker) &&
        !warren__uploads_have_room(channel, capacity)) {
        return partial_start_spill(channel);
    }
    struct gathered *body = NULL;
    warren_status status =
        partial_allocate(channel, message, capacity, is_upload ? &partial->upload : NULL, &body);
    if (status == WARREN_OK) {
        partial_set_body(channel, body, capacity);
    }
    if (status == WARREN_OK && is_upload) {
        warren__upload_open(channel, &partial->upload, body, capacity);
    }
    return status;
}

static warren_status partial_append(warren_channel *channel, const warren_message *message,
                                    warren_bytes part)
{
    struct partial_body *partial = &channel->partial;
    size_t needed = partial->size + part.size;
    warren_status status = WARREN_OK;
    if (partial->upload.is_open && !warren__upload_pin(channel, &partial->upload)) {
        return partial_explain_refusal(channel);
    }
    if (!partial->spill && needed > partial->capacity) {
        status = partial_grow(channel, message, needed);
    }
    if (status == WARREN_OK && partial->spill) {
        status = warren__spill_append(partial->spill, part);
    } else if (status == WARREN_OK) {
        memcpy((char *)partial->body->bytes + partial->size, part.data, part.size);
    }
    partial->size = status == WARREN_OK ? needed : partial->size;
    if (partial->upload.is_open) {
        warren__upload_unpin(channel, &partial->upload, partial->size);
    }
    return status;
}

warren_status warren_body_append_for(warren_channel *channel, const warren_message *message,
                                     warren_bytes part)
{
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    const struct partial_body *partial = &channel->partial;
    if (!partial->begun) {
        return FAIL(&channel->error, WARREN_ERR_STATE, "no body has been begun");
    }
    if (part.size > partial->total - partial->size || (part.size && !part.data)) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "a part of %zu bytes does not fit a body that has %zu of its %zu", part.size,
                    partial->size, partial->total);
    }
    return part.size ? partial_append(channel, message, part) : WARREN_OK;
}

warren_status warren_body_append(warren_channel *channel, warren_bytes part)
{
    return warren_body_append_for(channel, NULL, part);
}

/* ---- Finishing ----------------------------------------------------------------------------- */

static warren_status partial_read_back(warren_channel *channel, const warren_message *message)
{
    struct partial_body *partial = &channel->partial;
    if (!warren__spill_is_reading(partial->spill)) {
        warren_status status =
            partial_allocate(channel, message, partial->total, NULL, &partial->read_body);
        if (status != WARREN_OK) {
            return status;
        }
        warren__spill_read(partial->spill, partial->read_body, partial->read_body->bytes);
    }
    warren_status status = warren__spill_await(partial->spill);
    if (status == WARREN_OK) {
        partial_set_body(channel, partial->read_body, partial->total);
        warren__spill_close(partial->spill);
        partial->spill = NULL;
    }
    return status;
}

warren_status warren__partial_finish(warren_channel *channel, const warren_message *message,
                                     warren_bytes *out_body, struct lent_body *out_lent)
{
    const struct partial_body *partial = &channel->partial;
    if (!partial->begun || partial->size != partial->total) {
        return FAIL(&channel->error, WARREN_ERR_STATE, "the appended body %s",
                    partial->begun ? "is not complete" : "was never begun");
    }
    if (!partial_secure(channel)) {
        return partial_explain_refusal(channel);
    }
    warren_status status = partial->spill ? partial_read_back(channel, message) : WARREN_OK;
    if (status != WARREN_OK) {
        if (status != WARREN_ERR_WOULD_BLOCK) {
            warren__partial_end(channel, false);
        }
        return status;
    }
    *out_body =
        (warren_bytes){partial->body ? (const void *)partial->body->bytes : "", partial->size};
    *out_lent = (struct lent_body){out_body->data, gathered_free, partial->body};
    return WARREN_OK;
}
