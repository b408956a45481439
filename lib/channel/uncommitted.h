/* The routed publishes that wait in a channel until its transaction ends. */
#ifndef WARREN_CHANNEL_UNCOMMITTED_H
#define WARREN_CHANNEL_UNCOMMITTED_H

#include "channel/channel.h"
#include "vhost/send.h"

/* Followed by its `struct named_queue *`, retained, and then its id, padded to 8 bytes. */
struct held_publish {
    struct message *message;
    uint64_t delay_ms;
    uint64_t header_delay_ms;
    size_t count;
    size_t id_size;
    bool mandatory;
    bool routed; /* Set by the commit. */
};

static inline size_t warren__held_size(size_t count, size_t id_size)
{
    return (sizeof(struct held_publish) + count * sizeof(struct named_queue *) + id_size + 7) &
           ~(size_t)7;
}

static inline struct destinations warren__held_destinations(struct held_publish *held)
{
    return (struct destinations){(void *)(held + 1), held->count, held->header_delay_ms};
}

/* The publish after `held`, or the first if that is NULL. */
static inline struct held_publish *warren__held_after(const struct buffer *all,
                                                      const struct held_publish *held)
{
    size_t offset = held ? (size_t)((const uint8_t *)held - all->data) +
                               warren__held_size(held->count, held->id_size)
                         : 0;
    return offset < all->size ? (void *)(all->data + offset) : NULL;
}

/* Lets go of them all, whether or not they were sent. */
void warren__held_release(warren_channel *channel);

#endif
