/* Records that this version would not write, under sound checksums: a later one's, or nonsense. */
#include "base/bytes.h"
#include "broker_rig.h"
#include "journal/batch.h"
#include "journal/extent.h"

#define RECORDS(text)                                                                              \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

/* Defines the vhost "/". */
#define VHOST "\5\6b\0\0\0\1/\0"

/* Begins to define "q" there. The value's size and the value follow. */
#define QUEUE VHOST "\5\13h\0\0\0\1/\0\0\0\1q"
#define EXCHANGE VHOST "\5\13g\0\0\0\1/\0\0\0\1q"
#define QUEUE_1 QUEUE "\5\2idb\1"

static struct foreign_case {
    const char *rule;
    warren_bytes records;
    warren_status status;
    const char *sentence; /* In the error; or, if the broker opens and "q" is read, in the log. */
} cases[] = {
    {"an optional record is passed over", RECORDS("\x80\3\77\77\77" QUEUE_1), WARREN_OK, ""},
    {"an unknown field is passed over", RECORDS(QUEUE "\6\3newt\1"), WARREN_OK, ""},
    {"an unknown record is refused", RECORDS(QUEUE_1 "\77\0"), WARREN_ERR_UNSUPPORTED,
     "kind 63 that needs a newer version"},
    {"an unknown definition is refused", RECORDS("\5\1j\0"), WARREN_ERR_UNSUPPORTED,
     "needs a newer version"},
    {"an unknown lane is refused", RECORDS(QUEUE_1 "\1\1\x83\2\1\1\0\0\0\0\0\0\0\0\0"),
     WARREN_ERR_UNSUPPORTED, "lane 259 that needs a newer version"},
    {"an id that is remembered for ever is not always overdue",
     RECORDS(QUEUE_1 "\1\1\x81\2\1\1\0\0\0\4\0\x48\x67\x4b\xc7"), WARREN_OK, ""},
    {"a record that is cut short is refused", RECORDS(QUEUE_1 "\2\1"), WARREN_ERR_CORRUPT,
     "kind 2 that is malformed"},
    {"an extent with unknown flags is refused", RECORDS("\7\1\0\1\1\0\0\0\0\0\0\0\1\1\0\0\0\4"),
     WARREN_ERR_CORRUPT, "kind 7 that is malformed"},
    {"a message is in a log or a pack", RECORDS(QUEUE_1 "\1\1\0\2\1\0\0\0\4\0\0\0\0\0"),
     WARREN_ERR_CORRUPT, "kind 1 that is malformed"},
    {"a key needs all its parts", RECORDS(VHOST "\5\6h\0\0\0\1/\0"), WARREN_ERR_CORRUPT,
     "queue '/' is malformed"},
    {"a name holds no zero", RECORDS("\5\7b\0\0\0\2/\0\0"), WARREN_ERR_CORRUPT, "is malformed"},
    {"a value is a table", RECORDS(QUEUE "\2\2i"), WARREN_ERR_CORRUPT, "queue 'q' is malformed"},
    {"a field has its type", RECORDS(EXCHANGE "\7\4typeb\1"), WARREN_ERR_CORRUPT,
     "exchange 'q' is malformed"},
    {"a queue's arguments are checked",
     RECORDS(QUEUE "\50\11argumentsS\0\0\0\31\26x-dead-letter-exchangeb\1"), WARREN_ERR_CORRUPT,
     "queue 'q' is malformed"},
    {"an exchange of no known type is corrupt", RECORDS(EXCHANGE "\0"), WARREN_ERR_CORRUPT,
     "unknown exchange type"},
    {"a directory larger than its object gets no memory",
     RECORDS(QUEUE_1 "\7\1\0\1\1\0\0\xff\xff\xff\xff\7\0\0\0\0\1\1\0\0\0\0"), WARREN_OK, "corrupt"},
    {"a message larger than its object gets no memory",
     RECORDS(QUEUE_1 "\1\1\0\1\1\0\0\0\4\xff\xff\xff\xff\7\0\0\0\0"), WARREN_OK, "corrupt"},
};

static void write_object(struct disk *disk, const char *name, const warren_bytes *parts,
                         size_t count)
{
    warren_storage storage = disk_storage(disk);
    assert_ok(storage.create(disk, name, 0));
    assert_ok(storage.append(disk, name, parts, count));
    assert_ok(storage.sync(disk, name));
}

/* Object 1 is a pack with an empty message, and object 2 the snapshot. */
static void write_snapshot(struct disk *disk, warren_bytes records)
{
    static struct checksummer checksummer;
    static struct batch_frame frame;
    struct stored_object object;
    warren__checksummer_init(&checksummer);
    warren__object_describe(&object, JOURNAL_FORMAT, STORED_PACK, 1, 1);
    write_object(disk, object.name, &(warren_bytes){"\0\0\0\0", 4}, 1);
    warren__object_describe(&object, JOURNAL_FORMAT, STORED_SNAPSHOT, 2, 1);
    struct journal_batch batch = {.serial = 1, .synced = 1, .records = records, .repeated = true};
    warren_bytes parts[1 + BATCH_TRAILING_PARTS] = {{frame.header, sizeof frame.header}};
    size_t count = 1 + warren__batch_frame(&checksummer, &object, &batch, &frame, parts + 1);
    write_object(disk, object.name, parts, count);
}

static void check_case(void **state)
{
    const struct foreign_case *row = *state;
    struct site *site = site_create(disk_create(8192));
    write_snapshot(site->disk, row->records);
    size_t changes = disk_count(site->disk, DISK_CREATE | DISK_APPEND | DISK_REMOVE);
    assert_status(site_try_open(site, disk_storage(site->disk)), row->status);
    if (row->status == WARREN_OK) {
        assert_null(site_take(site, "q"));
        site_close(site);
        assert_contains(site->log.text, row->sentence);
    } else {
        assert_contains(site->error.text, row->sentence);
    }
    if (row->status == WARREN_ERR_UNSUPPORTED) {
        assert_int_equal(disk_count(site->disk, DISK_CREATE | DISK_APPEND | DISK_REMOVE), changes);
    }
    assert_in_range(site->allocator.peak_bytes, 0, 16 << 20);
    site_destroy(site);
}

/* A move finds no items if every directory that it wanted is damaged. */
static void fetching_no_items_reads_nothing(void **state)
{
    (void)state;
    warren_host host = warren__host_with_defaults(NULL);
    struct journal_fetch fetch = {0};
    struct object_store store = {.host = &host};
    assert_ok(warren__items_fetch(&store, NULL, 0, &fetch));
    assert_int_equal(fetch.payloads.size, 0);
    warren__fetch_free(&host, &fetch);
}

int main(void)
{
    struct CMUnitTest tests[1 + COUNT_OF(cases)] = {
        cmocka_unit_test(fetching_no_items_reads_nothing)};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tests[1 + i] = (struct CMUnitTest){
            .name = cases[i].rule, .test_func = check_case, .initial_state = &cases[i]};
    }
    return cmocka_run_group_tests_name("foreign records", tests, NULL, NULL);
}
