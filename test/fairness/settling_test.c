/*
 * Far more is left unsettled than fits in memory, so deliveries are bundled, paged and folded. They
 * are settled in random ways, and each delivery, count and dead letter is checked against a model.
 */
#include "cases.h"

enum {
    QUEUES = 2, /* The second has priorities. */
    PRIORITIES = 3,
    TAKERS = 3, /* The last is transactional. */
    PARCELS_MAX = 40000,
    TAGS_MAX = 1 << 17,
    HANDLES_MAX = 4,
    STEPS = 400,
    UNDECIDED = WARREN_REQUEUE + 1
};

enum fate {
    GONE,
    READY,
    TAKEN,
    DYING /* Rejected, and not seen in the dead-letter queue yet. */
};

struct parcel {
    uint8_t fate;
    uint8_t queue;
    uint8_t priority;
    bool persistent;
    bool orphaned; /* Its queue was deleted while it was taken. */
    bool restarted;
    uint32_t deliveries;
    uint32_t size;
};

struct taker {
    warren_channel *channel;
    warren_consumer *consumers[QUEUES];
    warren_delivery *handles[HANDLES_MAX];
    bool transactional;
    uint64_t last_tag;
    size_t unsettled;
    struct tagged {
        struct parcel *parcel; /* NULL once it is settled. */
        uint8_t outcome;       /* In the open transaction. */
    } tags[TAGS_MAX];
};

struct model {
    struct site *site;
    struct generator generator;
    warren_channel *publisher;
    uint32_t published;
    uint32_t none_ready_below[QUEUES][PRIORITIES];
    size_t taken_bytes;
    size_t most_taken_bytes;
    struct parcel parcels[PARCELS_MAX];
    struct taker takers[TAKERS];
};

static const char *const queue_names[QUEUES] = {"plain", "ranked"};

static size_t below(struct model *model, size_t bound)
{
    return generator_below(&model->generator, bound);
}

/* As often a few as thousands. */
static size_t some(struct model *model)
{
    return 1 + below(model, (size_t)2 << below(model, 12));
}

/* ---- The model ----------------------------------------------------------------------------- */

static void make_ready(struct model *model, struct parcel *parcel)
{
    uint32_t *lowest = &model->none_ready_below[parcel->queue][parcel->priority];
    *lowest = MIN_OF(*lowest, (uint32_t)(parcel - model->parcels));
    parcel->fate = READY;
}

static struct parcel *front_of(struct model *model, size_t queue)
{
    for (size_t priority = PRIORITIES; priority--;) {
        for (uint32_t *at = &model->none_ready_below[queue][priority]; *at < model->published;
             ++*at) {
            struct parcel *parcel = &model->parcels[*at];
            if (parcel->fate == READY && parcel->queue == queue && parcel->priority == priority) {
                return parcel;
            }
        }
    }
    return NULL;
}

static uint64_t count_of(const struct model *model, size_t queue, enum fate fate)
{
    uint64_t count = 0;
    for (const struct parcel *at = model->parcels; at < model->parcels + model->published; at++) {
        count += at->fate == fate && at->queue == queue && !at->orphaned;
    }
    return count;
}

static bool is_open(const struct taker *taker, uint64_t tag)
{
    return taker->tags[tag].parcel && taker->tags[tag].outcome == UNDECIDED;
}

static void apply(struct model *model, struct taker *taker, uint64_t tag, unsigned outcome)
{
    struct parcel *parcel = taker->tags[tag].parcel;
    taker->tags[tag].parcel = NULL;
    taker->unsettled--;
    model->taken_bytes -= parcel->size;
    parcel->fate = outcome == WARREN_REJECT && !parcel->orphaned ? DYING : GONE;
    if (outcome == WARREN_REQUEUE && !parcel->orphaned) {
        parcel->deliveries++;
        make_ready(model, parcel);
    }
}

static void decide(struct model *model, struct taker *taker, uint64_t tag, warren_outcome outcome)
{
    if (taker->transactional) {
        taker->tags[tag].outcome = (uint8_t)outcome;
    } else {
        apply(model, taker, tag, outcome);
    }
}

/* ---- Opening and closing ------------------------------------------------------------------- */

