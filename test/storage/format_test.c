/*
 * Storage in format 1, as a killed broker left it, must open for as long as warren reads that
 * format. Given a directory, this program writes such a fixture there instead.
 */
#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "broker_rig.h"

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

static void make_history(struct site *site)
{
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
    assert_ok(warren_delivery_requeue(site_take(site, "jobs")));
    site_restart(site);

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
    site_advance(site, 1010);
    site_await_ready(site, "jobs", 59);
    site_advance(site, 1000);
    site_await_ready(site, "jobs", 60);

    site_expect(site, "jobs", 0, 0);
    struct received requeued = site_receive(site, "jobs");
    assert_true(requeued.number == 3 && requeued.deliveries == 1);
    site_expect(site, "jobs", 4, 61);
    assert_null(site_take(site, "jobs"));
    assert_int_equal(site->log.lines_at[WARREN_LOG_WARNING] + site->log.lines_at[WARREN_LOG_ERROR],
                     0);
    site_destroy(site);
}

int main(int count, char **arguments)
{
    if (count == 2) {
        write_fixture(arguments[1]);
        return 0;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(format_1_opens)};
    return cmocka_run_group_tests_name("storage format", tests, NULL, NULL);
}
