/* What each step does in the reference model. */
#include "model_queue.h"

#include <string.h>

/* ---- Settling ------------------------------------------------------------------------------ */

static void requeue(struct turn *turn, struct model_message *message)
{
    struct model *model = turn->model;
    const warren_queue_options *options = &model->queues[message->queue].options;
    if (++message->requeues > setting(options->delivery_limit)) {
        model_dead_letter(turn, message, WARREN_REASON_DELIVERY_LIMIT);
    } else if (options->retry_delay_ms && message->deadline_ms > model->now_ms) {
        uint64_t doubled = options->retry_delay_ms << least(message->requeues - 1, 20);
        message->expiry_ms = message->deadline_ms;
        model_wait_in_queue(model, message, least(doubled, options->retry_max_delay_ms));
        message->deadline_ms = least(message->deadline_ms, message->expiry_ms);
    } else {
        message->state = MODEL_READY;
    }
}

static void conclude(struct turn *turn, struct model_message *message, warren_outcome outcome)
{
    struct model_message before = *message;
    message->settled_order = 0;
    if (outcome == WARREN_ACK || message->queue == MODEL_DELETED) {
        message->state = MODEL_FREE;
    } else if (outcome == WARREN_REJECT) {
        model_dead_letter(turn, message, WARREN_REASON_REJECTED);
    } else {
        requeue(turn, message);
    }
    bool moved =
        outcome != WARREN_ACK && (message->state != MODEL_READY || message->queue != before.queue);
    turn->parts += moved || turn->last_settled.state != MODEL_HELD ||
                   turn->last_settled.consumer != before.consumer ||
                   turn->last_settled.queue != before.queue;
    turn->parts += moved && turn->model->channels[before.channel].prefetch; /* Its slot frees. */
    turn->last_settled = moved ? (struct model_message){0} : before;
}

/* The held message with the least tag above `after`. */
static struct model_message *held_after(struct model *model, unsigned channel, uint64_t after)
{
    struct model_message *first = NULL;
    EACH_MESSAGE(message, model)
    {
        if (message->state == MODEL_HELD && message->channel == channel && message->tag > after &&
            (!first || message->tag < first->tag)) {
            first = message;
        }
    }
    return first;
}

static void settle(struct turn *turn, const struct model_step *step)
{
    struct model *model = turn->model;
    uint64_t last = step->amount ? step->amount : UINT64_MAX;
    uint64_t after = step->action == MODEL_SETTLE ? step->amount - 1 : 0;
    struct model_message *message = held_after(model, step->channel, last - 1);
    if ((step->amount || step->action == MODEL_SETTLE) &&
        (!message || message->tag != last || message->settled_order)) {
        turn->result->status = WARREN_ERR_STALE;
        return;
    }
    while ((message = held_after(model, step->channel, after)) && message->tag <= last) {
        after = message->tag;
        if (!model->channels[step->channel].transactional) {
            conclude(turn, message, step->outcome);
        } else if (!message->settled_order) {
            message->settled_order = ++model->order;
            message->outcome = step->outcome;
        }
    }
}

static void recover(struct turn *turn, unsigned channel)
{
    uint64_t after = 0;
    for (struct model_message *message; (message = held_after(turn->model, channel, after));) {
        after = message->tag;
        if (!message->settled_order) {
            conclude(turn, message, WARREN_REQUEUE);
        }
    }
}

static void roll_back(struct model *model, unsigned channel)
{
    EACH_MESSAGE(message, model)
    {
        if (message->channel == channel) {
            message->settled_order = 0;
            message->state = message->state == MODEL_STAGED ? MODEL_FREE : message->state;
        }
    }
}

static struct model_message *first_settled(struct model *model, unsigned channel)
{
    struct model_message *first = NULL;
    EACH_MESSAGE(message, model)
    {
        if (message->settled_order && message->channel == channel &&
            (!first || message->settled_order < first->settled_order)) {
            first = message;
        }
    }
    return first;
}

static void commit(struct turn *turn, unsigned channel)
{
    struct model_message *message = NULL;
    if (turn->model->channels[channel].lost_a_publish) {
        turn->result->status = WARREN_ERR_REFUSED;
    }
    while ((message = model_oldest_in(turn->model, MODEL_STAGED, channel))) {
        model_arrive(turn, message);
        turn->parts = 1;
    }
    while ((message = first_settled(turn->model, channel))) {
        conclude(turn, message, message->outcome);
    }
}

