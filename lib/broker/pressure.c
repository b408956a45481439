/*
 * What a publisher does at the memory bound: it makes room if it can, by paging and by copying
 * stragglers out of their chunks, and otherwise waits. Loading makes room in the same way.
 */
#include <inttypes.h>

#include "broker/channel.h"

enum {
    OVERDRAFT_BYTES = 16 << 20,

    /* Room can become possible with nothing freed, as by a requeue, so waiters also poll. */
    PRESSURE_POLL_MS = 50,
    /* A search that found nothing is not repeated for this many times as long as it took. */
    PRESSURE_REST_FACTOR = 20,

    /* On its way to storage a small message takes several times its size, outside the bound, so
     * only a slice is on its way at a time. More queues take longer to search, and so get more. */
    PRESSURE_SLICE_BYTES = 4 << 20,
    PRESSURE_SLICE_BYTES_PER_QUEUE = 1024
};

static void pressure_on_timer(struct timer *timer)
{
    warren_broker *broker = CONTAINER_OF(timer, warren_broker, rouse_timer);
    atomic_store(&broker->rouse_is_set, false);
    warren__mutex_lock(&broker->registry);
    LIST_EACH (link, &broker->channels) {
        warren_channel *channel = CONTAINER_OF(link, warren_channel, link);
        if (!warren__list_is_empty(&channel->memory_waiter.link)) {
            warren__doorbell_ring(&channel->ledger.bell, BELL_RETRY);
        }
    }
    warren__mutex_unlock(&broker->registry);
}

void warren__pressure_init(warren_broker *broker)
{
    broker->rouse_timer.fire = pressure_on_timer;
}

/* The queues that share whichever bound the vhost has reached. */
static void pressure_find_queues(const struct vhost *vhost, size_t size, struct buffer *queues)
{
    warren_broker *broker = vhost->broker;
    bool is_broker_bound =
        !warren__bound_admits(atomic_load(&broker->memory.used), broker->memory.limit, size, false);
    struct buffer vhosts = {0};
    warren__vhosts_snapshot(broker, is_broker_bound ? NULL : vhost->name, &vhosts);
    for (size_t at = 0; at < vhosts.size / sizeof(struct vhost *); at++) {
        warren__nodes_snapshot(((struct vhost **)(void *)vhosts.data)[at], true, NULL, queues);
    }
    warren__vhosts_release(broker, &vhosts);
}

static struct queue *pressure_queue_at(const struct buffer *queues, size_t at)
{
    return &warren__as_queue(((struct node **)(void *)queues->data)[at])->queue;
}

static uint64_t pressure_page_down(struct queue *queue, uint64_t resident_bytes)
{
    struct aftermath after;
    warren__aftermath_init(&after);
    uint64_t before = warren__queue_page_down(queue, resident_bytes, &after);
    queue->services->finish(queue->services, &after);
    return before;
}

/*
 * Halves queues that hold at least their share, until a slice and `size` are on their way. Returns
 * about how much that will free.
 */
static uint64_t pressure_page(const struct buffer *queues, size_t size)
{
    size_t count = queues->size / sizeof(struct node *);
    uint64_t slice = PRESSURE_SLICE_BYTES + (uint64_t)count * PRESSURE_SLICE_BYTES_PER_QUEUE + size;
    uint64_t total = 0;
    for (size_t at = 0; at < count; at++) {
        total += pressure_page_down(pressure_queue_at(queues, at), NEVER);
    }
    uint64_t freed = 0;
    for (size_t at = 0; total && at < count && freed < slice; at++) {
        struct queue *queue = pressure_queue_at(queues, at);
        uint64_t resident = pressure_page_down(queue, NEVER);
        if (resident && resident >= total / count / 2) {
            pressure_page_down(queue, MAX_OF(resident / 2, resident - MIN_OF(resident, slice)));
            freed += resident - MIN_OF(resident, pressure_page_down(queue, NEVER));
        }
    }
    return freed;
}

static void pressure_compact(const struct buffer *queues)
{
    struct carver carver = {0};
    for (size_t at = 0; at < queues->size / sizeof(struct node *); at++) {
        struct queue *queue = pressure_queue_at(queues, at);
        if (carver.account != queue->services->account) {
            warren__carver_close(&carver);
            carver.account = queue->services->account;
        }
        struct aftermath after;
        warren__aftermath_init(&after);
        warren__queue_compact(queue, &carver, &after);
        queue->services->finish(queue->services, &after);
    }
    warren__carver_close(&carver);
}

