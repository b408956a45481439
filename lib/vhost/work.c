#include "vhost/work.h"

#include "vhost/maintenance.h"

struct journal *warren__work_journal(struct work *work)
{
    struct journal *journal = work->vhost->services.journal;
    if (!work->journal_open) {
        warren__journal_begin(journal);
        work->journal_open = true;
    }
    return journal;
}

uint64_t warren__work_commit(struct work *work)
{
    if (!work->journal_open) {
        return 0;
    }
    bool needs_sync = work->needs_sync;
    work->journal_open = work->needs_sync = false;
    uint64_t ticket = warren__journal_commit(work->vhost->services.journal, needs_sync);
    return needs_sync ? ticket : 0;
}

struct workspace *warren__work_space(struct work *work)
{
    if (!work->space) {
        work->space = warren__allocate_zeroed(work->vhost->services.host, sizeof *work->space);
        if (work->space) {
            work->space->carver.account = work->vhost->services.account;
        }
    }
    return work->space;
}

/* Without memory the event goes unreported, which harms no message. */
void warren__work_record(struct work *work, struct noted_event event)
{
    const warren_host *host = work->vhost->services.host;
    if (!work->events) {
        work->events = warren__allocate_zeroed(host, sizeof *work->events);
    }
    if (work->events && warren__buffer_append(host, work->events, &event, sizeof event)) {
        if (event.queue) {
            warren__retain(&event.queue->resource.counted);
        }
        if (event.message) {
            warren__message_retain(event.message);
        }
    }
}

static void work_report(struct work *work)
{
    const warren_broker *broker = work->vhost->broker;
    const struct noted_event *all = (void *)work->events->data;
    for (size_t at = 0; at < work->events->size / sizeof *all; at++) {
        const struct noted_event *one = &all[at];
        warren_event event = {.kind = one->kind,
                              .reason = one->reason,
                              .vhost = work->vhost->name,
                              .queue =
                                  one->queue ? warren__resource_name(&one->queue->resource) : NULL,
                              .count = one->count};
        if (one->message) {
            event.content = warren__message_content(one->message);
        }
        ASSERT_MAY_CALL_HOOK();
        broker->options.on_event(broker->options.context, &event);
        if (one->message) {
            warren__message_release(one->message);
        }
        if (one->queue) {
            warren__release(&one->queue->resource.counted);
        }
    }
    warren__buffer_free(&broker->host, work->events);
    warren__free(&broker->host, work->events);
    work->events = NULL;
}

static void work_free_space(struct work *work)
{
    if (work->space) {
        const warren_host *host = work->vhost->services.host;
        warren__carver_close(&work->space->carver);
        warren__reach_free(host, &work->space->reach);
        warren__buffer_free(host, &work->space->properties);
        warren__free(host, work->space);
        work->space = NULL;
    }
}

/* The timer has a reference, and the queue stays marked as being maintained. */
static void work_put_off(warren_broker *broker, struct queue *queue)
{
    warren__retain(queue->owner);
    warren__timer_set(&broker->timers, &queue->put_off,
                      warren__now_ms(&broker->timers) + (warren__storage_backlog(broker) != 0));
    warren__timer_mark_pause(&broker->timers, &queue->put_off, 1);
}

/* Reclaiming brings queues of other vhosts, and those are put off too. */
uint64_t warren__work_finish_all(struct work *work)
{
    warren_broker *broker = work->vhost->broker;
    uint64_t ticket = warren__work_commit(work);
    size_t steps_left =
        work->is_unhurried || atomic_load(&broker->shut_down) ? SIZE_MAX : WORK_STEPS;
    for (;;) {
        warren__follow_up_ring(&work->after);
        if (work->events) {
            work_report(work);
        }
        bool is_helper = work->after.behind;
        struct queue *queue = is_helper ? work->after.behind : work->after.first;
        if (!queue) {
            break;
        }
        if (is_helper) {
            work->after.behind = NULL;
        } else {
            work->after.first = queue->next_to_maintain;
        }
        if (steps_left && queue->services == &work->vhost->services) {
            size_t steps = warren__maintain(work, queue, is_helper);
            steps_left -= MIN_OF(steps_left, steps);
        } else if (!is_helper) {
            work_put_off(broker, queue);
        }
        warren__release(queue->owner);
    }
    work_free_space(work);
    warren__memory_notify(&broker->memory);
    return ticket;
}

