/* Users, permissions, the host's own accounts, and revoking any of them. */
#include <pthread.h>
#include <stdio.h>

#include "scene.h"

#define TRY_USER(...) warren_user_set(admin, &(warren_user){__VA_ARGS__})
#define USER(...) assert_ok(TRY_USER(__VA_ARGS__))

static warren_channel *admin;
static int ends;

static void count_end(void *context, const char *reason)
{
    (void)context;
    assert_true(reason[0] != '\0');
    ends++;
}

static void permit(const char *configure, const char *write, const char *read)
{
    assert_ok(
        warren_permission_set(admin, &(warren_permission){"ann", "/", configure, write, read}));
}

/* The queue "q" and the exchange "x" exist, and "ann" may open "/" and do nothing there. */
static void prepare(void)
{
    admin = channel;
    ends = 0;
    QUEUE(.name = "q");
    EXCHANGE(.name = "x");
    BIND(.exchange = "x", .destination = "q");
    USER(.name = "ann", .password = "pw");
    permit(NULL, NULL, NULL);
}

static warren_status try_connect(warren_connection_options options)
{
    warren_connection *connection;
    options.on_end = count_end;
    warren_status status = warren_connection_open(broker, &options, &connection);
    if (status == WARREN_OK) {
        channel = CHANNEL(.connection = connection);
    }
    return status;
}

/* From here on, `channel` is the user's. */
static void log_in(const char *user)
{
    assert_ok(
        try_connect((warren_connection_options){.user = user, .password = WARREN_TEXT_INIT("pw")}));
}

static bool accepts(const char *user, const char *password)
{
    return warren_user_authenticate(broker, user, warren_text(password), false, NULL) == WARREN_OK;
}

static bool ignore_peeked(void *context, const warren_peeked *peeked)
{
    (void)context;
    return peeked != NULL;
}

/* A letter for each operation that is not refused. */
static const char *what_works(void)
{
    static char works[16];
    warren_delivery *delivery;
    warren_status statuses[10];
    statuses[0] = TRY_QUEUE(.name = "new");
    statuses[1] = TRY_EXCHANGE(.name = "new");
    statuses[2] = TRY_BIND(.exchange = "x", .destination = "q");
    statuses[3] = TRY_PUBLISH(.exchange = "x");
    statuses[4] = warren_queue_get(channel, "q", true, &delivery, NULL);
    statuses[5] = TRY_CONSUME(.queue = "q");
    statuses[6] = warren_queue_peek(channel, "q", 1, ignore_peeked, NULL);
    statuses[7] = warren_queue_purge(channel, "q", NULL);
    statuses[8] = warren_queue_delete(channel, "q", 0, NULL);
    statuses[9] = warren_exchange_delete(channel, "x", 0);
    for (size_t i = 0; i < COUNT(statuses); i++) {
        works[i] = (char)(statuses[i] == WARREN_ERR_ACCESS ? '-' : "QXbpgckuqx"[i]);
    }
    return works;
}

static void there_is_no_default_login(void **state)
{
    (void)state;
    assert_status(try_connect((warren_connection_options){.user = "guest",
                                                          .password = WARREN_TEXT_INIT("guest"),
                                                          .from_loopback = true}),
                  WARREN_ERR_ACCESS);
    assert_status(try_connect((warren_connection_options){.user = "guest", .trusted = true}),
                  WARREN_ERR_ACCESS);
    assert_false(accepts(NULL, ""));
}

static void a_wrong_name_and_a_wrong_password_are_refused_alike(void **state)
{
    (void)state;
    warren_error known;
    warren_error unknown;
    prepare();
    assert_true(accepts("ann", "pw"));
    assert_false(accepts("ann", "p"));
    assert_false(accepts("Ann", "pw"));
    assert_status(
        warren_user_authenticate(broker, "ann", (warren_bytes)WARREN_TEXT_INIT("pw\0"), true, NULL),
        WARREN_ERR_ACCESS);
    assert_status(try_connect((warren_connection_options){.user = "ann", .error = &known}),
                  WARREN_ERR_ACCESS);
    assert_ok(warren_user_delete(admin, "ann"));
    assert_status(try_connect((warren_connection_options){.user = "ann", .error = &unknown}),
                  WARREN_ERR_ACCESS);
    assert_string_equal(known.text, unknown.text);
}

