/* Files with sectors that cannot be read. This program's own pread takes the place of libc's. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "broker_rig.h"

enum {
    SECTOR_SIZE = 4096,
    MESSAGES = 40
};

static struct {
    _Atomic off_t start;
    _Atomic off_t end;
} unreadable;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t pread(int descriptor, void *buffer, size_t size, off_t offset)
{
    if (offset < unreadable.end && offset + (off_t)size > unreadable.start) {
        errno = EIO;
        return -1;
    }
    return preadv(descriptor, &(struct iovec){buffer, size}, 1, offset);
}

static struct temporary_directory directory;

static warren_status open_site(struct site *site)
{
    warren_storage storage;
    warren_file_storage_options options = {.directory = directory.path,
                                           .host.log = log_catcher_hooks(&site->log)};
    assert_ok(warren_file_storage_open(&options, &storage));
    return site_try_open(site, storage);
}

static int start(void **state)
{
    struct site *site = *state = site_create(disk_create(0));
    directory = temporary_directory_create();
    unreadable.start = unreadable.end = 0;
    site->body_size = SECTOR_SIZE;
    assert_ok(open_site(site));
    site_declare(site, (warren_queue_options){.name = "jobs"});
    site_publish(site, "jobs", 1, MESSAGES);
    site_close(site);
    return 0;
}

static int finish(void **state)
{
    site_destroy(*state);
    temporary_directory_remove(&directory);
    return 0;
}

static void a_bad_sector_takes_only_the_messages_in_it(void **state)
{
    struct site *site = *state;
    unreadable.start = (off_t)10 * SECTOR_SIZE;
    unreadable.end = unreadable.start + SECTOR_SIZE;
    assert_ok(open_site(site));
    unsigned received = 0;
    for (unsigned number = 0; number < MESSAGES; received++) {
        number = site_receive(site, "jobs").number;
    }
    assert_in_range(received, MESSAGES - 2, MESSAGES - 1);
    assert_true(log_catcher_saw(&site->log, "bad sector") &&
                log_catcher_saw(&site->log, "are corrupt"));
}

static void a_disk_that_is_away_takes_nothing(void **state)
{
    struct site *site = *state;
    unreadable.end = INT32_MAX;
    assert_status(open_site(site), WARREN_ERR_STORAGE);
    unreadable.end = 0;
    assert_ok(open_site(site));

    warren_delivery *delivery;
    unreadable.end = INT32_MAX;
    assert_status(warren_queue_get(site->channel, "jobs", false, &delivery, NULL),
                  WARREN_ERR_STORAGE);
    unreadable.end = 0;
    site_expect(site, "jobs", 1, MESSAGES);
    assert_false(log_catcher_saw(&site->log, "bad sector"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_bad_sector_takes_only_the_messages_in_it, start, finish),
        cmocka_unit_test_setup_teardown(a_disk_that_is_away_takes_nothing, start, finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
