/* Election, fencing, and storage when etcd misbehaves. */
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "nodes.h"

enum {
    LARGE_BYTES = 1700 * 1024 /* More than etcd takes in one request. */
};

struct fixture {
    struct mock *mock;
    struct test_node a;
    struct test_node b;
    warren_etcd_options options; /* For a. */
};

static int set_up(void **state)
{
    struct fixture *fixture = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    fixture->mock = mock_start();
    fixture->options = test_node_options(&fixture->a, fixture->mock, "a");
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    test_node_close(&fixture->a);
    test_node_close(&fixture->b);
    mock_stop(fixture->mock);
    free(fixture);
    return 0;
}

static const warren_storage *activate_a(struct fixture *fixture)
{
    test_node_activate(&fixture->a, &fixture->options);
    return &fixture->a.storage;
}

static const warren_storage *hand_over_to_b(struct fixture *fixture)
{
    warren_etcd_close(fixture->a.etcd);
    fixture->a.etcd = NULL;
    warren_etcd_options options = test_node_options(&fixture->b, fixture->mock, "b");
    test_node_activate(&fixture->b, &options);
    return &fixture->b.storage;
}

static warren_status store(const warren_storage *storage, const char *name, warren_bytes bytes)
{
    warren_status status = storage->append(storage->context, name, &bytes, 1);
    return status == WARREN_OK ? storage->sync(storage->context, name) : status;
}

static warren_status store_new(const warren_storage *storage, const char *name, warren_bytes bytes)
{
    warren_status status = storage->create(storage->context, name, 0);
    return status == WARREN_OK ? store(storage, name, bytes) : status;
}

static void assert_holds(const warren_storage *storage, const char *name, const char *expected)
{
    char text[64];
    size_t size;
    assert_ok(storage->read(storage->context, name, 0, text, sizeof text, &size));
    assert_text(((warren_bytes){text, size}), expected);
}

static void count_object(void *count, const char *name, uint64_t size)
{
    (void)name;
    (void)size;
    ++*(size_t *)count;
}

static size_t count_objects(const warren_storage *storage)
{
    size_t count = 0;
    assert_ok(storage->list(storage->context, count_object, &count));
    return count;
}

static void a_standby_takes_over_when_the_active_node_closes(void **state)
{
    struct fixture *fixture = *state;
    const warren_storage *storage = activate_a(fixture);
    assert_true(storage->replicated);
    assert_ok(store_new(storage, "x", warren_text("kept")));
    warren_etcd_options options = test_node_options(&fixture->b, fixture->mock, "b");
    options.lease_s = 3;
    assert_ok(warren_etcd_open(&options, &fixture->b.etcd));
    assert_soon(log_catcher_saw(&fixture->b.log, "node 'a' is active"));
    assert_int_equal(fixture->b.activations, 0);

    warren_etcd_close(fixture->a.etcd);
    fixture->a.etcd = NULL;
    assert_int_equal(fixture->a.standbys, 1);
    assert_soon(fixture->b.activations == 1);
    assert_holds(&fixture->b.storage, "x", "kept");
    assert_status(store(storage, "x", warren_text("late")), WARREN_ERR_STORAGE);
}

static void one_voting_member_is_not_called_replicated(void **state)
{
    struct fixture *fixture = *state;
    mock_demote_second_member(fixture->mock);
    assert_false(activate_a(fixture)->replicated);
    assert_true(log_catcher_saw(&fixture->a.log, "nothing is replicated"));
}

