#include "model_queue.h"

#include <string.h>

size_t model_count(const struct model *model, unsigned queue, enum model_state state)
{
    size_t count = 0;
    for (size_t i = 0; i < MODEL_MESSAGES; i++) {
        count += is_in(&model->messages[i], queue, state);
    }
    return count;
}

uint64_t model_next_deadline(const struct model *model)
{
    uint64_t deadline_ms = MODEL_NEVER;
    for (size_t i = 0; i < MODEL_MESSAGES; i++) {
        const struct model_message *message = &model->messages[i];
        if (message->state == MODEL_READY || message->state == MODEL_DELAYED) {
            deadline_ms = least(deadline_ms, message->deadline_ms);
        }
    }
    return deadline_ms;
}

/* ---- One queue ----------------------------------------------------------------------------- */

static bool goes_before(const struct model *model, const struct model_message *a,
                        const struct model_message *b)
{
    uint8_t top = model->queues[a->queue].options.max_priority;
    uint64_t a_priority = least(a->content.priority, top);
    uint64_t b_priority = least(b->content.priority, top);
    return a_priority != b_priority ? a_priority > b_priority : a->order < b->order;
}

struct model_message *model_ready_after(struct model *model, unsigned queue,
                                        const struct model_message *previous)
{
    struct model_message *first = NULL;
    EACH_MESSAGE(message, model)
    {
        if (is_in(message, queue, MODEL_READY) &&
            (!previous || goes_before(model, previous, message)) &&
            (!first || goes_before(model, message, first))) {
            first = message;
        }
    }
    return first;
}

static bool is_over_limit(struct model *model, unsigned queue)
{
    const warren_queue_options *options = &model->queues[queue].options;
    uint64_t bytes = 0;
    EACH_MESSAGE(message, model)
    {
        bytes += is_in(message, queue, MODEL_READY) ? message->content.size : 0;
    }
    return model_count(model, queue, MODEL_READY) > setting(options->max_length) ||
           bytes > setting(options->max_bytes);
}

static void die(struct turn *turn, struct model_message *message, warren_reason reason)
{
    turn->shed = true;
    message->state = MODEL_DYING;
    message->reason = reason;
    message->order = ++turn->model->order;
}

void model_show(struct turn *turn, const struct model_message *message)
{
    turn->result->shown[turn->result->shown_count++] = *message;
}

void model_deliver(struct turn *turn, struct model_message *message, unsigned channel,
                   uint64_t consumer, bool auto_ack)
{
    message->channel = channel;
    message->consumer = consumer;
    message->tag = ++turn->model->channels[channel].last_tag;
    message->state = auto_ack ? MODEL_FREE : MODEL_HELD;
    model_show(turn, message);
}

uint64_t model_active_consumer(const struct model *model, unsigned queue)
{
    const struct model_channel *best = NULL;
    for (const struct model_channel *other = model->channels;
         other < model->channels + MODEL_CHANNELS; other++) {
        if (!other->consumer || other->queue != queue) {
            continue;
        }
        if (other->consumer == model->queues[queue].incumbent) {
            return other->consumer;
        }
        if (!best || other->options.priority > best->options.priority ||
            (other->options.priority == best->options.priority &&
             other->consumer < best->consumer)) {
            best = other;
        }
    }
    return best ? best->consumer : 0;
}

bool model_may_receive(struct model *model, unsigned number)
{
    const struct model_channel *channel = &model->channels[number];
    if (model->queues[channel->queue].options.single_active_consumer &&
        model_active_consumer(model, channel->queue) != channel->consumer) {
        return false;
    }
    uint64_t on_channel = 0;
    uint64_t on_consumer = 0;
    EACH_MESSAGE(message, model)
    {
        if (message->state == MODEL_HELD && message->channel == number && message->consumer) {
            on_channel++;
            on_consumer += message->consumer == channel->consumer;
        }
    }
    return on_channel < setting(channel->prefetch) &&
           (channel->options.auto_ack || on_consumer < setting(channel->options.prefetch));
}

static bool push_to_a_consumer(struct turn *turn, struct model_message *message)
{
    for (unsigned number = MODEL_CHANNELS; number-- > 0;) {
        const struct model_channel *channel = &turn->model->channels[number];
        if (channel->consumer && channel->queue == message->queue && channel->options.push &&
            model_may_receive(turn->model, number)) {
            model_deliver(turn, message, number, channel->consumer, channel->options.auto_ack);
            turn->pushed = true;
            return true;
        }
    }
    return false;
}

void model_apply_rules(struct turn *turn, unsigned queue, struct model_message *arrival)
{
    struct model *model = turn->model;
    if (arrival && model_ready_after(model, queue, NULL) == arrival) {
        (void)push_to_a_consumer(turn, arrival);
    }
    EACH_MESSAGE(message, model)
    {
        if (is_in(message, queue, MODEL_READY) && message->deadline_ms <= model->now_ms) {
            turn->timed_events[queue / 2] += message != arrival;
            die(turn, message, WARREN_REASON_EXPIRED);
        }
    }
    struct model_message *front = NULL;
    while ((front = model_ready_after(model, queue, NULL)) && push_to_a_consumer(turn, front)) {
    }
    while (model->queues[queue].options.overflow < WARREN_OVERFLOW_REJECT_PUBLISH &&
           is_over_limit(model, queue)) {
        die(turn, model_ready_after(model, queue, NULL), WARREN_REASON_OVERFLOW);
    }
}