static void hashes_in_rabbitmq_format_work_with_each_hashing(void **state)
{
    (void)state;
    const char *hashes[] = {"kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR",
                            ("kI3GChuNuIYf8lRbCCxZjgjKwsY19ns6+uFO0zcXRBGA/XGJ"
                             "PYD8OWMy7EB8TaOmAzjP2azv84GbINYwX2cDWb4DHnc="),
                            "kI3GChNpte2FApYFXScl+0dIluk="};
    prepare();
    for (size_t i = 0; i < COUNT(hashes); i++) {
        warren_password_hashing hashing = (warren_password_hashing)i;
        USER(.name = "ann", .password_hash = hashes[i], .hashing = hashing);
        assert_true(accepts("ann", "test12"));
        assert_false(accepts("ann", "test13"));
        assert_status(
            TRY_USER(.name = "ann", .password_hash = hashes[(i + 1) % 3], .hashing = hashing),
            WARREN_ERR_INVALID);
        USER(.name = "ann", .tags = "keeps her password");
        assert_true(accepts("ann", "test12"));
        USER(.name = "ann", .password = "new", .hashing = hashing);
        assert_true(accepts("ann", "new"));
    }
}

static void no_password_works_for_a_user_who_has_none(void **state)
{
    (void)state;
    prepare();
    USER(.name = "ann", .password_hash = "");
    USER(.name = "bob");
    USER(.name = "cid", .password = "");
    assert_false(accepts("ann", "pw") || accepts("ann", "") || accepts("bob", "") ||
                 accepts("cid", ""));
    assert_ok(try_connect((warren_connection_options){.user = "ann", .trusted = true}));
}

static bool copy_hash(void *hash, const warren_user *user)
{
    assert_null(user->password);
    return snprintf(hash, 128, "%s", user->password_hash) > 0;
}

static void a_listing_gives_a_freshly_salted_hash_that_can_be_imported(void **state)
{
    (void)state;
    char first[128] = "";
    char second[128] = "";
    prepare();
    USER(.name = "bob", .password = "pw");
    assert_done(warren_user_list(admin, &(warren_filter){.name = "ann"}, copy_hash, first));
    assert_done(warren_user_list(admin, &(warren_filter){.name = "bob"}, copy_hash, second));
    assert_string_not_equal(first, second);
    USER(.name = "cid", .password_hash = first);
    assert_true(accepts("cid", "pw"));
}

static void tags_become_bits(void **state)
{
    (void)state;
    unsigned tags;
    prepare();
    USER(.name = "ann", .tags = " monitoring , mine,,administrators,impersonator");
    assert_ok(warren_user_authenticate(broker, "ann", warren_text("pw"), false, &tags));
    assert_int_equal(tags, WARREN_TAG_MONITORING | WARREN_TAG_IMPERSONATOR);
    assert_status(warren_user_authenticate(broker, "ann", warren_text("no"), false, &tags),
                  WARREN_ERR_ACCESS);
    assert_int_equal(tags, 0);
}

static void guest_and_loopback_users_log_in_only_locally(void **state)
{
    (void)state;
    prepare();
    log_in("ann");
    USER(.name = "guest", .password = "pw");
    USER(.name = "ann", .loopback_only = true);
    assert_int_equal(ends, 1);
    assert_false(accepts("guest", "pw") || accepts("ann", "pw"));
    assert_status(try_connect((warren_connection_options){.user = "ann", .trusted = true}),
                  WARREN_ERR_ACCESS);
    assert_ok(warren_user_authenticate(broker, "guest", warren_text("pw"), true, NULL));
}

