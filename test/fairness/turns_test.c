/*
 * Work that grows with a backlog comes in turns, between which other clients are served. The test's
 * own thread gives every turn, so it can count what each one did. Time passes only when the broker
 * looks at the clock, so the counts do not depend on the machine.
 */
#include "cases.h"

enum {
    BACKLOG = 1 << 17,
    TURN_MAX = BACKLOG / 8,
    TICK_NS = 200000
};

/* How far some work has got, and the most that one turn added. */
struct gauge {
    struct site *site;
    uint64_t (*read)(struct site *site);
    uint64_t done;
    uint64_t largest_turn;
};

static void note_turn(void *context)
{
    struct gauge *gauge = context;
    uint64_t done = gauge->read(gauge->site);
    CHECK(done >= gauge->done);
    gauge->largest_turn = MAX_OF(gauge->largest_turn, done - gauge->done);
    gauge->done = done;
}

static void watch(struct gauge *gauge)
{
    gauge->site->after_step = note_turn;
    gauge->site->context = gauge;
    gauge->site->tick_ns = TICK_NS;
}

static void expect_short_turns(const struct gauge *gauge, uint64_t most)
{
    gauge->site->after_step = NULL;
    if (gauge->largest_turn > most) {
        give_up("one turn dealt with %u messages, and %u is the most",
                (unsigned)gauge->largest_turn, (unsigned)most);
    }
}

/* The message is transient, so that no turns go by while the disk works. */
static void go_round(struct client *bystander)
{
    client_publish(bystander, (warren_message){.routing_key = "bystander"}, 0, 100);
    client_settle(bystander, client_expect(bystander, 0, false), WARREN_ACK);
}

/* For work on the whole backlog that has been asked for, and has had no turn yet. */
static void expect_work_in_turns(struct client *bystander, uint64_t (*read)(struct site *site))
{
    struct gauge gauge = {.site = bystander->site, .read = read};
    watch(&gauge);
    unsigned rounds_meanwhile = 0;
    for (unsigned naps = 0; gauge.done < BACKLOG;) {
        uint64_t before = gauge.done;
        go_round(bystander);
        rounds_meanwhile += gauge.done > 0 && gauge.done < BACKLOG;
        if (gauge.done == before) {
            keep_waiting(&naps, "the work to go on");
        }
    }
    expect_short_turns(&gauge, TURN_MAX);
    CHECK(rounds_meanwhile > 0);
}

/* ---- Settling ------------------------------------------------------------------------------ */

static uint64_t count_settled(struct site *site)
{
    return BACKLOG - unacknowledged_in(site->host, "q");
}

static uint64_t count_dead(struct site *site)
{
    return site_count(site, "dead");
}

static struct client *hoard_backlog(struct site *site, enum way way)
{
    DECLARE(site, .name = "dead");
    DECLARE(site, .name = "q", DEAD_LETTERS_TO("dead"));
    CHECK_EQUAL(site_fill(site, TO("q"), BACKLOG, 16), BACKLOG);
    struct client *hoarder = client_open(site, way);
    client_consume(hoarder, "q", 0, false);
    for (uint32_t number = 0; number < BACKLOG; number++) {
        client_expect(hoarder, number, false);
    }
    return hoarder;
}

static void settle_backlog(struct site *site, enum way way, warren_outcome outcome)
{
    struct client *bystander = bystander_open(site, way, OTHER_VHOST);
    struct client *hoarder = hoard_backlog(site, way);
    client_settle_up_to(hoarder, BACKLOG, outcome);
    CHECK(client_send(hoarder));
    expect_work_in_turns(bystander, outcome == WARREN_REJECT ? count_dead : count_settled);
}

static void one_nack_is_done_in_turns(struct site *site, enum way way)
{
    settle_backlog(site, way, WARREN_REJECT);
}

static void one_ack_is_done_in_turns(struct site *site, enum way way)
{
    settle_backlog(site, way, WARREN_ACK);
}

static uint64_t count_queued(struct site *site)
{
    return site_count(site, "q");
}

static void a_commit_is_done_in_turns(struct site *site, enum way way)
{
    DECLARE(site, .name = "q");
    struct client *publisher = client_open(site, way);
    client_select(publisher);
    for (uint32_t number = 0; number < BACKLOG; number++) {
        client_publish(publisher, (warren_message){.routing_key = "q"}, number, 16);
    }
    struct gauge gauge = {.site = site, .read = count_queued};
    watch(&gauge);
    client_commit(publisher);
    expect_short_turns(&gauge, TURN_MAX);
    CHECK_EQUAL(count_queued(site), BACKLOG);
}