static void declare(struct model *model, size_t queue)
{
    DECLARE(model->site, .name = queue_names[queue], .max_priority = queue ? PRIORITIES - 1 : 0,
            DEAD_LETTERS_TO("dead"));
}

static void consume(struct taker *taker, size_t queue)
{
    warren_consumer_options options = {.queue = queue_names[queue]};
    CHECK_OK(warren_consumer_open(taker->channel, &options, &taker->consumers[queue]));
}

static void taker_open(struct model *model, struct taker *taker)
{
    CHECK_OK(warren_channel_open(model->site->broker, NULL, &taker->channel));
    taker->last_tag = 0;
    taker->transactional = taker == &model->takers[TAKERS - 1];
    if (taker->transactional) {
        CHECK_OK(warren_transaction_select(taker->channel));
    }
    for (size_t queue = 0; queue < QUEUES; queue++) {
        consume(taker, queue);
    }
}

static void taker_close(struct model *model, struct taker *taker)
{
    for (size_t at = 0; at < HANDLES_MAX; at++) {
        warren_delivery_release(taker->handles[at]);
        taker->handles[at] = NULL;
    }
    warren_channel_close(taker->channel);
    for (uint64_t tag = 1; tag <= taker->last_tag; tag++) {
        if (taker->tags[tag].parcel) {
            apply(model, taker, tag, WARREN_REQUEUE);
        }
    }
}

static void open_channels(struct model *model)
{
    warren_channel_options options = {.publish_timeout_ms = 1};
    CHECK_OK(warren_channel_open(model->site->broker, &options, &model->publisher));
    for (size_t at = 0; at < TAKERS; at++) {
        taker_open(model, &model->takers[at]);
    }
}

/* ---- Steps --------------------------------------------------------------------------------- */

static void publish(struct model *model)
{
    static uint8_t body[2048];
    size_t queue = below(model, QUEUES);
    size_t size = (size_t)16 << below(model, 6);
    bool is_mixed = below(model, 3) == 0;
    size_t priority = below(model, PRIORITIES);
    bool persistent = below(model, 2);
    for (size_t left = some(model); left && model->published < PARCELS_MAX; left--) {
        struct parcel *parcel = &model->parcels[model->published];
        priority = is_mixed ? below(model, PRIORITIES) : priority;
        *parcel =
            (struct parcel){.queue = (uint8_t)queue,
                            .priority = (uint8_t)(queue ? priority : 0),
                            .persistent = is_mixed ? below(model, 2) : persistent,
                            .size = (uint32_t)(size + (is_mixed ? below(model, 2 * size) : 0))};
        parcel_write(body, parcel->size, model->published);
        warren_properties properties = {.priority = parcel->priority,
                                        .delivery_mode = parcel->persistent ? 2 : 1};
        warren_message message = {.routing_key = queue_names[queue],
                                  .properties = &properties,
                                  .body = {body, parcel->size}};
        warren_status status = warren_publish(model->publisher, &message);
        if (status == WARREN_ERR_FULL) {
            return; /* The records of what was requeued are past the queue's share. */
        }
        CHECK_OK(status);
        model->published++;
        make_ready(model, parcel);
    }
}

/* False if the queue is empty, or the taker has to settle some first. */
static bool take_one(struct model *model, struct taker *taker, size_t queue)
{
    struct parcel *parcel = front_of(model, queue);
    warren_delivery *delivery = NULL;
    warren_status status = WARREN_ERR_TIMEOUT;
    for (unsigned naps = 0; taker->last_tag + 1 < TAGS_MAX; keep_waiting(&naps, "a delivery")) {
        status = warren_consumer_next(taker->consumers[queue], 0, &delivery);
        if (status != WARREN_ERR_TIMEOUT || !parcel || taker->unsettled) {
            break;
        }
    }
    if (status == WARREN_ERR_TIMEOUT) {
        return false;
    }
    CHECK_OK(status);
    CHECK(parcel);
    CHECK_EQUAL(parcel_read(warren_delivery_body(delivery)), (uint64_t)(parcel - model->parcels));
    CHECK_EQUAL(warren_delivery_tag(delivery), ++taker->last_tag);
    CHECK_EQUAL(warren_delivery_count(delivery), parcel->deliveries);
    CHECK(parcel->restarted || warren_delivery_redelivered(delivery) == (parcel->deliveries > 0));
    parcel->fate = TAKEN;
    taker->tags[taker->last_tag] = (struct tagged){parcel, UNDECIDED};
    taker->unsettled++;
    model->taken_bytes += parcel->size;
    model->most_taken_bytes = MAX_OF(model->most_taken_bytes, model->taken_bytes);
    if (below(model, 500) == 0) {
        warren_delivery **handle = &taker->handles[below(model, HANDLES_MAX)];
        warren_delivery_release(*handle);
        *handle = delivery;
    } else {
        warren_delivery_release(delivery);
    }
    return true;
}

