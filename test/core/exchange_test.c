/* Exchanges, bindings, and where a message goes. */
#include <stdio.h>

#include "scene.h"

static void bound(const char *queue, const char *exchange, const char *key)
{
    QUEUE(.name = queue);
    BIND(.exchange = exchange, .key = key, .destination = queue);
}

static void chain(const char *source, const char *key, const char *destination)
{
    assert_done(warren_exchange_bind(
        channel, &(warren_binding){.exchange = source, .key = key, .destination = destination}));
}

static warren_status unbind(const char *queue, const char *exchange, const char *key)
{
    return warren_queue_unbind(
        channel, &(warren_binding){.exchange = exchange, .key = key, .destination = queue});
}

static bool routes(const char *exchange, const char *key)
{
    warren_status status = TRY_PUBLISH(.exchange = exchange, .routing_key = key, .body = {"m", 1});
    assert_true(status == WARREN_OK || status == WARREN_ERR_UNROUTABLE);
    return status == WARREN_OK;
}

static bool routes_headers(const char *exchange, warren_table headers)
{
    return TRY_PUBLISH(.exchange = exchange, .body = {"m", 1}, PROPERTIES(.headers = headers)) ==
           WARREN_OK;
}

static void the_default_exchange_routes_by_queue_name(void **state)
{
    (void)state;
    QUEUE(.name = "one");
    QUEUE(.name = "two");
    assert_true(routes(NULL, "one"));
    assert_true(routes("", "one"));
    assert_false(routes("", "three"));
    assert_drains("one", "mm");
    assert_drains("two", "");
}

static void a_direct_exchange_compares_keys_byte_for_byte(void **state)
{
    (void)state;
    bound("q", "amq.direct", "a.*");
    BIND(.exchange = "amq.direct", .key = "x\0y", .key_size = 3, .destination = "q");
    assert_true(routes("amq.direct", "a.*"));
    assert_false(routes("amq.direct", "a.b"));
    assert_false(routes("amq.direct", "A.*"));
    assert_false(routes("amq.direct", "x"));
    PUBLISH(.exchange = "amq.directly", .exchange_size = 10, .routing_key = "x\0y",
            .routing_key_size = 3);
}

static void a_fanout_exchange_ignores_both_keys(void **state)
{
    (void)state;
    bound("one", "amq.fanout", "a");
    bound("two", "amq.fanout", NULL);
    assert_true(routes("amq.fanout", "b"));
    assert_drains("one", "m");
    assert_drains("two", "m");
}

static void star_is_one_word_and_hash_is_any_number(void **state)
{
    (void)state;
    static const struct {
        const char *pattern, *matching, *other;
    } rows[] = {{"*", "a", ""},
                {"a.*", "a.b", "a.b.c"},
                {"*.b", ".b", "b"},
                {"a.*.c", "a..c", "a.c"},
                {"a.#", "a", "ab"},
                {"#.c", "a.b.c", "c.d"},
                {"a.#.c", "a.c", "a.c.d"},
                {"*.#.*", "a.b", "a"},
                {"a*", "a*", "ab"},
                {"", "", "."},
                {"a.b", "a.b", "a.*"}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        bound("q", "amq.topic", rows[i].pattern);
        assert_true(routes("amq.topic", rows[i].matching));
        assert_false(routes("amq.topic", rows[i].other));
        assert_done(unbind("q", "amq.topic", rows[i].pattern));
        assert_false(routes("amq.topic", rows[i].matching));
    }
}

static void many_hashes_do_not_take_exponential_time(void **state)
{
    (void)state;
    char pattern[WARREN_NAME_MAX + 1] = "";
    char key[WARREN_NAME_MAX + 1] = "";
    for (size_t i = 0; i < WARREN_NAME_MAX; i++) {
        pattern[i] = "#.a."[i % 4];
        key[i] = "a."[i % 2];
    }
    pattern[WARREN_NAME_MAX - 1] = 'z';
    bound("q", "amq.topic", pattern);
    assert_false(routes("amq.topic", key));
    key[WARREN_NAME_MAX - 1] = 'z';
    assert_true(routes("amq.topic", key));
    assert_drains("q", "m");
}