static void a_node_that_missed_the_end_of_its_lease_cannot_write(void **state)
{
    struct fixture *fixture = *state;
    fixture->options.lease_s = 1000; /* So that only the fence can tell it. */
    const warren_storage *storage = activate_a(fixture);
    assert_ok(store_new(storage, "x", warren_text("old")));
    mock_expire_lease(fixture->mock);
    warren_etcd_options options = test_node_options(&fixture->b, fixture->mock, "b");
    test_node_activate(&fixture->b, &options);

    assert_status(store(storage, "x", warren_text("new")), WARREN_ERR_STORAGE);
    assert_status(storage->remove(storage->context, "x"), WARREN_ERR_STORAGE);
    assert_soon(fixture->a.standbys == 1);
    assert_contains(fixture->a.reason.text, "lease was lost");
    assert_int_equal(mock_count_keys(fixture->mock, "warren/c/data/x/"), 1);
}

static void an_idle_node_learns_that_its_lease_ended_and_stands_again(void **state)
{
    struct fixture *fixture = *state;
    fixture->options.lease_s = 1;
    activate_a(fixture);
    mock_expire_lease(fixture->mock);
    assert_soon(fixture->a.standbys == 1);
    assert_contains(fixture->a.reason.text, "lease");
    assert_soon(fixture->a.activations >= 2);
    assert_soon(log_catcher_saw(&fixture->a.log, "the host could not start"));
}

static void a_node_that_cannot_renew_stands_down(void **state)
{
    struct fixture *fixture = *state;
    fixture->options.lease_s = 1;
    activate_a(fixture);
    mock_set_fate(fixture->mock, "keepalive", MOCK_HOLD, UINT32_MAX);
    assert_soon(fixture->a.standbys == 1);
    assert_contains(fixture->a.reason.text, "renewed");
}

static void stalled_storage_gives_up_the_lease(void **state)
{
    struct fixture *fixture = *state;
    fixture->options.lease_s = 1;
    const warren_storage *storage = activate_a(fixture);
    mock_set_fate(fixture->mock, "txn", MOCK_HOLD, UINT32_MAX);
    assert_status(store_new(storage, "x", warren_text("stuck")), WARREN_ERR_STORAGE);
    assert_soon(fixture->a.standbys == 1);
    assert_soon(mock_count_keys(fixture->mock, "warren/c/owner") == 0);
}

static void lost_and_garbled_answers_are_survived(void **state)
{
    struct fixture *fixture = *state;
    mock_set_fate(fixture->mock, "txn", MOCK_LOSE_ANSWER, 1);
    const warren_storage *storage = activate_a(fixture);
    assert_int_equal(mock_count_calls(fixture->mock, "grant"), 1);
    mock_set_fate(fixture->mock, "txn", MOCK_LOSE_ANSWER, 1);
    assert_ok(store_new(storage, "x", warren_text("one ")));
    mock_set_fate(fixture->mock, "txn", MOCK_GARBLE, 1);
    assert_ok(store(storage, "x", warren_text("two ")));
    mock_stop_member(fixture->mock, 0);
    assert_ok(store(storage, "x", warren_text("three")));
    assert_holds(hand_over_to_b(fixture), "x", "one two three");
}

static void answers_that_a_proxy_relays_are_understood(void **state)
{
    struct fixture *fixture = *state;
    const warren_storage *storage = activate_a(fixture);
    size_t before = mock_count_calls(fixture->mock, "txn");
    mock_set_fate(fixture->mock, "txn", MOCK_RELAY, 1);
    assert_ok(store_new(storage, "x", warren_text("one")));
    assert_int_equal(mock_count_calls(fixture->mock, "txn"), before + 1);
}

static void a_write_that_surfaces_late_undoes_nothing(void **state)
{
    struct fixture *fixture = *state;
    fixture->options.lease_s = 3;
    const warren_storage *storage = activate_a(fixture);
    mock_set_fate(fixture->mock, "txn", MOCK_HOLD, 1);
    assert_ok(store_new(storage, "x", warren_text("one ")));
    assert_ok(store(storage, "x", warren_text("two")));
    mock_release_held(fixture->mock);
    assert_holds(hand_over_to_b(fixture), "x", "one two");
}

