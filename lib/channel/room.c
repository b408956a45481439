#include "channel/room.h"

#include <inttypes.h>

#include "vhost/named_queue.h"
#include "vhost/send.h"

enum {
    /* A result may be somewhat larger than the job that it answers. */
    CREDIT_FACTOR = 2,

    /* How long a wait may be hopeless. On a waiting channel, other threads may be settling. */
    HOPELESS_MS = 2000,
    HOPELESS_WAITING_MS = 5000,
    ABANDONED_MS = 1000 /* A call that is not repeated for this long has been given up. */
};

/* What a connection's client has been given, over all its channels. Hold registry. */
static struct turnover connection_turnover(warren_connection *connection)
{
    struct turnover turnover = {0};
    LIST_EACH (link, &connection->channels) {
        warren__ledger_add_turnover(&CONTAINER_OF(link, warren_channel, connection_link)->ledger,
                                    &turnover);
    }
    return turnover;
}

struct asking {
    warren_channel *channel;
    struct account *account;
    struct need need;
    struct demand demand;
    size_t reserved;
    bool awaits_own_settling; /* Its connection holds deliveries. */
    bool has_settled;         /* Some, since it last asked. */
};

static bool asking_try(struct asking *asking, bool on_credit)
{
    struct demand demand = asking->demand;
    demand.on_credit |= on_credit;
    size_t rest = demand.size - demand.begun;
    if (asking->need.consumer ||
        rest <= warren__small_bytes(atomic_load(&asking->account->limit))) {
        return warren__account_admits(asking->account, demand, 0);
    }
    asking->reserved = warren__account_reserve(asking->account, demand) ? rest : 0;
    return asking->reserved;
}

static bool asking_try_counting(struct asking *asking, enum counting counting,
                                struct follow_up *after)
{
    const struct need *need = &asking->need;
    asking->demand = need->consumer ? warren__consumer_demand(need->consumer)
                                    : warren__demand_to_send(need->to, need->size, counting, after);
    asking->demand.held += MIN_OF(need->held, SIZE_MAX - asking->demand.held);
    asking->demand.begun += need->begun;
    return asking_try(asking, false);
}

static bool asking_try_credit(struct asking *asking)
{
    warren_channel *channel = asking->channel;
    warren_connection *connection = channel->connection;
    warren__mutex_lock(&channel->broker->clients->registry);
    struct turnover turnover = connection_turnover(connection);
    uint64_t freed = turnover.freed_bytes - MIN_OF(turnover.freed_bytes, connection->repaid_bytes);
    connection->repaid_bytes = turnover.freed_bytes;
    connection->credit_bytes -= MIN_OF(connection->credit_bytes, CREDIT_FACTOR * freed);
    connection->credit_bytes = turnover.in_flight ? connection->credit_bytes : 0;
    asking->awaits_own_settling = turnover.in_flight;
    asking->has_settled = freed;
    bool granted = connection->credit_bytes + asking->need.size <=
                       CREDIT_FACTOR * (turnover.gained_bytes - turnover.freed_bytes) &&
                   turnover.in_flight && asking_try(asking, true);
    connection->credit_bytes += granted && !asking->need.is_partial ? asking->need.size : 0;
    warren__mutex_unlock(&channel->broker->clients->registry);
    return granted;
}

/* Asks in each way that there is. If none succeeds, `*out_reclaimed` says what to wait for. */
static bool asking_round(struct asking *asking, bool insist, enum reclaimed *out_reclaimed)
{
    warren_channel *channel = asking->channel;
    struct reclaimer *reclaimer = &channel->broker->vhosts->reclaimer;
    bool can_page = warren__reclaimer_can_page(reclaimer);
    bool may_borrow = !asking->need.consumer;
    struct follow_up after;
    warren__follow_up_init(&after);
    bool granted = asking_try_counting(asking, COUNT_ALL, &after) ||
                   (may_borrow && !can_page && asking_try_credit(asking));
    if (!granted) {
        *out_reclaimed = warren__reclaim(reclaimer, asking->account, insist, &after);
        /* While storage works, nobody waits for what a consumer will not let go of. */
        granted = *out_reclaimed == RECLAIM_NOTHING &&
                  (asking_try_counting(asking, can_page ? COUNT_QUEUED : COUNT_ALL, &after) ||
                   (can_page && may_borrow && asking_try_credit(asking)));
    }
    warren__channel_follow_up(channel, &after);
    return granted;
}

