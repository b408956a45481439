/* Policies on live queues and exchanges, and the parameters that modules keep. */
#include <stdio.h>

#include <warren/storage.h>

#include "scene.h"

#define DEFINES(...) .definition = WARREN_TABLE(__VA_ARGS__)
#define MAX_LENGTH(length) warren_field_integer("max-length", length)

static const char *kept(const char *queue)
{
    put(queue, "abcd");
    return drain(queue);
}

static void a_policy_limits_matching_queues_and_is_no_part_of_their_declaration(void **state)
{
    (void)state;
    POLICY(.name = "p", .pattern = "match", DEFINES(MAX_LENGTH(2)));
    QUEUE(.name = "a matching one");
    QUEUE(.name = "other");
    assert_string_equal(kept("a matching one"), "cd");
    assert_string_equal(kept("other"), "abcd");
    assert_status(TRY_QUEUE(.name = "a matching one", .max_length = 2), WARREN_ERR_MISMATCH);
}

static void setting_replacing_and_deleting_take_effect_at_once(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q");
    put("q", "wxyz");
    POLICY(.name = "p", .pattern = "^q", DEFINES(MAX_LENGTH(1)));
    assert_drains("dead", "wxy");
    POLICY(.name = "p", .pattern = "^q", DEFINES(MAX_LENGTH(3)));
    assert_string_equal(kept("q"), "bcd");
    assert_done(warren_policy_delete(channel, NULL, "p"));
    assert_string_equal(kept("q"), "abcd");
    assert_fails(warren_policy_delete(channel, "/", "p"), WARREN_ERR_NOT_FOUND, "'p'");
}

static void only_the_highest_priority_applies_and_a_tie_goes_to_the_last_name(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    POLICY(.name = "z", .pattern = "", .priority = -1,
           DEFINES(MAX_LENGTH(1), warren_field_string("overflow", "reject-publish")));
    POLICY(.name = "b", .pattern = "q", DEFINES(MAX_LENGTH(3)));
    POLICY(.name = "a", .pattern = "q", DEFINES(MAX_LENGTH(2)));
    assert_string_equal(kept("q"), "bcd");
    assert_done(warren_policy_delete(channel, NULL, "b"));
    assert_string_equal(kept("q"), "cd");
}

static void the_lower_number_wins_and_otherwise_the_argument(void **state)
{
    (void)state;
    POLICY(.name = "p", .pattern = "^q",
           DEFINES(MAX_LENGTH(2), warren_field_string("dead-letter-exchange", ""),
                   warren_field_string("dead-letter-routing-key", "by policy")));
    QUEUE(.name = "by policy");
    QUEUE_WITH_DEAD(.name = "q1", .max_length = 1);
    QUEUE(.name = "q3", .max_length = 3);
    assert_string_equal(kept("q1"), "d");
    assert_string_equal(kept("q3"), "cd");
    assert_drains("dead", "abc");
    assert_drains("by policy", "ab");
}

static void a_policy_sets_times_on_a_live_queue_and_its_removal_stops_them(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    QUEUE(.name = "r");
    POLICY(.name = "p", .pattern = "",
           DEFINES(warren_field_integer("message-ttl", 10), warren_field_integer("expires", 100)));
    put("q", "a");
    advance(10);
    assert_int_equal(queue_report("q").ready, 0);
    POLICY(.name = "p", .pattern = "q", DEFINES(warren_field_integer("expires", 100)));
    put("r", "b");
    advance(100);
    assert_false(queue_exists("q"));
    assert_drains("r", "b");
}

static void apply_to_picks_the_kind_of_object(void **state)
{
    (void)state;
    static const struct {
        const char *apply_to;
        bool classic, quorum, exchange;
    } rows[] = {{NULL, true, true, true},
                {"queues", true, true, false},
                {"classic_queues", true, false, false},
                {"quorum_queues", false, true, false},
                {"exchanges", false, false, true},
                {"streams", false, false, false}};
    QUEUE(.name = "my classic");
    QUEUE(.name = "my quorum", .quorum = true, .durable = true);
    EXCHANGE(.name = "my exchange");
    QUEUE(.name = "caught");
    BIND(.exchange = "amq.fanout", .destination = "caught");
    for (size_t i = 0; i < COUNT(rows); i++) {
        POLICY(.name = "p", .pattern = "^my", .apply_to = rows[i].apply_to,
               DEFINES(MAX_LENGTH(1), warren_field_string("alternate-exchange", "amq.fanout")));
        assert_int_equal(strlen(kept("my classic")) == 1, rows[i].classic);
        assert_int_equal(strlen(kept("my quorum")) == 1, rows[i].quorum);
        assert_int_equal(TRY_PUBLISH(.exchange = "my exchange") == WARREN_OK, rows[i].exchange);
    }
}

