#include "vhost/named_queue.h"

#include "catalog/policy.h"
#include "vhost/work.h"

static void named_destroy(struct counted *counted)
{
    struct resource *resource = CONTAINER_OF(counted, struct resource, counted);
    warren__queue_destroy(&warren__as_queue(resource)->queue);
    warren__resource_free(resource);
}

warren_status warren__named_prepare_policy(const struct named_queue *queue,
                                           const struct settings **out_settings,
                                           warren_error *error)
{
    const struct resource *resource = &queue->resource;
    warren_broker *broker = resource->vhost->broker;
    const warren_policy *policy = warren__named_policy(queue);
    struct settings settings;
    struct traits traits;
    warren__settings_read(resource->arguments, policy ? policy->definition : (warren_table){0},
                          &settings, &traits);
    bool is_timed = (settings.message_ttl_ms & settings.expires_ms & settings.retry_delay_ms &
                     settings.ack_timeout_ms & resource->vhost->services.ack_timeout_ms) != NEVER;
    if (is_timed && !warren__timers_start(&broker->timers)) {
        return FAIL(error, WARREN_ERR_SYSTEM, "cannot start the timer thread for queue '%s'",
                    warren__resource_name(resource));
    }
    *out_settings = warren__queue_keep_settings(&queue->queue, settings);
    return *out_settings ? WARREN_OK : FAIL_NO_MEMORY(error);
}

const warren_policy *warren__named_policy(const struct named_queue *queue)
{
    if (queue->role != ROLE_ORDINARY) {
        return NULL;
    }
    return warren__policy_for(&queue->resource.vhost->policies,
                              queue->queue.traits.quorum ? POLICY_FOR_QUORUM_QUEUE
                                                         : POLICY_FOR_CLASSIC_QUEUE,
                              warren__resource_name(&queue->resource));
}

/* That cannot be refused, since a policy may bring the exchange later. */
static bool settings_keep_in_vain(const struct settings *settings)
{
    return settings->keeps_dead_letters && !settings->dead_letter_exchange.data;
}

void warren__named_apply_policy(struct work *work, struct named_queue *queue,
                                const struct settings *settings)
{
    const warren_broker *broker = work->vhost->broker;
    if (settings->wants_replication && !queue->queue.settings->wants_replication &&
        !(broker->replicated && queue->resource.stored)) {
        warren__log(&broker->host, WARREN_LOG_WARNING,
                    "queue '%s' in vhost '%s' asks for replication, but %s",
                    warren__resource_name(&queue->resource), work->vhost->name,
                    broker->replicated ? "is not durable"
                                       : "the broker's storage is not replicated");
    }
    if (settings_keep_in_vain(settings) && !settings_keep_in_vain(queue->queue.settings)) {
        warren__log(&broker->host, WARREN_LOG_WARNING,
                    "queue '%s' in vhost '%s' asks for at-least-once dead-lettering, but has no "
                    "dead-letter exchange",
                    warren__resource_name(&queue->resource), work->vhost->name);
    }
    warren__queue_configure(&queue->queue, settings, &work->after);
}

void warren__named_abandon(struct named_queue *queue)
{
    struct follow_up after;
    struct emptied emptied;
    warren__follow_up_init(&after);
    warren__queue_retire(&queue->queue, 0, WARREN_REASON_NONE, &emptied, &after);
    warren__release(&queue->resource.counted);
}

warren_status warren__named_create(const struct resource *model, enum queue_role role, uint64_t id,
                                   struct named_queue **out_queue, warren_error *error)
{
    warren_broker *broker = model->vhost->broker;
    struct resource *resource =
        warren__resource_create(model, sizeof(struct named_queue), named_destroy);
    if (!resource) {
        return FAIL_NO_MEMORY(error);
    }
    struct named_queue *queue = warren__as_queue(resource);
    struct settings unused;
    queue->role = (uint8_t)role;
    warren__list_init(&queue->owner_link);
    queue->queue.services = &model->vhost->services;
    queue->queue.owner = &resource->counted;
    queue->queue.id = id ? id : atomic_fetch_add(&broker->vhosts->next_queue_id, 1);
    queue->queue.stored = resource->stored;
    warren__settings_read(resource->arguments, (warren_table){0}, &unused, &queue->queue.traits);
    /* A delayed exchange cannot know yet whether a message is for a quorum queue. */
    queue->queue.stores_all =
        resource->stored && (queue->queue.traits.quorum || role == ROLE_HOLDING);
    warren__queue_init(&queue->queue, broker->vhosts->first_sequence);