/* When it last seemed that room might come without this connection going on; or 0. */
static uint64_t asking_hope_ns(const struct asking *asking, uint64_t now_ns)
{
    const warren_channel *channel = asking->channel;
    const struct need *need = &asking->need;
    size_t share = warren__account_share(asking->account);
    unsigned other_bodies =
        atomic_load(&channel->connection->partial_bodies) - (channel->partial.capacity > 0);
    if (asking->has_settled) {
        return now_ns;
    }
    if (channel->uncommitted_bytes > share || other_bodies) {
        return 0;
    }
    uint64_t hope_ns = now_ns;
    for (size_t at = 0; asking->awaits_own_settling && at < need->to.count; at++) {
        struct queue *queue = &need->to.queues[at]->queue;
        if (warren__queue_estimate(queue) > share) {
            hope_ns = MIN_OF(hope_ns, warren__queue_hope_ns(queue, now_ns));
        }
    }
    /* With no queue over its share, it may be the connection's own deliveries that fill memory. */
    if (asking->awaits_own_settling && asking->demand.held <= share &&
        atomic_load(&asking->account->memory->used) >= channel->used_when_asked) {
        return 0;
    }
    return hope_ns;
}

static bool asking_is_hopeless(const struct asking *asking, enum reclaimed reclaimed,
                               uint64_t now_ns)
{
    warren_channel *channel = asking->channel;
    _Atomic uint64_t *since_ns = &channel->connection->stalled_since_ns;
    bool is_new = now_ns - channel->asked_ns > ABANDONED_MS * NS_PER_MS || !atomic_load(since_ns);
    bool is_paging = reclaimed != RECLAIM_NOTHING && warren__storage_works(channel->broker);
    uint64_t hope_ns = is_new || (is_paging && !channel->found_nothing)
                           ? now_ns
                           : MAX_OF(asking_hope_ns(asking, now_ns), atomic_load(since_ns));
    atomic_store(since_ns, hope_ns);
    channel->asked_ns = now_ns;
    channel->used_when_asked = atomic_load(&asking->account->memory->used);
    uint64_t most_ms = warren__channel_waits(channel) ? HOPELESS_WAITING_MS : HOPELESS_MS;
    return reclaimed == RECLAIM_NOTHING && now_ns > hope_ns + most_ms * NS_PER_MS;
}

static warren_status asking_explain(const struct asking *asking, bool is_hopeless)
{
    warren_channel *channel = asking->channel;
    const struct need *need = &asking->need;
    struct named_queue *largest = NULL;
    for (size_t at = 0; at < need->to.count; at++) {
        struct named_queue *queue = need->to.queues[at];
        largest = !largest || warren__queue_estimate(&queue->queue) >
                                  warren__queue_estimate(&largest->queue)
                      ? queue
                      : largest;
    }
    size_t limit = atomic_load(&asking->account->limit);
    const char *advice =
        is_hopeless
            ? "; only this connection could free any, by settling or finishing what it has begun"
            : "";
    if (need->consumer) {
        return FAIL(&channel->error, WARREN_ERR_FULL,
                    "memory is at its bound of %zu bytes; settle some deliveries before taking "
                    "more from queue '%s'",
                    limit, warren__queue_name(need->consumer->queue));
    }
    if (largest && warren__queue_estimate(&largest->queue) > need->held &&
        asking->demand.held > warren__account_share(asking->account)) {
        warren_queue_report report;
        warren__named_inspect(largest, false, &report);
        return FAIL(&channel->error, WARREN_ERR_FULL,
                    "memory is at its bound of %zu bytes, and queue '%s' holds more than its "
                    "share, with %" PRIu64 " messages%s",
                    limit, warren__resource_name(&largest->resource),
                    report.ready + report.unacknowledged + report.delayed, advice);
    }
    return FAIL(&channel->error, WARREN_ERR_FULL, "memory is at its bound of %zu bytes, and %s%s",
                limit,
                need->held > warren__account_share(asking->account)
                    ? "the open transaction holds more than its share"
                    : "has no room for a message of this size",
                advice);
}