static void bad_users_and_permissions_change_nothing(void **state)
{
    (void)state;
    prepare();
    permit(".*", NULL, NULL);
    assert_fails(TRY_USER(.password = "pw"), WARREN_ERR_INVALID, "name");
    assert_fails(TRY_USER(.name = ""), WARREN_ERR_INVALID, "name");
    assert_fails(TRY_USER(.name = long_name(256)), WARREN_ERR_INVALID, "255");
    assert_fails(TRY_USER(.name = "ann", .password_hash = "not base64!"), WARREN_ERR_INVALID,
                 "hash");
    assert_fails(TRY_USER(.name = "ann", .password_hash = long_name(1000)), WARREN_ERR_INVALID,
                 "hash");
    assert_fails(TRY_USER(.name = "ann", .password = "a", .password_hash = ""), WARREN_ERR_INVALID,
                 "both");
    assert_fails(TRY_USER(.name = "ann", .hashing = (warren_password_hashing)3), WARREN_ERR_INVALID,
                 "hashing");
    assert_fails(warren_user_delete(admin, "bob"), WARREN_ERR_NOT_FOUND, "bob");
    assert_fails(warren_permission_set(admin, &(warren_permission){.user = "bob"}),
                 WARREN_ERR_NOT_FOUND, "bob");
    assert_fails(warren_permission_set(admin, &(warren_permission){.user = "ann", .vhost = "away"}),
                 WARREN_ERR_NOT_FOUND, "away");
    assert_fails(warren_permission_set(admin, &(warren_permission){.user = "ann", .read = "*"}),
                 WARREN_ERR_INVALID, "'*'");
    assert_fails(warren_permission_delete(admin, "away", "ann"), WARREN_ERR_NOT_FOUND, "away");
    log_in("ann");
    assert_string_equal(what_works(), "QX------qx");
}

static void write_allows_publishing_and_read_allows_taking(void **state)
{
    (void)state;
    prepare();
    log_in("ann");
    assert_string_equal(what_works(), "----------");
    permit("", ".*", "");
    assert_string_equal(what_works(), "---p------");
    permit("", "", ".*");
    assert_string_equal(what_works(), "----gcku--");
}

static void a_binding_reads_its_source_and_writes_its_destination(void **state)
{
    (void)state;
    prepare();
    permit(NULL, "^(q|amq\\.fanout)$", "^x$");
    log_in("ann");
    BIND(.exchange = "x", .key = "k", .destination = "q");
    assert_done(warren_exchange_bind(
        channel, &(warren_binding){.exchange = "x", .destination = "amq.fanout"}));
    assert_status(warren_exchange_bind(
                      channel, &(warren_binding){.exchange = "amq.fanout", .destination = "x"}),
                  WARREN_ERR_ACCESS);
    assert_fails(warren_queue_unbind(
                     channel, &(warren_binding){.exchange = "amq.topic", .destination = "q"}),
                 WARREN_ERR_ACCESS, "amq.topic");
}

static void patterns_are_unanchored_and_the_default_exchange_has_a_name(void **state)
{
    (void)state;
    prepare();
    permit("(red|green)\\d|^amq\\.gen", "^amq\\.default$", NULL);
    log_in("ann");
    QUEUE(.name = "a-red1-b");
    QUEUE(.name = NULL);
    put("q", "a");
    assert_fails(TRY_QUEUE(.name = "red"), WARREN_ERR_ACCESS,
                 "configure access to queue 'red' in vhost '/' refused for user 'ann'");
}

