/* Choosing the steps of a random program. */
#include "model.h"

const char *const model_queue_names[MODEL_QUEUES] = {"q0", "q1", "q2", "q3"};

static uint32_t below(struct generator *generator, size_t bound)
{
    return (uint32_t)generator_below(generator, bound);
}

static bool one_in(struct generator *generator, size_t chances)
{
    return below(generator, chances) == 0;
}

/* Mostly not set; otherwise up to `most`, and now and then zero. */
static uint64_t random_limit(struct generator *generator, size_t most)
{
    if (!one_in(generator, 4)) {
        return 0;
    }
    return one_in(generator, 10) ? WARREN_ZERO : 1 + below(generator, most);
}

warren_queue_options model_random_declaration(struct generator *generator, unsigned queue)
{
    warren_queue_options options = {.name = model_queue_names[queue], .durable = true};
    options.message_ttl_ms = random_limit(generator, 20000);
    options.max_length = random_limit(generator, 12);
    options.max_bytes = random_limit(generator, 8 * MODEL_BODY_MAX);
    options.overflow = (warren_overflow)below(generator, 4);
    options.max_priority = one_in(generator, 3) ? (uint8_t)(1 + below(generator, 3)) : 0;
    options.delivery_limit = random_limit(generator, 3);
    options.single_active_consumer = one_in(generator, 4);
    options.lazy = one_in(generator, 2);
    if (!one_in(generator, queue % 2 ? 2 : 5)) {
        options.dead_letter_exchange = "";
        options.dead_letter_routing_key = model_queue_names[queue ^ 1];
    }
    if (one_in(generator, 4)) {
        options.retry_delay_ms = 1 + below(generator, 1000);
        options.retry_max_delay_ms = options.retry_delay_ms + below(generator, 3000);
    }
    if (one_in(generator, 4)) {
        options.deduplication_ms = 1 + below(generator, 20000);
        options.deduplication_size = below(generator, 4);
    }
    return options;
}

static struct model_content random_content(struct generator *generator)
{
    struct model_content content = {.number = (uint32_t)generator_next(generator),
                                    .ttl_ms = MODEL_NEVER};
    content.size = (uint32_t)sizeof content.number +
                   below(generator, one_in(generator, 2) ? 20 : MODEL_BODY_MAX - 4);
    content.priority = (uint8_t)below(generator, 5);
    content.id = one_in(generator, 2) ? (uint8_t)below(generator, MODEL_IDS) : 0;
    content.persistent = !one_in(generator, 4);
    content.delay_ms = one_in(generator, 8) ? 1 + below(generator, 5000) : 0;
    if (one_in(generator, 5)) {
        content.ttl_ms = one_in(generator, 8) ? 0 : below(generator, 10000);
    }
    return content;
}

/* Usually that of an unsettled delivery. */
static uint64_t random_tag(struct generator *generator, const struct model *model, unsigned client)
{
    size_t start = below(generator, MODEL_MESSAGES);
    for (size_t i = 0; i < MODEL_MESSAGES && start % 8; i++) {
        const struct model_message *message = &model->messages[(start + i) % MODEL_MESSAGES];
        if (message->state == MODEL_HELD && message->channel == client) {
            return message->tag;
        }
    }
    return below(generator, (size_t)model->channels[client].last_tag + 2);
}

static struct model_step wait_step(const struct model *model, uint64_t ms)
{
    uint64_t until_due_ms = model_next_deadline(model) - model->now_ms;
    return (struct model_step){.action = MODEL_WAIT,
                               .amount = ms < until_due_ms ? ms : until_due_ms};
}

static enum model_action random_action(struct generator *generator)
{
    static const uint8_t weights[MODEL_ACTIONS] = {
        [MODEL_PUBLISH] = 80,       [MODEL_GET] = 16,          [MODEL_NEXT] = 30,
        [MODEL_SETTLE] = 40,        [MODEL_SETTLE_UP_TO] = 10, [MODEL_RECOVER] = 2,
        [MODEL_CONSUME] = 6,        [MODEL_CANCEL] = 4,        [MODEL_SET_PREFETCH] = 2,
        [MODEL_REOPEN_CHANNEL] = 3, [MODEL_SELECT] = 1,        [MODEL_COMMIT] = 16,
        [MODEL_ROLLBACK] = 4,       [MODEL_PEEK] = 8,          [MODEL_PURGE] = 1,
        [MODEL_REDRIVE] = 3,        [MODEL_REDECLARE] = 1,     [MODEL_WAIT] = 20,
        [MODEL_RESTART] = 2};
    enum model_action action = MODEL_PUBLISH;
    do {
        action = (enum model_action)below(generator, MODEL_ACTIONS);
    } while (below(generator, weights[MODEL_PUBLISH]) >= weights[action]);
    return action;
}

struct model_step model_random_step(struct generator *generator, const struct model *model)
{
    struct model_step step = {.action = random_action(generator)};
    step.channel = below(generator, MODEL_CHANNELS);
    step.queue = below(generator, MODEL_QUEUES);
    switch (step.action) {
    case MODEL_PUBLISH:
        step.queue = one_in(generator, 4) ? MODEL_FANOUT : step.queue;
        step.content = random_content(generator);
        break;
    case MODEL_SETTLE:
    case MODEL_SETTLE_UP_TO:
        step.amount = random_tag(generator, model, step.channel);
        step.outcome = (warren_outcome)below(generator, 3);
        break;
    case MODEL_GET:
    case MODEL_CONSUME:
        step.consumer = (warren_consumer_options){.queue = model_queue_names[step.queue],
                                                  .priority = (int32_t)step.channel};
        step.consumer.auto_ack = one_in(generator, 6);
        step.consumer.push = one_in(generator, 2);
        step.consumer.prefetch = below(generator, 4);
        break;
    case MODEL_PEEK:
        step.amount = 1 + below(generator, MODEL_MESSAGES / 2);
        break;
    case MODEL_REDECLARE:
        step.declaration = model_random_declaration(generator, step.queue);
        break;
    case MODEL_WAIT:
        return wait_step(model, below(generator, 1000));
    default:
        step.amount = below(generator, 5);
    }
    return step;
}
