/*
 * A message as the broker keeps it: one immutable allocation, shared by every queue it reaches.
 *
 * Its head is the same bytes in memory and in storage, with integers big-endian:
 *
 *     flags, priority, exchange size, key size     a byte each
 *     exchange, routing key
 *     time to live (8), BCC size (4), BCC array    only with MESSAGE_EXTRAS
 *     properties                                   in their AMQP encoding
 *
 * The body follows, aligned to 8 bytes, or else a `struct lent_body` that points to it.
 */
#ifndef WARREN_MESSAGE_MESSAGE_H
#define WARREN_MESSAGE_MESSAGE_H

#include <warren/message.h>

#include "base/bytes.h"
#include "base/os.h"
#include "message/memory.h"

enum {
    MESSAGE_PERSISTENT = 1,
    MESSAGE_EXTRAS = 2,
    MESSAGE_HAS_DIED = 4,
    MESSAGE_REKEYED = 8,

    MESSAGE_FIXED_BYTES = 4,
    MESSAGE_EXTRAS_BYTES = 12,

    MESSAGE_LENT = 1 /* In `placement`, whose offsets are multiples of 8. */
};

/* Among the references, and not one of them: see copies.h. */
#define MESSAGE_LISTED (1U << 31)

struct message {
    atomic_uint references;
    uint32_t body_size;
    uint32_t head_size;
    uint16_t placement; /* The offset in its chunk, or 0 for an allocation of its own. */
    uint8_t head[];
};

struct lent_body {
    const void *data;
    void (*release)(void *context);
    void *context;
};

/* A message taken apart, or about to be made. */
struct message_parts {
    warren_content content;
    warren_bytes bcc; /* An encoded array: routing keys that consumers must not see. */
    uint64_t ttl_ms;  /* NEVER if it has none. */
    uint8_t priority;
    bool persistent;
    bool has_died; /* The broker, not a client, last wrote its death history. */
    bool rekeyed;  /* A dead-letter routing key has replaced its keys, those in CC too. */
};

static inline size_t warren__message_body_offset(size_t head_size)
{
    return (offsetof(struct message, head) + head_size + 7) & ~(size_t)7;
}

static inline size_t warren__message_extent(size_t head_size, size_t body_size)
{
    return warren__message_body_offset(head_size) + ((body_size + 7) & ~(size_t)7);
}

/* The memory that a message stands for. */
static inline size_t warren__message_weight(const struct message *message)
{
    return warren__message_extent(message->head_size, message->body_size);
}

static inline warren_bytes warren__message_body(const struct message *message)
{
    const void *at = (const char *)message + warren__message_body_offset(message->head_size);
    if (UNLIKELY(message->placement & MESSAGE_LENT)) {
        at = ((const struct lent_body *)at)->data;
    }
    return (warren_bytes){at, message->body_size};
}

static inline bool warren__message_is_persistent(const struct message *message)
{
    return message->head[0] & MESSAGE_PERSISTENT;
}

static inline uint8_t warren__message_priority(const struct message *message)
{
    return message->head[1];
}

static inline const uint8_t *warren__message_after_names(const struct message *message)
{
    return message->head + MESSAGE_FIXED_BYTES + message->head[2] + message->head[3];
}

/* Built in one step: copying a struct that has just been filled in stalls the processor. */
static ALWAYS_INLINE warren_content warren__message_content(const struct message *message)
{
    const uint8_t *head = message->head;
    const uint8_t *at = warren__message_after_names(message);
    if (UNLIKELY(head[0] & MESSAGE_EXTRAS)) {
        at += MESSAGE_EXTRAS_BYTES + warren__load32(at + 8);
    }
    return (warren_content){.exchange = {head + MESSAGE_FIXED_BYTES, head[2]},
                            .routing_key = {head + MESSAGE_FIXED_BYTES + head[2], head[3]},
                            .encoded_properties = {at, message->head_size - (size_t)(at - head)},
                            .body = warren__message_body(message)};
}

static inline struct message_parts warren__message_parts(const struct message *message)
{
    struct message_parts parts = {.content = warren__message_content(message),
                                  .ttl_ms = NEVER,
                                  .priority = warren__message_priority(message),
                                  .persistent = warren__message_is_persistent(message),
                                  .has_died = message->head[0] & MESSAGE_HAS_DIED,
                                  .rekeyed = message->head[0] & MESSAGE_REKEYED};
    if (UNLIKELY(message->head[0] & MESSAGE_EXTRAS)) {
        const uint8_t *at = warren__message_after_names(message);
        parts.ttl_ms = warren__load64(at);
        parts.bcc = (warren_bytes){at + MESSAGE_EXTRAS_BYTES, warren__load32(at + 8)};
    }
    return parts;
}

struct message *warren__message_allocate_alone(struct account *account, size_t extent,
                                               size_t lent_size);

static ALWAYS_INLINE struct message *warren__message_allocate(struct carver *carver, size_t extent)
{
    if (UNLIKELY(extent > CARVED_MAX_BYTES)) {
        return warren__message_allocate_alone(carver->account, extent, 0);
    }
    if (UNLIKELY(carver->capacity - carver->offset < extent) &&
        !warren__carver_refill(carver, extent)) {
        return NULL;
    }
    struct message *message = (void *)((char *)carver->chunk + carver->offset);
    message->placement = (uint16_t)carver->offset;
    carver->offset += extent;
    /* The next lock waits for these stores, so their lines had better be here by then. */
    for (size_t until = MIN_OF(carver->offset + CARVE_AHEAD_BYTES, carver->capacity);
         carver->fetched < until; carver->fetched += CACHE_LINE) {
        warren__prefetch_to_write(carver->chunk, carver->fetched);
    }
    return message;
}