/* Otherwise anyone who may declare could write to any exchange. */
static void naming_a_dead_letter_or_alternate_exchange_needs_write_on_it(void **state)
{
    (void)state;
    prepare();
    permit("mine", NULL, "mine");
    log_in("ann");
    assert_fails(TRY_QUEUE(.name = "mine", .dead_letter_exchange = "x"), WARREN_ERR_ACCESS, "'x'");
    assert_fails(TRY_QUEUE(.name = "mine", .dead_letter_exchange = ""), WARREN_ERR_ACCESS,
                 "amq.default");
    assert_fails(TRY_EXCHANGE(.name = "mine", .alternate_exchange = "x"), WARREN_ERR_ACCESS, "'x'");
    permit("mine", "x", "mine");
    QUEUE(.name = "mine", .dead_letter_exchange = "x");
    EXCHANGE(.name = "mine", .alternate_exchange = "x");
}

static void a_forged_history_does_not_let_a_redrive_write_anywhere(void **state)
{
    (void)state;
    warren_value death = {.type = WARREN_TYPE_TABLE,
                          .table = WARREN_TABLE(warren_field_string("queue", "q"),
                                                warren_field_string("reason", "rejected"),
                                                warren_field_string("exchange", ""),
                                                warren_field_integer("count", 1))};
    prepare();
    QUEUE(.name = "mine");
    PUT_WITH("mine", "a",
             .headers = WARREN_TABLE(
                 warren_field_array("x-death", (warren_array){.values = &death, .count = 1})));
    permit("mine", "mine", "mine");
    log_in("ann");
    warren_queue_redrive(channel, "mine", 0, NULL);
    assert_int_equal(queue_report("q").ready, 0);
    assert_int_equal(queue_report("mine").ready, 1);
}

static void a_user_id_must_be_the_users_own_unless_they_may_impersonate(void **state)
{
    (void)state;
    prepare();
    permit(NULL, ".*", NULL);
    log_in("ann");
    PUT_WITH("q", "a", .user_id = WARREN_TEXT_INIT("ann"));
    assert_int_not_equal(
        TRY_PUBLISH(.routing_key = "q", PROPERTIES(.user_id = WARREN_TEXT_INIT("bob"))), WARREN_OK);
    assert_contains(warren_channel_error(channel), "bob");
    USER(.name = "ann", .tags = "impersonator");
    PUT_WITH("q", "b", .user_id = WARREN_TEXT_INIT("bob"));
    USER(.name = "ann");
    assert_int_not_equal(
        TRY_PUBLISH(.routing_key = "q", PROPERTIES(.user_id = WARREN_TEXT_INIT("bob"))), WARREN_OK);
    assert_int_equal(queue_report("q").ready, 2);
}

static void a_users_channel_cannot_administer(void **state)
{
    (void)state;
    warren_broker_report report;
    prepare();
    USER(.name = "ann", .tags = "administrator");
    permit(".*", ".*", ".*");
    log_in("ann");
    assert_status(warren_broker_inspect(channel, &report), WARREN_ERR_ACCESS);
    assert_status(warren_user_set(channel, &(warren_user){.name = "bob"}), WARREN_ERR_ACCESS);
    assert_status(warren_user_list(channel, NULL, copy_hash, NULL), WARREN_ERR_ACCESS);
    assert_status(warren_permission_delete(channel, "/", "ann"), WARREN_ERR_ACCESS);
    assert_status(warren_policy_delete(channel, "/", "p"), WARREN_ERR_ACCESS);
    assert_status(warren_parameter_delete(channel, "/", "c", "p"), WARREN_ERR_ACCESS);
    assert_status(warren_vhost_delete(channel, "/"), WARREN_ERR_ACCESS);
}

static void revoking_write_stops_a_publisher_that_was_allowed_before(void **state)
{
    (void)state;
    prepare();
    permit(NULL, ".*", NULL);
    log_in("ann");
    put("q", "ab");
    permit(NULL, "^x$", NULL);
    assert_fails(TRY_PUBLISH(.routing_key = "q"), WARREN_ERR_ACCESS, "amq.default");
    assert_int_equal(ends, 0);
}

