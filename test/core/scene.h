/*
 * What the example-based tests of the core share: a fresh broker and channel for each test, on a
 * clock that only `advance` moves, and a short way to say what is published and what arrives.
 *
 * A message's body is one letter. A run of messages is written as a string, with a ' after each
 * that is marked redelivered: "a'bc".
 */
#ifndef WARREN_TEST_CORE_SCENE_H
#define WARREN_TEST_CORE_SCENE_H

#include <string.h>

#include <warren/admin.h>
#include <warren/warren.h>

#include "support/support.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define DAY_MS UINT64_C(86400000)

extern warren_broker *broker;
extern warren_channel *channel;
extern struct fake_clock scene_clock;
extern struct counting_allocator scene_allocator;
extern struct log_catcher scene_log;

/* The test gets an ephemeral broker. Closing it afterwards must free every block. */
#define broker_test(test) cmocka_unit_test_setup_teardown(test, scene_open, scene_close)
int scene_open(void **state);
int scene_close(void **state);

/* Replace the broker or the channel with one that has these options. */
#define REOPEN(...) scene_reopen((warren_broker_options){__VA_ARGS__})
#define RECHANNEL(...) (warren_channel_close(channel), channel = CHANNEL(__VA_ARGS__))
void scene_reopen(warren_broker_options options);

/* Moves the clock, and runs the timers that are then due. */
void advance(uint64_t ms);

/* ---- Calls on `channel` that give a status, with their options written in place ------------ */

#define TRY_QUEUE(...) warren_queue_declare(channel, &(warren_queue_options){__VA_ARGS__}, NULL)
#define TRY_EXCHANGE(...) warren_exchange_declare(channel, &(warren_exchange_options){__VA_ARGS__})
#define TRY_BIND(...) warren_queue_bind(channel, &(warren_binding){__VA_ARGS__})
#define TRY_PUBLISH(...) warren_publish(channel, &(warren_message){__VA_ARGS__})
#define TRY_CONSUME(...)                                                                           \
    warren_consumer_open(channel, &(warren_consumer_options){__VA_ARGS__},                         \
                         &(warren_consumer *){NULL})
#define TRY_POLICY(...) warren_policy_set(channel, &(warren_policy){__VA_ARGS__})
#define PROPERTIES(...) .properties = (&(warren_properties){__VA_ARGS__})

/* ---- Calls that must succeed --------------------------------------------------------------- */

#define QUEUE(...) assert_done(TRY_QUEUE(__VA_ARGS__))
#define EXCHANGE(...) assert_done(TRY_EXCHANGE(__VA_ARGS__))
#define BIND(...) assert_done(TRY_BIND(__VA_ARGS__))
#define PUBLISH(...) assert_done(TRY_PUBLISH(__VA_ARGS__))
#define POLICY(...) assert_done(TRY_POLICY(__VA_ARGS__))

/* Publishes one letter, with properties, straight to a queue. */
#define PUT_WITH(queue, letter, ...)                                                               \
    PUBLISH(.routing_key = (queue), .body = warren_text(letter), PROPERTIES(__VA_ARGS__))

/* Declares the queue "dead", and a queue that sends its dead letters there. */
#define QUEUE_WITH_DEAD(...)                                                                       \
    do {                                                                                           \
        QUEUE(.name = "dead");                                                                     \
        QUEUE(.dead_letter_exchange = "", .dead_letter_routing_key = "dead", __VA_ARGS__);         \
    } while (0)

#define CHANNEL(...) open_channel((warren_channel_options){__VA_ARGS__})
#define CONSUMER(on, ...) open_consumer(on, (warren_consumer_options){__VA_ARGS__})
warren_channel *open_channel(warren_channel_options options);
warren_consumer *open_consumer(warren_channel *on, warren_consumer_options options);

void put(const char *queue, const char *letters);
warren_delivery *get(const char *queue);
warren_delivery *next(warren_consumer *consumer);

/* ---- Looking. A string that these return lasts until the next such call. ------------------- */

/* Takes and acknowledges all that is ready. */
const char *drain(const char *queue);

/* Takes all that the consumer can have now, and leaves it unsettled. */
const char *receive(warren_consumer *consumer);

const char *peek(const char *queue);

/* These use no queue, so an idle one stays idle. A report's pointers are not to be followed. */
bool queue_exists(const char *name);
warren_queue_report queue_report(const char *name);
warren_counters vhost_counters(void);
size_t memory_in_use(void);

bool exchange_exists(const char *name);
warren_value field_of(warren_table table, const char *name);
warren_value header_of(const warren_delivery *delivery, const char *name);
bool has_header(const warren_delivery *delivery, const char *name);
warren_value string_value(const char *string);
bool is_readable(int descriptor);

/* A string of `size` letters, up to 1,000. */
const char *long_name(size_t size);

/* ---- Assertions ---------------------------------------------------------------------------- */

#define assert_drains(queue, letters) assert_string_equal(drain(queue), letters)
#define assert_receives(consumer, letters) assert_string_equal(receive(consumer), letters)
#define assert_holds(queue, letters) assert_string_equal(peek(queue), letters)

/* As assert_ok, but a failure shows the sentence of `channel`. */
#define assert_done(call) check_done(call, __FILE__, __LINE__)
void check_done(warren_status status, const char *file, int line);

/* The call fails with this status, and the sentence of `channel` has these words in it. */
#define assert_fails(call, status, words) check_fails(call, status, words, __FILE__, __LINE__)
void check_fails(warren_status status, warren_status expected, const char *words, const char *file,
                 int line);

#endif
