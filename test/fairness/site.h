/*
 * A broker with a small memory bound, an allocator that counts and, if asked, a simulated disk.
 *
 * These tests check things on many threads, where cmocka cannot, so a failure ends the process.
 */
#ifndef WARREN_TEST_FAIRNESS_SITE_H
#define WARREN_TEST_FAIRNESS_SITE_H

#include <warren/admin.h>

#include "amqp/peer.h"
#include "storage/simulated_disk.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* Besides "/". The user "guest" may do anything in both. */
#define OTHER_VHOST "other"

struct site {
    /* Set before site_open. */
    size_t bound;
    bool stored;
    bool frozen;  /* Time is `clock`, and timers run only when the test runs them. */
    bool stepped; /* Besides, the listener runs only in site_step, which waiting clients call. */
    warren_access_hooks access;

    struct counting_allocator allocator;
    struct fake_clock clock;
    _Atomic uint64_t tick_ns; /* For the test to set: how far each reading moves `clock`. */
    struct disk *disk;
    warren_broker *broker;
    warren_channel *host;
    warren_loop *loop; /* If stepped. */
    warren_listener *listener;
    struct list clients;
    size_t fixed_bytes;          /* What was allocated at site_start. 0 before that. */
    atomic_size_t largest_bytes; /* Of any body that was published. */

    void (*after_step)(void *context); /* For the test to set. */
    void *context;
};

void site_open(struct site *site);

/* Traffic starts: whatever is allocated now is the fixed cost of the objects. */
void site_start(struct site *site);

/* Gives the listener and the timers one turn each, and says whether either had work. */
bool site_step(struct site *site);

/* Closes the clients and the broker. Checks the peak since site_start, and that nothing leaked. */
void site_close(struct site *site);

/* Closes the site, and opens it again on `image`, which it then owns. */
void site_reopen(struct site *site, struct disk *image);

/* Declares a durable queue, and binds it to `exchange` unless that is NULL. */
void site_declare(struct site *site, const char *exchange, warren_queue_options options);
#define DECLARE(site, ...) site_declare(site, NULL, (warren_queue_options){__VA_ARGS__})
#define DEAD_LETTERS_TO(queue) .dead_letter_exchange = "", .dead_letter_routing_key = (queue)

/* How many messages a queue has, settled or not. NULL stands for all queues. */
uint64_t site_count(struct site *site, const char *queue);
void site_await_count(struct site *site, const char *queue, uint64_t count);

/*
 * Publishes parcels numbered from 0 through the C API, and returns how many. With storage that is
 * `count`. Without, it stops at the first that has to wait.
 */
uint32_t site_fill(struct site *site, warren_message address, uint32_t count, size_t size);
#define TO(queue) ((warren_message){.routing_key = (queue), .encoded_properties = PERSISTENT})
#define THROUGH(name) ((warren_message){.exchange = (name), .encoded_properties = PERSISTENT})

/* ---- Parcels: bodies of at least 8 bytes that carry a number, and show any damage ---------- */

void parcel_write(uint8_t *body, size_t size, uint32_t number);
uint32_t parcel_read(warren_bytes body);

/* ---- Failing and waiting, on any thread ---------------------------------------------------- */

_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : give_up("%s:%d: %s does not hold", __FILE__, __LINE__, #condition))
#define CHECK_EQUAL(actual, expected) check_equal(actual, expected, #actual, __FILE__, __LINE__)
#define CHECK_OK(call) check_ok(call, #call, __FILE__, __LINE__)

void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line);
void check_ok(warren_status status, const char *call, const char *file, int line);

void *must_allocate(size_t count, size_t size);
void nap(void);

/* Naps, and gives up once `naps`, which starts at 0, comes to PATIENCE_MS. */
void keep_waiting(unsigned *naps, const char *what);

struct name {
    char text[40];
};

struct name numbered(const char *prefix, size_t number);

#endif
