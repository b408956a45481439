/*
 * Bodies that arrive in parts. The first few KiB are taken as they come. Then the whole body is
 * admitted at once, so that none waits with half of it held; or it goes to storage. See uploads.h.
 */
#include "broker/room.h"
#include "broker/send.h"
#include "broker/spill.h"

enum {
    DRAFT_GROWTH = 4,
    DRAFT_START_MAX_BYTES = 16 * 1024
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

/* Leaves the charge to the caller. */
static void draft_set_body(warren_channel *channel, struct draft_body *body, size_t capacity)
{
    struct draft *draft = &channel->draft;
    if (capacity && !draft->capacity) {
        atomic_fetch_add(&channel->connection->partial_bodies, 1);
    } else if (!capacity && draft->capacity) {
        atomic_fetch_sub(&channel->connection->partial_bodies, 1);
    }
    draft->body = body;
    draft->capacity = capacity;
}

static void draft_drop_body(warren_channel *channel, bool handed_over)
{
    struct draft *draft = &channel->draft;
    if (!handed_over) {
        draft_body_free(draft->body);
    }
    if (draft->capacity) {
        warren__account_discharge(channel->carver.account, draft->capacity);
        warren__memory_notify(&channel->broker->memory);
    }
    draft_set_body(channel, NULL, 0);
}

/* Takes the body out of others' reach. False if they have refused it. */
static bool draft_secure(warren_channel *channel)
{
    struct upload *upload = &channel->draft.upload;
    bool is_kept = !upload->is_open || warren__upload_close(channel, upload);
    if (!is_kept) {
        draft_set_body(channel, NULL, 0);
    }
    return is_kept;
}

void warren__draft_end(warren_channel *channel, bool handed_over)
{
    draft_secure(channel);
    draft_drop_body(channel, handed_over);
    warren__spill_close(channel->draft.spill);
    channel->draft = (struct draft){0};
}

static warren_status draft_explain_refusal(warren_channel *channel)
{
    size_t total = channel->draft.total;
    warren__draft_end(channel, false);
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
    warren__draft_end(channel, false);
    if (size > channel->broker->options.max_message_bytes) {
        return warren__refuse_body(channel, size);
    }
    channel->draft = (struct draft){.total = (size_t)size, .begun = true};
    return WARREN_OK;
}

/* ---- Growing ------------------------------------------------------------------------------- */

/* Waits for `capacity` in all, as a publish to `message`'s queues would, if that is given. */
static warren_status draft_await_room(warren_channel *channel, const warren_message *message,
                                      size_t capacity, struct upload *upload, size_t *out_reserved)
{
    struct draft *draft = &channel->draft;
    bool is_whole = message && capacity == draft->total;
    bool is_ample = warren__account_is_ample(channel->carver.account, capacity);
    struct need need = {.held = channel->uncommitted_bytes,
                        .size = capacity,
                        .begun = draft->capacity,
                        .is_partial = !is_whole};
    if (message && !is_ample) {
        need.to = warren__publish_foresee(channel, message);
    }
    warren_status status = warren__publish_await_uploads(channel, need.to, capacity, upload);
    if (status == WARREN_OK && !is_ample) {
        status = warren__channel_await_room(channel, need, out_reserved);
    }
    warren__reach_clear(&channel->routes.reach);
    draft->is_admitted = is_whole && status == WARREN_OK;
    return status;
}

/* On success `*out_body` has what the draft's had, and is charged with `capacity`. */
static warren_status draft_allocate(warren_channel *channel, const warren_message *message,
                                    size_t capacity, struct upload *upload,
                                    struct draft_body **out_body)
{
    const struct draft *draft = &channel->draft;
    struct account *account = channel->carver.account;
    size_t reserved = 0;
    warren_status status = draft_await_room(channel, message, capacity, upload, &reserved);
    if (status != WARREN_OK) {
        return status;
    }
    const warren_host *host = &channel->broker->host;
    struct draft_body *body = warren__reallocate(host, draft->body, sizeof *body + capacity);
    size_t charge = body ? capacity - draft->capacity : 0;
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

static warren_status draft_start_spill(warren_channel *channel)
{
    struct draft *draft = &channel->draft;
    struct spill *spill = warren__spill_open(channel);
    warren_status status = spill ? WARREN_OK : FAIL_NO_MEMORY(&channel->error);
    if (status == WARREN_OK && draft->size) {
        status = warren__spill_append(spill, (warren_bytes){draft->body->bytes, draft->size});
    }
    if (status != WARREN_OK) {
        warren__spill_close(spill);
        return status;
    }
    draft_drop_body(channel, false);
    draft->spill = spill;
    return WARREN_OK;
}

/* Afterwards the body has room for `needed`, or is spilled. */
static warren_status draft_grow(warren_channel *channel, const warren_message *message,
                                size_t needed)
{
    struct draft *draft = &channel->draft;
    size_t start_bytes =
        MIN_OF(atomic_load(&channel->carver.account->limit) / 256, (size_t)DRAFT_START_MAX_BYTES);
    bool is_upload = needed > start_bytes && needed < draft->total;
    size_t capacity = needed > start_bytes
                          ? draft->total
                          : MIN_OF(MIN_OF(DRAFT_GROWTH * needed, start_bytes), draft->total);
    if (is_upload && warren__reclaimer_can_page(&channel->broker->reclaimer) &&
        !warren__uploads_have_room(channel, capacity)) {
        return draft_start_spill(channel);
    }
    struct draft_body *body = NULL;
    warren_status status =
        draft_allocate(channel, message, capacity, is_upload ? &draft->upload : NULL, &body);
    if (status == WARREN_OK) {
        draft_set_body(channel, body, capacity);
    }
    if (status == WARREN_OK && is_upload) {
        warren__upload_open(channel, &draft->upload, body, capacity);
    }
    return status;
}

static warren_status draft_append(warren_channel *channel, const warren_message *message,
                                  warren_bytes part)
{
    struct draft *draft = &channel->draft;
    size_t needed = draft->size + part.size;
    warren_status status = WARREN_OK;
    if (draft->upload.is_open && !warren__upload_pin(channel, &draft->upload)) {
        return draft_explain_refusal(channel);
    }
    if (!draft->spill && needed > draft->capacity) {
        status = draft_grow(channel, message, needed);
    }
    if (status == WARREN_OK && draft->spill) {
        status = warren__spill_append(draft->spill, part);
    } else if (status == WARREN_OK) {
        memcpy((char *)draft->body->bytes + draft->size, part.data, part.size);
    }
    draft->size = status == WARREN_OK ? needed : draft->size;
    if (draft->upload.is_open) {
        warren__upload_unpin(channel, &draft->upload, draft->size);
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
    const struct draft *draft = &channel->draft;
    if (!draft->begun) {
        return FAIL(&channel->error, WARREN_ERR_STATE, "no body has been begun");
    }
    if (part.size > draft->total - draft->size || (part.size && !part.data)) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "a part of %zu bytes does not fit a body that has %zu of its %zu", part.size,
                    draft->size, draft->total);
    }
    return part.size ? draft_append(channel, message, part) : WARREN_OK;
}

warren_status warren_body_append(warren_channel *channel, warren_bytes part)
{
    return warren_body_append_for(channel, NULL, part);
}

/* ---- Finishing ----------------------------------------------------------------------------- */

static warren_status draft_read_back(warren_channel *channel, const warren_message *message)
{
    struct draft *draft = &channel->draft;
    if (!warren__spill_is_reading(draft->spill)) {
        warren_status status =
            draft_allocate(channel, message, draft->total, NULL, &draft->read_body);
        if (status != WARREN_OK) {
            return status;
        }
        warren__spill_read(draft->spill, draft->read_body, draft->read_body->bytes);
    }
    warren_status status = warren__spill_await(draft->spill);
    if (status == WARREN_OK) {
        draft_set_body(channel, draft->read_body, draft->total);
        warren__spill_close(draft->spill);
        draft->spill = NULL;
    }
    return status;
}

warren_status warren__draft_finish(warren_channel *channel, const warren_message *message,
                                   warren_bytes *out_body, struct lent_body *out_lent)
{
    const struct draft *draft = &channel->draft;
    if (!draft->begun || draft->size != draft->total) {
        return FAIL(&channel->error, WARREN_ERR_STATE, "the appended body %s",
                    draft->begun ? "is not complete" : "was never begun");
    }
    if (!draft_secure(channel)) {
        return draft_explain_refusal(channel);
    }
    warren_status status = draft->spill ? draft_read_back(channel, message) : WARREN_OK;
    if (status != WARREN_OK) {
        if (status != WARREN_ERR_WOULD_BLOCK) {
            warren__draft_end(channel, false);
        }
        return status;
    }
    *out_body = (warren_bytes){draft->body ? (const void *)draft->body->bytes : "", draft->size};
    *out_lent = (struct lent_body){out_body->data, draft_body_free, draft->body};
    return WARREN_OK;
}