static void the_keys_of_real_set_ups_are_accepted_and_those_without_effect_logged(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    POLICY(.name = "ha", .pattern = "^(?!amq\\.).*",
           DEFINES(MAX_LENGTH(1), warren_field_string("ha-mode", "exactly"),
                   warren_field_integer("ha-params", 2),
                   warren_field_string("ha-sync-mode", "automatic"),
                   warren_field_string("queue-mode", "lazy"),
                   warren_field_integer("queue-version", 2),
                   warren_field_string("queue-leader-locator", "balanced"),
                   warren_field_string("dead-letter-strategy", "at-least-once"),
                   warren_field_integer("delivery-limit", -1),
                   warren_field_integer("consumer-timeout", 60000),
                   warren_field_string("federation-upstream-set", "all")));
    assert_string_equal(kept("q"), "d");
    assert_true(log_catcher_saw(&scene_log, "federation-upstream-set"));
}

static void a_bad_policy_is_refused_and_leaves_the_old_one(void **state)
{
    (void)state;
    const warren_field fields[] = {
        warren_field_integer("bogus", 1),         warren_field_integer("x-max-length", 1),
        warren_field_integer("max-priority", 1),  MAX_LENGTH(-1),
        warren_field_string("overflow", "spill"), warren_field_integer("alternate-exchange", 1)};
    QUEUE(.name = "q");
    POLICY(.name = "p", .pattern = "q", DEFINES(MAX_LENGTH(2)));
    for (size_t i = 0; i < COUNT(fields); i++) {
        assert_fails(TRY_POLICY(.name = "p", .pattern = "q", DEFINES(MAX_LENGTH(1), fields[i])),
                     WARREN_ERR_INVALID, fields[i].name.data);
    }
    assert_fails(TRY_POLICY(.name = "p", .pattern = "q"), WARREN_ERR_INVALID, "empty");
    assert_fails(TRY_POLICY(.name = "p", DEFINES(MAX_LENGTH(1))), WARREN_ERR_INVALID, "pattern");
    assert_fails(TRY_POLICY(.name = "p", .pattern = "(", DEFINES(MAX_LENGTH(1))),
                 WARREN_ERR_INVALID, "'('");
    assert_fails(
        TRY_POLICY(.name = "p", .pattern = "q", .apply_to = "bogus", DEFINES(MAX_LENGTH(1))),
        WARREN_ERR_INVALID, "bogus");
    assert_fails(TRY_POLICY(.pattern = "q", DEFINES(MAX_LENGTH(1))), WARREN_ERR_INVALID, "name");
    assert_fails(TRY_POLICY(.vhost = "away", .name = "p", .pattern = "q", DEFINES(MAX_LENGTH(1))),
                 WARREN_ERR_NOT_FOUND, "away");
    assert_string_equal(kept("q"), "cd");
}

static bool check_policy(void *count, const warren_policy *policy)
{
    assert_string_equal(policy->name, "p");
    assert_string_equal(policy->pattern, "^q");
    assert_string_equal(policy->apply_to, "all");
    assert_int_equal(policy->priority, 7);
    assert_int_equal(field_of(policy->definition, "max-length").integer, 2);
    return ++*(int *)count;
}

static bool check_governed_queue(void *count, const warren_queue_report *report)
{
    assert_string_equal(report->policy, "p");
    assert_int_equal(field_of(report->policy_definition, "max-length").integer, 2);
    return ++*(int *)count;
}

static void listings_show_a_policy_and_where_it_applies(void **state)
{
    (void)state;
    int count = 0;
    QUEUE(.name = "q");
    POLICY(.name = "p", .pattern = "^q", .priority = 7, DEFINES(MAX_LENGTH(2)));
    assert_done(
        warren_policy_list(channel, &(warren_filter){.vhost = "away"}, check_policy, &count));
    assert_done(warren_policy_list(channel, NULL, check_policy, &count));
    assert_done(warren_queue_list(channel, NULL, check_governed_queue, &count));
    assert_int_equal(count, 2);
}

/* ---- Parameters ---------------------------------------------------------------------------- */

static warren_status needs_a_size(void *context, const warren_parameter *parameter,
                                  warren_error *error)
{
    (void)context;
    warren_value size;
    snprintf(error->text, sizeof error->text, "'%s' has no size", parameter->name);
    return warren_table_find(parameter->value, "size", &size) ? WARREN_OK : WARREN_ERR_INVALID;
}

static void count_change(void *changes)
{
    ++*(int *)changes;
}