static void a_headers_binding_matches_all_or_any(void **state)
{
    (void)state;
    warren_field a = warren_field_integer("a", 1);
    warren_field k = warren_field_string("x-k", "v");
    static const struct {
        const char *mode;
        bool by_a, by_k;
    } rows[] = {{"all", true, false},
                {"any", true, false},
                {"all-with-x", false, false},
                {"any-with-x", true, true}};
    QUEUE(.name = "q");
    for (size_t i = 0; i < COUNT(rows); i++) {
        const char *name = rows[i].mode;
        EXCHANGE(.name = name, .type = WARREN_EXCHANGE_HEADERS);
        BIND(.exchange = name, .destination = "q",
             .arguments = WARREN_TABLE(warren_field_string("x-match", name), a, k));
        assert_true(routes_headers(name, WARREN_TABLE(k, a)));
        assert_int_equal(routes_headers(name, WARREN_TABLE(a)), rows[i].by_a);
        assert_int_equal(routes_headers(name, WARREN_TABLE(k)), rows[i].by_k);
        assert_false(routes_headers(name, WARREN_TABLE(warren_field_real("a", 1))));
    }
    assert_fails(TRY_BIND(.exchange = "amq.match", .destination = "q",
                          .arguments = WARREN_TABLE(warren_field_string("x-match", "most"))),
                 WARREN_ERR_INVALID, "x-match");
}

static void bindings_differ_by_their_arguments_in_any_order(void **state)
{
    (void)state;
    warren_field a = warren_field_integer("a", 1);
    warren_field b = warren_field_integer("b", 2);
    warren_binding binding = {.exchange = "amq.direct", .key = "k", .destination = "q"};
    bound("q", "amq.direct", "k");
    BIND(.exchange = "amq.direct", .key = "k", .destination = "q", .arguments = WARREN_TABLE(a, b));
    BIND(.exchange = "amq.direct", .key = "k", .destination = "q", .arguments = WARREN_TABLE(b, a));
    assert_done(warren_queue_unbind(channel, &binding));
    assert_true(routes("amq.direct", "k"));
    binding.arguments = WARREN_TABLE(b, a);
    assert_done(warren_queue_unbind(channel, &binding));
    assert_false(routes("amq.direct", "k"));
    assert_done(warren_queue_unbind(channel, &binding));
}

static void cycles_and_parallel_paths_give_one_copy(void **state)
{
    (void)state;
    EXCHANGE(.name = "a", .type = WARREN_EXCHANGE_FANOUT);
    EXCHANGE(.name = "b", .type = WARREN_EXCHANGE_TOPIC);
    chain("a", "", "b");
    chain("b", "#", "a");
    chain("a", "", "a");
    bound("q", "a", "");
    bound("q", "b", "#");
    bound("q", "b", "*");
    assert_true(routes("b", "k"));
    assert_text(warren_delivery_content(get("q")).exchange, "b");
    assert_drains("q", "");
}

static void a_change_is_seen_by_a_channel_that_has_routed_before(void **state)
{
    (void)state;
    EXCHANGE(.name = "top");
    chain("top", "k", "amq.direct");
    assert_false(routes("top", "k"));
    bound("q", "amq.direct", "k");
    assert_true(routes("top", "k"));
    assert_done(warren_exchange_unbind(
        channel, &(warren_binding){.exchange = "top", .key = "k", .destination = "amq.direct"}));
    assert_false(routes("top", "k"));
    assert_true(routes("", "q"));
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    assert_false(routes("", "q"));
    QUEUE(.name = "q");
    assert_true(routes("", "q"));
    assert_false(routes("amq.direct", "k"));
}

static void cc_and_bcc_add_keys_and_bcc_is_removed(void **state)
{
    (void)state;
    warren_value copies[] = {string_value("cc"), string_value("to"), string_value("bcc")};
    QUEUE(.name = "to");
    QUEUE(.name = "cc");
    QUEUE(.name = "bcc");
    PUT_WITH("to", "a",
             .headers = WARREN_TABLE(
                 warren_field_array("CC", (warren_array){.values = copies, .count = 2}),
                 warren_field_array("BCC", (warren_array){.values = copies + 2, .count = 1})));
    put("to", "b");
    assert_drains("to", "ab");
    assert_drains("cc", "a");
    warren_delivery *delivery = get("bcc");
    assert_text(warren_delivery_content(delivery).routing_key, "to");
    assert_true(has_header(delivery, "CC"));
    assert_false(has_header(delivery, "BCC"));
    assert_fails(TRY_PUBLISH(.routing_key = "to",
                             PROPERTIES(.headers = WARREN_TABLE(warren_field_string("CC", "cc")))),
                 WARREN_ERR_INVALID, "CC");
}

