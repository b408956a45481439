/* Windows of many ids: exact at their edges, small, and given back when their time is over. */
#include "base/siphash.h"
#include "scene.h"

enum {
    MANY = 5000,
    LONG_ID_BYTES = 200
};

/* Whether the queue took the message. */
static bool passes(unsigned number)
{
    unsigned id[LONG_ID_BYTES / sizeof(unsigned)] = {0};
    id[COUNT(id) - 1] = number;
    PUT_WITH("q", "a", .message_id = {id, sizeof id});
    return *drain("q");
}

static void the_digest_is_siphash(void **state)
{
    (void)state;
    struct bits128 key = {UINT64_C(0x0706050403020100), UINT64_C(0x0f0e0d0c0b0a0908)};
    struct bits128 digest = warren__siphash(key, warren_text("0123456789abcdefghi"));
    assert_true(digest.low == UINT64_C(0x5341c1a58c3ad9d0));
    assert_true(digest.high == UINT64_C(0xce80dd1f7423a1d9));
}

static void a_full_window_has_exactly_the_newest_ids(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = DAY_MS, .deduplication_size = MANY);
    for (unsigned number = 0; number < 3 * MANY; number++) {
        assert_true(passes(number));
    }
    for (unsigned number = 2 * MANY; number < 3 * MANY; number++) {
        assert_false(passes(number));
    }
    assert_true(passes(2 * MANY - 1));
}

static void an_id_is_over_even_while_many_older_ones_wait_to_be_forgotten(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 100);
    for (unsigned number = 0; number < MANY; number++) {
        assert_true(passes(number));
    }
    advance(101);
    for (unsigned number = MANY; number--;) {
        assert_true(passes(number));
        assert_false(passes(number));
    }
}

static void long_ids_are_counted_small_and_given_back(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 100);
    for (unsigned number = 0; number < 10 * MANY; number++) {
        assert_true(passes(number));
    }
    RECHANNEL(0);
    assert_in_range(memory_in_use(), 10 * MANY * 32, 10 * MANY * 50);
    advance(2000);
    assert_in_range(memory_in_use(), 0, 4096);
}

static void windows_that_outgrow_the_bound_stop_only_their_own_publishers(void **state)
{
    (void)state;
    REOPEN(.memory_limit_bytes = 1 << 20);
    RECHANNEL(.publish_timeout_ms = (int64_t)WARREN_ZERO);
    char name[] = "a";
    for (; name[0] < 'a' + 12; name[0]++) {
        QUEUE(.name = name, .deduplication_ms = DAY_MS);
        warren_status status = WARREN_OK;
        for (unsigned id = 0; status == WARREN_OK; id++) {
            assert_in_range(id, 0, 99999);
            status = TRY_PUBLISH(.routing_key = name, .body = warren_text("a"),
                                 PROPERTIES(.message_id = {&id, sizeof id}));
            assert_drains(name, status == WARREN_OK ? "a" : "");
        }
        assert_status(status, WARREN_ERR_FULL);
    }
    assert_in_range(memory_in_use(), 0, 5 * (1 << 20) / 4);
    QUEUE(.name = "bystander");
    for (int count = 0; count < MANY; count++) {
        put("bystander", "a");
        assert_drains("bystander", "a");
    }
    advance(2 * DAY_MS);
    PUT_WITH("a", "a", .message_id = warren_text("new"));
}

static void the_log_says_when_the_size_cuts_the_window_short(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 100, .deduplication_size = 2);
    assert_true(passes(1) && passes(2));
    fake_clock_advance(&scene_clock, 200);
    assert_true(passes(3) && passes(4));
    assert_false(log_catcher_saw(&scene_log, "x-deduplication-size"));
    assert_true(passes(5));
    assert_true(log_catcher_saw(&scene_log, "x-deduplication-size"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_digest_is_siphash),
        broker_test(a_full_window_has_exactly_the_newest_ids),
        broker_test(an_id_is_over_even_while_many_older_ones_wait_to_be_forgotten),
        broker_test(long_ids_are_counted_small_and_given_back),
        broker_test(the_log_says_when_the_size_cuts_the_window_short),
        broker_test(windows_that_outgrow_the_bound_stop_only_their_own_publishers),
    };
    return cmocka_run_group_tests_name("deduplication", tests, NULL, NULL);
}