static void take(struct model *model, struct taker *taker)
{
    size_t queue = below(model, QUEUES);
    size_t variety = below(model, 6);
    for (size_t left = 2 * some(model); left && take_one(model, taker, queue); left--) {
        queue = variety == 0 ? below(model, QUEUES) : queue;
        taker = variety == 1 ? &model->takers[below(model, TAKERS)] : taker;
    }
}

static warren_outcome any_outcome(struct model *model)
{
    return below(model, 2) ? WARREN_REQUEUE : (warren_outcome)below(model, 2);
}

/* Forwards or backwards from any tag, with some that are settled already. */
static void settle_singly(struct model *model, struct taker *taker)
{
    uint64_t stride = below(model, 2) ? 1 : 1 + below(model, 100);
    stride = below(model, 3) ? stride : 0 - stride;
    bool is_mixed = below(model, 2);
    warren_outcome outcome = any_outcome(model);
    uint64_t tag = taker->last_tag - 4 * some(model) % (taker->last_tag + 1);
    for (size_t left = some(model); left && tag && tag <= taker->last_tag; left--, tag += stride) {
        outcome = is_mixed ? any_outcome(model) : outcome;
        CHECK_EQUAL(warren_channel_settle(taker->channel, tag, outcome),
                    is_open(taker, tag) ? WARREN_OK : WARREN_ERR_STALE);
        if (is_open(taker, tag)) {
            decide(model, taker, tag, outcome);
        }
    }
}

static void settle_range(struct model *model, struct taker *taker)
{
    uint64_t last = below(model, (size_t)taker->last_tag + 1);
    while (last && last < taker->last_tag && !is_open(taker, last)) {
        last++;
    }
    bool is_known = !last || is_open(taker, last);
    warren_outcome outcome = any_outcome(model);
    CHECK_EQUAL(warren_channel_settle_up_to(taker->channel, last, outcome),
                is_known ? WARREN_OK : WARREN_ERR_STALE);
    for (uint64_t tag = 1; is_known && tag <= (last ? last : taker->last_tag); tag++) {
        if (is_open(taker, tag)) {
            decide(model, taker, tag, outcome);
        }
    }
}

static void recover(struct model *model, struct taker *taker)
{
    CHECK_OK(warren_channel_recover(taker->channel));
    for (uint64_t tag = 1; tag <= taker->last_tag; tag++) {
        if (is_open(taker, tag)) {
            apply(model, taker, tag, WARREN_REQUEUE);
        }
    }
}

static void end_transaction(struct model *model, bool commit)
{
    struct taker *taker = &model->takers[TAKERS - 1];
    CHECK_OK((commit ? warren_transaction_commit : warren_transaction_rollback)(taker->channel));
    for (uint64_t tag = 1; tag <= taker->last_tag; tag++) {
        if (commit && taker->tags[tag].parcel && !is_open(taker, tag)) {
            apply(model, taker, tag, taker->tags[tag].outcome);
        }
        taker->tags[tag].outcome = UNDECIDED;
    }
}

static void collect_dead_letters(struct model *model)
{
    warren_consumer *consumer;
    warren_consumer_options options = {.queue = "dead"};
    CHECK_OK(warren_consumer_open(model->site->host, &options, &consumer));
    for (uint64_t left = count_of(model, 0, DYING) + count_of(model, 1, DYING); left; left--) {
        warren_delivery *delivery;
        CHECK_OK(warren_consumer_next(consumer, PATIENCE_MS, &delivery));
        struct parcel *parcel = &model->parcels[parcel_read(warren_delivery_body(delivery))];
        CHECK_EQUAL(parcel->fate, DYING);
        parcel->fate = GONE;
        CHECK_OK(warren_delivery_ack(delivery));
    }
    warren_consumer_close(consumer);
    CHECK_EQUAL(site_count(model->site, "dead"), 0);
}