/* ---- Steps --------------------------------------------------------------------------------- */

static void publish_copy(struct turn *turn, const struct model_step *step, unsigned queue)
{
    struct model *model = turn->model;
    struct model_message *message = model_oldest_in(model, MODEL_FREE, MODEL_CHANNELS);
    if (!message) {
        turn->result->undecided = true;
        return;
    }
    *message = (struct model_message){.state = MODEL_STAGED,
                                      .content = step->content,
                                      .queue = queue,
                                      .order = ++model->order,
                                      .channel = step->channel};
    if (!model->channels[step->channel].transactional) {
        model_arrive(turn, message);
    }
}

static void publish(struct turn *turn, const struct model_step *step)
{
    for (unsigned queue = 0; queue < MODEL_QUEUES; queue++) {
        if (step->queue == MODEL_FANOUT ? queue % 2 == 0 : queue == step->queue) {
            publish_copy(turn, step, queue);
        }
    }
}

static void get(struct turn *turn, const struct model_step *step)
{
    struct model_message *front = model_ready_after(turn->model, step->queue, NULL);
    if (front) {
        model_deliver(turn, front, step->channel, 0, step->consumer.auto_ack);
    } else {
        turn->result->status = WARREN_ERR_EMPTY;
    }
}

static void next(struct turn *turn, unsigned number)
{
    const struct model_channel *channel = &turn->model->channels[number];
    struct model_message *front = model_ready_after(turn->model, channel->queue, NULL);
    if (channel->queue == MODEL_DELETED) {
        turn->result->status = WARREN_ERR_CANCELLED;
    } else if (front && model_may_receive(turn->model, number)) {
        model_deliver(turn, front, number, channel->consumer, channel->options.auto_ack);
    } else {
        turn->result->status = WARREN_ERR_TIMEOUT;
    }
}

static void peek(struct turn *turn, const struct model_step *step)
{
    const struct model_message *message = NULL;
    while (turn->result->shown_count < step->amount &&
           (message = model_ready_after(turn->model, step->queue, message))) {
        model_show(turn, message);
    }
}

static void purge(struct turn *turn, unsigned queue)
{
    EACH_MESSAGE(message, turn->model)
    {
        if (is_in(message, queue, MODEL_READY) || is_in(message, queue, MODEL_DELAYED)) {
            turn->result->count += message->state == MODEL_READY;
            message->state = MODEL_FREE;
        }
    }
}

static bool send_back(struct turn *turn, struct model_message *message)
{
    if (message->death_count == 0 || message->deaths[0].queue == message->queue) {
        return false;
    }
    model_start_afresh(message, message->deaths[0].queue);
    for (size_t i = 0; i < message->death_count; i++) {
        message->deaths[i].redriven = true;
    }
    return model_admit(turn, message, 0);
}

static void redrive(struct turn *turn, const struct model_step *step)
{
    struct model *model = turn->model;
    struct model_message *message = NULL;
    for (size_t left = model_count(model, step->queue, MODEL_READY);
         left > 0 && turn->result->count < setting(step->amount) &&
         (message = model_ready_after(model, step->queue, NULL));
         left--) {
        struct model_message as_it_was = *message;
        turn->parts++;
        if (send_back(turn, message)) {
            turn->result->count++;
            model_come_to_rest(turn);
        } else {
            *message = as_it_was;
            message->state = MODEL_PASSED_OVER;
        }
    }
    while ((message = model_oldest_in(model, MODEL_PASSED_OVER, MODEL_CHANNELS))) {
        message->state = MODEL_READY;
    }
}

static void redeclare(struct turn *turn, const struct model_step *step)
{
    struct model *model = turn->model;
    purge(turn, step->queue);
    EACH_MESSAGE(message, model)
    {
        if (message->queue == step->queue) {
            if (message->state == MODEL_STAGED) {
                model->channels[message->channel].lost_a_publish = true;
            }
            message->state = message->state == MODEL_HELD ? MODEL_HELD : MODEL_FREE;
            message->queue = MODEL_DELETED;
        }
    }
    for (unsigned number = 0; number < MODEL_CHANNELS; number++) {
        if (model->channels[number].queue == step->queue) {
            model->channels[number].queue = MODEL_DELETED;
        }
    }
    model->queues[step->queue] = (struct model_queue){.options = step->declaration};
}

