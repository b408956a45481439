/*
 * Surviving the loss of the broker's own disk.
 *
 *     compensation LEDGER DATA-DIRECTORY JOBS
 *
 * A SQLite ledger, kept on another disk, records each job before it is sent and again when it is
 * processed. Whatever is in the first record and not in the second can simply be sent again: the
 * queue drops a copy of a job that it still has, and the worker skips one that it has done.
 *
 * Kill this program at any point, delete the data directory, and run it again: each job still
 * makes exactly one payment.
 */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>

#include <warren/storage.h>
#include <warren/warren.h>

static const char SCHEMA[] =
    "PRAGMA journal_mode = WAL;"
    "PRAGMA synchronous = FULL;"
    "CREATE TABLE IF NOT EXISTS sent (id TEXT PRIMARY KEY, body TEXT NOT NULL);"
    "CREATE TABLE IF NOT EXISTS processed (id TEXT PRIMARY KEY);"
    "CREATE TABLE IF NOT EXISTS payments (job TEXT NOT NULL, cents INTEGER NOT NULL);";

static const char DIFFERENCE[] = "SELECT id, body FROM sent WHERE id NOT IN processed";

struct office {
    sqlite3 *ledger;
    warren_channel *channel;
};

static void require(bool holds, const char *problem)
{
    if (!holds) {
        (void)fprintf(stderr, "compensation: %s\n", problem);
        _Exit(EXIT_FAILURE);
    }
}

static void check_ledger(const struct office *office, int result)
{
    require(result == SQLITE_OK || result == SQLITE_DONE, sqlite3_errmsg(office->ledger));
}

static void check_broker(const struct office *office, warren_status status)
{
    require(status == WARREN_OK, warren_channel_error(office->channel));
}

static void execute(const struct office *office, const char *sql)
{
    check_ledger(office, sqlite3_exec(office->ledger, sql, NULL, NULL, NULL));
}

/* Runs a statement about one job, whose id is ?1 and body ?2. Returns whether it added a row. */
static bool insert(const struct office *office, const char *sql, warren_bytes id, warren_bytes body)
{
    const warren_bytes values[] = {id, body};
    sqlite3_stmt *statement;
    check_ledger(office, sqlite3_prepare_v2(office->ledger, sql, -1, &statement, NULL));
    for (int i = 0; i < 2 && i < sqlite3_bind_parameter_count(statement); i++) {
        check_ledger(office, sqlite3_bind_text(statement, i + 1, values[i].data,
                                               (int)values[i].size, SQLITE_STATIC));
    }
    check_ledger(office, sqlite3_step(statement));
    sqlite3_finalize(statement);
    return sqlite3_changes(office->ledger) > 0;
}

static void send_job(const struct office *office, warren_bytes id, warren_bytes body)
{
    warren_properties properties = {.message_id = id, .delivery_mode = WARREN_PERSISTENT};
    warren_message message = {.routing_key = "jobs", .body = body, .properties = &properties};
    check_broker(office, warren_publish(office->channel, &message));
}

/* The ledger comes first: a job that is recorded but never sent is found like any other loss. */
static void submit(const struct office *office, long number)
{
    char id[32];
    char cents[32];
    (void)snprintf(id, sizeof id, "job-%ld", number);
    (void)snprintf(cents, sizeof cents, "%ld", 100 + number);
    if (insert(office, "INSERT OR IGNORE INTO sent VALUES (?1, ?2)", warren_text(id),
               warren_text(cents))) {
        send_job(office, warren_text(id), warren_text(cents));
    }
}

/* Sends again all that was sent and not processed, and returns how many jobs that was. */
static long compensate(const struct office *office)
{
    sqlite3_stmt *rows;
    long count = 0;
    int result;
    check_ledger(office, sqlite3_prepare_v2(office->ledger, DIFFERENCE, -1, &rows, NULL));
    for (; (result = sqlite3_step(rows)) == SQLITE_ROW; count++) {
        send_job(office, warren_text((const char *)sqlite3_column_text(rows, 0)),
                 warren_text((const char *)sqlite3_column_text(rows, 1)));
    }
    check_ledger(office, result);
    sqlite3_finalize(rows);
    return count;
}

/* The effect and the record of it are one transaction, so neither can happen alone. */
static bool process(const struct office *office, const warren_delivery *job)
{
    warren_bytes id = warren_delivery_properties(job).message_id;
    warren_bytes body = warren_delivery_body(job);
    execute(office, "BEGIN IMMEDIATE");
    bool is_new = insert(office, "INSERT OR IGNORE INTO processed VALUES (?1)", id, body);
    if (is_new) {
        insert(office, "INSERT INTO payments VALUES (?1, ?2)", id, body);
    }
    execute(office, "COMMIT");
    return is_new;
}

static void work(const struct office *office)
{
    warren_consumer *consumer;
    warren_consumer_options options = {.queue = "jobs"};
    check_broker(office, warren_consumer_open(office->channel, &options, &consumer));
    long paid = 0;
    long skipped = 0;
    do {
        warren_delivery *job;
        warren_status status;
        while ((status = warren_consumer_next(consumer, 200, &job)) == WARREN_OK) {
            bool is_new = process(office, job);
            paid += is_new;
            skipped += !is_new;
            warren_delivery_ack(job);
        }
        require(status == WARREN_ERR_TIMEOUT, warren_channel_error(office->channel));
    } while (compensate(office) > 0);
    printf("paid %ld, skipped %ld\n", paid, skipped);
    warren_consumer_close(consumer);
}

static warren_broker *open_broker(const char *directory)
{
    warren_error error = {""};
    warren_storage storage;
    warren_broker *broker;
    warren_file_storage_options files = {.directory = directory, .error = &error};
    require(warren_file_storage_open(&files, &storage) == WARREN_OK, error.text);
    warren_broker_options options = {.storage = &storage, .error = &error};
    require(warren_broker_open(&options, &broker) == WARREN_OK, error.text);
    return broker;
}

int main(int argc, char **argv)
{
    char *end = NULL;
    long jobs = argc == 4 ? strtol(argv[3], &end, 10) : 0;
    require(jobs > 0 && jobs <= 1000000000 && !*end,
            "usage: compensation LEDGER DATA-DIRECTORY JOBS");

    struct office office = {0};
    int result = sqlite3_open(argv[1], &office.ledger);
    check_ledger(&office, result);
    sqlite3_busy_timeout(office.ledger, 10000);
    execute(&office, SCHEMA);

    warren_broker *broker = open_broker(argv[2]);
    require(warren_channel_open(broker, NULL, &office.channel) == WARREN_OK, "out of memory");
    warren_queue_options queue = {.name = "jobs", .durable = true, .deduplication_ms = 60000};
    check_broker(&office, warren_queue_declare(office.channel, &queue, NULL));

    printf("resent %ld\n", compensate(&office));
    for (long number = 1; number <= jobs; number++) {
        submit(&office, number);
    }
    work(&office);

    warren_broker_close(broker);
    return sqlite3_close(office.ledger) == SQLITE_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