/*
 * Copies the parts into a new message with one reference, or returns NULL. With `lent`, the body
 * is not copied, and a message that was made will release it.
 */
static ALWAYS_INLINE struct message *warren__message_create(struct carver *carver,
                                                            const struct message_parts *parts,
                                                            const struct lent_body *lent)
{
    const warren_content *content = &parts->content;
    bool extras = parts->ttl_ms != NEVER || parts->bcc.size;
    size_t head_size = MESSAGE_FIXED_BYTES + content->exchange.size + content->routing_key.size +
                       content->encoded_properties.size +
                       (extras ? MESSAGE_EXTRAS_BYTES + parts->bcc.size : 0);
    size_t extent = warren__message_extent(head_size, lent ? sizeof *lent : content->body.size);
    struct message *message =
        lent ? warren__message_allocate_alone(carver->account, extent, content->body.size)
             : warren__message_allocate(carver, extent);
    if (UNLIKELY(!message)) {
        return NULL;
    }
    atomic_init(&message->references, 1);
    message->body_size = (uint32_t)content->body.size;
    message->head_size = (uint32_t)head_size;

    uint8_t *at = message->head;
    at[0] = (uint8_t)((parts->persistent ? MESSAGE_PERSISTENT : 0) | (extras ? MESSAGE_EXTRAS : 0) |
                      (parts->has_died ? MESSAGE_HAS_DIED : 0) |
                      (parts->rekeyed ? MESSAGE_REKEYED : 0));
    at[1] = parts->priority;
    at[2] = (uint8_t)content->exchange.size;
    at[3] = (uint8_t)content->routing_key.size;
    at = warren__store_bytes(at + MESSAGE_FIXED_BYTES, content->exchange);
    at = warren__store_bytes(at, content->routing_key);
    if (UNLIKELY(extras)) {
        at = warren__store32(warren__store64(at, parts->ttl_ms), (uint32_t)parts->bcc.size);
        at = warren__store_bytes(at, parts->bcc);
    }
    warren__store_bytes(at, content->encoded_properties);

    uint8_t *body = (uint8_t *)message + warren__message_body_offset(head_size);
    if (lent) {
        message->placement |= MESSAGE_LENT;
        memcpy(body, lent, sizeof *lent);
    } else {
        warren__store_bytes(body, content->body);
    }
    return message;
}

/* The same, out of line, for all but the publisher's path. */
struct message *warren__message_compose(struct carver *carver, const struct message_parts *parts);

/* Whether bytes from storage are a head whose sizes add up. */
bool warren__message_head_is_valid(warren_bytes head);

/* A message with one reference, whose head and body are still to be filled in; or NULL. */
struct message *warren__message_blank(struct carver *carver, size_t head_size, size_t body_size);

struct message *warren__message_restore(struct carver *carver, warren_bytes head,
                                        warren_bytes body);

struct account *warren__message_account(const struct message *message);

/* Others may be changing it. */
static inline unsigned warren__message_references(const struct message *message)
{
    return atomic_load_explicit(&message->references, memory_order_relaxed) & ~MESSAGE_LISTED;
}

/* A copy outside any chunk, or NULL. It frees nothing, so it may be made under any lock. */
struct message *warren__message_copy_alone(struct account *account, const struct message *carved);

/* How much of its chunk it keeps in memory, shared among those that live there. 0 if it has none.
 */
size_t warren__message_pinned_bytes(const struct message *message);

/* Whether it pins a chunk that is so empty that a copy for each reference would be smaller. */
bool warren__message_is_straggler(const struct message *message);

static inline void warren__message_retain(struct message *message)
{
    atomic_fetch_add_explicit(&message->references, 1, memory_order_relaxed);
}

/* Returns the memory to notify. */
struct memory *warren__message_free_alone(struct message *message);

/*
 * Lets go of a reference, under any lock. If that freed anything, it returns the memory, which
 * someone has to notify once no lock is held.
 */
static inline struct memory *warren__message_drop(struct message *message)
{
    /* Not writing the last reference away keeps a lone consumer off the publisher's cache lines. */
    if (atomic_load_explicit(&message->references, memory_order_acquire) != 1) {
        unsigned before = atomic_fetch_sub_explicit(&message->references, 1, memory_order_acq_rel);
        if ((before & ~MESSAGE_LISTED) != 1) {
            return NULL;
        }
        if (UNLIKELY(before & MESSAGE_LISTED)) {
            warren__copy_unlist(message);
        }
    }
    size_t offset = message->placement & ~(size_t)MESSAGE_LENT;
    return LIKELY(offset) ? warren__chunk_return((void *)((char *)message - offset),
                                                 warren__message_weight(message))
                          : warren__message_free_alone(message);
}

/* The same with no lock held: it may wake publishers, and call a host's `release`. */
static inline void warren__message_release(struct message *message)
{
    struct memory *memory = warren__message_drop(message);
    if (memory) {
        warren__memory_notify(memory);
    }
}

/* Releases the last reference to a carved message with no atomic write, or else returns false. */
static inline bool warren__message_refund(struct message *message, struct refund *refund)
{
    size_t offset = message->placement & ~(size_t)MESSAGE_LENT;
    if (!offset || atomic_load_explicit(&message->references, memory_order_acquire) != 1) {
        return false;
    }
    struct chunk *chunk = (void *)((char *)message - offset);
    if (UNLIKELY(refund->chunk != chunk)) {
        warren__refund_pay(refund);
        refund->chunk = chunk;
    }
    refund->bytes += warren__message_weight(message);
    if (UNLIKELY(refund->bytes == atomic_load_explicit(&chunk->live_bytes, memory_order_relaxed))) {
        warren__refund_pay(refund);
    }
    return true;
}

#endif