static bool add_size(void *sum, const warren_parameter *parameter)
{
    *(int64_t *)sum += field_of(parameter->value, "size").integer;
    return true;
}

static int64_t sum_of_sizes(void)
{
    int64_t sum = 0;
    assert_done(warren_parameter_list(channel, NULL, add_size, &sum));
    return sum;
}

static warren_status set_size(const char *vhost, const char *component, int64_t size)
{
    return warren_parameter_set(
        channel, &(warren_parameter){vhost, component, "p",
                                     WARREN_TABLE(warren_field_integer("size", size))});
}

static void a_parameter_is_replaced_only_if_it_is_as_expected(void **state)
{
    (void)state;
    warren_table one = WARREN_TABLE(warren_field_integer("size", 1));
    const warren_parameter next = {NULL, "any", "p", WARREN_TABLE(warren_field_integer("size", 2))};
    assert_fails(warren_parameter_replace(channel, &next, one), WARREN_ERR_MISMATCH, "'p'");
    assert_done(set_size(NULL, "any", 1));
    assert_done(warren_parameter_replace(channel, &next, one));
    assert_int_equal(sum_of_sizes(), 2);
    assert_done(set_size(NULL, "any", 3));
    assert_fails(warren_parameter_replace(channel, &next, next.value), WARREN_ERR_MISMATCH, "'p'");
    assert_int_equal(sum_of_sizes(), 3);
}

static void a_component_checks_and_hears_of_its_own_parameters(void **state)
{
    (void)state;
    static int changes;
    static const warren_component component = {"mine", needs_a_size, count_change, &changes, NULL};
    const warren_parameter bad = {.component = "mine", .name = "p"};
    assert_status(warren_parameter_check(channel, &bad), WARREN_ERR_NOT_FOUND);
    assert_ok(warren_component_register(broker, &component));
    assert_status(warren_component_register(broker, &(warren_component){.name = "mine"}),
                  WARREN_ERR_EXISTS);
    assert_done(set_size(NULL, "mine", 1));
    assert_done(set_size("/", "mine", 2));
    assert_done(set_size(NULL, "other", 40));
    assert_fails(warren_parameter_set(channel, &bad), WARREN_ERR_INVALID, "'p' has no size");
    assert_fails(warren_parameter_check(channel, &bad), WARREN_ERR_INVALID, "'p' has no size");
    assert_int_equal(sum_of_sizes(), 42);
    assert_done(warren_parameter_delete(channel, NULL, "mine", "p"));
    assert_fails(warren_parameter_delete(channel, NULL, "mine", "p"), WARREN_ERR_NOT_FOUND, "'p'");
    assert_int_equal(changes, 3);
    warren_component_unregister(broker, &component);
    assert_done(warren_parameter_set(channel, &bad));
    assert_int_equal(changes, 3);
}

static void parameters_go_with_their_vhost(void **state)
{
    (void)state;
    static int changes;
    static const warren_component component = {"mine", NULL, count_change, &changes, NULL};
    assert_ok(warren_component_register(broker, &component));
    assert_fails(set_size("away", "mine", 1), WARREN_ERR_NOT_FOUND, "away");
    assert_done(warren_vhost_set(channel, &(warren_vhost_options){.name = "away"}));
    assert_done(set_size("away", "mine", 1));
    assert_done(warren_vhost_delete(channel, "away"));
    assert_int_equal(changes, 2);
    assert_int_equal(sum_of_sizes(), 0);
}

/* ---- Keeping all of these ------------------------------------------------------------------ */

static void reopen_in(const struct temporary_directory *directory)
{
    warren_storage storage;
    REOPEN(0);
    assert_ok(warren_file_storage_open(&(warren_file_storage_options){.directory = directory->path},
                                       &storage));
    REOPEN(.storage = &storage);
}

static warren_status administer(size_t step)
{
    switch (step) {
    case 0:
        return warren_user_set(
            channel,
            &(warren_user){.name = "ann", .password = "pw", .hashing = WARREN_HASHING_SHA512});
    case 1:
        return warren_permission_set(
            channel, &(warren_permission){.user = "ann", .read = "^q$", .write = "\\."});
    case 2:
        return TRY_POLICY(.name = "p", .pattern = "^q", DEFINES(MAX_LENGTH(2)));
    default:
        return set_size(NULL, "mine", 42);
    }
}

static void check_administered(void)
{
    warren_connection *connection;
    assert_int_equal(sum_of_sizes(), 42);
    assert_ok(warren_connection_open(
        broker, &(warren_connection_options){.user = "ann", .password = WARREN_TEXT_INIT("pw")},
        &connection));
    RECHANNEL(.connection = connection);
    assert_string_equal(kept("q"), "cd");
    assert_status(TRY_QUEUE(.name = "r"), WARREN_ERR_ACCESS);
    RECHANNEL(0);
}