/* Adds the messages that it replaces to `replaced`. One that the application can read must stay. */
static void pressure_compact_ledger(warren_channel *channel, struct buffer *replaced)
{
    struct ledger *ledger = &channel->ledger;
    warren__lock(&ledger->lock);
    warren__refund_pay(&ledger->refund);
    for (size_t at = ledger->first_slot; at < ledger->slot_count; at++) {
        warren_delivery *delivery = ledger->slots[at].delivery;
        struct message *message = delivery && !delivery->held ? delivery->entry.message : NULL;
        if (!message || !warren__message_is_straggler(message) ||
            !warren__buffer_reserve(ledger->host, replaced, sizeof message)) {
            continue;
        }
        struct message *copy =
            warren__message_copy_alone(&channel->vhost->account->account, message);
        if (copy) {
            warren__buffer_append(ledger->host, replaced, &message, sizeof message);
            delivery->shown = delivery->entry.message = copy;
        }
    }
    warren__unlock(&ledger->lock);
}

/* A remote consumer may leave thousands of messages unsettled for hours, each in its own chunk. */
static void pressure_compact_unsettled(warren_broker *broker)
{
    struct buffer replaced = {0};
    warren__mutex_lock(&broker->registry);
    LIST_EACH (link, &broker->channels) {
        pressure_compact_ledger(CONTAINER_OF(link, warren_channel, link), &replaced);
    }
    warren__mutex_unlock(&broker->registry);
    for (size_t at = 0; at < replaced.size / sizeof(struct message *); at++) {
        warren__message_release(((struct message **)(void *)replaced.data)[at]);
    }
    warren__buffer_free(&broker->host, &replaced);
}

static uint64_t pressure_rest_until(uint64_t started_ns)
{
    uint64_t now_ns = warren__real_ns();
    return now_ns + PRESSURE_REST_FACTOR * (now_ns - started_ns);
}

/*
 * Returns whether storage is taking messages, so that the wait will be short. A `last_chance`
 * searches even if the previous search was only a moment ago.
 */
static bool pressure_relieve(const struct vhost *vhost, size_t size, bool last_chance)
{
    warren_broker *broker = vhost->broker;
    bool can_page = broker->journal && warren__journal_health(broker->journal) == WARREN_OK;
    if (atomic_exchange(&broker->relieving, true)) {
        return can_page;
    }
    if (can_page && !last_chance &&
        warren__journal_outcome(broker->journal, broker->paged_ticket) == WARREN_PENDING) {
        atomic_store(&broker->relieving, false);
        return true;
    }
    uint64_t now_ns = warren__real_ns();
    bool may_page = can_page && (last_chance || now_ns >= broker->next_paging_ns);
    bool may_compact = last_chance || now_ns >= broker->next_compaction_ns;
    uint64_t freed = 0;
    struct buffer queues = {0};
    if (may_page || may_compact) {
        pressure_find_queues(vhost, size, &queues);
    }
    if (may_page) {
        freed = pressure_page(&queues, size);
        if (freed >= PRESSURE_SLICE_BYTES) {
            warren__journal_begin(broker->journal);
            broker->paged_ticket = warren__journal_commit(broker->journal, true);
        }
        broker->next_paging_ns = freed ? 0 : pressure_rest_until(now_ns);
        broker->last_paged_ns = freed ? now_ns : broker->last_paged_ns;
    }
    size_t ample = atomic_load(&vhost->services.account->limit) / 16;
    if (may_compact && freed < MIN_OF(ample, PRESSURE_SLICE_BYTES)) {
        size_t used = atomic_load(&broker->memory.used);
        pressure_compact(&queues);
        pressure_compact_unsettled(broker);
        bool paid_off = atomic_load(&broker->memory.used) + ample <= used;
        broker->next_compaction_ns = paid_off ? 0 : pressure_rest_until(now_ns);
    }
    warren__nodes_release(&broker->host, &queues);
    bool is_paging = can_page && now_ns - broker->last_paged_ns < 1000 * NS_PER_MS;
    atomic_store(&broker->relieving, false);
    return is_paging;
}

void warren__services_make_room(const struct queue_services *services)
{
    if (atomic_load(services->stopping) || warren__account_has_room(services->account, 0, false)) {
        return;
    }
    const struct vhost *vhost = CONTAINER_OF(services, struct vhost, services);
    pressure_relieve(vhost, 0, false);
    /* What was paged or dead-lettered is freed by a sync, so loading must not outrun writing. */
    if (!warren__account_has_room(services->account, 0, true) &&
        warren__journal_health(services->journal) == WARREN_OK) {
        (void)warren__journal_wait(services->journal, warren__store_ticket(vhost->broker));
    }
}

