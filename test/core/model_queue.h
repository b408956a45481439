/* The rules that the reference model's queues follow, for the steps that set them going. */
#ifndef WARREN_TEST_CORE_MODEL_QUEUE_H
#define WARREN_TEST_CORE_MODEL_QUEUE_H

#include "model.h"

#define EACH_MESSAGE(message, model)                                                               \
    for (struct model_message *message = (model)->messages;                                        \
         message < (model)->messages + MODEL_MESSAGES; message++)

/* One step, while it is being applied. */
struct turn {
    struct model *model;
    struct model_result *result;
    unsigned timed_events[MODEL_QUEUES / 2]; /* By pair. */

    /* What queues did of their own accord. */
    bool pushed;
    bool shed;

    /* The step's own parts. Publishes count as one, as do like settlements that move nothing. */
    unsigned parts;
    struct model_message last_settled;
};

static inline uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t setting(uint64_t option)
{
    if (option == 0) {
        return MODEL_NEVER;
    }
    return option == WARREN_ZERO ? 0 : option;
}

static inline bool is_in(const struct model_message *message, unsigned queue,
                         enum model_state state)
{
    return message->state == state && message->queue == queue;
}

/* The ready message that follows `previous`, or the first if that is NULL. */
struct model_message *model_ready_after(struct model *model, unsigned queue,
                                        const struct model_message *previous);

void model_show(struct turn *turn, const struct model_message *message);
void model_deliver(struct turn *turn, struct model_message *message, unsigned channel,
                   uint64_t consumer, bool auto_ack);
bool model_may_receive(struct model *model, unsigned number);

/* Expires, dispatches and trims. A message that has just arrived may be delivered though due. */
void model_apply_rules(struct turn *turn, unsigned queue, struct model_message *arrival);

void model_wait_in_queue(struct model *model, struct model_message *message, uint64_t delay_ms);
void model_join_tail(struct model *model, struct model_message *message);

/* Returns false, and leaves the message free, if the queue refuses it. */
bool model_admit(struct turn *turn, struct model_message *message, uint64_t delay_ms);

/* A publisher's message reaches its queue. */
void model_arrive(struct turn *turn, struct model_message *message);

/* The one that a queue with a single active consumer serves, or 0. */
uint64_t model_active_consumer(const struct model *model, unsigned queue);

void model_start_afresh(struct model_message *message, unsigned queue);

/* The message in this state that has been in it longest. MODEL_CHANNELS means on any channel. */
struct model_message *model_oldest_in(struct model *model, enum model_state state,
                                      unsigned channel);

void model_dead_letter(struct turn *turn, struct model_message *message, warren_reason reason);
void model_come_to_rest(struct turn *turn);

#endif