static void empty(struct model *model, size_t queue, bool deletes)
{
    warren_channel *host = model->site->host;
    uint64_t count = 0;
    CHECK_OK(deletes ? warren_queue_delete(host, queue_names[queue], 0, &count)
                     : warren_queue_purge(host, queue_names[queue], &count));
    CHECK_EQUAL(count, count_of(model, queue, READY));
    for (struct parcel *at = model->parcels; at < model->parcels + model->published; at++) {
        at->fate = at->queue == queue && at->fate == READY ? GONE : at->fate;
        at->orphaned |= at->queue == queue && at->fate == TAKEN && deletes;
    }
    if (deletes) {
        declare(model, queue);
        for (struct taker *taker = model->takers; taker < model->takers + TAKERS; taker++) {
            warren_consumer_close(taker->consumers[queue]);
            consume(taker, queue);
        }
    }
}

static void restart(struct model *model)
{
    struct site *site = model->site;
    collect_dead_letters(model);
    for (size_t at = 0; at < TAKERS; at++) {
        taker_close(model, &model->takers[at]);
    }
    struct disk *disk = site->disk;
    site->disk = NULL; /* So that closing leaves it. */
    site_reopen(site, disk);
    for (struct parcel *at = model->parcels; at < model->parcels + model->published; at++) {
        at->fate = at->persistent ? at->fate : GONE;
        at->restarted = true;
    }
    open_channels(model);
}

static void step(struct model *model)
{
    struct taker *taker = &model->takers[below(model, TAKERS)];
    size_t choice = below(model, 100);
    if (choice < 20) {
        publish(model);
    } else if (choice < 55) {
        take(model, taker);
    } else if (choice < 75) {
        settle_singly(model, taker);
    } else if (choice < 83) {
        settle_range(model, taker);
    } else if (choice < 90) {
        end_transaction(model, below(model, 3));
    } else if (choice < 93) {
        recover(model, taker);
    } else if (choice < 95) {
        taker_close(model, taker);
        taker_open(model, taker);
    } else if (choice < 97) {
        collect_dead_letters(model);
    } else if (choice < 99) {
        empty(model, below(model, QUEUES), below(model, 2));
    } else {
        restart(model);
    }
}

static void random_settling_matches_a_model(struct site *site, enum way way)
{
    (void)way;
    struct model *model = must_allocate(1, sizeof *model);
    model->site = site;
    model->generator = generator_seeded(site->bound);
    DECLARE(site, .name = "dead");
    for (size_t queue = 0; queue < QUEUES; queue++) {
        declare(model, queue);
    }
    open_channels(model);
    for (int count = 0; count < STEPS; count++) {
        step(model);
        for (size_t queue = 0; queue < QUEUES; queue++) {
            CHECK_EQUAL(site_count(site, queue_names[queue]),
                        count_of(model, queue, READY) + count_of(model, queue, TAKEN));
        }
    }
    restart(model);
    for (size_t queue = 0; queue < QUEUES; queue++) {
        while (front_of(model, queue)) {
            CHECK(take_one(model, model->takers, queue));
            CHECK_OK(warren_channel_settle_up_to(model->takers->channel, 0, WARREN_ACK));
            apply(model, model->takers, model->takers->last_tag, WARREN_ACK);
        }
    }
    CHECK_EQUAL(site_count(site, NULL), 0);
    CHECK(model->most_taken_bytes > site->bound / 2);
    for (size_t at = 0; at < TAKERS; at++) {
        taker_close(model, &model->takers[at]);
    }
    free(model);
}

int main(int argc, char **argv)
{
    static const struct fairness_case cases[] = {
        CASE(random_settling_matches_a_model, IN_C, STORED, 128 * KIB),
        CASE(random_settling_matches_a_model, IN_C, STORED, 512 * KIB),
    };
    return run_cases(cases, COUNT_OF(cases), argc > 1 ? argv[1] : NULL);
}
