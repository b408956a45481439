/*
 * Ordinary clients of every habit share one broker, each on a thread of its own. The seed picks
 * their habits. All must finish, with every message read once, while a bystander goes round.
 *
 * With storage, the disk is copied partway as a crash would leave it. Whatever was confirmed by
 * then, and had not been read, must be in the copy.
 */
#include <pthread.h>

#include "cases.h"

enum shape {
    PLAIN,
    HOARDED,    /* Its reader takes all that it can get, and acks once the bystander has moved. */
    TRANSACTED, /* Its writer commits batches. */
    WORKED,     /* Workers turn each job into a result, which is what is read. */
    ALSO_WORKED,
    FANNED_OUT,
    EXPIRING, /* What is read are the dead letters. */
    SHAPE_COUNT
};

enum {
    WORKERS_MAX = 3,
    LANES_MAX = 48,
    ACTORS_MAX = SHAPE_COUNT * (2 + WORKERS_MAX)
};

/* Messages from one writer to one reader, who gets each from every lane, which is a queue. */
struct flow {
    enum shape shape;
    struct name entrance; /* The queue that is written to, unless it is fanned out. */
    struct name lane_prefix;
    unsigned lanes;
    uint32_t count;
    size_t size;
    bool persistent;
    bool auto_ack;

    atomic_uint confirmed;
    atomic_uint worked;
    atomic_bool *read; /* By lane and then number. Set before the acknowledgement is sent. */
    bool *owed;        /* Likewise: what the crashed disk must have. */
};

struct actor {
    pthread_t thread;
    void *(*act)(void *actor);
    struct mix *mix;
    struct flow *flow;
    struct client *client;
    struct generator generator;
    bool slow;
    bool waits_for_confirms;
    bool commits;
    uint32_t batch; /* How many it publishes to a confirm, or takes to an acknowledgement. */

    uint32_t unsettled;
    uint64_t last_tag;
};

struct mix {
    struct site *site;
    enum way way;
    struct generator generator;
    struct flow flows[SHAPE_COUNT];
    struct actor actors[ACTORS_MAX];
    size_t actor_count;
    atomic_size_t finished;
    atomic_uint rounds; /* The bystander's. */
};

#define PICK(mix, ...)                                                                             \
    ((const size_t[]){                                                                             \
        __VA_ARGS__}[generator_below(&(mix)->generator, COUNT_OF(((size_t[]){__VA_ARGS__})))])

static bool is_worked(const struct flow *flow)
{
    return flow->shape == WORKED || flow->shape == ALSO_WORKED;
}

static struct name lane_of(const struct flow *flow, unsigned lane)
{
    return numbered(flow->lane_prefix.text, lane);
}

static warren_message address_of(const struct flow *flow, const char *queue)
{
    warren_message address = flow->shape == FANNED_OUT ? THROUGH("amq.fanout") : TO(queue);
    address.encoded_properties = flow->persistent ? PERSISTENT : NO_PROPERTIES;
    return address;
}

/* ---- The actors ---------------------------------------------------------------------------- */

/* A slow actor naps about a hundred times in all. */
static void dawdle(struct actor *actor)
{
    size_t total = (size_t)actor->flow->count * actor->flow->lanes;
    if (actor->slow && generator_below(&actor->generator, total) < 100) {
        nap();
    }
}

static void *write_flow(void *context)
{
    struct actor *writer = context;
    struct flow *flow = writer->flow;
    for (uint32_t number = 0; number < flow->count;) {
        client_publish(writer->client, address_of(flow, flow->entrance.text), number++, flow->size);
        dawdle(writer);
        if (number % writer->batch == 0 || number == flow->count) {
            (writer->commits ? client_commit : client_sync)(writer->client);
            flow->confirmed = number;
        }
    }
    writer->mix->finished++;
    return NULL;
}

static void acknowledge_all(struct actor *actor)
{
    if (actor->unsettled == 0) {
        return;
    }
    if (actor->flow->shape == HOARDED) {
        unsigned rounds = actor->mix->rounds;
        for (unsigned naps = 0; actor->mix->rounds < rounds + 2;) {
            keep_waiting(&naps, "the bystander to go round beside a hoard");
        }
    }
    if (actor->waits_for_confirms) {
        client_sync(actor->client);
    }
    (actor->unsettled == 1 ? client_settle : client_settle_up_to)(actor->client, actor->last_tag,
                                                                  WARREN_ACK);
    if (actor->commits) {
        client_commit(actor->client);
    }
    actor->unsettled = 0;
}

