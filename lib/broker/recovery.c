/* Rebuilding a broker from its journal. */
#include <stdlib.h>

#include "admin/parameter.h"
#include "admin/permission.h"
#include "admin/policy.h"
#include "admin/user.h"
#include "base/sort.h"
#include "catalog/definition_check.h"
#include "catalog/policy.h"
#include "catalog/user.h"
#include "queue/seen.h"
#include "vhost/named_queue.h"
#include "vhost/work.h"

/* The journal reports before it can be used, so what it says is kept until it is open. */
struct recovery {
    warren_broker *broker;
    warren_error *error;
    struct buffer definitions; /* Two sizes of four bytes, the key, the value, and again. */
    struct buffer runs;
    struct buffer parts;
    struct buffer queues; /* `struct resource *`, retained, by id. */
    bool is_new;
};

static warren_status recovery_on_definition(void *context, warren_bytes key, warren_bytes value)
{
    struct recovery *recovery = context;
    const warren_host *host = &recovery->broker->host;
    warren_status status =
        warren__definition_check(host, key, warren__table_view(value), recovery->error);
    if (status != WARREN_OK) {
        return status;
    }
    uint8_t *at = warren__buffer_extend(host, &recovery->definitions, 8 + key.size + value.size);
    if (!at) {
        return FAIL_NO_MEMORY(recovery->error);
    }
    at = warren__store32(warren__store32(at, (uint32_t)key.size), (uint32_t)value.size);
    warren__store_bytes(warren__store_bytes(at, key), value);
    return WARREN_OK;
}

static warren_status recovery_on_run(void *context, const struct run *run)
{
    struct recovery *recovery = context;
    if (run->lane > LANE_HELD) {
        return FAIL(recovery->error, WARREN_ERR_UNSUPPORTED,
                    "the storage has a lane %u that needs a newer version of warren", run->lane);
    }
    return warren__buffer_append(&recovery->broker->host, &recovery->runs, run, sizeof *run)
               ? WARREN_OK
               : FAIL_NO_MEMORY(recovery->error);
}

static struct payload recovery_payload(const void *context)
{
    const struct message *message = context;
    return (struct payload){.head = {message->head, message->head_size},
                            .body = warren__message_body(message)};
}

static void recovery_retain(void *message)
{
    warren__message_retain(message);
}

static void recovery_release(void *message)
{
    warren__message_release(message);
}

static warren_status recovery_read_key(struct recovery *recovery, warren_bytes encoded,
                                       struct definition_key *key, warren_error *error)
{
    warren__buffer_clear(&recovery->parts);
    uint8_t *copy = warren__buffer_extend(&recovery->broker->host, &recovery->parts, encoded.size);
    if (!copy) {
        return FAIL_NO_MEMORY(error);
    }
    (void)warren__definition_key_read(encoded, key);
    for (size_t at = 0; at < key->count; at++) {
        uint8_t *end = warren__store_bytes(copy, key->parts[at]);
        *end = '\0';
        key->parts[at].data = copy;
        copy = end + 1;
    }
    return WARREN_OK;
}

static warren_status recovery_restore_resource(warren_broker *broker,
                                               const struct definition_key *key, warren_table value,
                                               warren_error *error)
{
    struct vhost *vhost = warren__vhost_find(broker, key->parts[0].data);
    if (!vhost) {
        return WARREN_ERR_NOT_FOUND;
    }
    uint64_t id = (uint64_t)warren__table_get(value, "id").integer;
    atomic_store(&broker->vhosts->next_queue_id,
                 MAX_OF(atomic_load(&broker->vhosts->next_queue_id), id + 1));
    warren_status status = warren__vhost_restore(vhost, key, value, error);
    warren__release(&vhost->counted);
    return status;
}

static warren_status recovery_restore(struct recovery *recovery, const struct definition_key *key,
                                      warren_table value, warren_error *error)
{
    warren_broker *broker = recovery->broker;
    switch (key->kind) {
    case DEFINITION_CLOCK:
        recovery->is_new = false;
        warren__history_restore(broker, value);
        return WARREN_OK;
    case DEFINITION_VHOST:
        return warren__vhost_put(broker, key->parts[0].data, value, false, error);
    case DEFINITION_USER:
        return warren__user_define(broker, key, value, false, error);
    case DEFINITION_PERMISSION:
        return warren__permission_define(broker, key, value, false, error);
    case DEFINITION_POLICY:
        return warren__policy_restore(broker, key, value, error);
    case DEFINITION_PARAMETER:
        return warren__parameter_restore(broker, key, value, error);
    default:
        return recovery_restore_resource(broker, key, value, error);
    }
}

static warren_status recovery_restore_definitions(struct recovery *recovery, warren_error *error)
{
    warren_status status = WARREN_OK;
    for (size_t offset = 0; offset < recovery->definitions.size && status == WARREN_OK;) {
        const uint8_t *at = recovery->definitions.data + offset;
        warren_bytes encoded = {at + 8, warren__load32(at)};
        warren_bytes value = {at + 8 + encoded.size, warren__load32(at + 4)};
        offset += 8 + encoded.size + value.size;
        struct definition_key key;
        status = recovery_read_key(recovery, encoded, &key, error);
        if (status == WARREN_OK) {
            status = recovery_restore(recovery, &key, warren__table_view(value), error);
        }
        if (status == WARREN_ERR_NOT_FOUND) {
            /* A crash came in the middle of deleting what it belonged to. */
            warren__unstore(recovery->broker, &key);
            status = WARREN_OK;
        }
    }
    return status == WARREN_OK || status == WARREN_ERR_NO_MEMORY || status == WARREN_ERR_SYSTEM
               ? status
               : WARREN_ERR_CORRUPT;
}