/* No lock outlasts a turn, so the journal's too is held for a bounded time. */
static void closing_requeues_in_turns(struct site *site, enum way way)
{
    struct client *bystander = bystander_open(site, way, OTHER_VHOST);
    client_close(hoard_backlog(site, way));
    expect_work_in_turns(bystander, count_settled);
    CHECK_EQUAL(site_count(site, "q"), BACKLOG);
}

static void closing_after_one_nack_is_done_in_turns(struct site *site, enum way way)
{
    struct client *bystander = bystander_open(site, way, OTHER_VHOST);
    struct client *hoarder = hoard_backlog(site, way);
    client_settle_up_to(hoarder, BACKLOG / 2, WARREN_REJECT);
    CHECK(client_send(hoarder));
    client_close(hoarder);
    expect_work_in_turns(bystander, count_settled);
    CHECK_EQUAL(site_count(site, "q"), BACKLOG / 2);
    CHECK_EQUAL(site_count(site, "dead"), BACKLOG / 2);
}

static void mass_expiry_is_done_in_turns(struct site *site, enum way way)
{
    struct client *bystander = bystander_open(site, way, OTHER_VHOST);
    DECLARE(site, .name = "dead");
    DECLARE(site, .name = "q", .message_ttl_ms = 1000, DEAD_LETTERS_TO("dead"));
    CHECK_EQUAL(site_fill(site, TO("q"), BACKLOG, 16), BACKLOG);
    fake_clock_advance(&site->clock, 2000);
    expect_work_in_turns(bystander, count_dead);
}

/* ---- Publishing ---------------------------------------------------------------------------- */

static uint64_t count_fanned_out(struct site *site)
{
    return site_count(site, "all");
}

/* A few bytes of input cause much work here, so a turn that is measured in bytes is far too long.
 */
static void publishers_to_a_wide_fanout_let_others_log_in(struct site *site, enum way way)
{
    enum {
        PUBLISHERS = 30,
        QUEUES = 500,
        BURST = 400,
        ENQUEUES_MAX = 500000
    };
    site_declare(site, "amq.fanout", (warren_queue_options){.name = "all"});
    for (size_t i = 1; i < QUEUES; i++) {
        warren_queue_options options = {.name = numbered("q", i).text, .max_length = 1};
        site_declare(site, "amq.fanout", options);
    }
    struct client *publishers[PUBLISHERS];
    for (size_t i = 0; i < PUBLISHERS; i++) {
        publishers[i] = client_open(site, way);
    }
    for (size_t i = 0; i < PUBLISHERS; i++) {
        for (uint32_t number = 0; number < BURST; number++) {
            client_publish(publishers[i], (warren_message){.exchange = "amq.fanout"}, number, 8);
        }
        client_send(publishers[i]);
    }

    struct gauge gauge = {.site = site, .read = count_fanned_out};
    watch(&gauge);
    client_sync(client_open_in(site, way, OTHER_VHOST));
    CHECK(gauge.done > 0);
    expect_short_turns(&gauge, ENQUEUES_MAX / QUEUES);
}

#define STEPPED 256 * MIB, .frozen = true, .stepped = true

int main(int argc, char **argv)
{
    static const struct fairness_case cases[] = {
        CASE(one_nack_is_done_in_turns, OVER_AMQP, EITHER, STEPPED),
        CASE(one_ack_is_done_in_turns, OVER_AMQP, EITHER, STEPPED),
        CASE(a_commit_is_done_in_turns, OVER_AMQP, EITHER, STEPPED),
        CASE(closing_requeues_in_turns, OVER_AMQP, EITHER, STEPPED),
        CASE(closing_after_one_nack_is_done_in_turns, OVER_AMQP, EITHER, STEPPED),
        CASE(mass_expiry_is_done_in_turns, OVER_AMQP, EITHER, STEPPED),
        CASE(publishers_to_a_wide_fanout_let_others_log_in, OVER_AMQP, IN_MEMORY, STEPPED),
    };
    return run_cases(cases, COUNT_OF(cases), argc > 1 ? argv[1] : NULL);
}