static void only_what_no_binding_matches_goes_to_the_alternate(void **state)
{
    (void)state;
    EXCHANGE(.name = "x", .alternate_exchange = "amq.fanout");
    bound("q", "x", "known");
    bound("caught", "amq.fanout", "");
    assert_true(routes("x", "known"));
    assert_drains("caught", "");
    assert_true(routes("x", "unknown"));
    assert_text(warren_delivery_content(get("caught")).exchange, "x");
    assert_drains("q", "m");
}

static void a_missing_alternate_or_a_ring_of_them_is_unroutable(void **state)
{
    (void)state;
    EXCHANGE(.name = "a", .alternate_exchange = "b");
    assert_false(routes("a", "k"));
    EXCHANGE(.name = "b",
             .arguments = WARREN_TABLE(warren_field_string("alternate-exchange", "a")));
    assert_false(routes("a", "k"));
    bound("q", "b", "k");
    assert_true(routes("a", "k"));
}

static void an_internal_exchange_takes_messages_only_from_exchanges(void **state)
{
    (void)state;
    EXCHANGE(.name = "inner", .internal = true);
    bound("q", "inner", "k");
    chain("amq.fanout", "", "inner");
    assert_fails(TRY_PUBLISH(.exchange = "inner", .routing_key = "k"), WARREN_ERR_ACCESS, "inner");
    assert_true(routes("amq.fanout", "k"));
    assert_drains("q", "m");
}

static void a_redeclaration_must_match_unless_it_is_passive(void **state)
{
    (void)state;
    EXCHANGE(.name = "x", .type = WARREN_EXCHANGE_TOPIC);
    EXCHANGE(.name = "x", .type_name = "topic",
             .arguments = WARREN_TABLE(warren_field_integer("mine", 1)));
    EXCHANGE(.name = "x", .passive = true, .durable = true);
    assert_fails(TRY_EXCHANGE(.name = "x"), WARREN_ERR_MISMATCH, "type");
    assert_fails(TRY_EXCHANGE(.name = "x", .type_name = "topic", .durable = true),
                 WARREN_ERR_MISMATCH, "durable");
    assert_fails(TRY_EXCHANGE(.name = "x", .type_name = "topic", .internal = true),
                 WARREN_ERR_MISMATCH, "internal");
    assert_fails(TRY_EXCHANGE(.name = "x", .type_name = "topic", .auto_delete = true),
                 WARREN_ERR_MISMATCH, "auto_delete");
    assert_fails(TRY_EXCHANGE(.name = "x", .type_name = "topic", .alternate_exchange = "y"),
                 WARREN_ERR_MISMATCH, "alternate-exchange");
    assert_fails(TRY_EXCHANGE(.name = "y", .passive = true), WARREN_ERR_NOT_FOUND, "'y'");
}

static void built_in_exchanges_are_protected(void **state)
{
    (void)state;
    const char *names[] = {"amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"};
    for (size_t i = 0; i < COUNT(names); i++) {
        assert_fails(warren_exchange_delete(channel, names[i], 0), WARREN_ERR_ACCESS, names[i]);
        assert_true(exchange_exists(names[i]));
    }
    QUEUE(.name = "q");
    EXCHANGE(.name = "amq.topic", .type = WARREN_EXCHANGE_TOPIC, .durable = true);
    assert_fails(TRY_EXCHANGE(.name = "amq.mine"), WARREN_ERR_ACCESS, "amq.");
    assert_fails(TRY_EXCHANGE(.name = ""), WARREN_ERR_ACCESS, "default exchange");
    assert_fails(warren_exchange_delete(channel, "", 0), WARREN_ERR_ACCESS, "default exchange");
    assert_fails(TRY_BIND(.exchange = "", .destination = "q"), WARREN_ERR_ACCESS,
                 "default exchange");
}

