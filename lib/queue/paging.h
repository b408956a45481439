/*
 * Moving a queue's messages out to the journal and back.
 *
 * A lane's run is known only by its first and last sequence, so nothing else that the journal has
 * in that lane may lie between them. Delivered messages left from the front, and paging passes over
 * the part of a lane from whose middle messages are still leaving. Any other run names each
 * message.
 */
#ifndef WARREN_QUEUE_PAGING_H
#define WARREN_QUEUE_PAGING_H

#include "journal/journal.h"
#include "queue/queue.h"

static inline struct place warren__queue_place(const struct queue *queue, const struct entry *entry,
                                               unsigned lane)
{
    return (struct place){.queue = queue->id, .sequence = entry->sequence, .lane = (uint16_t)lane};
}

struct metadata warren__entry_metadata(const struct entry *entry, bool transient);

/* Tell the open journal that a message is gone, or has been delivered so often. */
void warren__queue_unstore(const struct queue *queue, struct place place);
void warren__queue_amend(const struct queue *queue, struct place place, uint32_t deliveries);

/* Adds a run that recovery found, before the queue is in use. */
bool warren__queue_restore_run(struct queue *queue, const struct run *run);

/* Does some of the paging that a lazy queue has asked for, and returns how many messages. The
 * journal must be open. */
size_t warren__queue_page_lazily(struct queue *queue);

/*
 * Returns how the queue's last load ended; or, if one is under way, WARREN_ERR_WOULD_BLOCK, and the
 * waiter will be told. It must not be waiting already.
 */
warren_status warren__queue_await_load(struct queue *queue, struct waiter *waiter);
void warren__queue_forget_waiter(struct queue *queue, struct waiter *waiter);

/* ---- With the journal open and the head lock held ------------------------------------------ */

/* The limits of some paging, which it uses up, and its result. */
struct paging {
    size_t steps;
    uint64_t quota_bytes;
    uint64_t freed_bytes; /* Once it is synced. A shared message counts for its part. */
};

/* Pages what is needed last, until about `resident_bytes` are left. */
void warren__queue_page_out(struct queue *queue, uint64_t resident_bytes, struct paging *paging);

/* Pages its bundles. Hold its ledger's lock too. */
void warren__consumer_page_out(warren_consumer *consumer, struct paging *paging);

/* ---- With the head lock held -------------------------------------------------------------- */

/*
 * Takes in a block that is requeued or leaving. Paged messages that come back one at a time are
 * joined to their neighbours, as each would otherwise keep a record.
 */
void warren__queue_take_back(struct queue *queue, struct position position, struct block *block);

/* About the most that one load of this paged block brings. */
size_t warren__queue_load_size(const struct queue *queue, const struct block *block);

/*
 * Starts loading the first part of a paged block, unless a load is under way. It fills in
 * the size of the demand, and returns false if the memory bound refuses that.
 */
bool warren__queue_load(struct queue *queue, struct block *block, struct demand demand);

/* The same for messages that are to leave. If it is refused, it is tried again. */
void warren__queue_load_to_drop(struct queue *queue, struct block *block, struct follow_up *after);

bool warren__queue_is_loading(const struct queue *queue, const struct block *block);

/* Starts loading what consumers will soon reach. */
void warren__queue_read_ahead(struct queue *queue);

/* Asks for a lazy queue to be paged if enough has gathered. */
void warren__queue_check_lazy(struct queue *queue);

/* Forgets the load, as the ready and waiting blocks are about to go. */
void warren__queue_abandon_load(struct queue *queue);

#endif