static void revoking_read_ends_only_the_connections_that_consume(void **state)
{
    (void)state;
    warren_delivery *delivery;
    prepare();
    permit(NULL, NULL, "q");
    log_in("ann");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q", .push = true);
    log_in("ann");
    permit(NULL, ".*", "^q$");
    assert_int_equal(ends, 0);
    permit(NULL, ".*", NULL);
    assert_int_equal(ends, 1);
    put("q", "a");
    assert_status(warren_consumer_next(consumer, 0, &delivery), WARREN_ERR_CLOSED);
}

static void deleting_a_permission_or_a_user_ends_their_connections(void **state)
{
    (void)state;
    prepare();
    log_in("ann");
    USER(.name = "ann", .password = "pw");
    assert_int_equal(ends, 0);
    assert_ok(warren_permission_delete(admin, NULL, "ann"));
    assert_int_equal(ends, 1);
    assert_status(TRY_QUEUE(.name = "q", .passive = true), WARREN_ERR_CLOSED);
    permit(NULL, NULL, NULL);
    log_in("ann");
    assert_ok(warren_user_delete(admin, "ann"));
    assert_int_equal(ends, 2);
}

static bool count_permission(void *count, const warren_permission *permission)
{
    assert_string_equal(permission->user, "ann");
    assert_string_equal(permission->read, "");
    return ++*(int *)count;
}

static int count_permissions(const char *vhost, const char *user)
{
    int count = 0;
    assert_ok(warren_permission_list(admin, &(warren_filter){.vhost = vhost, .name = user},
                                     count_permission, &count));
    return count;
}

static void permissions_go_with_their_vhost_or_user_and_do_not_come_back(void **state)
{
    (void)state;
    warren_connection_options login = {.vhost = "away", .user = "ann", .trusted = true};
    prepare();
    assert_ok(warren_vhost_set(admin, &(warren_vhost_options){.name = "away"}));
    assert_ok(warren_permission_set(admin, &(warren_permission){.user = "ann", .vhost = "away"}));
    assert_int_equal(count_permissions(NULL, "ann"), 2);
    assert_int_equal(count_permissions("away", NULL), 1);
    assert_int_equal(count_permissions("away", "ann"), 1);
    assert_ok(warren_vhost_delete(admin, "away"));
    assert_ok(warren_vhost_set(admin, &(warren_vhost_options){.name = "away"}));
    assert_status(try_connect(login), WARREN_ERR_ACCESS);
    USER(.name = "ann", .password = "changed");
    assert_int_equal(count_permissions(NULL, NULL), 1);
    assert_ok(warren_user_delete(admin, "ann"));
    USER(.name = "ann");
    assert_int_equal(count_permissions(NULL, NULL), 0);
}

static bool let_anyone_in(void *context, const char *user, warren_bytes password,
                          bool from_loopback, unsigned *out_tags)
{
    (void)context;
    (void)from_loopback;
    assert_string_not_equal(user, "ann");
    *out_tags = WARREN_TAG_IMPERSONATOR;
    return password.size == 2;
}

static bool let_write_while_welcome(void *welcome, const char *user, const char *vhost,
                                    warren_right right, const char *name)
{
    assert_string_equal(user, "bob");
    assert_string_equal(vhost, "/");
    return *(bool *)welcome && (!name || right == WARREN_RIGHT_WRITE);
}

static void the_hosts_hooks_judge_only_users_whom_the_broker_does_not_know(void **state)
{
    (void)state;
    static bool welcome = true;
    REOPEN(.access = {let_anyone_in, let_write_while_welcome, &welcome});
    prepare();
    assert_false(accepts("ann", "no") || accepts("bob", "wrong"));
    log_in("ann");
    log_in("bob");
    assert_string_equal(what_works(), "---p------");
    PUT_WITH("q", "a", .user_id = WARREN_TEXT_INIT("cid"));
    warren_access_refresh(broker);
    assert_int_equal(ends, 0);
    welcome = false;
    warren_access_refresh(broker);
    assert_int_equal(ends, 1);
}

