#include "channel/spill.h"

#include "channel/completion.h"
#include "channel/room.h"

struct spill {
    struct counted counted;  /* The channel has a reference, and so has a load. */
    warren_channel *channel; /* Retained. */
    struct journal_load load;
    uint64_t parts;
    size_t size;
    void *memory;

    /* The load's, until it sets `outcome`. */
    uint8_t *bytes;
    size_t read_size;
    _Atomic warren_status outcome;
};

static void spill_destroy(struct counted *counted)
{
    struct spill *spill = CONTAINER_OF(counted, struct spill, counted);
    warren_channel *channel = spill->channel;
    warren_broker *broker = channel->broker;
    if (spill->memory) {
        warren__free(&broker->host, spill->memory);
        warren__account_discharge(&channel->vhost->account->account, spill->size);
        warren__memory_notify(&broker->memory);
    }
    warren__free(&broker->host, spill);
    warren__release(&channel->counted);
}

static bool spill_on_part(struct journal_load *load, uint64_t sequence, struct metadata metadata,
                          struct payload payload)
{
    struct spill *spill = CONTAINER_OF(load, struct spill, load);
    (void)sequence;
    (void)metadata;
    if (payload.body.size > spill->size - spill->read_size) {
        return false;
    }
    warren__store_bytes(spill->bytes + spill->read_size, payload.body);
    spill->read_size += payload.body.size;
    return true;
}

static void spill_on_read(struct journal_load *load, warren_status status)
{
    struct spill *spill = CONTAINER_OF(load, struct spill, load);
    warren_channel *channel = spill->channel;
    bool lacks_parts = status == WARREN_OK && spill->read_size != spill->size;
    atomic_store(&spill->outcome, lacks_parts ? WARREN_ERR_CORRUPT : status);
    warren__waiter_ring(&channel->load_waiter);
    warren__release(&spill->counted);
}

struct spill *warren__spill_open(warren_channel *channel)
{
    struct spill *spill = warren__allocate_zeroed(&channel->broker->host, sizeof *spill);
    if (spill) {
        warren__counted_init(&spill->counted, spill_destroy);
        warren__retain(&channel->counted);
        spill->channel = channel;
        spill->load = (struct journal_load){
            .run = {.queue = atomic_fetch_add(&channel->broker->vhosts->next_queue_id, 1),
                    .first = 1},
            .on_message = spill_on_part,
            .on_done = spill_on_read};
        atomic_init(&spill->outcome, WARREN_PENDING);
    }
    return spill;
}

static bool spill_put(struct spill *spill, struct message *message)
{
    struct journal *journal = spill->channel->broker->journal;
    struct place place = {.queue = spill->load.run.queue, .sequence = spill->parts + 1};
    struct metadata metadata = {.deadline_ms = NEVER, .transient = true};
    warren__journal_begin(journal);
    bool is_put = warren__journal_put(journal, place, metadata, message);
    warren__journal_commit(journal, false);
    if (!is_put) {
        warren__message_release(message);
    }
    return is_put;
}

warren_status warren__spill_append(struct spill *spill, warren_bytes part)
{
    warren_channel *channel = spill->channel;
    size_t reserved = 0;
    warren_status status = warren__channel_await_storage(channel, true);
    if (status == WARREN_OK) {
        struct need need = {.size = part.size, .is_partial = true};
        status = warren__channel_await_room(channel, need, &reserved);
    }
    if (status != WARREN_OK) {
        return status;
    }
    struct message_parts parts = {.content.body = part, .ttl_ms = NEVER};
    struct message *message = warren__message_create(&channel->carver, &parts, NULL);
    warren__account_discharge(channel->carver.account, reserved);
    if (!message || !spill_put(spill, message)) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    spill->parts++;
    spill->size += part.size;
    return WARREN_OK;
}

void warren__spill_read(struct spill *spill, void *memory, void *bytes)
{
    spill->memory = memory;
    spill->bytes = bytes;
    spill->load.run.last = spill->load.run.count = spill->parts;
    warren__retain(&spill->counted);
    warren__journal_load(spill->channel->broker->journal, &spill->load);
}

bool warren__spill_is_reading(const struct spill *spill)
{
    return spill->memory != NULL;
}

warren_status warren__spill_await(struct spill *spill)
{
    warren_channel *channel = spill->channel;
    for (;;) {
        warren__doorbell_take(&channel->ledger.bell, BELL_CALL);
        warren_status outcome = atomic_load(&spill->outcome);
        if (outcome == WARREN_OK) {
            spill->memory = NULL;
            return WARREN_OK;
        }
        if (outcome != WARREN_PENDING) {
            return FAIL(&channel->error, WARREN_ERR_STORAGE,
                        "cannot read the body back from storage: %s", warren_status_text(outcome));
        }
        if (!warren__channel_waits(channel)) {
            return FAIL(&channel->error, WARREN_ERR_WOULD_BLOCK,
                        "the body is being read back from storage");
        }
        if (warren__channel_is_ended(channel)) {
            return warren__channel_refuse(channel);
        }
        warren__doorbell_wait(&channel->ledger.bell, BELL_CALL | BELL_CLOSED, NEVER);
    }
}

void warren__spill_close(struct spill *spill)
{
    if (!spill) {
        return;
    }
    /* If this finds no memory, the parts stay until a restart. */
    struct journal *journal = spill->channel->broker->journal;
    warren__journal_begin(journal);
    (void)warren__journal_drop_queue(journal, spill->load.run.queue);
    warren__journal_commit(journal, false);
    warren__release(&spill->counted);
}
