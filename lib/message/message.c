#include "message/message.h"

/* Comes before a message that has an allocation to itself. */
struct message_prefix {
    _Alignas(8) struct account *account;
    size_t size;
    size_t charge; /* With a body that is lent. */
    bool is_large;
    struct dropped dropped;
};

struct message *warren__message_allocate_alone(struct account *account, size_t extent,
                                               size_t lent_size)
{
    size_t size = sizeof(struct message_prefix) + extent;
    struct message_prefix *prefix = warren__pool_take(account->memory, &size);
    if (!prefix) {
        return NULL;
    }
    *prefix = (struct message_prefix){.account = account, .size = size, .charge = size + lent_size};
    prefix->is_large = prefix->charge > warren__small_bytes(atomic_load(&account->limit));
    if (prefix->is_large) {
        warren__account_count_large(account, prefix->charge);
    }
    warren__account_charge(account, prefix->charge);
    struct message *message = (void *)(prefix + 1);
    message->placement = 0;
    return message;
}

static void prefix_free(struct message_prefix *prefix)
{
    struct message_prefix held = *prefix;
    warren__pool_give(held.account->memory, prefix, held.size);
    if (held.is_large) {
        warren__account_count_large(held.account, 0 - held.charge);
    }
    warren__account_discharge(held.account, held.charge);
}

static void message_return_body(struct dropped *dropped)
{
    struct message_prefix *prefix = CONTAINER_OF(dropped, struct message_prefix, dropped);
    const struct message *message = (void *)(prefix + 1);
    const struct lent_body *lent =
        (const void *)((const char *)message + warren__message_body_offset(message->head_size));
    if (lent->release) {
        lent->release(lent->context);
    }
    prefix_free(prefix);
}

struct memory *warren__message_free_alone(struct message *message)
{
    struct message_prefix *prefix = (struct message_prefix *)(void *)message - 1;
    struct memory *memory = prefix->account->memory;
    if (message->placement & MESSAGE_LENT) {
        prefix->dropped.finish = message_return_body;
        warren__memory_defer(memory, &prefix->dropped);
    } else {
        prefix_free(prefix);
    }
    return memory;
}

struct message *warren__message_compose(struct carver *carver, const struct message_parts *parts)
{
    return warren__message_create(carver, parts, NULL);
}

bool warren__message_head_is_valid(warren_bytes head)
{
    const uint8_t *at = head.data;
    if (head.size < MESSAGE_FIXED_BYTES) {
        return false;
    }
    size_t size = (size_t)MESSAGE_FIXED_BYTES + at[2] + at[3];
    if (!(at[0] & MESSAGE_EXTRAS)) {
        return size <= head.size;
    }
    size += MESSAGE_EXTRAS_BYTES;
    return size <= head.size && warren__load32(at + size - 4) <= head.size - size;
}

struct message *warren__message_blank(struct carver *carver, size_t head_size, size_t body_size)
{
    struct message *message =
        warren__message_allocate(carver, warren__message_extent(head_size, body_size));
    if (message) {
        atomic_init(&message->references, 1);
        message->body_size = (uint32_t)body_size;
        message->head_size = (uint32_t)head_size;
    }
    return message;
}

struct message *warren__message_restore(struct carver *carver, warren_bytes head, warren_bytes body)
{
    struct message *message = warren__message_blank(carver, head.size, body.size);
    if (message) {
        warren__store_bytes(message->head, head);
        warren__store_bytes((uint8_t *)message + warren__message_body_offset(head.size), body);
    }
    return message;
}

/* NULL if it has an allocation to itself. */
static const struct chunk *message_chunk(const struct message *message)
{
    size_t offset = message->placement & ~(size_t)MESSAGE_LENT;
    return offset ? (const void *)((const char *)message - offset) : NULL;
}

struct account *warren__message_account(const struct message *message)
{
    const struct chunk *chunk = message_chunk(message);
    return chunk ? chunk->account
                 : ((const struct message_prefix *)(const void *)message - 1)->account;
}

struct message *warren__message_copy_alone(struct account *account, const struct message *carved)
{
    size_t extent = warren__message_weight(carved);
    struct message *copy = warren__message_allocate_alone(account, extent, 0);
    if (copy) {
        atomic_init(&copy->references, 1);
        copy->body_size = carved->body_size;
        copy->head_size = carved->head_size;
        memcpy(copy->head, carved->head, extent - offsetof(struct message, head));
    }
    return copy;
}

size_t warren__message_pinned_bytes(const struct message *message)
{
    const struct chunk *chunk = message_chunk(message);
    if (!chunk) {
        return 0;
    }
    size_t weight = warren__message_weight(message);
    size_t live_bytes = atomic_load_explicit(&chunk->live_bytes, memory_order_relaxed);
    return MAX_OF(weight, weight * chunk->capacity / live_bytes);
}

bool warren__message_is_straggler(const struct message *message)
{
    return warren__message_pinned_bytes(message) >
           2 * (uint64_t)warren__message_references(message) * warren__message_weight(message);
}