static struct queue *recovery_queue_of(const void *element)
{
    return &warren__as_queue(*(struct resource *const *)element)->queue;
}

static int recovery_compare_id(const void *id, const void *element)
{
    uint64_t other = recovery_queue_of(element)->id;
    return (*(const uint64_t *)id > other) - (*(const uint64_t *)id < other);
}

static bool recovery_queue_precedes(const void *a, const void *b)
{
    return recovery_queue_of(a)->id < recovery_queue_of(b)->id;
}

static bool recovery_index_queues(struct recovery *recovery)
{
    struct buffer vhosts = {0};
    bool complete = warren__vhosts_snapshot(recovery->broker, NULL, &vhosts);
    for (size_t at = 0; complete && at < vhosts.size / sizeof(struct vhost *); at++) {
        complete = warren__resources_snapshot(((struct vhost **)(void *)vhosts.data)[at], true,
                                              NULL, &recovery->queues);
    }
    warren__vhosts_release(recovery->broker, &vhosts);
    warren__sort(recovery->queues.data, recovery->queues.size / sizeof(struct resource *),
                 sizeof(struct resource *), recovery_queue_precedes);
    return complete;
}

static warren_status recovery_restore_runs(struct recovery *recovery, warren_error *error)
{
    warren_status status = recovery_index_queues(recovery) ? WARREN_OK : WARREN_ERR_NO_MEMORY;
    size_t count = recovery->queues.size / sizeof(struct resource *);
    const struct run *runs = (void *)recovery->runs.data;
    for (size_t at = 0; at < recovery->runs.size / sizeof *runs && status == WARREN_OK; at++) {
        const void *found = count ? bsearch(&runs[at].queue, recovery->queues.data, count,
                                            sizeof(struct resource *), recovery_compare_id)
                                  : NULL;
        if (!found) {
            warren__unstore_messages(recovery->broker, runs[at].queue);
        } else if (runs[at].lane == LANE_SEEN_IDS) {
            status = warren__seen_restore(recovery_queue_of(found), &runs[at]);
        } else if (!warren__queue_restore_run(recovery_queue_of(found), &runs[at])) {
            status = WARREN_ERR_NO_MEMORY;
        }
    }
    return status == WARREN_OK
               ? status
               : FAIL(error, status, "cannot recover messages: %s", warren_status_text(status));
}

static warren_status recovery_begin_anew(warren_broker *broker, warren_error *error)
{
    struct vhost *existing = warren__vhost_find(broker, "/");
    if (existing) {
        warren__release(&existing->counted);
        return WARREN_OK;
    }
    return warren__vhost_put(broker, "/", (warren_table){0}, true, error);
}

static warren_status recovery_run(warren_broker *broker, const warren_storage *storage,
                                  warren_error *error)
{
    struct recovery recovery = {.broker = broker, .error = error, .is_new = true};
    struct journal_options options = {.host = &broker->host,
                                      .storage = *storage,
                                      .memory = &broker->memory,
                                      .run_bytes = warren__run_bytes(broker),
                                      .on_definition = recovery_on_definition,
                                      .on_run = recovery_on_run,
                                      .payload = recovery_payload,
                                      .retain = recovery_retain,
                                      .release = recovery_release,
                                      .context = &recovery,
                                      .error = error};
    warren_status status = warren__journal_open(&options, &broker->journal);
    broker->vhosts->reclaimer.journal = broker->journal;
    /* Nothing may expire into a broker that is only half there. */
    broker->timers.manual = true;
    if (status == WARREN_OK && !warren__store_open(broker)) {
        status = FAIL_NO_MEMORY(error);
    }
    if (status == WARREN_OK) {
        broker->vhosts->first_sequence = warren__journal_next_sequence(broker->journal);
        atomic_store(&broker->vhosts->next_queue_id,
                     MAX_OF(warren__journal_next_queue(broker->journal), 1));
        status = recovery_restore_definitions(&recovery, error);
    }
    if (status == WARREN_OK) {
        status = recovery_restore_runs(&recovery, error);
    }
    if (status == WARREN_OK && recovery.is_new) {
        status = recovery_begin_anew(broker, error);
    }
    /* The history comes last, as its presence says that the rest has been done. */
    if (status == WARREN_OK) {
        warren__history_begin(broker, recovery.is_new);
    }
    broker->timers.manual = broker->options.manual_timers;
    for (size_t at = 0; at < recovery.queues.size && status == WARREN_OK;
         at += sizeof(struct resource *)) {
        warren_queue_report report;
        warren__named_inspect(warren__named_of(recovery_queue_of(recovery.queues.data + at)), true,
                              &report);
    }
    if (status == WARREN_OK && !warren__timers_resume(&broker->timers)) {
        status = FAIL(error, WARREN_ERR_SYSTEM, "cannot start the timer thread");
    }
    warren__resources_release(&broker->host, &recovery.queues);
    warren__buffer_free(&broker->host, &recovery.definitions);
    warren__buffer_free(&broker->host, &recovery.runs);
    warren__buffer_free(&broker->host, &recovery.parts);
    return status;
}

const warren_storage_engine *warren_journal_engine(void)
{
    static const warren_storage_engine engine = {.recover = recovery_run};
    return &engine;
}