static void pass_time(struct turn *turn, uint64_t ms)
{
    struct model *model = turn->model;
    model->now_ms += ms;
    EACH_MESSAGE(message, model)
    {
        if (message->state == MODEL_DELAYED && message->deadline_ms <= model->now_ms) {
            turn->timed_events[message->queue / 2]++;
            model_join_tail(model, message);
            if (message->requeues) {
                message->deadline_ms = message->expiry_ms;
                turn->timed_events[message->queue / 2] -= message->expiry_ms <= model->now_ms;
            }
            model_apply_rules(turn, message->queue, message->requeues ? NULL : message);
        }
    }
}

static void restart(struct model *model)
{
    memset(model->channels, 0, sizeof model->channels);
    EACH_MESSAGE(message, model)
    {
        message->state = message->content.persistent ? message->state : MODEL_FREE;
    }
    for (unsigned queue = 0; queue < MODEL_QUEUES; queue++) {
        model->queues[queue].discarded = 0;
        for (size_t id = 0; id < MODEL_IDS; id++) {
            struct model_seen *seen = &model->queues[queue].seen[id];
            seen->order = seen->persistent ? seen->order : 0;
        }
    }
}

static void act_on_transaction(struct turn *turn, const struct model_step *step)
{
    if (!turn->model->channels[step->channel].transactional) {
        turn->result->status = WARREN_ERR_STATE;
    } else if (step->action == MODEL_COMMIT) {
        commit(turn, step->channel);
    } else {
        roll_back(turn->model, step->channel);
    }
    turn->model->channels[step->channel].lost_a_publish = false;
}

static void act(struct turn *turn, const struct model_step *step)
{
    struct model *model = turn->model;
    struct model_channel *channel = &model->channels[step->channel];
    switch (step->action) {
    case MODEL_PUBLISH:
        publish(turn, step);
        break;
    case MODEL_GET:
        get(turn, step);
        break;
    case MODEL_NEXT:
        next(turn, step->channel);
        break;
    case MODEL_SETTLE:
    case MODEL_SETTLE_UP_TO:
        settle(turn, step);
        break;
    case MODEL_RECOVER:
        recover(turn, step->channel);
        break;
    case MODEL_CONSUME:
        model->queues[step->queue].incumbent = model_active_consumer(model, step->queue);
        channel->consumer = ++model->order;
        channel->queue = step->queue;
        channel->options = step->consumer;
        break;
    case MODEL_CANCEL:
        channel->consumer = 0;
        break;
    case MODEL_SET_PREFETCH:
        channel->prefetch = (uint32_t)step->amount;
        break;
    case MODEL_REOPEN_CHANNEL:
        channel->consumer = 0;
        roll_back(model, step->channel);
        recover(turn, step->channel);
        *channel = (struct model_channel){0};
        break;
    case MODEL_SELECT:
        channel->transactional = true;
        break;
    case MODEL_COMMIT:
    case MODEL_ROLLBACK:
        act_on_transaction(turn, step);
        break;
    case MODEL_PEEK:
        peek(turn, step);
        break;
    case MODEL_PURGE:
        purge(turn, step->queue);
        break;
    case MODEL_REDRIVE:
        redrive(turn, step);
        break;
    case MODEL_REDECLARE:
        redeclare(turn, step);
        break;
    case MODEL_WAIT:
        pass_time(turn, step->amount);
        break;
    default:
        restart(model);
    }
}

void model_apply(struct model *model, const struct model_step *step, struct model_result *result)
{
    struct turn turn = {.model = model, .result = result};
    result->undecided = false;
    result->status = WARREN_OK;
    result->count = result->shown_count = 0;
    act(&turn, step);
    model_come_to_rest(&turn);

    /* A queue may act between the parts of a step, or after them all. */
    result->undecided |= turn.parts > 1 && (turn.pushed || turn.shed);

    /* While a message is being loaded for a consumer, it still counts against the limits. */
    result->undecided |= model->pages && turn.pushed && turn.shed;

    /* Things that fall due together may happen in any order. */
    for (size_t pair = 0; pair < MODEL_QUEUES / 2; pair++) {
        result->undecided |= turn.timed_events[pair] > 1;
    }
}
