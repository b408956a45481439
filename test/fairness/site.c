#include "site.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "client.h"

/* ---- Failing and waiting ------------------------------------------------------------------- */

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)fflush(stdout);
    (void)vfprintf(stderr, format, arguments);
    va_end(arguments);
    (void)fputc('\n', stderr);
    abort();
}

void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line)
{
    if (actual != expected) {
        give_up("%s:%d: %s is %" PRIu64 ", not %" PRIu64, file, line, what, actual, expected);
    }
}

void check_ok(warren_status status, const char *call, const char *file, int line)
{
    if (status != WARREN_OK) {
        give_up("%s:%d: %s: %s", file, line, call, warren_status_text(status));
    }
}

void *must_allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    CHECK(memory);
    return memory;
}

void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

void keep_waiting(unsigned *naps, const char *what)
{
    if (++*naps > PATIENCE_MS) {
        give_up("waited in vain for %s", what);
    }
    nap();
}

struct name numbered(const char *prefix, size_t number)
{
    struct name name;
    CHECK(snprintf(name.text, sizeof name.text, "%s%zu", prefix, number) < (int)sizeof name.text);
    return name;
}

/* ---- Parcels ------------------------------------------------------------------------------- */

/* After the number and the size come stripes, each of one byte that tells where it belongs. */
enum {
    LABEL_BYTES = 8,
    STRIPE_BYTES = 509
};

void parcel_write(uint8_t *body, size_t size, uint32_t number)
{
    warren__store32(body, number);
    warren__store32(body + 4, (uint32_t)size);
    for (size_t at = LABEL_BYTES; at < size; at += STRIPE_BYTES) {
        memset(body + at, (uint8_t)(number + at), MIN_OF(STRIPE_BYTES, size - at));
    }
}

uint32_t parcel_read(warren_bytes body)
{
    const uint8_t *bytes = body.data;
    CHECK(body.size >= LABEL_BYTES);
    CHECK_EQUAL(body.size, warren__load32(bytes + 4));
    uint32_t number = warren__load32(bytes);
    for (size_t at = LABEL_BYTES; at < body.size; at += STRIPE_BYTES) {
        CHECK_EQUAL(bytes[at], (uint8_t)(number + at));
        CHECK(memcmp(bytes + at, bytes + at + 1, MIN_OF(STRIPE_BYTES, body.size - at) - 1) == 0);
    }
    return number;
}

/* ---- The site ------------------------------------------------------------------------------ */

static uint64_t read_monotonic_ns(void *context)
{
    struct site *site = context;
    return FAKE_CLOCK_START_NS + atomic_fetch_add(&site->clock.elapsed_ns, site->tick_ns);
}

static uint64_t read_wall_ms(void *context)
{
    struct site *site = context;
    return fake_clock_hooks(&site->clock).wall_ms(&site->clock);
}

static void admit_guests(struct site *site)
{
    add_guest(site->host);
    CHECK_OK(warren_vhost_set(site->host, &(warren_vhost_options){.name = OTHER_VHOST}));
    warren_permission rights = {"guest", OTHER_VHOST, .configure = ".*", .write = ".*",
                                .read = ".*"};
    CHECK_OK(warren_permission_set(site->host, &rights));
    if (site->stepped) {
        warren_loop_options loop = {.host = *warren_broker_host(site->broker)};
        CHECK_OK(warren_loop_open(&loop, &site->loop));
    }
    warren_amqp_options options = {
        .listener = {.no_socket = true, .loop = site->loop, .threads = site->loop ? 0 : 1},
        .handshake_timeout_ms = 10 * PATIENCE_MS};
    CHECK_OK(warren_amqp_listen(site->broker, &options, &site->listener));
}

