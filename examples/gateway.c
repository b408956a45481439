/*
 * A sensor gateway. Readings arrive on standard input, as lines such as "boiler 91.5", and go into
 * a durable queue. Worker threads append them to an archive, which may be out of reach: a reading
 * is then tried again after longer and longer waits, and at last parked in a dead-letter queue.
 * A dashboard watches readings and alerts over AMQP, and redrives parked readings over HTTP.
 *
 *     DASHBOARD_PASSWORD=secret gateway data /mnt/archive/readings.txt :5672 :15672
 *
 * At the end of its input, or on SIGTERM or SIGINT, it finishes the work in hand and exits.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include <warren/admin.h>
#include <warren/amqp.h>
#include <warren/http.h>
#include <warren/storage.h>

#include "example.h"

enum {
    WORKERS = 3,
    LINE_BYTES = 128,
    TOO_HOT = 90,
    GRACE_MS = 10000 /* What is not done by then stays stored, for the next run. */
};

/* ---- The broker ---------------------------------------------------------------------------- */

static warren_broker *open_broker(const char *directory)
{
    warren_error error;
    warren_storage storage;
    warren_broker *broker;
    warren_file_storage_options files = {.directory = directory, .error = &error};
    warren_broker_options options = {.storage = &storage, .error = &error};
    require(warren_file_storage_open(&files, &storage), error.text);
    require(warren_broker_open(&options, &broker), error.text);
    return broker;
}

/* On a later run, these find what is stored. */
static void declare_topology(warren_channel *channel)
{
    warren_exchange_options sensors = {
        .name = "sensors", .type = WARREN_EXCHANGE_TOPIC, .durable = true};
    warren_queue_options parked = {.name = "readings.parked", .durable = true};
    warren_queue_options readings = {.name = "readings",
                                     .durable = true,
                                     .retry_delay_ms = 100, /* Then 200, 400 and 800. */
                                     .delivery_limit = 4,
                                     .dead_letter_exchange = "",
                                     .dead_letter_routing_key = parked.name};
    warren_binding all = {.exchange = "sensors", .key = "reading.*", .destination = "readings"};
    check(channel, warren_exchange_declare(channel, &sensors));
    check(channel, warren_queue_declare(channel, &parked, NULL));
    check(channel, warren_queue_declare(channel, &readings, NULL));
    check(channel, warren_queue_bind(channel, &all));
}

/* The dashboard may make queues of its own and redrive, which needs the default exchange. */
static void add_dashboard_user(warren_channel *channel, const char *password)
{
    warren_user user = {.name = "dashboard", .password = password, .tags = "monitoring"};
    warren_permission permission = {.user = "dashboard",
                                    .vhost = "/",
                                    .configure = "^amq\\.gen-",
                                    .write = "^(amq\\.gen-|amq\\.default$)",
                                    .read = "^(amq\\.gen-|sensors$|readings\\.parked$)"};
    check(channel, warren_user_set(channel, &user));
    check(channel, warren_permission_set(channel, &permission));
}

static void serve_dashboard(warren_broker *broker, const char *amqp_address,
                            const char *http_address)
{
    warren_error error;
    warren_listener *amqp;
    warren_listener *http;
    warren_amqp_options amqp_options = {.listener.address = amqp_address, .error = &error};
    warren_http_options http_options = {.listener.address = http_address, .error = &error};
    require(warren_amqp_listen(broker, &amqp_options, &amqp), error.text);
    require(warren_http_listen(broker, &http_options, &http), error.text);
    printf("amqp %s\nhttp %s\n", warren_listener_address(amqp), warren_listener_address(http));
    fflush(stdout);
}

/* ---- Workers ------------------------------------------------------------------------------- */

struct worker {
    const char *archive;
    warren_channel *channel;
    pthread_t thread;
};

/* True once the line is on the disk. */
static bool append_line(const char *path, warren_bytes line)
{
    FILE *file = fopen(path, "a");
    if (!file) {
        return false;
    }
    bool synced = fprintf(file, "%.*s\n", WARREN_PRINT(line)) > 0 && fflush(file) == 0 &&
                  fsync(fileno(file)) == 0;
    return fclose(file) == 0 && synced;
}