static void check_random_reads(const warren_storage *storage, const uint8_t *expected)
{
    struct generator generator = generator_seeded(7);
    uint8_t *got = malloc(LARGE_BYTES);
    assert_non_null(got);
    for (int i = 0; i < 20; i++) {
        size_t offset = i ? generator_below(&generator, LARGE_BYTES) : 0;
        size_t wanted = i ? generator_below(&generator, 100000) : LARGE_BYTES;
        size_t size;
        assert_ok(storage->read(storage->context, "x", offset, got, wanted, &size));
        assert_int_equal(size, MIN_OF(wanted, LARGE_BYTES - offset));
        assert_int_equal(memcmp(got, expected + offset, size), 0);
    }
    free(got);
}

static void a_large_append_is_split_and_reads_back(void **state)
{
    struct fixture *fixture = *state;
    const warren_storage *storage = activate_a(fixture);
    struct generator generator = generator_seeded(3);
    uint8_t *bytes = malloc(LARGE_BYTES);
    assert_non_null(bytes);
    generator_fill(&generator, bytes, LARGE_BYTES);
    assert_ok(store_new(storage, "x", (warren_bytes){bytes, 77}));
    assert_ok(
        storage->append(storage->context, "x", &(warren_bytes){bytes + 77, LARGE_BYTES - 77}, 1));
    check_random_reads(storage, bytes);
    assert_ok(storage->sync(storage->context, "x"));
    check_random_reads(hand_over_to_b(fixture), bytes);
    free(bytes);
}

static size_t count_writes_of_a_lasting_load(struct fixture *fixture, uint32_t snapshot_count)
{
    static const uint8_t ZEROS[LARGE_BYTES];
    fixture->options.capacity_bytes = sizeof ZEROS;
    fixture->options.snapshot_count = snapshot_count;
    const warren_storage *storage = activate_a(fixture);
    size_t before = mock_count_calls(fixture->mock, "txn");
    assert_ok(store_new(storage, "x", (warren_bytes){ZEROS, sizeof ZEROS}));
    return mock_count_calls(fixture->mock, "txn") - before;
}

/* One write of 512 KiB, and the rest in shares of about 10 KiB. */
static void a_lasting_load_is_written_in_parts_that_etcd_can_keep(void **state)
{
    assert_in_range(count_writes_of_a_lasting_load(*state, 0), 115, 125);
}

static void an_etcd_that_keeps_fewer_writes_gets_larger_ones(void **state)
{
    assert_in_range(count_writes_of_a_lasting_load(*state, 1000), 6, 10);
}

static void many_objects_are_listed_in_pages(void **state)
{
    struct fixture *fixture = *state;
    const warren_storage *storage = activate_a(fixture);
    for (int i = 0; i < 300; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "o-%d", i);
        assert_ok(store_new(storage, name, warren_text("")));
    }
    assert_ok(storage->remove(storage->context, "o-1"));
    assert_int_equal(count_objects(hand_over_to_b(fixture)), 299);
}

static void storage_is_full_at_its_capacity_and_removals_are_compacted(void **state)
{
    struct fixture *fixture = *state;
    fixture->options.capacity_bytes = 10;
    const warren_storage *storage = activate_a(fixture);
    size_t checks = mock_count_calls(fixture->mock, "compaction");
    assert_ok(store_new(storage, "x", warren_text("123456")));
    assert_status(store_new(storage, "y", warren_text("123456")), WARREN_ERR_FULL);
    assert_ok(storage->remove(storage->context, "x"));
    assert_ok(store_new(storage, "z", warren_text("123456")));
    assert_int_equal(mock_count_keys(fixture->mock, "warren/c/data/"), 1);
    assert_soon(mock_count_calls(fixture->mock, "compaction") > checks);
}

