/* Each kind of object, cut short at every byte of a write that was never synced. */
#include <string.h>

#include "journal_rig.h"

enum {
    OBJECT_BYTES = 4096,
    BODY_BYTES = 20
};

/* The disk as it was just after an append to a new object of one kind. */
struct ambush {
    struct disk *disk;
    const char *suffix;
    struct disk_entry old; /* The only such object that is not new, if any. */
    struct disk_entry victim;
    struct disk *_Atomic image;
    atomic_size_t confirmed;
    size_t confirmed_in_image;
};

static void lie_in_wait(void *context)
{
    struct ambush *ambush = context;
    struct disk_entry found = disk_find(ambush->disk, ambush->suffix, ambush->old.name[0] != '\0');
    if (!ambush->image && found.size > 0) {
        ambush->victim = found;
        ambush->confirmed_in_image = ambush->confirmed;
        ambush->image = disk_after_kill(ambush->disk);
    }
}

/* Recovery, a new message, and a second recovery must each keep all that came before. */
static void check_recovery(struct disk *disk, size_t confirmed)
{
    struct rig_state torn = {rig_create(), disk};
    rig_open(torn.rig, disk);
    size_t count = rig_count(torn.rig, 1);
    assert_in_range(count, confirmed, confirmed + 2);
    assert_ok(warren__journal_wait(torn.rig->journal, rig_publish(torn.rig, 1, 100000, 1)));
    rig_lose_power(&torn, 1);
    assert_int_equal(rig_count(torn.rig, 1), count + 1);
    assert_false(log_catcher_saw(&torn.rig->log, "corrupt"));
    rig_destroy(torn.rig);
    disk_destroy(torn.disk);
}

/* As a file system leaves a file whose size was stored, but not all of its bytes. */
static void fill_with_zeros(struct disk *disk, struct disk_entry object, size_t kept)
{
    warren_storage storage = disk_storage(disk);
    uint8_t *bytes = calloc(1, object.size + 100);
    size_t size;
    assert_ok(storage.read(disk, object.name, 0, bytes, kept, &size));
    assert_ok(storage.remove(disk, object.name));
    assert_ok(storage.create(disk, object.name, 0));
    assert_ok(storage.append(disk, object.name, &(warren_bytes){bytes, object.size + 100}, 1));
    free(bytes);
}

static void tear(void **state)
{
    struct ambush ambush = {.disk = disk_create(OBJECT_BYTES), .suffix = *state};
    struct rig *rig = rig_create();
    rig_open(rig, ambush.disk);
    assert_ok(warren__journal_wait(rig->journal, rig_publish(rig, 1, 1, BODY_BYTES)));
    disk_await_rest(ambush.disk);
    ambush.confirmed = 1;
    ambush.old = disk_find(ambush.disk, ambush.suffix, 0);
    disk_observe(ambush.disk, lie_in_wait, &ambush);
    for (uint64_t sequence = 2; !ambush.image; sequence++) {
        assert_true(sequence < 10000);
        assert_ok(warren__journal_wait(rig->journal, rig_publish(rig, 1, sequence, BODY_BYTES)));
        ambush.confirmed++;
    }
    rig_destroy(rig);
    disk_destroy(ambush.disk);

    /* Every byte near either end, and some in between. */
    size_t size = ambush.victim.size;
    for (size_t kept = 0; kept <= size; kept += kept < 100 || size - kept < 200 ? 1 : 97) {
        struct disk *cut = disk_after_kill(ambush.image);
        struct disk *zeroed = disk_after_kill(ambush.image);
        disk_truncate(cut, ambush.victim.name, kept);
        fill_with_zeros(zeroed, ambush.victim, kept);
        check_recovery(cut, ambush.confirmed_in_image);
        check_recovery(zeroed, ambush.confirmed_in_image);
    }
    disk_destroy(ambush.image);
}

static void recovery_after_a_crash_reads_none_of_a_long_history(void **state)
{
    struct rig_state *given = *state;
    for (uint64_t sequence = 1; sequence <= 20000; sequence++) {
        uint64_t ticket = rig_publish(given->rig, 1, sequence, 1000);
        if (sequence % 1000) {
            rig_ack(given->rig, 1, sequence);
        }
        assert_ok(sequence % 50 ? WARREN_OK : warren__journal_wait(given->rig->journal, ticket));
    }
    rig_lose_power(given, 1);
    assert_true(disk_bytes_read(given->disk) < 30 * (uint64_t)RIG_OBJECT_BYTES);
    assert_int_equal(rig_count(given->rig, 1), 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {.name = "a torn log", .test_func = tear, .initial_state = ".log"},
        {.name = "a torn pack", .test_func = tear, .initial_state = ".pack"},
        {.name = "a torn snapshot", .test_func = tear, .initial_state = ".snapshot"},
        rig_test(recovery_after_a_crash_reads_none_of_a_long_history),
    };
    return cmocka_run_group_tests_name("torn objects", tests, NULL, NULL);
}
