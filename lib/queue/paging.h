/*
 * Moving a queue's messages out to the journal and back.
 *
 * A run is known only by its first and last sequence, so nothing else that the journal has in
 * that lane may lie between them. Delivered messages left from the front, and paging waits until
 * the removal of those that expired from the middle is recorded.
 */
#ifndef WARREN_QUEUE_PAGING_H
#define WARREN_QUEUE_PAGING_H

#include "journal/journal.h"
#include "queue/queue.h"

/* Hears, once, that a queue's load has ended. */
struct load_waiter {
    struct list link; /* Guarded by the queue's head lock, and initialised by the owner. */
    struct ledger *ledger;
    unsigned bell_bit;
    _Atomic warren_status outcome;
};

static inline struct place warren__queue_place(const struct queue *queue, const struct entry *entry,
                                               unsigned lane)
{
    return (struct place){.queue = queue->id, .sequence = entry->sequence, .lane = (uint16_t)lane};
}

struct standing warren__entry_standing(const struct entry *entry, bool transient);

/* Adds a run that recovery found, before the queue is in use. */
bool warren__queue_restore_run(struct queue *queue, const struct run *run);

/* Asks for paging until about `resident_bytes` are left. Returns how many there are. */
uint64_t warren__queue_page_down(struct queue *queue, uint64_t resident_bytes,
                                 struct aftermath *after);

/* Does some of the paging that was asked for. Only for the thread that is tending the queue. */
void warren__queue_page_out(struct queue *queue);

/*
 * If the front of the queue is paged, starts loading it, whatever the memory, and returns
 * WARREN_ERR_WOULD_BLOCK. The waiter must not be waiting already.
 */
warren_status warren__queue_await_front(struct queue *queue, struct load_waiter *waiter);
void warren__queue_forget_waiter(struct queue *queue, struct load_waiter *waiter);

/* ---- With the head lock held -------------------------------------------------------------- */

/* Starts loading a paged block, unless a load is under way. */
void warren__queue_load(struct queue *queue, struct block *block);

/* The same for a consumer, which has to wait if memory is short and it could free some.
 * Hold its ledger's lock too. */
void warren__queue_load_for(warren_consumer *consumer, struct block *block);

/* The same for expiry or a length limit, which wait while nothing could be paged out in return. */
void warren__queue_load_to_drop(struct queue *queue, struct block *block);

warren_status warren__queue_await_block(struct queue *queue, struct block *block,
                                        struct load_waiter *waiter);
bool warren__queue_is_loading(const struct queue *queue, const struct block *block);

/* Starts loading what consumers will soon reach. */
void warren__queue_read_ahead(struct queue *queue);

/* Has a lazy queue paged if enough has gathered. True if it should be asked again shortly. */
bool warren__queue_check_lazy(struct queue *queue, struct aftermath *after);

/* The block that is being loaded is about to go. */
void warren__queue_abandon_load(struct queue *queue);

#endif
