#include "message/copies.h"

#include "message/message.h"

struct copy {
    struct map_cell by_message;
    struct map_cell by_location;
    struct message *message;
    struct stored_at at;
    uint32_t checksum;
};

/* With its share of the maps' buckets. */
#define COPY_CHARGE (sizeof(struct copy) + 4 * sizeof(void *))

static uint64_t copy_location_hash(struct stored_at at)
{
    return warren__mix(warren__mix(at.object_id) + at.offset);
}

/* The mix is one to one, so equal hashes mean equal messages. */
static struct copy *copy_of_locked(const struct copies *copies, const struct message *message)
{
    struct map_cell *cell = warren__map_find(&copies->by_message, warren__mix((uintptr_t)message));
    return cell ? CONTAINER_OF(cell, struct copy, by_message) : NULL;
}

static bool copy_is_listed(const struct message *message)
{
    return atomic_load_explicit(&message->references, memory_order_relaxed) & MESSAGE_LISTED;
}

void warren__copy_list(struct message *message, struct stored_at at, uint32_t checksum)
{
    struct account *account = warren__message_account(message);
    const warren_host *host = account->memory->host;
    struct copies *copies = &account->memory->copies;
    warren__lock(&copies->lock);
    struct copy *copy = copy_of_locked(copies, message);
    bool is_new = !copy && (copy = warren__allocate(host, sizeof *copy));
    if (is_new) {
        copy->message = message;
        warren__map_insert(host, &copies->by_message, &copy->by_message,
                           warren__mix((uintptr_t)message));
        atomic_fetch_or(&message->references, MESSAGE_LISTED);
    } else if (copy) {
        warren__map_remove(&copies->by_location, &copy->by_location);
    }
    if (copy) {
        copy->at = at;
        copy->checksum = checksum;
        warren__map_insert(host, &copies->by_location, &copy->by_location, copy_location_hash(at));
    }
    warren__unlock(&copies->lock);
    if (is_new) {
        warren__account_charge(account, COPY_CHARGE);
    }
}

bool warren__copy_locate(struct message *message, struct stored_at *out_at, uint32_t *out_checksum)
{
    if (!copy_is_listed(message)) {
        return false;
    }
    struct copies *copies = &warren__message_account(message)->memory->copies;
    warren__lock(&copies->lock);
    const struct copy *copy = copy_of_locked(copies, message);
    if (copy) {
        *out_at = copy->at;
        *out_checksum = copy->checksum;
    }
    warren__unlock(&copies->lock);
    return copy != NULL;
}

void warren__copy_unlist(struct message *message)
{
    struct account *account = warren__message_account(message);
    const warren_host *host = account->memory->host;
    struct copies *copies = &account->memory->copies;
    warren__lock(&copies->lock);
    struct copy *copy = copy_of_locked(copies, message);
    if (copy) {
        atomic_fetch_and(&message->references, ~MESSAGE_LISTED);
        warren__map_remove(&copies->by_message, &copy->by_message);
        warren__map_remove(&copies->by_location, &copy->by_location);
    }
    if (copies->by_message.count == 0) {
        warren__map_free(host, &copies->by_message);
        warren__map_free(host, &copies->by_location);
    }
    warren__unlock(&copies->lock);
    if (copy) {
        warren__free(host, copy);
        warren__account_discharge(account, COPY_CHARGE);
    }
}

/* False if its last reference has gone, and it is about to leave the table. */
static bool copy_retain(struct message *message)
{
    unsigned seen = atomic_load(&message->references);
    while (seen != MESSAGE_LISTED &&
           !atomic_compare_exchange_weak(&message->references, &seen, seen + 1)) {
    }
    return seen != MESSAGE_LISTED;
}

struct message *warren__copy_find(struct memory *memory, struct stored_at at)
{
    struct copies *copies = &memory->copies;
    struct message *found = NULL;
    warren__lock(&copies->lock);
    for (struct map_cell *cell = warren__map_find(&copies->by_location, copy_location_hash(at));
         cell && !found; cell = warren__map_find_next(cell)) {
        const struct copy *copy = CONTAINER_OF(cell, struct copy, by_location);
        if (copy->at.object_id == at.object_id && copy->at.offset == at.offset &&
            copy_retain(copy->message)) {
            found = copy->message;
        }
    }
    warren__unlock(&copies->lock);
    return found;
}
