#include "channel/uploads.h"

#include "channel/channel.h"

enum {
    /* An upload keeps pace if it gains one of these parts in each period. */
    PACE_PARTS = 64,
    PACE_MS = 1000,
    PACE_OF_OLDEST_MS = 4000,

    UPLOADS_LOOK_MS = 5
};

void warren__uploads_init(struct uploads *uploads, const warren_host *host)
{
    warren__mutex_init(&uploads->mutex, host, LOCK_UPLOADS);
    warren__list_init(&uploads->all);
}

void warren__uploads_destroy(struct uploads *uploads)
{
    warren__mutex_destroy(&uploads->mutex);
}

static bool account_has_own_limit(const struct account *account)
{
    return atomic_load(&account->limit) < account->memory->limit;
}

/* The size of the account's uploads, or with NULL of all. */
static size_t uploads_sum_locked(const struct uploads *uploads, const struct account *account,
                                 bool without_oldest)
{
    size_t sum = account ? 0 : atomic_load(&uploads->bytes);
    size_t oldest = 0;
    for (struct list *link = uploads->all.next; link != &uploads->all && (account || !oldest);
         link = link->next) {
        const struct upload *upload = CONTAINER_OF(link, struct upload, link);
        if (!account || upload->account == account) {
            oldest = oldest ? oldest : upload->size;
            sum += account ? upload->size : 0;
        }
    }
    return without_oldest ? sum - oldest : sum;
}

bool warren__uploads_have_room(warren_channel *channel, size_t size)
{
    struct uploads *uploads = &channel->broker->clients->uploads;
    const struct account *account = channel->carver.account;
    warren__mutex_lock(&uploads->mutex);
    bool fits =
        uploads_sum_locked(uploads, NULL, false) + size <= account->memory->limit / 2 &&
        (!account_has_own_limit(account) ||
         uploads_sum_locked(uploads, account, false) + size <= atomic_load(&account->limit) / 2);
    warren__mutex_unlock(&uploads->mutex);
    return fits;
}

/* ---- Making way ---------------------------------------------------------------------------- */

/* What uploads do to a demand. */
struct obstacle {
    bool is_crowded;            /* They take up their part. */
    bool is_short;              /* It would be admitted but for them. */
    const struct account *only; /* Whose they are, or NULL for anyone's. */
};

static bool uploads_crowd_out_locked(const struct uploads *uploads, const struct account *only,
                                     size_t limit, size_t size)
{
    size_t others = uploads_sum_locked(uploads, only, true);
    return others && others + size > limit / 4;
}

static struct obstacle uploads_obstacle_locked(const struct uploads *uploads,
                                               const struct account *account, struct demand demand,
                                               bool needs_part)
{
    if (!warren__account_admits(account, demand, 0)) {
        if (demand.held > warren__account_share(account) && warren__account_is_tight(account)) {
            return (struct obstacle){0}; /* Its own queue is the cause. */
        }
        const struct account *only =
            warren__account_is_at_own_limit(account, demand) ? account : NULL;
        if (warren__account_admits(account, demand, uploads_sum_locked(uploads, only, false))) {
            return (struct obstacle){.is_short = true, .only = only};
        }
        return (struct obstacle){0};
    }
    if (needs_part && account_has_own_limit(account) &&
        uploads_crowd_out_locked(uploads, account, atomic_load(&account->limit), demand.size)) {
        return (struct obstacle){.is_crowded = true, .only = account};
    }
    return (struct obstacle){
        .is_crowded = needs_part &&
                      uploads_crowd_out_locked(uploads, NULL, account->memory->limit, demand.size)};
}

static void upload_unlist_locked(struct uploads *uploads, struct upload *upload)
{
    warren__list_remove(&upload->link);
    atomic_fetch_sub(&uploads->bytes, upload->size);
}

/* Refuses the youngest that is too slow, and returns its memory for freeing; or NULL. */
static void *uploads_refuse_one_locked(struct uploads *uploads, struct obstacle obstacle,
                                       uint64_t now_ms)
{
    struct upload *slow = NULL;
    uint64_t wait_ms = obstacle.is_short ? PACE_OF_OLDEST_MS : NEVER;
    LIST_EACH (link, &uploads->all) {
        struct upload *upload = CONTAINER_OF(link, struct upload, link);
        if (!obstacle.only || upload->account == obstacle.only) {
            bool is_late = now_ms - MIN_OF(now_ms, upload->paced_ms) > wait_ms;
            slow = is_late && !upload->is_pinned ? upload : slow;
            wait_ms = PACE_MS;
        }
    }
    if (!slow) {
        return NULL;
    }
    upload_unlist_locked(uploads, slow);
    slow->is_refused = true;
    warren__account_discharge(slow->account, slow->size);
    return slow->memory;
}