static void bad_exchanges_and_bindings_are_refused(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    assert_fails(TRY_EXCHANGE(.name = NULL), WARREN_ERR_INVALID, "name");
    assert_fails(TRY_EXCHANGE(.name = long_name(256)), WARREN_ERR_INVALID, "255");
    assert_fails(TRY_EXCHANGE(.name = "x", .type_name = "Direct"), WARREN_ERR_INVALID, "Direct");
    assert_fails(TRY_EXCHANGE(.name = "x", .type = (warren_exchange_type)7), WARREN_ERR_INVALID,
                 "type");
    assert_fails(TRY_EXCHANGE(.name = "x", .arguments = WARREN_TABLE(
                                               warren_field_integer("alternate-exchange", 1))),
                 WARREN_ERR_INVALID, "alternate-exchange");
    assert_false(exchange_exists("x"));
    assert_fails(TRY_BIND(.exchange = "x", .destination = "q"), WARREN_ERR_NOT_FOUND, "'x'");
    assert_fails(TRY_BIND(.exchange = "amq.topic", .destination = "r"), WARREN_ERR_NOT_FOUND,
                 "'r'");
    assert_fails(TRY_BIND(.exchange = "amq.topic", .key = long_name(256), .destination = "q"),
                 WARREN_ERR_INVALID, "255");
    assert_status(TRY_BIND(.exchange = "amq.topic"), WARREN_ERR_INVALID);
    assert_done(unbind("r", "x", ""));
    assert_done(warren_exchange_delete(channel, "x", 0));
    EXCHANGE(.name = long_name(255));
    bound("q", long_name(255), long_name(255));
    assert_true(routes(long_name(255), long_name(255)));
}

static void an_exchange_is_in_use_only_as_a_source(void **state)
{
    (void)state;
    EXCHANGE(.name = "source");
    EXCHANGE(.name = "destination");
    chain("source", "k", "destination");
    assert_fails(warren_exchange_delete(channel, "source", WARREN_IF_UNUSED), WARREN_ERR_IN_USE,
                 "source");
    assert_done(warren_exchange_delete(channel, "destination", WARREN_IF_UNUSED));
    assert_done(warren_exchange_delete(channel, "source", WARREN_IF_UNUSED));
}

static void a_deleted_exchange_takes_its_bindings_and_leaves_the_messages(void **state)
{
    (void)state;
    EXCHANGE(.name = "x");
    bound("q", "x", "k");
    assert_true(routes("x", "k"));
    assert_done(warren_exchange_delete(channel, "x", 0));
    assert_fails(TRY_PUBLISH(.exchange = "x", .routing_key = "k"), WARREN_ERR_NOT_FOUND, "'x'");
    EXCHANGE(.name = "x");
    assert_false(routes("x", "k"));
    assert_drains("q", "m");
}

static void auto_delete_exchanges_go_with_their_last_binding(void **state)
{
    (void)state;
    EXCHANGE(.name = "upper", .auto_delete = true);
    EXCHANGE(.name = "lower", .auto_delete = true);
    assert_done(unbind("q", "lower", "never bound"));
    chain("upper", "", "lower");
    bound("q", "lower", "a");
    bound("q", "lower", "b");
    assert_done(unbind("q", "lower", "a"));
    assert_true(exchange_exists("lower"));
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    assert_false(exchange_exists("lower"));
    assert_false(exchange_exists("upper"));
}

/* The one-letter queue that a key goes to. */
static char place_of(int number, const char *queues)
{
    char key[16];
    char place = 0;
    snprintf(key, sizeof key, "key-%d", number);
    assert_true(routes("hash", key));
    for (; *queues; queues++) {
        if (*drain((char[]){*queues, 0})) {
            assert_int_equal(place, 0);
            place = *queues;
        }
    }
    return place;
}

static void consistent_hashing_follows_weights_and_moves_keys_only_to_a_new_queue(void **state)
{
    (void)state;
    char places[400];
    int heavy = 0;
    int moved = 0;
    EXCHANGE(.name = "hash", .type_name = "x-consistent-hash");
    bound("a", "hash", "1");
    bound("b", "hash", "9");
    for (int i = 0; i < 400; i++) {
        places[i] = place_of(i, "ab");
        heavy += places[i] == 'b';
    }
    assert_in_range(heavy, 300, 399);
    bound("c", "hash", "5");
    for (int i = 0; i < 400; i++) {
        char place = place_of(i, "abc");
        assert_true(place == places[i] || place == 'c');
        moved += place == 'c';
    }
    assert_in_range(moved, 60, 220);
    assert_fails(TRY_BIND(.exchange = "hash", .key = "word", .destination = "a"),
                 WARREN_ERR_INVALID, "word");
    assert_status(TRY_BIND(.exchange = "hash", .key = "0", .destination = "a"), WARREN_ERR_INVALID);
}

