/* File storage, when the system answers in ways that its manuals allow but are seldom seen. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include <warren/storage.h>

#include "support/support.h"

static struct {
    int directory_sync_error;
    int data_sync_error; /* Given once. */
    bool writes_stumble;
    unsigned writes;
} quirks;

static int fail_with(int number)
{
    errno = number;
    return number ? -1 : 0;
}

/* These three take the place of libc's in this program. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved. */

int fsync(int descriptor)
{
    (void)descriptor;
    return fail_with(quirks.directory_sync_error);
}

int fdatasync(int descriptor)
{
    (void)descriptor;
    int number = quirks.data_sync_error;
    quirks.data_sync_error = 0;
    return fail_with(number);
}

/* Every other call is interrupted, and the rest take three bytes at most. */
ssize_t pwritev(int descriptor, const struct iovec *vectors, int count, off_t offset)
{
    (void)count;
    if (quirks.writes_stumble && quirks.writes++ % 2 == 0) {
        return fail_with(EINTR);
    }
    size_t size = quirks.writes_stumble && vectors->iov_len > 3 ? 3 : vectors->iov_len;
    return pwrite(descriptor, vectors->iov_base, size, offset);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

struct fixture {
    struct temporary_directory directory;
    warren_storage storage;
};

static int set_up(void **state)
{
    static struct fixture fixture;
    memset(&quirks, 0, sizeof quirks);
    fixture.directory = temporary_directory_create();
    assert_ok(warren_file_storage_open(
        &(warren_file_storage_options){.directory = fixture.directory.path}, &fixture.storage));
    *state = &fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    fixture->storage.close(fixture->storage.context);
    temporary_directory_remove(&fixture->directory);
    return 0;
}

static warren_status store_greeting(const warren_storage *storage)
{
    warren_bytes parts[] = {warren_text("hello, "), {NULL, 0}, warren_text("world")};
    warren_status status = storage->create(storage->context, "a.log", 0);
    return status == WARREN_OK ? storage->append(storage->context, "a.log", parts, 3) : status;
}

static void assert_greeting(const warren_storage *storage)
{
    char text[64] = "";
    size_t size = 0;
    assert_ok(storage->read(storage->context, "a.log", 0, text, sizeof text - 1, &size));
    assert_string_equal(text, "hello, world");
}

static void short_and_interrupted_writes_are_finished(void **state)
{
    const warren_storage *storage = &((struct fixture *)*state)->storage;
    quirks.writes_stumble = true;
    assert_ok(store_greeting(storage));
    assert_true(quirks.writes >= 10);
    assert_greeting(storage);
}

static void only_an_interrupted_sync_is_tried_again(void **state)
{
    const warren_storage *storage = &((struct fixture *)*state)->storage;
    assert_ok(store_greeting(storage));
    quirks.data_sync_error = EINTR;
    assert_ok(storage->sync(storage->context, "a.log"));
    quirks.data_sync_error = EIO;
    assert_status(storage->sync(storage->context, "a.log"), WARREN_ERR_STORAGE);
}

static void a_directory_may_lack_a_sync_but_not_fail_one(void **state)
{
    const warren_storage *storage = &((struct fixture *)*state)->storage;
    assert_ok(store_greeting(storage));
    quirks.directory_sync_error = EIO;
    assert_status(storage->sync(storage->context, "a.log"), WARREN_ERR_STORAGE);
    quirks.directory_sync_error = EINVAL;
    assert_ok(storage->sync(storage->context, "a.log"));
}

static void a_new_directory_that_is_not_durable_is_refused(void **state)
{
    char path[400];
    snprintf(path, sizeof path, "%s/new", ((struct fixture *)*state)->directory.path);
    quirks.directory_sync_error = EIO;
    warren_error error;
    warren_storage storage;
    warren_file_storage_options options = {.directory = path, .error = &error};
    assert_status(warren_file_storage_open(&options, &storage), WARREN_ERR_STORAGE);
    assert_contains(error.text, strerror(EIO));
    assert_int_not_equal(access(path, F_OK), 0);
}

static void printing_to_a_closed_stream_reaches_no_file(void **state)
{
    const warren_storage *storage = &((struct fixture *)*state)->storage;
    int saved = dup(STDERR_FILENO);
    close(STDERR_FILENO);
    warren_status status = store_greeting(storage);
    ssize_t printed = write(STDERR_FILENO, "oops", 4);
    assert_int_equal(dup2(saved, STDERR_FILENO), STDERR_FILENO);
    close(saved);
    assert_ok(status);
    assert_int_equal(printed, -1);
    assert_greeting(storage);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(short_and_interrupted_writes_are_finished),
        TEST(only_an_interrupted_sync_is_tried_again),
        TEST(a_directory_may_lack_a_sync_but_not_fail_one),
        TEST(a_new_directory_that_is_not_durable_is_refused),
        TEST(printing_to_a_closed_stream_reaches_no_file),
    };
    return cmocka_run_group_tests_name("storage and the system", tests, NULL, NULL);
}
