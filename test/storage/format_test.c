/*
 * Storage in format 1, as a killed broker left it, must open for as long as warren reads that
 * format. Given a directory, this program writes a fixture of the current format there instead.
 */
#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "broker_rig.h"
#include "catalog/definition.h"
#include "journal/batch.h"
#include "journal/record.h"

#define FIXTURE "test/storage/format-1"

enum {
    FILE_MAX = 65536
};

static void copy_object(const warren_storage *to, const char *name, warren_bytes contents)
{
    assert_true(contents.size < FILE_MAX);
    assert_ok(to->create(to->context, name, 0));
    assert_ok(to->append(to->context, name, &contents, 1));
    assert_ok(to->sync(to->context, name));
}

static void send_numbered(struct site *site, warren_properties properties, uint64_t delay_ms,
                          unsigned number)
{
    warren_message message = {.exchange = "events",
                              .routing_key = "job.new",
                              .properties = &properties,
                              .delay_ms = delay_ms};
    assert_ok(site_send(site, site->channel, message, number));
}

static void define_the_rest(struct site *site)
{
    warren_channel *channel = site->channel;
    warren_table limit = WARREN_TABLE(warren_field_integer("max-length", 1));
    assert_ok(warren_vhost_set(channel, &(warren_vhost_options){.name = "v", .description = "d"}));
    assert_ok(warren_policy_set(
        channel, &(warren_policy){.name = "short", .pattern = "^dead$", .definition = limit}));
    assert_ok(warren_parameter_set(channel, &(warren_parameter){"v", "part", "name", limit}));
    assert_ok(warren_exchange_declare(
        channel, &(warren_exchange_options){.name = "later", .durable = true, .delayed = true}));
    site_declare(site, (warren_queue_options){.name = "dead"});
    assert_ok(warren_queue_bind(
        channel, &(warren_binding){.exchange = "later", .key = "k", .destination = "dead"}));
    site_declare(site, (warren_queue_options){.name = "doomed",
                                              .dead_letter_exchange = "",
                                              .dead_letter_routing_key = "dead"});
}

/* So that the snapshot has an object to keep. */
static void damage_a_log(struct site *site)
{
    site_publish(site, "doomed", 70, 70);
    site_close(site);
    struct disk_entry hit = disk_search(site->disk, ".log", "#00000070");
    disk_corrupt(site->disk, hit.name, hit.size, 1);
    site_open(site);
    assert_null(site_take(site, "doomed"));
}

static void make_history(struct site *site)
{
    define_the_rest(site);
    damage_a_log(site);
    assert_ok(warren_user_set(site->channel, &(warren_user){.name = "ada", .password = "secret"}));
    assert_ok(warren_permission_set(
        site->channel, &(warren_permission){.vhost = "/", .user = "ada", .read = ".*"}));
    assert_ok(warren_exchange_declare(
        site->channel, &(warren_exchange_options){
                           .name = "events", .type = WARREN_EXCHANGE_TOPIC, .durable = true}));
    site_declare(
        site, (warren_queue_options){.name = "jobs", .max_priority = 1, .deduplication_ms = 60000});
    site_publish(site, "jobs", 1, 60);
    disk_await_rest(site->disk);
    site_expect(site, "jobs", 1, 2);
    site_restart(site);
    assert_ok(warren_delivery_requeue(site_take(site, "jobs")));

    site_publish(site, "doomed", 71, 72);
    assert_ok(warren_delivery_reject(site_take(site, "doomed")));
    assert_ok(warren_queue_delete(site->channel, "doomed", 0, NULL));
    warren_properties held = {.headers = WARREN_TABLE(warren_field_integer("x-delay", 1500))};
    warren_message message = {.exchange = "later", .routing_key = "k", .properties = &held};
    assert_ok(site_send(site, site->channel, message, 73));

    assert_ok(warren_queue_bind(
        site->channel,
        &(warren_binding){.exchange = "events", .key = "job.*", .destination = "jobs"}));
    send_numbered(site, (warren_properties){.priority = 1, .message_id = WARREN_TEXT_INIT("once")},
                  0, 0);
    send_numbered(site, (warren_properties){.expiration_ms = 1000}, 0, 99);
    send_numbered(site, (warren_properties){0}, 2000, 61);
    disk_await_rest(site->disk);
}

static void write_fixture(const char *directory)
{
    static uint8_t contents[FILE_MAX];
    struct site *site = site_create(disk_create(8192));
    site_open(site);
    make_history(site);
    warren_storage files;
    assert_ok(
        warren_file_storage_open(&(warren_file_storage_options){.directory = directory}, &files));
    struct disk_entry entry;
    for (size_t i = 0; (entry = disk_find(site->disk, "", i)).name[0]; i++) {
        if (!strstr(entry.name, ".reserve")) {
            assert_ok(disk_storage(site->disk)
                          .read(site->disk, entry.name, 0, contents, FILE_MAX, &entry.size));
            copy_object(&files, entry.name, (warren_bytes){contents, entry.size});
        }
    }
    files.close(files.context);
    site_destroy(site);
}

