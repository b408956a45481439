#include "vhost/vhost.h"

#include "catalog/policy.h"
#include "vhost/binding.h"
#include "vhost/exchange.h"
#include "vhost/exchange_declare.h"
#include "vhost/named_queue.h"
#include "vhost/outcome.h"
#include "vhost/work.h"

enum {
    RUN_MIN_BYTES = 2 * 1024,
    RUN_MAX_BYTES = 256 * 1024
};

static const char *services_name_of(const struct queue *queue)
{
    return warren__queue_name(queue);
}

size_t warren__run_bytes(const warren_broker *broker)
{
    return MIN_OF(MAX_OF(broker->memory.limit / 64, (size_t)RUN_MIN_BYTES), (size_t)RUN_MAX_BYTES);
}

static struct vhost *vhost_lookup(warren_broker *broker, const char *name)
{
    for (struct map_cell *cell = warren__map_find(&broker->vhosts->by_name,
                                                  warren__hash(warren_text(name), broker->seed));
         cell; cell = warren__map_find_next(cell)) {
        struct vhost *vhost = CONTAINER_OF(cell, struct vhost, name_cell);
        if (strcmp(vhost->name, name) == 0) {
            return vhost;
        }
    }
    return NULL;
}

struct vhost *warren__vhost_find(warren_broker *broker, const char *name)
{
    warren__mutex_lock(&broker->vhosts->mutex);
    struct vhost *vhost = vhost_lookup(broker, name ? name : "/");
    if (vhost) {
        warren__retain(&vhost->counted);
    }
    warren__mutex_unlock(&broker->vhosts->mutex);
    return vhost;
}

static void snapshot_add_vhost(const warren_host *host, struct buffer *vhosts, struct vhost *vhost)
{
    if (vhost && warren__buffer_append(host, vhosts, &vhost, sizeof(struct vhost *))) {
        warren__retain(&vhost->counted);
    }
}

bool warren__vhosts_snapshot(warren_broker *broker, const char *name, struct buffer *vhosts)
{
    warren__mutex_lock(&broker->vhosts->mutex);
    if (name) {
        snapshot_add_vhost(&broker->host, vhosts, vhost_lookup(broker, name));
    } else {
        MAP_EACH (cell, &broker->vhosts->by_name) {
            snapshot_add_vhost(&broker->host, vhosts, CONTAINER_OF(cell, struct vhost, name_cell));
        }
    }
    warren__mutex_unlock(&broker->vhosts->mutex);
    return !vhosts->failed;
}

void warren__vhosts_release(warren_broker *broker, struct buffer *vhosts)
{
    for (size_t at = 0; at < vhosts->size / sizeof(struct vhost *); at++) {
        warren__release(&((struct vhost **)(void *)vhosts->data)[at]->counted);
    }
    warren__buffer_free(&broker->host, vhosts);
}

/* Frees those that nothing needs any more. */
static void accounts_free(warren_broker *broker)
{
    LIST_EACH (link, &broker->vhosts->accounts) {
        struct vhost_account *account = CONTAINER_OF(link, struct vhost_account, link);
        if (atomic_load(&account->orphaned) && !atomic_load(&account->account.used)) {
            warren__list_remove(link);
            warren__free(&broker->host, account);
        }
    }
}

static void vhost_destroy(struct counted *counted)
{
    struct vhost *vhost = CONTAINER_OF(counted, struct vhost, counted);
    const warren_host *host = vhost->services.host;
    for (size_t at = 0; at < VHOST_STRIPES; at++) {
        warren__map_free(host, &vhost->stripes[at].exchanges);
        warren__map_free(host, &vhost->stripes[at].queues);
    }
    warren__map_free(host, &vhost->bindings);
    warren__buffer_free(host, &vhost->settings);
    warren__lock_destroy(&vhost->totals_lock);
    for (size_t i = 0; i < VHOST_STRIPES; i++) {
        warren__wide_lock_destroy(&vhost->stripes[i].lock);
    }
    warren__mutex_destroy(&vhost->topology);
    atomic_store(&vhost->account->orphaned, true);
    warren__free(host, vhost);
}

static struct vhost *vhost_allocate(warren_broker *broker, const char *name)
{
    size_t name_size = strlen(name) + 1;
    struct vhost *vhost = warren__allocate_zeroed(&broker->host, sizeof *vhost + name_size);
    struct vhost_account *account = warren__allocate_zeroed(&broker->host, sizeof *account);
    if (!vhost || !account) {
        warren__free(&broker->host, vhost);
        warren__free(&broker->host, account);
        return NULL;
    }
    account->account.memory = &broker->memory;
    warren__counted_init(&vhost->counted, vhost_destroy);
    vhost->broker = broker;
    vhost->name = memcpy(vhost + 1, name, name_size);
    vhost->account = account;
    vhost->services = (struct queue_services){
        .host = &broker->host,
        .timers = &broker->timers,
        .account = &account->account,
        .journal = broker->journal,
        .run_bytes = warren__run_bytes(broker),
        .ack_timeout_ms = broker->options.ack_timeout_ms ? broker->options.ack_timeout_ms : NEVER,
        .shut_down = &broker->shut_down,
        .stopping = &broker->stopping,
        .lost_track = &broker->lost_track,
        .trial_is_on = &broker->trial_is_on,
        .finish = warren__services_finish,
        .on_put_off = warren__on_put_off,
        .settle = warren__services_settle,
        .storage_backlog = warren__services_backlog,
        .name_of = services_name_of};
    warren__mutex_init(&vhost->topology, &broker->host, LOCK_TOPOLOGY);
    warren__lock_init(&vhost->totals_lock, &broker->host, LOCK_VHOST_TOTALS);
    for (size_t i = 0; i < VHOST_STRIPES; i++) {
        warren__wide_lock_init(&vhost->stripes[i].lock, &broker->host);
    }
    warren__list_init(&vhost->exchanges);
    warren__list_init(&vhost->queues);
    warren__list_init(&vhost->policies);
    warren__list_init(&vhost->parameters);
    warren__mutex_lock(&broker->vhosts->mutex);
    accounts_free(broker);
    warren__list_append(&broker->vhosts->accounts, &account->link);
    warren__mutex_unlock(&broker->vhosts->mutex);
    return vhost;
}

