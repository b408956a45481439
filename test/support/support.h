/*
 * What every test includes: cmocka, assertions on warren's types, and hooks that let a test
 * control time and memory and read the log. A zeroed hook struct is ready for use, from any thread.
 */
#ifndef WARREN_TEST_SUPPORT_H
#define WARREN_TEST_SUPPORT_H

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include <warren/transport.h>
#include <warren/warren.h>

/* ---- Assertions ---------------------------------------------------------------------------- */

#define assert_status(actual, expected) check_status(actual, expected, #actual, __FILE__, __LINE__)
#define assert_ok(actual) check_status(actual, WARREN_OK, #actual, __FILE__, __LINE__)

/* A warren_bytes equals a C string. */
#define assert_text(bytes, expected) check_text(bytes, expected, __FILE__, __LINE__)

/* One C string, such as an error sentence, has another in it. */
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)

void check_status(warren_status actual, warren_status expected, const char *call, const char *file,
                  int line);
void check_text(warren_bytes actual, const char *expected, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);

/* Each takes one turn, which must succeed, and says whether there was work. */
bool dispatch_works(warren_channel *dispatched, int timeout_ms);
bool loop_works(warren_loop *turned, int timeout_ms);

/* The analyser has to be told that a failed assertion does not return. */
#ifdef __clang_analyzer__
#undef assert_true
#undef assert_false
#undef assert_non_null
#undef assert_int_equal
#undef assert_status
#undef assert_ok
#undef fail
#define assert_true(condition) ((condition) ? (void)0 : abort())
#define assert_false(condition) assert_true(!(condition))
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define assert_status(actual, expected) assert_true((actual) == (expected))
#define assert_ok(actual) assert_status(actual, WARREN_OK)
#define fail() abort()
#endif

/* ---- A clock that moves only when told to -------------------------------------------------- */

#define FAKE_CLOCK_START_NS UINT64_C(1000000000)
#define FAKE_CLOCK_START_WALL_MS UINT64_C(1700000000000)

struct fake_clock {
    _Atomic uint64_t elapsed_ns;
    _Atomic int64_t wall_offset_ms; /* Set this to move the wall clock alone. */
};

warren_clock fake_clock_hooks(struct fake_clock *clock);
void fake_clock_advance(struct fake_clock *clock, uint64_t ms);

/* ---- An allocator that counts, and fails when told to -------------------------------------- */

struct counting_allocator {
    atomic_size_t attempts; /* Allocations and reallocations, failed ones included. */
    atomic_size_t failures; /* Since the latest counting_allocator_fail. */
    atomic_size_t live_blocks;
    atomic_size_t live_bytes;
    atomic_size_t peak_bytes;

    atomic_size_t failing_attempt;
    atomic_bool keeps_failing;
};

/* New memory is filled with a pattern, so that code which expects zeros is caught. */
warren_allocator counting_allocator_hooks(struct counting_allocator *allocator);

/* Fails the nth attempt from now, counting from 1, and perhaps all after it. 0: fail none. */
void counting_allocator_fail(struct counting_allocator *allocator, size_t nth, bool keep_failing);

/* ---- A log that is kept -------------------------------------------------------------------- */

/* Later lines are counted and not kept. */
enum {
    LOG_CATCHER_BYTES = 32768
};

struct log_catcher {
    atomic_size_t lines_at[WARREN_LOG_ERROR + 1]; /* By level. */
    size_t size;
    char text[LOG_CATCHER_BYTES]; /* The lines. Read it only while nothing can log. */
};

warren_log log_catcher_hooks(struct log_catcher *catcher);
bool log_catcher_saw(struct log_catcher *catcher, const char *part);

/* ---- Reports ------------------------------------------------------------------------------- */

/* UINT64_MAX if there is no such queue. */
uint64_t unacknowledged_in(warren_channel *channel, const char *queue);

/* ---- Repeatable random numbers, for one thread --------------------------------------------- */

struct generator {
    uint64_t state;
};

/* The environment variable WARREN_TEST_SEED, if set, is added to every seed. */
struct generator generator_seeded(uint64_t seed);
uint64_t generator_next(struct generator *generator);
size_t generator_below(struct generator *generator, size_t bound);
void generator_fill(struct generator *generator, void *buffer, size_t size);

/* ---- A temporary directory ----------------------------------------------------------------- */

struct temporary_directory {
    char path[256];
};

struct temporary_directory temporary_directory_create(void);

/* Removes it with everything in it. */
void temporary_directory_remove(const struct temporary_directory *directory);

#endif