static void users_permissions_policies_and_parameters_survive_a_restart_until_deleted(void **state)
{
    (void)state;
    struct temporary_directory directory = temporary_directory_create();
    reopen_in(&directory);
    QUEUE(.name = "q", .durable = true);
    for (size_t step = 0; step < 4; step++) {
        assert_done(administer(step));
    }
    reopen_in(&directory);
    check_administered();
    assert_done(warren_user_delete(channel, "ann"));
    assert_done(administer(0));
    assert_done(warren_policy_delete(channel, NULL, "p"));
    assert_done(warren_parameter_delete(channel, NULL, "mine", "p"));
    reopen_in(&directory);
    assert_status(warren_permission_delete(channel, NULL, "ann"), WARREN_ERR_NOT_FOUND);
    assert_string_equal(kept("q"), "abcd");
    assert_int_equal(sum_of_sizes(), 0);
    REOPEN(0);
    temporary_directory_remove(&directory);
}

static void a_call_that_ran_out_of_memory_can_be_repeated(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    for (size_t step = 0; step < 4; step++) {
        warren_status status = WARREN_ERR_NO_MEMORY;
        for (size_t nth = 1; status == WARREN_ERR_NO_MEMORY; nth++) {
            counting_allocator_fail(&scene_allocator, nth, true);
            status = administer(step);
        }
        counting_allocator_fail(&scene_allocator, 0, false);
        assert_done(status);
    }
    check_administered();
}

static bool note_policy(void *found, const warren_policy *policy)
{
    (void)policy;
    *(bool *)found = true;
    return false;
}

static size_t count_limited(void)
{
    return (size_t)(queue_report("q1").ready == 1) + (queue_report("q2").ready == 1);
}

static void a_policy_change_that_fails_changes_nothing(void **state)
{
    (void)state;
    QUEUE(.name = "q1");
    QUEUE(.name = "q2");
    for (int round = 0; round < 2; round++) {
        assert_done(TRY_PUBLISH(.routing_key = "q1"));
        assert_done(TRY_PUBLISH(.routing_key = "q2"));
    }
    warren_status status = WARREN_ERR_NO_MEMORY;
    for (size_t nth = 1; status == WARREN_ERR_NO_MEMORY; nth++) {
        bool found = false;
        assert_done(warren_policy_list(channel, NULL, note_policy, &found));
        assert_false(found);
        assert_int_equal(count_limited(), 0);
        counting_allocator_fail(&scene_allocator, nth, true);
        status = TRY_POLICY(.name = "p", .pattern = ".",
                            DEFINES(warren_field_integer("max-length", 1),
                                    warren_field_string("alternate-exchange", "x")));
        counting_allocator_fail(&scene_allocator, 0, false);
    }
    assert_done(status);
    assert_int_equal(count_limited(), 2);

    counting_allocator_fail(&scene_allocator, 1, true);
    assert_status(warren_policy_delete(channel, NULL, "p"), WARREN_ERR_NO_MEMORY);
    counting_allocator_fail(&scene_allocator, 0, false);
    assert_done(TRY_PUBLISH(.routing_key = "q1"));
    assert_int_equal(count_limited(), 2);
    assert_done(warren_policy_delete(channel, NULL, "p"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(a_policy_limits_matching_queues_and_is_no_part_of_their_declaration),
        broker_test(setting_replacing_and_deleting_take_effect_at_once),
        broker_test(only_the_highest_priority_applies_and_a_tie_goes_to_the_last_name),
        broker_test(the_lower_number_wins_and_otherwise_the_argument),
        broker_test(a_policy_sets_times_on_a_live_queue_and_its_removal_stops_them),
        broker_test(apply_to_picks_the_kind_of_object),
        broker_test(the_keys_of_real_set_ups_are_accepted_and_those_without_effect_logged),
        broker_test(a_bad_policy_is_refused_and_leaves_the_old_one),
        broker_test(listings_show_a_policy_and_where_it_applies),
        broker_test(a_parameter_is_replaced_only_if_it_is_as_expected),
        broker_test(a_component_checks_and_hears_of_its_own_parameters),
        broker_test(parameters_go_with_their_vhost),
        broker_test(users_permissions_policies_and_parameters_survive_a_restart_until_deleted),
        broker_test(a_policy_change_that_fails_changes_nothing),
        broker_test(a_call_that_ran_out_of_memory_can_be_repeated),
    };
    return cmocka_run_group_tests_name("policy", tests, NULL, NULL);
}