/* False if the demand has to wait for uploads that keep pace. */
static bool uploads_make_way(warren_channel *channel, struct demand demand, struct upload *upload)
{
    warren_broker *broker = channel->broker;
    struct uploads *uploads = &broker->clients->uploads;
    uint64_t now_ms = warren__now_ms(&broker->timers);
    /* Its connection's other bodies cannot go on while this one waits. */
    bool needs_part = upload && atomic_load(&channel->connection->partial_bodies) <=
                                    (channel->partial.capacity > 0);
    for (;;) {
        warren__mutex_lock(&uploads->mutex);
        struct obstacle obstacle =
            uploads_obstacle_locked(uploads, channel->carver.account, demand, needs_part);
        bool is_kept_out = obstacle.is_crowded || obstacle.is_short;
        void *memory = is_kept_out ? uploads_refuse_one_locked(uploads, obstacle, now_ms) : NULL;
        /* Otherwise whoever has just finished would always take the room that it left. */
        bool yields = needs_part && !upload->has_waited && !warren__channel_waits(channel) &&
                      now_ms < uploads->crowded_until_ms;
        if (obstacle.is_crowded && !memory) {
            uploads->crowded_until_ms = now_ms + UINT64_C(2) * RETRY_MAX_MS;
        }
        warren__mutex_unlock(&uploads->mutex);
        if (!memory) {
            return !is_kept_out && !yields;
        }
        warren__free(&broker->host, memory);
        warren__memory_notify(&broker->memory);
    }
}

warren_status warren__uploads_await_way(warren_channel *channel, struct demand demand,
                                        struct upload *upload)
{
    if (atomic_load(&channel->broker->clients->uploads.bytes) == 0) {
        return WARREN_OK;
    }
    uint64_t deadline_ns = warren__deadline_after(channel->options.publish_timeout_ms);
    warren_status status = WARREN_OK;
    while (status == WARREN_OK && !warren__storage_works(channel->broker) &&
           !uploads_make_way(channel, demand, upload)) {
        atomic_store(&channel->blocked, true);
        if (upload) {
            upload->has_waited = true;
        }
        if (!warren__channel_waits(channel)) {
            warren__ledger_ring_later(&channel->ledger);
            return FAIL(&channel->error, WARREN_ERR_WOULD_BLOCK, "memory is at its bound");
        }
        if (warren__channel_is_ended(channel)) {
            status = warren__channel_refuse(channel);
        } else if (warren__real_ns() >= deadline_ns) {
            status = FAIL(&channel->error, WARREN_ERR_FULL,
                          "unfinished bodies hold their part of the memory bound of %zu bytes",
                          atomic_load(&channel->carver.account->limit));
        } else {
            warren__doorbell_wait(&channel->ledger.bell, BELL_CLOSED,
                                  MIN_OF(deadline_ns, warren__deadline_after(UPLOADS_LOOK_MS)));
        }
    }
    atomic_store(&channel->blocked, false);
    return status;
}

/* ---- One upload ---------------------------------------------------------------------------- */

void warren__upload_open(warren_channel *channel, struct upload *upload, void *memory, size_t size)
{
    struct uploads *uploads = &channel->broker->clients->uploads;
    *upload = (struct upload){.is_open = true,
                              .account = channel->carver.account,
                              .memory = memory,
                              .size = size,
                              .paced_ms = warren__now_ms(&channel->broker->timers),
                              .is_pinned = true};
    warren__mutex_lock(&uploads->mutex);
    warren__list_append(&uploads->all, &upload->link);
    atomic_fetch_add(&uploads->bytes, size);
    warren__mutex_unlock(&uploads->mutex);
}

bool warren__upload_pin(warren_channel *channel, struct upload *upload)
{
    struct uploads *uploads = &channel->broker->clients->uploads;
    warren__mutex_lock(&uploads->mutex);
    bool is_pinned = upload->is_pinned = !upload->is_refused;
    warren__mutex_unlock(&uploads->mutex);
    return is_pinned;
}

void warren__upload_unpin(warren_channel *channel, struct upload *upload, size_t gathered)
{
    struct uploads *uploads = &channel->broker->clients->uploads;
    uint64_t now_ms = warren__now_ms(&channel->broker->timers);
    warren__mutex_lock(&uploads->mutex);
    upload->is_pinned = false;
    if (gathered - upload->paced_size > upload->size / PACE_PARTS) {
        upload->paced_size = gathered;
        upload->paced_ms = now_ms;
    }
    warren__mutex_unlock(&uploads->mutex);
}

bool warren__upload_close(warren_channel *channel, struct upload *upload)
{
    struct uploads *uploads = &channel->broker->clients->uploads;
    warren__mutex_lock(&uploads->mutex);
    bool is_kept = !upload->is_refused;
    if (is_kept) {
        upload_unlist_locked(uploads, upload);
    }
    warren__mutex_unlock(&uploads->mutex);
    upload->is_open = false;
    return is_kept;
}