    /* An empty queue leaves no follow-up, unless its x-expires has run out already. Then its
     * timer stands in, as whoever maintains it would need the topology mutex. */
    struct work work;
    warren__work_init(&work, model->vhost);
    queue->queue.in_follow_up = true;
    const struct settings *settings = NULL;
    warren_status status = warren__named_prepare_policy(queue, &settings, error);
    if (status == WARREN_OK) {
        warren__named_apply_policy(&work, queue, settings);
    }
    warren__queue_start(&queue->queue, status == WARREN_OK);
    if (status == WARREN_OK) {
        *out_queue = queue;
    } else {
        warren__named_abandon(queue);
    }
    return status;
}

warren_status warren__named_restore(struct vhost *vhost, const struct definition_key *key,
                                    warren_table value, warren_error *error)
{
    struct resource model = warren__resource_model(vhost, key, value);
    struct named_queue *queue;
    warren_status status = warren__named_create(
        &model, ROLE_ORDINARY, (uint64_t)warren__table_get(value, "id").integer, &queue, error);
    if (status == WARREN_OK) {
        warren__resource_link(&queue->resource);
    }
    return status;
}

void warren__named_inspect(struct named_queue *queue, bool counts_as_use,
                           warren_queue_report *report)
{
    struct work work;
    warren__work_init(&work, queue->resource.vhost);
    if (warren__timer_take(work.vhost->services.timers, &queue->queue.put_off)) {
        warren__on_put_off(
            &queue->queue.put_off); /* Whoever looks at a queue brings it up to date. */
    }
    warren__queue_inspect(&queue->queue, counts_as_use, report, &work.after);
    warren__work_finish(&work);
}

static void named_count_emptied(struct named_queue *queue, struct emptied emptied,
                                warren_reason reason)
{
    if (emptied.count && reason != WARREN_REASON_NONE) {
        warren__count_loss(
            (struct noted_event){WARREN_EVENT_DROPPED, reason, queue, NULL, emptied.count});
    }
}

unsigned warren__named_retire(struct work *work, struct named_queue *queue, unsigned conditions,
                              bool erase, uint64_t *out_ready)
{
    struct emptied emptied;
    warren_reason reason = erase ? WARREN_REASON_QUEUE_DELETED : WARREN_REASON_NONE;
    unsigned failed =
        warren__queue_retire(&queue->queue, conditions, reason, &emptied, &work->after);
    if (failed) {
        return failed;
    }
    if (out_ready) {
        *out_ready = emptied.ready;
    }
    named_count_emptied(queue, emptied, reason);
    warren__reclaimer_remove(&work->vhost->broker->vhosts->reclaimer, &queue->queue);
    warren__list_remove(&queue->owner_link);
    return 0;
}

unsigned warren__named_delete(struct work *work, struct named_queue *queue, unsigned conditions,
                              bool erase, uint64_t *out_ready)
{
    unsigned failed = warren__named_retire(work, queue, conditions, erase, out_ready);
    if (!failed) {
        warren__resource_remove(work, &queue->resource, erase);
    }
    return failed;
}

void warren__named_delete_if(struct work *work, struct named_queue *queue, unsigned conditions)
{
    warren__mutex_lock(&work->vhost->topology);
    if (!queue->resource.deleted && !warren__list_is_empty(&queue->resource.link)) {
        warren__named_delete(work, queue, conditions, true, NULL);
    }
    warren__mutex_unlock(&work->vhost->topology);
}

bool warren__named_purge(struct named_queue *queue, bool is_unhurried, uint64_t *out_count)
{
    struct work work;
    struct emptied emptied;
    warren__work_init(&work, queue->resource.vhost);
    work.is_unhurried = is_unhurried;
    if (work.vhost->services.journal) {
        warren__work_journal(&work);
    }
    bool purged = warren__queue_purge(&queue->queue, &emptied, &work.after);
    warren__work_commit(&work);
    if (out_count) {
        *out_count = emptied.ready;
    }
    named_count_emptied(queue, emptied, WARREN_REASON_PURGED);
    warren__work_finish(&work);
    return purged;
}
