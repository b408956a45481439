/*
 * One call's dealings with queues and the journal, and what it leaves until it holds no lock.
 *
 * A message's put has to reach the journal before its removal. So the journal is opened before a
 * stored message is enqueued, and stays open until the commit, which also makes the changes atomic.
 */
#ifndef WARREN_VHOST_WORK_H
#define WARREN_VHOST_WORK_H

#include "queue/paging.h"
#include "vhost/routing.h"

/* For making and routing messages on a thread that has no channel. */
struct workspace {
    struct carver carver;
    struct reach reach;
    struct buffer properties;
};

/* About how many messages one call moves or discards before the timer thread takes over. */
enum {
    WORK_STEPS = 4096
};

struct work {
    struct vhost *vhost;
    bool journal_open;
    bool needs_sync;   /* Someone is going to wait for the commit. */
    bool is_unhurried; /* It may take as many steps as there are. */
    struct buffer *events;
    struct workspace *space;
    struct follow_up after;
};

static inline void warren__work_init(struct work *work, struct vhost *vhost)
{
    work->vhost = vhost;
    work->journal_open = work->needs_sync = work->is_unhurried = false;
    work->events = NULL;
    work->space = NULL;
    warren__follow_up_init(&work->after);
}

/* No queue's lock may be held. */
struct journal *warren__work_journal(struct work *work);

/* Closes the journal if it is open. Returns the ticket to wait for, or 0 if no sync is needed. */
uint64_t warren__work_commit(struct work *work);

/* NULL without memory. */
struct workspace *warren__work_space(struct work *work);

uint64_t warren__work_finish_all(struct work *work);

/* Commits, as above, and then wakes threads, maintains queues and reports events. Hold no lock. */
static inline uint64_t warren__work_finish(struct work *work)
{
    if (LIKELY(!work->journal_open && !work->events && !work->space &&
               warren__follow_up_is_empty(&work->after))) {
        warren__memory_notify(&work->vhost->broker->memory);
        return 0;
    }
    return warren__work_finish_all(work);
}

/* The `finish`, `on_put_off` and `storage_backlog` of a vhost's queue services. */
void warren__services_finish(const struct queue_services *services, struct follow_up *after);
void warren__on_put_off(struct timer *timer);
uint64_t warren__services_backlog(const struct queue_services *services, bool is_timer);

static inline bool warren__wants_events(const struct vhost *vhost)
{
    return UNLIKELY(vhost->broker->options.on_event);
}

/* What happened to `count` messages. `queue` and `message` may be NULL. */
struct noted_event {
    warren_event_kind kind;
    warren_reason reason;
    struct named_queue *queue;
    struct message *message;
    uint64_t count;
};

void warren__work_record(struct work *work, struct noted_event event);

static inline void warren__work_note(struct work *work, warren_event_kind kind,
                                     struct named_queue *queue, struct message *message)
{
    if (warren__wants_events(work->vhost)) {
        warren__work_record(work,
                            (struct noted_event){kind, WARREN_REASON_NONE, queue, message, 1});
    }
}

/* Count messages that a queue dropped or dead-lettered; the second also notes the event. */
void warren__count_loss(struct noted_event loss);
void warren__work_lose(struct work *work, struct noted_event loss);

/* Tells the journal that an entry is gone, if it knew of it. */
void warren__work_unstore(struct work *work, struct queue *queue, const struct entry *entry,
                          unsigned lane);

void warren__work_unstore_block(struct work *work, struct queue *queue, const struct block *block);

#endif