void model_wait_in_queue(struct model *model, struct model_message *message, uint64_t delay_ms)
{
    message->state = MODEL_DELAYED;
    message->deadline_ms = model->now_ms + delay_ms;
}

void model_join_tail(struct model *model, struct model_message *message)
{
    uint64_t ttl_ms = least(message->content.ttl_ms,
                            setting(model->queues[message->queue].options.message_ttl_ms));
    message->state = MODEL_READY;
    message->order = ++model->order;
    message->deadline_ms = ttl_ms == MODEL_NEVER ? MODEL_NEVER : model->now_ms + ttl_ms;
}

bool model_admit(struct turn *turn, struct model_message *message, uint64_t delay_ms)
{
    struct model *model = turn->model;
    unsigned queue = message->queue;
    model_join_tail(model, message);
    if (model->queues[queue].options.overflow >= WARREN_OVERFLOW_REJECT_PUBLISH &&
        is_over_limit(model, queue)) {
        bool taken = !delay_ms && model_count(model, queue, MODEL_READY) == 1 &&
                     push_to_a_consumer(turn, message);
        message->state = taken ? message->state : MODEL_FREE;
        return taken;
    }
    if (delay_ms) {
        model_wait_in_queue(model, message, delay_ms);
    } else {
        model_apply_rules(turn, queue, message);
    }
    return true;
}

static bool admit_or_overflow(struct turn *turn, struct model_message *message, uint64_t delay_ms)
{
    struct model_queue *queue = &turn->model->queues[message->queue];
    if (model_admit(turn, message, delay_ms)) {
        return true;
    }
    if (queue->options.overflow == WARREN_OVERFLOW_REJECT_PUBLISH_DLX) {
        die(turn, message, WARREN_REASON_OVERFLOW);
    } else {
        queue->discarded++;
    }
    return false;
}

static void remember_id(struct model *model, struct model_queue *queue,
                        const struct model_content *content)
{
    queue->seen[content->id] = (struct model_seen){
        ++model->order, model->now_ms + queue->options.deduplication_ms, content->persistent};
    struct model_seen *oldest = &queue->seen[content->id];
    uint64_t count = 0;
    for (struct model_seen *seen = queue->seen; seen < queue->seen + MODEL_IDS; seen++) {
        if (seen->order && seen->until_ms > model->now_ms) {
            count++;
            oldest = seen->order < oldest->order ? seen : oldest;
        }
    }
    if (count > setting(queue->options.deduplication_size)) {
        oldest->order = 0;
    }
}

void model_arrive(struct turn *turn, struct model_message *message)
{
    struct model_queue *queue = &turn->model->queues[message->queue];
    bool deduplicates = queue->options.deduplication_ms && message->content.id;
    const struct model_seen *seen = &queue->seen[message->content.id];
    if (deduplicates && seen->order && seen->until_ms > turn->model->now_ms) {
        message->state = MODEL_FREE;
        queue->discarded++;
    } else if (!admit_or_overflow(turn, message, message->content.delay_ms)) {
        turn->result->status = WARREN_ERR_REFUSED;
    } else if (deduplicates) {
        remember_id(turn->model, queue, &message->content);
    }
}

/* ---- Dead letters -------------------------------------------------------------------------- */

static void record_death(struct model_message *message)
{
    struct model_death death = {message->queue, message->reason, 1, false};
    size_t at = 0;
    while (at < message->death_count && (message->deaths[at].queue != death.queue ||
                                         message->deaths[at].reason != death.reason)) {
        at++;
    }
    if (at < message->death_count) {
        death.count += message->deaths[at].count;
    } else {
        message->death_count++;
    }
    memmove(message->deaths + 1, message->deaths, at * sizeof death);
    message->deaths[0] = death;
}

static bool closes_cycle(const struct model_message *message, unsigned target)
{
    for (const struct model_death *death = message->deaths;
         death < message->deaths + message->death_count && !death->redriven &&
         death->reason != WARREN_REASON_REJECTED;
         death++) {
        if (death->queue == target) {
            return true;
        }
    }
    return false;
}

void model_start_afresh(struct model_message *message, unsigned queue)
{
    message->queue = queue;
    message->requeues = 0;
    message->content.ttl_ms = MODEL_NEVER;
}

struct model_message *model_oldest_in(struct model *model, enum model_state state, unsigned channel)
{
    struct model_message *oldest = NULL;
    EACH_MESSAGE(message, model)
    {
        if (message->state == state && (channel == MODEL_CHANNELS || message->channel == channel) &&
            (!oldest || message->order < oldest->order)) {
            oldest = message;
        }
    }
    return oldest;
}

void model_dead_letter(struct turn *turn, struct model_message *message, warren_reason reason)
{
    unsigned partner = message->queue ^ 1;
    message->reason = reason;
    record_death(message);
    turn->model->queues[message->queue].discarded++;
    message->state = MODEL_FREE;
    if (turn->model->queues[message->queue].options.dead_letter_exchange &&
        !closes_cycle(message, partner)) {
        model_start_afresh(message, partner);
        (void)admit_or_overflow(turn, message, 0);
    }
}

void model_come_to_rest(struct turn *turn)
{
    for (unsigned queue = 0; queue < MODEL_QUEUES; queue++) {
        model_apply_rules(turn, queue, NULL);
    }
    for (struct model_message *message;
         (message = model_oldest_in(turn->model, MODEL_DYING, MODEL_CHANNELS));) {
        model_dead_letter(turn, message, message->reason);
    }
}