void site_open(struct site *site)
{
    warren_storage storage;
    warren_broker_options options = {.ephemeral = !site->stored,
                                     .memory_limit_bytes = site->bound,
                                     .manual_timers = site->frozen,
                                     .access = site->access,
                                     .host.allocator = counting_allocator_hooks(&site->allocator)};
    if (site->stored) {
        site->disk = site->disk ? site->disk : disk_create(site->bound / 4);
        storage = disk_storage(site->disk);
        options.storage = &storage;
    }
    if (site->frozen) {
        options.host.clock = (warren_clock){read_monotonic_ns, read_wall_ms, site};
    }
    warren__list_init(&site->clients);
    site->fixed_bytes = 0;
    CHECK_OK(warren_broker_open(&options, &site->broker));
    warren_channel_options host = {.publish_timeout_ms = site->stored ? PATIENCE_MS : 1};
    CHECK_OK(warren_channel_open(site->broker, &host, &site->host));
    admit_guests(site);
}

void site_start(struct site *site)
{
    site->fixed_bytes = site->allocator.live_bytes;
    site->allocator.peak_bytes = site->fixed_bytes;
}

bool site_step(struct site *site)
{
    bool worked = loop_works(site->loop, 0);
    worked |= warren_broker_run_timers(site->broker) == 0;
    if (site->after_step) {
        site->after_step(site->context);
    }
    return worked;
}

void site_close(struct site *site)
{
    while (site->clients.next != &site->clients) {
        client_close(CONTAINER_OF(site->clients.next, struct client, link));
    }
    warren_broker_close(site->broker);
    warren_loop_close(site->loop);
    size_t peak = site->allocator.peak_bytes - site->fixed_bytes;
    if (site->fixed_bytes && peak > site->bound + site->bound / 4 + site->largest_bytes) {
        give_up("traffic took %zu KiB under a bound of %zu KiB, with messages of up to %zu KiB",
                peak / KIB, site->bound / KIB, site->largest_bytes / KIB);
    }
    if (site->allocator.live_blocks) {
        (void)fprintf(stderr, "%zu blocks were never freed\n", (size_t)site->allocator.live_blocks);
        exit(EXIT_FAILURE); /* So that a leak checker says which. */
    }
    if (site->disk) {
        disk_destroy(site->disk);
        site->disk = NULL;
    }
}

void site_reopen(struct site *site, struct disk *image)
{
    site_close(site);
    site->disk = image;
    site_open(site);
}

void site_declare(struct site *site, const char *exchange, warren_queue_options options)
{
    options.durable = true;
    CHECK_OK(warren_queue_declare(site->host, &options, NULL));
    if (exchange) {
        warren_binding binding = {.exchange = exchange, .destination = options.name};
        CHECK_OK(warren_queue_bind(site->host, &binding));
    }
}

static bool add_messages(void *count, const warren_queue_report *report)
{
    *(uint64_t *)count += report->ready + report->unacknowledged;
    return true;
}

uint64_t site_count(struct site *site, const char *queue)
{
    uint64_t count = 0;
    CHECK_OK(warren_queue_list(site->host, &(warren_filter){.name = queue}, add_messages, &count));
    return count;
}

void site_await_count(struct site *site, const char *queue, uint64_t count)
{
    for (unsigned naps = 0; naps < PATIENCE_MS && site_count(site, queue) != count; naps++) {
        nap();
    }
    CHECK_EQUAL(site_count(site, queue), count);
}

uint32_t site_fill(struct site *site, warren_message address, uint32_t count, size_t size)
{
    enum {
        BATCH = 64
    };
    site->largest_bytes = MAX_OF(site->largest_bytes, size);
    uint8_t *bodies = must_allocate(MIN_OF(count, BATCH), size);
    uint32_t done = 0;
    for (warren_status status = WARREN_OK; status == WARREN_OK && done < count;) {
        warren_message batch[BATCH];
        warren_status statuses[BATCH];
        uint32_t length = MIN_OF(count - done, BATCH);
        for (uint32_t i = 0; i < length; i++) {
            parcel_write(bodies + i * size, size, done + i);
            batch[i] = address;
            batch[i].body = (warren_bytes){bodies + i * size, size};
        }
        status = warren_publish_batch(site->host, batch, length, statuses);
        if (status != WARREN_OK && (status != WARREN_ERR_FULL || site->stored)) {
            give_up("after %" PRIu32 " messages: %s", done, warren_channel_error(site->host));
        }
        for (uint32_t i = 0; i < length; i++) {
            done += statuses[i] == WARREN_OK;
        }
    }
    free(bodies);
    return done;
}
