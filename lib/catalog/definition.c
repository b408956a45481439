#include "catalog/definition.h"

#include "catalog/catalog.h"

enum {
    REMOVALS_RESERVED_BYTES = 16 * 1024
};

warren_status warren__storage_check_hooks(const warren_storage *storage, warren_error *error)
{
    static const char names[][8] = {"list", "create", "append", "sync", "read", "remove"};
    const bool missing[] = {!storage->list, !storage->create, !storage->append,
                            !storage->sync, !storage->read,   !storage->remove};
    for (size_t at = 0; at < COUNT_OF(names); at++) {
        if (missing[at]) {
            return FAIL(error, WARREN_ERR_INVALID, "the storage lacks the hook '%s'", names[at]);
        }
    }
    return WARREN_OK;
}

static void store_encode_key(const warren_host *host, const struct definition_key *key,
                             struct buffer *buffer)
{
    warren__buffer_append(host, buffer, &(uint8_t){(uint8_t)key->kind}, 1);
    for (size_t at = 0; at < key->count; at++) {
        uint8_t *part = warren__buffer_extend(host, buffer, 4 + key->parts[at].size);
        if (part) {
            warren__store_bytes(warren__store32(part, (uint32_t)key->parts[at].size),
                                key->parts[at]);
        }
    }
}

void warren__store_commit(warren_broker *broker)
{
    uint64_t ticket = warren__journal_commit(broker->journal, false);
    uint64_t known = atomic_load(&broker->catalog->definition_ticket);
    while (known < ticket &&
           !atomic_compare_exchange_weak(&broker->catalog->definition_ticket, &known, ticket)) {
    }
}

bool warren__store_open(warren_broker *broker)
{
    return warren__buffer_reserve(&broker->host, &broker->catalog->removals,
                                  REMOVALS_RESERVED_BYTES);
}

/* The journal is open. False if some still have to wait for memory. */
static bool store_hand_in_removals(warren_broker *broker)
{
    struct buffer *removals = &broker->catalog->removals;
    while (removals->size) {
        size_t size = warren__load32(removals->data + removals->size - 4);
        size_t start = removals->size - 4 - size;
        if (!warren__journal_undefine(broker->journal,
                                      (warren_bytes){removals->data + start, size})) {
            return false;
        }
        removals->size = start;
    }
    return true;
}

bool warren__store_catch_up(warren_broker *broker)
{
    if (!atomic_load(&broker->catalog->removals_behind)) {
        return true;
    }
    warren__journal_begin(broker->journal);
    bool handed_in = store_hand_in_removals(broker);
    atomic_store(&broker->catalog->removals_behind, !handed_in);
    warren__store_commit(broker);
    return handed_in;
}

warren_status warren__store_check(warren_broker *broker, warren_error *error)
{
    warren_status health = warren__journal_health(broker->journal);
    return health == WARREN_OK ? WARREN_OK
                               : FAIL(error, WARREN_ERR_STORAGE, "storage is %s",
                                      health == WARREN_ERR_FULL ? "full" : "failing");
}

warren_status warren__store(warren_broker *broker, const struct definition_key *key,
                            warren_table value, warren_error *error)
{
    if (!broker->journal) {
        return WARREN_OK;
    }
    struct buffer record = {0};
    store_encode_key(&broker->host, key, &record);
    size_t key_size = record.size;
    warren_status status = warren__table_append(&broker->host, &record, value, "definition", error);
    if (status == WARREN_OK) {
        status = record.failed ? FAIL_NO_MEMORY(error) : warren__store_check(broker, error);
    }
    if (status == WARREN_OK) {
        warren__journal_begin(broker->journal);
        if (!store_hand_in_removals(broker) ||
            !warren__journal_define(
                broker->journal, (warren_bytes){record.data, key_size},
                (warren_bytes){record.data + key_size, record.size - key_size})) {
            status = FAIL_NO_MEMORY(error);
        }
        warren__store_commit(broker);
    }
    warren__buffer_free(&broker->host, &record);
    return status;
}

void warren__unstore(warren_broker *broker, const struct definition_key *key)
{
    if (!broker->journal) {
        return;
    }
    struct buffer *removals = &broker->catalog->removals;
    warren__journal_begin(broker->journal);
    size_t start = removals->size;
    store_encode_key(&broker->host, key, removals);
    uint8_t *size = warren__buffer_extend(&broker->host, removals, 4);
    bool noted = !removals->failed;
    if (noted) {
        warren__store32(size, (uint32_t)(removals->size - 4 - start));
    } else {
        removals->size = start;
        removals->failed = false;
    }
    if (!store_hand_in_removals(broker)) {
        atomic_store(&broker->catalog->removals_behind, true);
    }
    warren__store_commit(broker);
    if (!noted) {
        warren__log(&broker->host, WARREN_LOG_ERROR,
                    "out of memory: the deleted '%.*s' will be back after a restart",
                    BYTES_FORMAT(key->parts[key->count > 1]));
    }
}

void warren__unstore_messages(warren_broker *broker, uint64_t queue_id)
{
    warren__journal_begin(broker->journal);
    /* If this fails, recovery finds messages with no queue, and drops them. */
    (void)warren__journal_drop_queue(broker->journal, queue_id);
    warren__store_commit(broker);
}

uint64_t warren__store_ticket(warren_broker *broker)
{
    warren__journal_begin(broker->journal);
    return warren__journal_commit(broker->journal, false);
}