/* Room can become possible with nothing freed, as when a queue is paged, so waiters also poll. */
static warren_status asking_defer(const struct asking *asking, enum reclaimed reclaimed)
{
    warren_channel *channel = asking->channel;
    const struct reclaimer *reclaimer = &channel->broker->vhosts->reclaimer;
    if (reclaimed == RECLAIM_AGAIN) {
        warren__doorbell_ring(&channel->ledger.bell, BELL_RETRY);
    } else if (reclaimed == RECLAIM_NOTHING || !reclaimer->journal ||
               !warren__journal_watch(reclaimer->journal, &channel->retry_waiter,
                                      atomic_load(&reclaimer->ticket))) {
        warren__ledger_ring_later(&channel->ledger);
    }
    return FAIL(&channel->error, WARREN_ERR_WOULD_BLOCK, "memory is at its bound");
}

static void asking_sleep(const struct asking *asking, enum reclaimed reclaimed, uint64_t until_ns)
{
    warren_channel *channel = asking->channel;
    const struct reclaimer *reclaimer = &channel->broker->vhosts->reclaimer;
    if (reclaimed == RECLAIM_COMING && reclaimer->journal &&
        warren__journal_outcome(reclaimer->journal, atomic_load(&reclaimer->ticket)) ==
            WARREN_PENDING &&
        !warren__journal_watch(reclaimer->journal, &channel->retry_waiter,
                               atomic_load(&reclaimer->ticket))) {
        return;
    }
    if (reclaimed != RECLAIM_AGAIN) {
        warren__doorbell_wait(&channel->ledger.bell, BELL_CALL | BELL_CLOSED, until_ns);
    }
}

static warren_status asking_wait(struct asking *asking)
{
    warren_channel *channel = asking->channel;
    bool waits = warren__channel_waits(channel);
    uint64_t deadline_ns = warren__deadline_after(channel->options.publish_timeout_ms);
    for (int pause_ms = 1;; pause_ms = MIN_OF(2 * pause_ms, RETRY_MAX_MS)) {
        const warren_consumer *consumer = asking->need.consumer;
        bool is_last =
            (consumer && (!consumer->is_getter ||
                          asking->demand.held > warren__account_share(asking->account))) ||
            (waits && warren__real_ns() >= deadline_ns);
        enum reclaimed reclaimed = RECLAIM_NOTHING;
        warren__doorbell_take(&channel->ledger.bell, BELL_CALL);
        if (asking_round(asking, is_last, &reclaimed)) {
            return WARREN_OK;
        }
        uint64_t now_ns = warren__real_ns();
        channel->found_nothing |= reclaimed == RECLAIM_NOTHING;
        bool is_hopeless = asking_is_hopeless(asking, reclaimed, now_ns);
        bool is_late =
            now_ns >= deadline_ns && now_ns - deadline_ns > HOPELESS_WAITING_MS * NS_PER_MS;
        if (warren__channel_is_ended(channel)) {
            return warren__channel_refuse(channel);
        }
        if (is_hopeless || (is_last && (reclaimed == RECLAIM_NOTHING || is_late))) {
            return asking_explain(asking, is_hopeless);
        }
        atomic_store(&channel->blocked,
                     !warren__storage_works(channel->broker) || channel->found_nothing);
        warren__memory_watch(&channel->memory_waiter, asking->account, asking->demand);
        if (!waits) {
            return asking_defer(asking, reclaimed);
        }
        uint64_t look_ns = warren__deadline_after(pause_ms);
        asking_sleep(asking, reclaimed, is_last ? look_ns : MIN_OF(look_ns, deadline_ns));
    }
}

warren_status warren__channel_await_room(warren_channel *channel, struct need need,
                                         size_t *out_reserved)
{
    struct asking asking = {.channel = channel, .account = channel->carver.account, .need = need};
    warren_status status =
        asking_try_counting(&asking, COUNT_ROUGHLY, NULL) ? WARREN_OK : asking_wait(&asking);
    if (status != WARREN_ERR_WOULD_BLOCK && channel->asked_ns) {
        warren__memory_unwatch(asking.account->memory, &channel->memory_waiter);
        atomic_store(&channel->blocked, false);
        atomic_store(&channel->connection->stalled_since_ns, 0);
        channel->asked_ns = 0;
        channel->found_nothing = false;
    }
    *out_reserved = asking.reserved;
    return status;
}

bool warren_channel_is_blocked(const warren_channel *channel)
{
    return channel && atomic_load(&channel->blocked);
}