static void an_etcd_over_its_quota_serves_again_once_space_is_freed(void **state)
{
    static const uint8_t ZEROS[6000];
    const warren_bytes block = {ZEROS, sizeof ZEROS};
    struct fixture *fixture = *state;
    mock_set_quota(fixture->mock, 10000);
    const warren_storage *storage = activate_a(fixture);
    assert_ok(store_new(storage, "x", block));
    assert_status(store_new(storage, "y", block), WARREN_ERR_FULL);
    assert_ok(storage->remove(storage->context, "x"));
    assert_soon(storage->remove(storage->context, "y") == WARREN_OK &&
                store_new(storage, "y", block) == WARREN_OK);
    assert_int_equal(fixture->a.standbys, 0);
}

static void a_standby_clears_the_alarm_each_time_it_bars_the_lease(void **state)
{
    struct fixture *fixture = *state;
    warren_etcd_options options = test_node_options(&fixture->a, fixture->mock, "a");
    options.lease_s = 2;
    mock_raise_alarm(fixture->mock);
    test_node_activate(&fixture->a, &options);
    assert_int_equal(mock_count_calls(fixture->mock, "defragment"), 2);
    mock_raise_alarm(fixture->mock);
    mock_expire_lease(fixture->mock);
    assert_soon(fixture->a.activations > 1);
}

static void a_login_is_renewed_and_a_wrong_one_is_refused(void **state)
{
    struct fixture *fixture = *state;
    mock_require_login(fixture->mock);
    assert_status(warren_etcd_open(&fixture->options, &fixture->a.etcd), WARREN_ERR_ACCESS);
    assert_contains(fixture->a.error.text, "wants a user");
    fixture->options.user = "warren";
    fixture->options.password = "hunter2";
    assert_status(warren_etcd_open(&fixture->options, &fixture->a.etcd), WARREN_ERR_ACCESS);
    assert_contains(fixture->a.error.text, "invalid user ID or password");

    fixture->options.password = "p\"w";
    const warren_storage *storage = activate_a(fixture);
    assert_ok(store_new(storage, "x", warren_text("one")));
    mock_require_login(fixture->mock);
    assert_ok(store(storage, "x", warren_text("two")));
}

static void a_login_that_may_not_compact_is_refused(void **state)
{
    struct fixture *fixture = *state;
    mock_set_fate(fixture->mock, "compaction", MOCK_FORBID, UINT32_MAX);
    assert_status(warren_etcd_open(&fixture->options, &fixture->a.etcd), WARREN_ERR_ACCESS);
    assert_contains(fixture->a.error.text, "may not compact");
}

static void a_standby_that_may_no_longer_compact_does_not_take_over(void **state)
{
    struct fixture *fixture = *state;
    activate_a(fixture);
    warren_etcd_options options = test_node_options(&fixture->b, fixture->mock, "b");
    options.lease_s = 3;
    assert_ok(warren_etcd_open(&options, &fixture->b.etcd));
    mock_set_fate(fixture->mock, "compaction", MOCK_FORBID, UINT32_MAX);
    mock_expire_lease(fixture->mock);
    assert_soon(log_catcher_saw(&fixture->b.log, "may not compact"));
    assert_int_equal(fixture->b.activations, 0);
}

static void a_learner_is_passed_over(void **state)
{
    struct fixture *fixture = *state;
    mock_demote_second_member(fixture->mock);
    const warren_storage *storage = activate_a(fixture);
    mock_set_fate(fixture->mock, "txn", MOCK_LOSE_ANSWER, 1); /* The learner is next. */
    assert_ok(store_new(storage, "x", warren_text("one")));
}

static void a_gateway_that_is_off_is_refused_unless_another_is_on(void **state)
{
    struct fixture *fixture = *state;
    mock_set_fate(fixture->mock, "v3", MOCK_NOT_FOUND, UINT32_MAX);
    assert_status(warren_etcd_open(&fixture->options, &fixture->a.etcd), WARREN_ERR_UNSUPPORTED);
    assert_contains(fixture->a.error.text, "enable-grpc-gateway");
    mock_set_fate(fixture->mock, "v3", MOCK_NOT_FOUND, 1);
    activate_a(fixture);
}