/* A worker may have to publish before it can settle, perhaps on another of its channels. */
static bool pressure_may_use_reserve(warren_channel *channel)
{
    bool holds = warren__ledger_has_unsettled(&channel->ledger);
    if (!holds && !channel->owns_connection) {
        warren__mutex_lock(&channel->broker->registry);
        LIST_EACH (link, &channel->connection->channels) {
            holds = holds || warren__ledger_has_unsettled(
                                 &CONTAINER_OF(link, warren_channel, connection_link)->ledger);
        }
        warren__mutex_unlock(&channel->broker->registry);
    }
    return holds;
}

static warren_status pressure_explain(warren_channel *channel, size_t size)
{
    struct buffer queues = {0};
    pressure_find_queues(channel->vhost, size, &queues);
    const char *largest = NULL;
    uint64_t largest_bytes = 0;
    uint64_t largest_count = 0;
    for (size_t at = 0; at < queues.size / sizeof(struct node *); at++) {
        struct hosted_queue *queue = warren__hosted_of(pressure_queue_at(&queues, at));
        warren_queue_report report;
        warren__hosted_inspect(queue, false, &report);
        uint64_t count = report.ready + report.unacknowledged + report.delayed;
        uint64_t bytes =
            pressure_page_down(&queue->queue, NEVER) + report.unacknowledged * ENTRY_OVERHEAD_BYTES;
        if (bytes > largest_bytes) {
            largest = warren__node_name(&queue->node);
            largest_bytes = bytes;
            largest_count = count;
        }
    }
    size_t limit = atomic_load(&channel->carver.account->limit);
    if (largest) {
        warren__explain(&channel->error,
                        "memory is at its bound of %zu bytes; the largest queue is '%s', with "
                        "%" PRIu64 " messages",
                        limit, largest, largest_count);
    } else {
        warren__explain(&channel->error,
                        "memory is at its bound of %zu bytes, held by unreleased deliveries, open "
                        "transactions or unfinished bodies",
                        limit);
    }
    warren__nodes_release(&channel->broker->host, &queues);
    return WARREN_ERR_FULL;
}

static warren_status pressure_defer(warren_channel *channel, bool is_paging)
{
    warren_broker *broker = channel->broker;
    if (!atomic_exchange(&broker->rouse_is_set, true)) {
        warren__timer_set(&broker->timers, &broker->rouse_timer,
                          warren__now_ms(&broker->timers) + PRESSURE_POLL_MS);
    }
    atomic_store(&channel->blocked, !is_paging);
    return FAIL(&channel->error, WARREN_ERR_WOULD_BLOCK, "memory is at its bound");
}

void warren_channel_overdraw(warren_channel *channel)
{
    if (channel) {
        channel->may_overdraw = true;
    }
}

static bool pressure_allows_overdraft(const struct account *account)
{
    return atomic_load(&account->used) / 2 < atomic_load(&account->limit) + OVERDRAFT_BYTES / 2 &&
           atomic_load(&account->memory->used) / 2 < account->memory->limit + OVERDRAFT_BYTES / 2;
}

warren_status warren__channel_await_room(warren_channel *channel, size_t size,
                                         bool (*may_pass)(warren_channel *))
{
    const struct account *account = channel->carver.account;
    struct doorbell *bell = &channel->ledger.bell;
    uint64_t deadline_ns = warren__deadline_after(channel->options.publish_timeout_ms);
    warren_status status = WARREN_OK;
    while (status == WARREN_OK) {
        bool last_chance = warren__channel_waits(channel) && warren__real_ns() >= deadline_ns;
        bool is_paging = pressure_relieve(channel->vhost, size, last_chance);
        warren__doorbell_take(bell, BELL_CALL);
        if ((may_pass && may_pass(channel)) ||
            (channel->may_overdraw && pressure_allows_overdraft(account)) ||
            warren__account_has_room(account, size, pressure_may_use_reserve(channel))) {
            break;
        }
        warren__memory_watch(&channel->memory_waiter, account, (struct demand){.size = size});
        if (!warren__channel_waits(channel)) {
            return pressure_defer(channel, is_paging);
        }
        uint64_t now_ns = warren__real_ns();
        if (warren__channel_is_ended(channel)) {
            status = warren__channel_refuse(channel);
        } else if (last_chance) {
            status = pressure_explain(channel, size);
        } else {
            atomic_store(&channel->blocked, !is_paging);
            warren__doorbell_wait(bell, BELL_CALL | BELL_CLOSED,
                                  MIN_OF(deadline_ns, now_ns + PRESSURE_POLL_MS * NS_PER_MS));
        }
    }
    warren__memory_unwatch(account->memory, &channel->memory_waiter);
    atomic_store(&channel->blocked, false);
    return status;
}

bool warren_channel_is_blocked(const warren_channel *channel)
{
    return channel && atomic_load(&channel->blocked);
}

bool warren_channel_is_settling(const warren_channel *channel)
{
    (void)channel;
    return false;
}