static void a_hash_header_decides_in_place_of_the_key(void **state)
{
    (void)state;
    EXCHANGE(.name = "hash", .type = WARREN_EXCHANGE_CONSISTENT_HASH, .hash_header = "user");
    bound("a", "hash", "1");
    bound("b", "hash", "1");
    for (size_t i = 0; i < 40; i++) {
        PUBLISH(.exchange = "hash", .routing_key = long_name(i),
                PROPERTIES(.headers = WARREN_TABLE(warren_field_string("user", "same"))));
    }
    assert_int_equal(queue_report("a").ready * queue_report("b").ready, 0);
    for (size_t i = 0; i < 40; i++) {
        assert_true(
            routes_headers("hash", WARREN_TABLE(warren_field_string("user", long_name(i)))));
    }
    assert_true(queue_report("a").ready > 0 && queue_report("b").ready > 0);
}

static void note_step(void *steps, const char *name, bool is_queue)
{
    size_t size = strlen(steps);
    snprintf((char *)steps + size, 128 - size, "[%s %s]", is_queue ? "queue" : "exchange", name);
}

static void a_trace_shows_the_path_and_publishes_nothing(void **state)
{
    (void)state;
    char steps[128] = "";
    chain("amq.topic", "a.*", "amq.fanout");
    bound("q", "amq.fanout", "");
    bound("other", "amq.topic", "b.*");
    assert_done(warren_route_trace(channel,
                                   &(warren_message){.exchange = "amq.topic", .routing_key = "a.b"},
                                   note_step, steps));
    assert_contains(steps, "[exchange amq.fanout]");
    assert_contains(steps, "[queue q]");
    assert_null(strstr(steps, "other"));
    assert_drains("q", "");
}

static void deleting_a_heavily_bound_queue_leaves_its_neighbours_bindings(void **state)
{
    (void)state;
    char key[32];
    bound("other", "amq.topic", "sensor.7.*");
    for (int i = 0; i < 20000; i++) {
        snprintf(key, sizeof key, "sensor.%d.*", i);
        bound("q", "amq.topic", key);
    }
    assert_true(routes("amq.topic", "sensor.19999.hot"));
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    assert_false(routes("amq.topic", "sensor.19999.hot"));
    assert_true(routes("amq.topic", "sensor.7.hot"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(the_default_exchange_routes_by_queue_name),
        broker_test(a_direct_exchange_compares_keys_byte_for_byte),
        broker_test(a_fanout_exchange_ignores_both_keys),
        broker_test(star_is_one_word_and_hash_is_any_number),
        broker_test(many_hashes_do_not_take_exponential_time),
        broker_test(a_headers_binding_matches_all_or_any),
        broker_test(bindings_differ_by_their_arguments_in_any_order),
        broker_test(cycles_and_parallel_paths_give_one_copy),
        broker_test(a_change_is_seen_by_a_channel_that_has_routed_before),
        broker_test(cc_and_bcc_add_keys_and_bcc_is_removed),
        broker_test(only_what_no_binding_matches_goes_to_the_alternate),
        broker_test(a_missing_alternate_or_a_ring_of_them_is_unroutable),
        broker_test(an_internal_exchange_takes_messages_only_from_exchanges),
        broker_test(a_redeclaration_must_match_unless_it_is_passive),
        broker_test(built_in_exchanges_are_protected),
        broker_test(bad_exchanges_and_bindings_are_refused),
        broker_test(an_exchange_is_in_use_only_as_a_source),
        broker_test(a_deleted_exchange_takes_its_bindings_and_leaves_the_messages),
        broker_test(auto_delete_exchanges_go_with_their_last_binding),
        broker_test(consistent_hashing_follows_weights_and_moves_keys_only_to_a_new_queue),
        broker_test(a_hash_header_decides_in_place_of_the_key),
        broker_test(a_trace_shows_the_path_and_publishes_nothing),
        broker_test(deleting_a_heavily_bound_queue_leaves_its_neighbours_bindings),
    };
    return cmocka_run_group_tests_name("exchange", tests, NULL, NULL);
}