static void bad_options_are_named(void **state)
{
    static const struct {
        const char *endpoints, *cluster, *node, *complaint;
    } CASES[] = {
        {" ,", "c", "a", "no etcd endpoint"},
        {"127.0.0.1:http", "c", "a", "port"},
        {"https://127.0.0.1:1", "c", "a", "TLS"},
        {"127.0.0.1:1", "c/d", "a", "a cluster needs a name"},
        {"127.0.0.1:1", "c", NULL, "a node needs a name"},
    };
    struct fixture *fixture = *state;
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        fixture->options.endpoints = CASES[i].endpoints;
        fixture->options.cluster = CASES[i].cluster;
        fixture->options.node = CASES[i].node;
        assert_status(warren_etcd_open(&fixture->options, &fixture->a.etcd), WARREN_ERR_INVALID);
        assert_contains(fixture->a.error.text, CASES[i].complaint);
    }
    assert_status(warren_etcd_open(&fixture->options, NULL), WARREN_ERR_INVALID);
}

/* Fails the nth allocation of a node's life, for each n. It must get on, and leak nothing. */
static void allocation_failures_are_survived(void **state)
{
    struct fixture *fixture = *state;
    struct counting_allocator allocator = {0};
    struct test_node *node = &fixture->b;
    size_t failures = 1;
    for (size_t nth = 1; failures > 0; nth++) {
        warren_etcd_options options = test_node_options(node, fixture->mock, "b");
        options.host.allocator = counting_allocator_hooks(&allocator);
        counting_allocator_fail(&allocator, nth, false);
        if (warren_etcd_open(&options, &node->etcd) == WARREN_OK) {
            assert_soon(node->activations > 0 || allocator.failures > 0);
        }
        if (node->activations > 0) {
            (void)node->storage.remove(node->storage.context, "x");
            if (store_new(&node->storage, "x", warren_text("data")) != WARREN_OK) {
                assert_int_equal(allocator.failures, 1);
            }
        }
        test_node_close(node);
        memset(node, 0, sizeof *node);
        mock_expire_lease(fixture->mock);
        failures = allocator.failures;
        assert_int_equal(allocator.live_blocks, 0);
    }
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_standby_takes_over_when_the_active_node_closes),
        TEST(one_voting_member_is_not_called_replicated),
        TEST(a_node_that_missed_the_end_of_its_lease_cannot_write),
        TEST(an_idle_node_learns_that_its_lease_ended_and_stands_again),
        TEST(a_node_that_cannot_renew_stands_down),
        TEST(stalled_storage_gives_up_the_lease),
        TEST(lost_and_garbled_answers_are_survived),
        TEST(answers_that_a_proxy_relays_are_understood),
        TEST(a_write_that_surfaces_late_undoes_nothing),
        TEST(a_large_append_is_split_and_reads_back),
        TEST(a_lasting_load_is_written_in_parts_that_etcd_can_keep),
        TEST(an_etcd_that_keeps_fewer_writes_gets_larger_ones),
        TEST(many_objects_are_listed_in_pages),
        TEST(storage_is_full_at_its_capacity_and_removals_are_compacted),
        TEST(an_etcd_over_its_quota_serves_again_once_space_is_freed),
        TEST(a_standby_clears_the_alarm_each_time_it_bars_the_lease),
        TEST(a_login_is_renewed_and_a_wrong_one_is_refused),
        TEST(a_login_that_may_not_compact_is_refused),
        TEST(a_standby_that_may_no_longer_compact_does_not_take_over),
        TEST(a_learner_is_passed_over),
        TEST(a_gateway_that_is_off_is_refused_unless_another_is_on),
        TEST(bad_options_are_named),
        TEST(allocation_failures_are_survived),
    };
    return cmocka_run_group_tests_name("etcd node", tests, NULL, NULL);
}