static void acknowledge_in_time(struct actor *actor, uint64_t tag)
{
    actor->last_tag = tag;
    if (!actor->client->auto_ack && ++actor->unsettled == actor->batch) {
        acknowledge_all(actor);
    }
    dawdle(actor);
}

static void *finish_consuming(struct actor *actor)
{
    acknowledge_all(actor);
    client_sync(actor->client);
    actor->mix->finished++;
    return NULL;
}

/* The flow's reader gives up if the workers are stuck. */
static void *work_on_flow(void *context)
{
    struct actor *worker = context;
    struct flow *flow = worker->flow;
    struct name results = lane_of(flow, 0);
    for (struct received job; flow->worked < flow->count;) {
        if (!client_poll(worker->client, &job)) {
            acknowledge_all(worker);
            continue;
        }
        size_t size = 8 + generator_below(&worker->generator, job.size - 8);
        client_publish(worker->client, address_of(flow, results.text), job.number, size);
        flow->worked++;
        acknowledge_in_time(worker, job.tag);
    }
    return finish_consuming(worker);
}

static void *read_flow(void *context)
{
    struct actor *reader = context;
    struct flow *flow = reader->flow;
    uint32_t next[LANES_MAX] = {0};
    for (uint32_t left = flow->count * flow->lanes, naps = 0; left > 0;) {
        struct received got;
        if (!client_poll(reader->client, &got)) {
            acknowledge_all(reader);
            if (++naps == PATIENCE_MS) {
                give_up("%s: of %u messages of %zu bytes, %u are confirmed, %u worked on and %u "
                        "left to read",
                        flow->entrance.text, flow->count, flow->size, flow->confirmed, flow->worked,
                        left);
            }
            continue;
        }
        naps = 0;
        CHECK(got.number < flow->count);
        if (!got.redelivered && !is_worked(flow)) {
            CHECK_EQUAL(got.number, next[got.source]++);
        }
        if (!got.redelivered && !flow->auto_ack && generator_below(&reader->generator, 200) == 0) {
            client_settle(reader->client, got.tag, WARREN_REQUEUE);
            continue;
        }
        CHECK(!atomic_exchange(&flow->read[got.source * flow->count + got.number], true));
        left--;
        acknowledge_in_time(reader, got.tag);
    }
    return finish_consuming(reader);
}

/* ---- Casting ------------------------------------------------------------------------------- */

/* Most reach the broker as the case says, and the rest by the other door. */
static enum way pick_way(struct mix *mix, bool several_sources)
{
    if ((mix->way == AMQP_CONSUME) != (PICK(mix, 0, 0, 0, 1) == 1)) {
        return several_sources ? AMQP_CONSUME
                               : (enum way)PICK(mix, AMQP_CONSUME, AMQP_CONSUME, AMQP_GET);
    }
    return several_sources ? C_CALLBACK
                           : (enum way)PICK(mix, C_NEXT, C_PUSH, C_BATCH, C_CALLBACK, C_GET);
}

static struct actor *cast(struct mix *mix, struct flow *flow, void *(*act)(void *actor))
{
    struct actor *actor = &mix->actors[mix->actor_count++];
    *actor = (struct actor){.act = act, .mix = mix, .flow = flow};
    actor->generator.state = generator_next(&mix->generator);
    actor->slow = PICK(mix, false, false, true);
    actor->batch = (uint32_t)PICK(mix, 1, 7, 100);
    enum way way = pick_way(mix, flow->lanes > 1);
    if (flow->shape == HOARDED && !mix->site->stored) {
        /* A get cannot wait for room, so one that hoards past its share is rightly refused. */
        way = way == C_GET ? C_NEXT : way == AMQP_GET ? AMQP_CONSUME : way;
    }
    actor->client = client_open(mix->site, way);
    return actor;
}

/* So that open transactions together stay well within the half of the bound that they may have. */
static void choose_confirms_or_commits(struct actor *actor, bool commits)
{
    actor->commits = commits;
    if (commits) {
        size_t most = actor->mix->site->bound / 32 / (actor->flow->size + 200);
        actor->batch = (uint32_t)MAX_OF(1, MIN_OF(actor->batch, most));
    }
    (commits ? client_select : client_use_confirms)(actor->client);
}

