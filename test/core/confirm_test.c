/* Confirms and completions that come later, on channels that do not wait for storage. */
#include <warren/storage.h>

#include "scene.h"

static struct temporary_directory directory;

/* A digit for each confirm, and a "c" for each completion. */
static char heard[32];

static void note_confirm(void *context, uint64_t confirm_id, warren_status status)
{
    (void)context;
    assert_ok(status);
    heard[strlen(heard)] = (char)('0' + confirm_id);
}

static void note_completion(void *context, warren_status status)
{
    note_confirm(context, 'c' - '0', status);
}

static void open_stored(void)
{
    warren_storage storage;
    memset(heard, 0, sizeof heard);
    directory = temporary_directory_create();
    assert_ok(warren_file_storage_open(&(warren_file_storage_options){.directory = directory.path},
                                       &storage));
    REOPEN(.storage = &storage);
    QUEUE(.name = "q", .durable = true);
}

static void hear_and_close(const char *expected)
{
    assert_string_equal(heard, "");
    while (strlen(heard) < strlen(expected)) {
        assert_true(dispatch_works(channel, 30000));
    }
    assert_done(warren_channel_sync(channel));
    warren_channel_dispatch(channel, 0, NULL);
    assert_string_equal(heard, expected);
    REOPEN(0);
    temporary_directory_remove(&directory);
}

static warren_status put_persistent(const char *queue, uint64_t confirm_id)
{
    return TRY_PUBLISH(.routing_key = queue, .body = {"m", 1}, .confirm_id = confirm_id,
                       PROPERTIES(.delivery_mode = WARREN_PERSISTENT));
}

static void only_a_publish_that_needs_a_sync_is_confirmed_later(void **state)
{
    (void)state;
    open_stored();
    RECHANNEL(.on_confirm = note_confirm);
    QUEUE(.name = "transient");
    QUEUE(.name = "waited for", .durable = true);
    assert_status(put_persistent("q", 1), WARREN_PENDING);
    assert_done(put_persistent("transient", 2));
    PUBLISH(.routing_key = "q", .body = {"t", 1}, .confirm_id = 3);
    assert_status(put_persistent("nowhere", 4), WARREN_ERR_UNROUTABLE);
    assert_status(put_persistent("q", 0), WARREN_PENDING);
    assert_status(put_persistent("q", 5), WARREN_PENDING);
    assert_drains("q", "mtmm");
    hear_and_close("15");
}

static void a_non_waiting_call_takes_effect_at_once_and_completes_in_order(void **state)
{
    (void)state;
    warren_queue_info info;
    uint64_t count;
    open_stored();
    RECHANNEL(.on_confirm = note_confirm, .on_complete = note_completion);
    assert_status(
        warren_queue_declare(channel, &(warren_queue_options){.name = "r", .durable = true}, &info),
        WARREN_PENDING);
    assert_string_equal(info.name, "r");
    assert_status(put_persistent("r", 1), WARREN_PENDING);
    assert_status(TRY_BIND(.exchange = "amq.topic", .destination = "r"), WARREN_PENDING);
    QUEUE(.name = "transient");
    assert_status(warren_queue_delete(channel, "r", 0, &count), WARREN_PENDING);
    assert_int_equal(count, 1);
    assert_status(warren_user_set(channel, &(warren_user){.name = "ann", .password = "pw"}),
                  WARREN_PENDING);
    hear_and_close("c1ccc");
}

static void a_non_waiting_commit_completes_once(void **state)
{
    (void)state;
    open_stored();
    RECHANNEL(.on_complete = note_completion);
    assert_done(warren_transaction_select(channel));
    assert_done(put_persistent("q", 0));
    assert_done(put_persistent("q", 0));
    assert_status(warren_transaction_commit(channel), WARREN_PENDING);
    hear_and_close("c");
}

static void a_sync_makes_the_descriptor_readable_until_the_confirms_are_heard(void **state)
{
    (void)state;
    int descriptor;
    open_stored();
    RECHANNEL(.on_confirm = note_confirm);
    assert_done(warren_channel_descriptor(channel, &descriptor));
    assert_status(put_persistent("q", 1), WARREN_PENDING);
    assert_done(warren_channel_sync(channel));
    assert_true(is_readable(descriptor));
    assert_true(dispatch_works(channel, 0));
    assert_string_equal(heard, "1");
    assert_false(is_readable(descriptor));
    heard[0] = '\0';
    hear_and_close("");
}

static void a_closed_channel_hears_nothing_and_its_messages_stay(void **state)
{
    (void)state;
    open_stored();
    RECHANNEL(.on_confirm = note_confirm);
    assert_status(put_persistent("q", 1), WARREN_PENDING);
    RECHANNEL(0);
    assert_done(put_persistent("q", 2));
    assert_drains("q", "mm");
    hear_and_close("");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(only_a_publish_that_needs_a_sync_is_confirmed_later),
        broker_test(a_non_waiting_call_takes_effect_at_once_and_completes_in_order),
        broker_test(a_non_waiting_commit_completes_once),
        broker_test(a_sync_makes_the_descriptor_readable_until_the_confirms_are_heard),
        broker_test(a_closed_channel_hears_nothing_and_its_messages_stay),
    };
    return cmocka_run_group_tests_name("confirm", tests, NULL, NULL);
}