static void *archive_readings(void *argument)
{
    const struct worker *worker = argument;
    warren_consumer *consumer;
    warren_consumer_options options = {.queue = "readings"};
    warren_status status = warren_consumer_open(worker->channel, &options, &consumer);
    warren_delivery *reading;
    while (status == WARREN_OK &&
           (status = warren_consumer_next(consumer, WARREN_FOREVER, &reading)) == WARREN_OK) {
        warren_bytes line = warren_delivery_body(reading);
        if (append_line(worker->archive, line)) {
            check(NULL, warren_delivery_ack(reading));
        } else {
            fprintf(stderr, "Attempt %u to archive '%.*s' failed\n",
                    (unsigned)warren_delivery_count(reading) + 1, WARREN_PRINT(line));
            check(NULL, warren_delivery_requeue(reading)); /* The queue does the waiting. */
        }
    }
    if (status != WARREN_ERR_CLOSED) {
        check(worker->channel, status);
    }
    return NULL;
}

/* ---- Input --------------------------------------------------------------------------------- */

static void publish_reading(warren_channel *channel, const char *line)
{
    int name_size = (int)strspn(line, "abcdefghijklmnopqrstuvwxyz0123456789-");
    char *end;
    double value = strtod(line + name_size, &end);
    if (!name_size || line[name_size] != ' ' || end == line + name_size || *end) {
        fprintf(stderr, "'%s' is not a sensor's name and a number\n", line);
        return;
    }
    char key[sizeof "reading." + LINE_BYTES];
    warren_message message = {.exchange = "sensors",
                              .routing_key = key,
                              .body = warren_text(line),
                              .properties =
                                  &(warren_properties){.delivery_mode = WARREN_PERSISTENT}};
    snprintf(key, sizeof key, "reading.%.*s", name_size, line);
    check(channel, warren_publish(channel, &message)); /* It is on the disk when this returns. */

    if (value > TOO_HOT) {
        snprintf(key, sizeof key, "alert.%.*s", name_size, line);
        message.allow_unroutable = true; /* No dashboard need be watching. */
        check(channel, warren_publish(channel, &message));
    }
}

static void publish_input(warren_channel *channel)
{
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        size_t size = strcspn(line, "\r\n");
        if (size > LINE_BYTES || !line[size]) {
            fputs("A line was too long, or was cut short\n", stderr);
        } else {
            line[size] = '\0';
            publish_reading(channel, line);
        }
    }
    free(line);
}

/* warren's calls are not for signal handlers, so this only brings the input to its end. */
static void end_input(int signal_number)
{
    (void)signal_number;
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
}

int main(int argc, char **argv)
{
    const char *password = getenv("DASHBOARD_PASSWORD");
    if (argc != 5 || !password) {
        fputs("Usage: DASHBOARD_PASSWORD=... gateway DIRECTORY ARCHIVE AMQP HTTP\n", stderr);
        return EXIT_FAILURE;
    }
    warren_broker *broker = open_broker(argv[1]);
    warren_channel *channel;
    check(NULL, warren_channel_open(broker, NULL, &channel));
    declare_topology(channel);
    add_dashboard_user(channel, password);

    /* Workers inherit this mask, so that the signals come to the thread that reads. */
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGTERM);
    sigaddset(&stop_signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);
    struct worker workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        workers[i].archive = argv[2];
        check(NULL, warren_channel_open(broker, NULL, &workers[i].channel));
        start_thread(&workers[i].thread, archive_readings, &workers[i]);
    }
    signal(SIGTERM, end_input);
    signal(SIGINT, end_input);
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, NULL);

    serve_dashboard(broker, argv[3], argv[4]);
    publish_input(channel);

    if (warren_queue_wait_empty(channel, "readings", GRACE_MS) != WARREN_OK) {
        fprintf(stderr, "Stopping anyway: %s\n", warren_channel_error(channel));
    }
    warren_broker_shutdown(broker);
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(workers[i].thread, NULL);
    }
    warren_broker_close(broker);
}