uint64_t warren__services_backlog(const struct queue_services *services, bool is_timer)
{
    const warren_broker *broker = CONTAINER_OF(services, struct vhost, services)->broker;
    uint64_t ticket = warren__storage_backlog(broker);
    if (ticket && is_timer && atomic_load(&broker->shut_down)) {
        (void)warren__journal_wait(broker->journal, ticket);
        return 0;
    }
    return ticket;
}

void warren__on_put_off(struct timer *timer)
{
    struct queue *queue = CONTAINER_OF(timer, struct queue, put_off);
    struct vhost *vhost = warren__named_of(queue)->resource.vhost;
    if (atomic_load(&vhost->broker->stopping)) {
        warren__release(queue->owner); /* The journal is closed, and has what was left to do. */
        return;
    }
    if (warren__services_backlog(&vhost->services, true)) {
        work_put_off(vhost->broker, queue);
        warren__release(queue->owner);
        return;
    }
    struct work work;
    warren__work_init(&work, vhost);
    work.after.first = work.after.last = queue;
    queue->next_to_maintain = NULL;
    warren__retain(&vhost->counted);
    warren__work_finish(&work);
    warren__release(&vhost->counted);
}

void warren__services_finish(const struct queue_services *services, struct follow_up *after)
{
    struct work work;
    warren__work_init(&work, CONTAINER_OF(services, struct vhost, services));
    work.after = *after;
    if (work.after.behind) { /* Only those who add to what is leaving have to help with it. */
        warren__release(work.after.behind->owner);
        work.after.behind = NULL;
    }

    warren__work_finish(&work);
}

void warren__count_loss(struct noted_event loss)
{
    bool dropped = loss.kind == WARREN_EVENT_DROPPED;
    struct vhost *vhost = loss.queue->resource.vhost;
    warren__queue_count_loss(&loss.queue->queue, dropped, loss.reason, loss.count);
    warren__lock(&vhost->totals_lock);
    (dropped ? vhost->totals.dropped : vhost->totals.dead_lettered)[loss.reason] += loss.count;
    warren__unlock(&vhost->totals_lock);
}

void warren__work_lose(struct work *work, struct noted_event loss)
{
    warren__count_loss(loss);
    if (warren__wants_events(work->vhost)) {
        warren__work_record(work, loss);
    }
}

void warren__work_unstore(struct work *work, struct queue *queue, const struct entry *entry,
                          unsigned lane)
{
    if (entry->state & ENTRY_STORED) {
        warren__work_journal(work);
        warren__queue_unstore(queue, warren__queue_place(queue, entry, lane));
    }
}

void warren__work_unstore_block(struct work *work, struct queue *queue, const struct block *block)
{
    for (size_t at = block->first; at < block->end; at++) {
        warren__work_unstore(work, queue, &block->entries[at], block->lane);
    }
    if (!block->capacity) {
        RUN_EACH(sequence, warren__block_run(block))
        {
            warren__work_unstore(work, queue, &(struct entry){NULL, sequence, ENTRY_STORED},
                                 block->lane);
        }
    }
}

const char *warren_reason_text(warren_reason reason)
{
    static const char *const texts[WARREN_REASON_COUNT] = {
        [WARREN_REASON_NONE] = "none",           [WARREN_REASON_UNROUTABLE] = "unroutable",
        [WARREN_REASON_REJECTED] = "rejected",   [WARREN_REASON_EXPIRED] = "expired",
        [WARREN_REASON_OVERFLOW] = "maxlen",     [WARREN_REASON_DELIVERY_LIMIT] = "delivery_limit",
        [WARREN_REASON_DUPLICATE] = "duplicate", [WARREN_REASON_CYCLE] = "cycle",
        [WARREN_REASON_PURGED] = "purged",       [WARREN_REASON_QUEUE_DELETED] = "queue_deleted",
        [WARREN_REASON_CORRUPT] = "corrupt",
    };
    return (size_t)reason < COUNT_OF(texts) ? texts[reason] : "unknown";
}