static struct disk *read_fixture(void)
{
    static uint8_t contents[FILE_MAX];
    struct disk *disk = disk_create(0);
    warren_storage storage = disk_storage(disk);
    DIR *listing = opendir(FIXTURE);
    assert_non_null(listing);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[400];
        (void)snprintf(path, sizeof path, FIXTURE "/%s", entry->d_name);
        if (entry->d_name[0] != '.') {
            FILE *file = fopen(path, "rb");
            assert_non_null(file);
            size_t size = fread(contents, 1, FILE_MAX, file);
            assert_int_equal(fclose(file), 0);
            copy_object(&storage, entry->d_name, (warren_bytes){contents, size});
        }
    }
    closedir(listing);
    return disk;
}

static bool note_parameter(void *found, const warren_parameter *parameter)
{
    return *(bool *)found = strcmp(parameter->vhost, "v") == 0;
}

static void check_the_rest(struct site *site)
{
    warren_queue_options doomed = {.name = "doomed", .passive = true};
    assert_status(warren_queue_declare(site->channel, &doomed, NULL), WARREN_ERR_NOT_FOUND);
    warren_delivery *letter = site_take(site, "dead");
    warren_properties properties;
    warren_value deaths;
    assert_int_equal(number_in(warren_delivery_body(letter)), 71);
    assert_ok(
        warren_properties_decode(warren_delivery_content(letter).encoded_properties, &properties));
    assert_true(warren_table_find(properties.headers, "x-death", &deaths));
    assert_ok(warren_delivery_ack(letter));
    bool found = false;
    assert_ok(warren_parameter_list(site->channel, NULL, note_parameter, &found));
    assert_true(found);
    assert_ok(warren_policy_delete(site->channel, NULL, "short"));
}

static void format_1_opens(void **state)
{
    (void)state;
    struct site *site = site_create(read_fixture());
    assert_true(disk_find(site->disk, ".pack", 0).size > 0);
    site_open(site);
    warren_connection *connection;
    assert_ok(warren_connection_open(
        site->broker,
        &(warren_connection_options){.user = "ada", .password = WARREN_TEXT_INIT("secret")},
        &connection));
    assert_int_equal(site_report(site, "jobs").ready, 60);
    send_numbered(site, (warren_properties){.message_id = WARREN_TEXT_INIT("once")}, 0, 99);
    check_the_rest(site);
    site_advance(site, 1010);
    site_await_ready(site, "jobs", 59);
    site_advance(site, 1000);
    site_await_ready(site, "jobs", 60);

    site_await_ready(site, "dead", 1);
    site_expect(site, "dead", 73, 73);
    site_expect(site, "jobs", 0, 0);
    struct received requeued = site_receive(site, "jobs");
    assert_true(requeued.number == 3 && requeued.deliveries == 1);
    site_expect(site, "jobs", 4, 61);
    assert_null(site_take(site, "jobs"));
    assert_int_equal(site->log.lines_at[WARREN_LOG_WARNING] + site->log.lines_at[WARREN_LOG_ERROR],
                     0);
    site_destroy(site);
}

/* Version 0.1.0 would take a shared message for a removed one, so it must refuse the storage. */
static void what_is_added_to_format_1_is_in_format_2(void **state)
{
    (void)state;
    struct site *site = site_create(read_fixture());
    site_open(site);
    site_publish(site, "jobs", 100, 100);
    assert_contains(disk_search(site->disk, ".log", "#00000100").name, "warren2-");
    site_restart(site);
    assert_int_equal(site_report(site, "jobs").ready, 61);
    site_expect(site, "jobs", 0, 0);
    site_destroy(site);
}

static void the_fixture_has_every_kind_of_record_and_definition(void **state)
{
    (void)state;
    struct disk *disk = read_fixture();
    warren_storage storage = disk_storage(disk);
    warren_host host = warren__host_with_defaults(NULL);
    static struct object_store store;
    struct journal_budget budget;
    warren__budget_init(&budget, &host, NULL, 0);
    warren__objects_init(&store, &budget, &storage, 0);
    assert_ok(warren__objects_list(&store, NULL));
    unsigned records = 0;
    unsigned definitions = 0;
    LIST_EACH (link, &store.objects) {
        struct batch_scan scan = {.store = &store,
                                  .object = CONTAINER_OF(link, struct stored_object, link)};
        for (struct journal_batch batch; warren__batch_next(&scan, &batch);) {
            struct record_reader reader = {batch.records.data, batch.records.size, false};
            for (struct journal_record record; warren__record_read(&reader, &record);) {
                records |= 1U << (record.kind - RECORD_PUT);
                if (record.kind == RECORD_DEFINE) {
                    definitions |= 1U << (*(const uint8_t *)record.key.data - DEFINITION_CLOCK);
                }
            }
        }
        warren__batch_scan_free(&scan);
    }
    warren__objects_free(&store);
    disk_destroy(disk);
    assert_int_equal(records, (2U << (RECORD_COUNTERS - RECORD_PUT)) - 1);
    assert_int_equal(definitions, (2U << (DEFINITION_BINDING - DEFINITION_CLOCK)) - 1);
}

int main(int count, char **arguments)
{
    if (count == 2) {
        write_fixture(arguments[1]);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(format_1_opens),
        cmocka_unit_test(what_is_added_to_format_1_is_in_format_2),
        cmocka_unit_test(the_fixture_has_every_kind_of_record_and_definition),
    };
    return cmocka_run_group_tests_name("storage format", tests, NULL, NULL);
}