void warren__vhost_unlist(struct vhost *vhost)
{
    struct vhosts *vhosts = vhost->broker->vhosts;
    warren__mutex_lock(&vhosts->mutex);
    warren__map_remove(&vhosts->by_name, &vhost->name_cell);
    warren__mutex_unlock(&vhosts->mutex);
}

void warren__vhost_dismantle(struct work *work, bool erase)
{
    struct vhost *vhost = work->vhost;
    warren__mutex_lock(&vhost->topology);
    vhost->deleted = true;
    while (!warren__list_is_empty(&vhost->exchanges)) {
        warren__resource_remove(work, CONTAINER_OF(vhost->exchanges.next, struct resource, link),
                                erase);
    }
    while (!warren__list_is_empty(&vhost->queues)) {
        warren__named_delete(
            work, warren__as_queue(CONTAINER_OF(vhost->queues.next, struct resource, link)), 0,
            erase, NULL);
    }
    warren__policies_clear(&vhost->policies, erase);
    warren__mutex_unlock(&vhost->topology);
}

/* Takes over the encoded settings. */
static void vhost_configure(struct vhost *vhost, struct buffer *settings)
{
    warren_broker *broker = vhost->broker;
    warren_table table = warren__table_view(warren__buffer_bytes(settings));
    uint64_t limit = (uint64_t)warren__table_get(table, "memory-limit").integer;
    warren__mutex_lock(&vhost->topology);
    struct buffer previous = vhost->settings;
    vhost->settings = *settings;
    *settings = previous;
    vhost->quorum_by_default =
        warren__bytes_are(warren__table_get(table, "default-queue-type").bytes, "quorum");
    atomic_store(&vhost->account->account.limit,
                 limit && limit < broker->memory.limit ? (size_t)limit : broker->memory.limit);
    warren__mutex_unlock(&vhost->topology);
    warren__account_charge(&vhost->account->account, 0); /* Measures it against the new limit. */
}

warren_status warren__vhost_put(warren_broker *broker, const char *name, warren_table table,
                                bool store, warren_error *error)
{
    struct buffer settings = {0};
    struct vhost *vhost = vhost_lookup(broker, name);
    struct vhost *created = NULL;
    warren_status status = warren__table_append(&broker->host, &settings, table, "vhost", error);
    if (status == WARREN_OK && !vhost) {
        vhost = created = vhost_allocate(broker, name);
        status = created ? warren__exchanges_predeclare(created, error) : FAIL_NO_MEMORY(error);
    }
    if (status == WARREN_OK && store) {
        status = warren__store(broker,
                               &(struct definition_key){DEFINITION_VHOST, 1, {warren_text(name)}},
                               table, error);
    }
    if (status == WARREN_OK) {
        vhost_configure(vhost, &settings);
    }
    if (created && status == WARREN_OK) {
        warren__mutex_lock(&broker->vhosts->mutex);
        warren__map_insert(&broker->host, &broker->vhosts->by_name, &created->name_cell,
                           warren__hash(warren_text(name), broker->seed));
        warren__mutex_unlock(&broker->vhosts->mutex);
    } else if (created) {
        struct work work;
        warren__work_init(&work, created);
        warren__vhost_dismantle(&work, false);
        warren__release(&created->counted);
    }
    warren__buffer_free(&broker->host, &settings);
    return status;
}

warren_status warren__vhost_restore(struct vhost *vhost, const struct definition_key *key,
                                    warren_table value, warren_error *error)
{
    warren__mutex_lock(&vhost->topology);
    warren_status status =
        key->kind == DEFINITION_BINDING ? warren__binding_restore(vhost, key, error)
        : key->kind == DEFINITION_QUEUE ? warren__named_restore(vhost, key, value, error)
                                        : warren__exchange_restore(vhost, key, value, error);
    warren__mutex_unlock(&vhost->topology);
    return status;
}

void warren__vhosts_init(warren_broker *broker)
{
    struct vhosts *vhosts = broker->vhosts;
    atomic_init(&vhosts->next_queue_id, 1);
    warren__reclaimer_init(&vhosts->reclaimer, &broker->memory);
    warren__mutex_init(&vhosts->mutex, &broker->host, LOCK_VHOSTS);
    warren__list_init(&vhosts->accounts);
}

void warren__vhosts_destroy(warren_broker *broker)
{
    warren__memory_notify(&broker->memory);
    accounts_free(broker);
    warren__map_free(&broker->host, &broker->vhosts->by_name);
    warren__mutex_destroy(&broker->vhosts->mutex);
    warren__reclaimer_destroy(&broker->vhosts->reclaimer);
}