static void cast_writer(struct mix *mix, struct flow *flow)
{
    struct actor *writer = cast(mix, flow, write_flow);
    writer->batch = flow->shape == EXPIRING ? 1000 : writer->batch;
    writer->client->trickles = writer->slow;
    choose_confirms_or_commits(writer, flow->shape == TRANSACTED);
}

static uint16_t pick_prefetch(struct mix *mix, const struct actor *actor)
{
    return (uint16_t)(actor->batch * PICK(mix, 0, 0, 1, 10));
}

static void cast_worker(struct mix *mix, struct flow *flow)
{
    struct actor *worker = cast(mix, flow, work_on_flow);
    if (PICK(mix, true, true, false)) {
        choose_confirms_or_commits(worker, PICK(mix, false, true));
        worker->waits_for_confirms = !worker->commits;
    }
    client_consume(worker->client, flow->entrance.text, pick_prefetch(mix, worker), false);
    client_sync(worker->client);
}

static void cast_reader(struct mix *mix, struct flow *flow)
{
    struct actor *reader = cast(mix, flow, read_flow);
    uint16_t prefetch = flow->shape == HOARDED ? 0 : pick_prefetch(mix, reader);
    reader->batch = flow->shape == HOARDED ? UINT32_MAX : reader->batch;
    for (unsigned lane = 0; lane < flow->lanes; lane++) {
        client_consume(reader->client, lane_of(flow, lane).text, prefetch, flow->auto_ack);
    }
    client_sync(reader->client);
}

static void plan_flow(struct mix *mix, enum shape shape)
{
    static const char *const names[SHAPE_COUNT] = {
        "plain", "hoarded", "transacted", "worked", "also-worked", "fanned-out", "expiring"};
    size_t bound = mix->site->bound;
    struct flow *flow = &mix->flows[shape];
    flow->shape = shape;
    flow->lanes = shape == FANNED_OUT ? (unsigned)PICK(mix, 8, 20, LANES_MAX) : 1;
    flow->size = shape == EXPIRING     ? PICK(mix, 16, 200)
                 : shape == FANNED_OUT ? PICK(mix, 16, 1000, bound / 256)
                 : shape == HOARDED    ? PICK(mix, bound / 1000, bound / 64)
                                       : PICK(mix, 16, 300, 5000, bound / 128, bound / 32);
    size_t most = shape == EXPIRING ? 8000 : shape == FANNED_OUT ? 12000 / flow->lanes : 1500;
    flow->count = (uint32_t)MIN_OF(most, 3 * bound / 2 / flow->size);
    flow->persistent = PICK(mix, true, true, true, false);
    flow->auto_ack = shape != HOARDED && PICK(mix, false, false, false, true);
    flow->read = must_allocate((size_t)flow->count * flow->lanes, sizeof *flow->read);
    flow->owed = must_allocate((size_t)flow->count * flow->lanes, sizeof *flow->owed);

    memcpy(flow->lane_prefix.text, names[shape], strlen(names[shape]));
    for (unsigned lane = 0; lane < flow->lanes; lane++) {
        site_declare(mix->site, shape == FANNED_OUT ? "amq.fanout" : NULL,
                     (warren_queue_options){.name = lane_of(flow, lane).text});
    }
    struct name first_lane = lane_of(flow, 0);
    flow->entrance = is_worked(flow) || shape == EXPIRING ? flow->lane_prefix : first_lane;
    if (shape == EXPIRING) {
        DECLARE(mix->site, .name = flow->entrance.text, .message_ttl_ms = 50,
                DEAD_LETTERS_TO(first_lane.text));
    } else if (is_worked(flow)) {
        DECLARE(mix->site, .name = flow->entrance.text);
        for (size_t workers = PICK(mix, 1, 2, WORKERS_MAX); workers > 0; workers--) {
            cast_worker(mix, flow);
        }
    }
    cast_writer(mix, flow);
    cast_reader(mix, flow);
}

/* ---- The crash ----------------------------------------------------------------------------- */

