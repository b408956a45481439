#include "lifetime_model.h"

struct lifetime_run run;
struct lifetime_reach reached;

static const char *const queue_names[QUEUES] = {"q0", "q1", "q2"};

const char *name_of(const struct queue *queue)
{
    return queue_names[queue - run.queues];
}

unsigned bit_of(const struct queue *queue)
{
    return 1U << (queue - run.queues);
}

void expect_event(warren_event_kind kind)
{
    run.events[kind][WARREN_REASON_NONE]++;
}

void drop(struct message *message, warren_reason reason)
{
    message->state = FREE;
    run.events[WARREN_EVENT_DROPPED][reason]++;
}

void enqueue(struct message *message)
{
    message->state = READY;
    message->order = ++run.serial;
    expect_event(WARREN_EVENT_ENQUEUED);
}

void requeue(struct message *message)
{
    message->state = READY;
    message->redelivered = true;
    expect_event(WARREN_EVENT_REQUEUED);
    if (!message->queue->exists) {
        drop(message, WARREN_REASON_QUEUE_DELETED);
    }
}

struct message *find_free(void)
{
    EACH(message, message, run.messages)
    {
        if (message->state == FREE) {
            return message;
        }
    }
    return NULL;
}

size_t count_in(const struct queue *queue, unsigned state)
{
    size_t count = 0;
    EACH(message, message, run.messages)
    {
        count += message->state == state && message->queue == queue;
    }
    return count;
}

struct message *front_of(const struct queue *queue)
{
    struct message *front = NULL;
    EACH(message, message, run.messages)
    {
        if (message->state == READY && message->queue == queue &&
            (!front || message->order < front->order)) {
            front = message;
        }
    }
    return front;
}

static bool consumes(const struct client *client, const struct queue *queue)
{
    return client->consumer && client->ended == WARREN_OK && client->queue == queue;
}

size_t count_consumers(const struct queue *queue)
{
    size_t count = 0;
    EACH(client, client, run.clients)
    {
        count += consumes(client, queue);
    }
    return count;
}

void end_consumer(struct client *client, warren_status cause)
{
    if (consumes(client, client->queue)) {
        client->ended = cause;
        client->queue->used_ms = run.now_ms;
    }
}

unsigned hashed_queues(void)
{
    unsigned bits = 0;
    EACH(queue, queue, run.queues)
    {
        bits |= queue->hashed ? bit_of(queue) : 0;
    }
    return bits;
}

/* A key moves only to a queue that joins, or from one that leaves. */
void set_hashed(struct queue *queue, bool hashed)
{
    queue->hashed = hashed;
    for (unsigned *homes = run.homes; homes < run.homes + KEYS; homes++) {
        if (hashed) {
            *homes |= bit_of(queue);
        } else if (*homes & bit_of(queue)) {
            *homes = hashed_queues();
        }
    }
}

static uint64_t expiry_of(const struct queue *queue)
{
    bool is_idle = queue->exists && queue->options.expires_ms && !count_consumers(queue);
    return is_idle ? queue->used_ms + queue->options.expires_ms : NEVER;
}

void forget_queue(struct queue *queue)
{
    EACH(message, message, run.messages)
    {
        if (message->queue == queue && message->state == READY) {
            drop(message, WARREN_REASON_QUEUE_DELETED);
        } else if (message->queue == queue && message->state == HELD) {
            message->queue = &run.queues[DELETED];
        }
    }
    EACH(client, client, run.clients)
    {
        if (client->queue == queue) {
            end_consumer(client, WARREN_ERR_CANCELLED);
        }
    }
    set_hashed(queue, false);
    *queue = (struct queue){0};
}

static void time_out(struct client *client, uint64_t consumer_id)
{
    reached.timeouts++;
    if (client->consumer_id == consumer_id) {
        end_consumer(client, WARREN_ERR_ACK_TIMEOUT);
    }
    EACH(message, message, run.messages)
    {
        if (message->state == HELD && message->client == client &&
            message->consumer_id == consumer_id) {
            requeue(message);
        }
    }
}

static struct message *first_due(void)
{
    struct message *first = NULL;
    EACH(message, message, run.messages)
    {
        if ((message->state == DELAYED || message->state == HELD) &&
            (!first || message->due_ms < first->due_ms ||
             (message->due_ms == first->due_ms && message->number < first->number))) {
            first = message;
        }
    }
    return first;
}

uint64_t next_deadline(void)
{
    const struct message *first = first_due();
    uint64_t deadline_ms = first ? first->due_ms : NEVER;
    EACH(queue, queue, run.queues)
    {
        deadline_ms = expiry_of(queue) < deadline_ms ? expiry_of(queue) : deadline_ms;
    }
    return deadline_ms;
}

void do_what_is_due(void)
{
    for (struct message *due; (due = first_due()) && due->due_ms <= run.now_ms;) {
        if (due->state == HELD) {
            time_out(due->client, due->consumer_id);
        } else if (due->queue->timed) {
            reached.releases++;
            enqueue(due);
        } else {
            drop(due, WARREN_REASON_UNROUTABLE);
        }
    }
    EACH(queue, queue, run.queues)
    {
        if (expiry_of(queue) <= run.now_ms) {
            reached.expiries++;
            forget_queue(queue);
        }
    }
}