static void a_host_that_authenticates_must_also_authorize(void **state)
{
    (void)state;
    warren_error error;
    warren_broker *other;
    warren_broker_options options = {.access.authenticate = let_anyone_in, .error = &error};
    assert_status(warren_broker_open(&options, &other), WARREN_ERR_INVALID);
    assert_contains(error.text, "access.authorize");
    assert_status(try_connect((warren_connection_options){.user = "bob", .trusted = true}),
                  WARREN_ERR_ACCESS);
}

static void *revoke_read(void *status)
{
    *(warren_status *)status = warren_permission_set(admin, &(warren_permission){.user = "ann"});
    return NULL;
}

static void a_consumer_that_races_a_revocation_is_refused_or_ended(void **state)
{
    (void)state;
    prepare();
    for (int round = 0; round < 300; round++) {
        pthread_t thread;
        warren_status revoked;
        warren_connection *connection;
        warren_delivery *delivery;
        warren_consumer *consumer = NULL;
        permit(NULL, NULL, "q");
        assert_ok(warren_connection_open(
            broker, &(warren_connection_options){.user = "ann", .trusted = true}, &connection));
        channel = CHANNEL(.connection = connection);
        assert_int_equal(pthread_create(&thread, NULL, revoke_read, &revoked), 0);
        for (warren_consumer *newer;
             warren_consumer_open(channel, &(warren_consumer_options){.queue = "q"}, &newer) ==
             WARREN_OK;
             consumer = newer) {
            warren_consumer_close(consumer);
        }
        pthread_join(thread, NULL);
        assert_ok(revoked);
        if (consumer) {
            assert_status(warren_consumer_next(consumer, 0, &delivery), WARREN_ERR_CLOSED);
        }
        warren_connection_close(connection);
    }
}

static void a_missing_vhost_is_admitted_only_after_the_login(void **state)
{
    (void)state;
    prepare();
    warren_connection_options login = {.vhost = "away", .user = "ann"};
    assert_status(try_connect(login), WARREN_ERR_ACCESS);
    login.password = warren_text("pw");
    assert_status(try_connect(login), WARREN_ERR_NOT_FOUND);
    login.user = "bob";
    assert_status(try_connect(login), WARREN_ERR_ACCESS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(there_is_no_default_login),
        broker_test(a_wrong_name_and_a_wrong_password_are_refused_alike),
        broker_test(hashes_in_rabbitmq_format_work_with_each_hashing),
        broker_test(no_password_works_for_a_user_who_has_none),
        broker_test(a_listing_gives_a_freshly_salted_hash_that_can_be_imported),
        broker_test(tags_become_bits),
        broker_test(guest_and_loopback_users_log_in_only_locally),
        broker_test(bad_users_and_permissions_change_nothing),
        broker_test(write_allows_publishing_and_read_allows_taking),
        broker_test(a_binding_reads_its_source_and_writes_its_destination),
        broker_test(patterns_are_unanchored_and_the_default_exchange_has_a_name),
        broker_test(naming_a_dead_letter_or_alternate_exchange_needs_write_on_it),
        broker_test(a_forged_history_does_not_let_a_redrive_write_anywhere),
        broker_test(a_user_id_must_be_the_users_own_unless_they_may_impersonate),
        broker_test(a_users_channel_cannot_administer),
        broker_test(revoking_write_stops_a_publisher_that_was_allowed_before),
        broker_test(revoking_read_ends_only_the_connections_that_consume),
        broker_test(deleting_a_permission_or_a_user_ends_their_connections),
        broker_test(permissions_go_with_their_vhost_or_user_and_do_not_come_back),
        broker_test(the_hosts_hooks_judge_only_users_whom_the_broker_does_not_know),
        broker_test(a_host_that_authenticates_must_also_authorize),
        broker_test(a_consumer_that_races_a_revocation_is_refused_or_ended),
        broker_test(a_missing_vhost_is_admitted_only_after_the_login),
    };
    return cmocka_run_group_tests_name("access", tests, NULL, NULL);
}