static unsigned percent_confirmed(const struct mix *mix)
{
    unsigned sum = 0;
    for (size_t i = 0; i < SHAPE_COUNT; i++) {
        sum += 100 * mix->flows[i].confirmed / mix->flows[i].count;
    }
    return sum / SHAPE_COUNT;
}

/* Confirms are noted before the copy and reads after it, so that nothing is owed wrongly. */
static struct disk *crash(struct mix *mix)
{
    uint32_t confirmed[SHAPE_COUNT];
    for (size_t i = 0; i < SHAPE_COUNT; i++) {
        confirmed[i] = mix->flows[i].confirmed;
    }
    struct disk *image = PICK(mix, true, false)
                             ? disk_after_kill(mix->site->disk)
                             : disk_after_power_loss(mix->site->disk, &mix->generator);
    for (size_t i = 0; i < SHAPE_COUNT; i++) {
        struct flow *flow = &mix->flows[i];
        for (uint32_t at = 0; at < flow->count * flow->lanes; at++) {
            flow->owed[at] = flow->persistent && !flow->auto_ack &&
                             at % flow->count < confirmed[i] && !flow->read[at];
        }
    }
    return image;
}

/* A job may be there in place of its result. */
static void expect_what_is_owed(struct site *site, struct flow *flow)
{
    struct client *reader = client_open(site, C_CALLBACK);
    for (unsigned lane = 0; lane < flow->lanes; lane++) {
        client_consume(reader, lane_of(flow, lane).text, 0, true);
    }
    if (is_worked(flow)) {
        client_consume(reader, flow->entrance.text, 0, true);
    }
    for (uint32_t at = 0, naps = 0; at < flow->count * flow->lanes;) {
        struct received got;
        if (!flow->owed[at]) {
            at++;
        } else if (client_poll(reader, &got)) {
            CHECK(got.number < flow->count);
            flow->owed[got.source % flow->lanes * flow->count + got.number] = false;
        } else if (++naps == PATIENCE_MS) {
            give_up("the crash lost message %u of %s", at % flow->count,
                    lane_of(flow, at / flow->count).text);
        }
    }
    client_close(reader);
}

/* ---- The run ------------------------------------------------------------------------------- */

/* Returns the crashed disk, if there is storage. */
static struct disk *stand_by_until_all_finish(struct mix *mix, struct client *bystander)
{
    struct disk *image = NULL;
    size_t crash_percent = PICK(mix, 20, 40, 60, 80, 100);
    for (bool over = false; !over; nap()) {
        over = mix->finished == mix->actor_count;
        bystander_go_round(bystander, 1, 200);
        mix->rounds++;
        if (mix->site->stored && !image && percent_confirmed(mix) >= crash_percent) {
            image = crash(mix);
        }
    }
    return image;
}

static void mixed(struct site *site, enum way way)
{
    struct mix *mix = must_allocate(1, sizeof *mix);
    mix->site = site;
    mix->way = way;
    mix->generator = generator_seeded(site->bound + 2 * (size_t)way + site->stored);
    for (enum shape shape = 0; shape < SHAPE_COUNT; shape++) {
        plan_flow(mix, shape);
    }
    struct client *bystander =
        bystander_open(site, way, PICK(mix, true, false) ? "/" : OTHER_VHOST);
    site_start(site);
    for (struct actor *actor = mix->actors; actor < mix->actors + mix->actor_count; actor++) {
        CHECK(pthread_create(&actor->thread, NULL, actor->act, actor) == 0);
    }
    struct disk *image = stand_by_until_all_finish(mix, bystander);
    for (size_t i = 0; i < mix->actor_count; i++) {
        pthread_join(mix->actors[i].thread, NULL);
    }
    site_await_count(site, NULL, 0);

    if (image) {
        site_reopen(site, image);
    }
    for (struct flow *flow = mix->flows; flow < mix->flows + SHAPE_COUNT; flow++) {
        if (image) {
            expect_what_is_owed(site, flow);
        }
        free(flow->read);
        free(flow->owed);
    }
    free(mix);
}

int main(int argc, char **argv)
{
    static const struct fairness_case cases[] = {
        CASE(mixed, BOTH, EITHER, MIB),
        CASE(mixed, BOTH, EITHER, 3 * MIB),
        CASE(mixed, BOTH, EITHER, 8 * MIB),
    };
    return run_cases(cases, COUNT_OF(cases), argc > 1 ? argv[1] : NULL);
}
