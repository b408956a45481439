/*
 * What every warren header builds on: statuses, byte strings and the hooks to the host process.
 * Programs include <warren/warren.h>, which includes this file.
 */
#ifndef WARREN_BASE_H
#define WARREN_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WARREN_VERSION "0.1.0"

#if defined(__GNUC__)
#define WARREN_API __attribute__((visibility("default")))
#else
#define WARREN_API
#endif

/** The version of the library that is linked, in the form of WARREN_VERSION. */
WARREN_API const char *warren_version(void);

/* ---- Statuses ------------------------------------------------------------------------------ */

/** What a call did. Unless its description says otherwise, a call that fails changes nothing. */
typedef enum warren_status {
    WARREN_OK = 0,
    WARREN_PENDING = 1,          /* Took effect; a callback will say when it is stored. */
    WARREN_ERR_INVALID = 2,      /* A missing, malformed or out-of-range argument. */
    WARREN_ERR_NOT_FOUND = 3,    /* The named object does not exist. */
    WARREN_ERR_MISMATCH = 4,     /* The object exists with other options. */
    WARREN_ERR_EXISTS = 5,       /* The name or address is taken. */
    WARREN_ERR_ACCESS = 6,       /* Not permitted, a reserved name, or an exclusive consumer. */
    WARREN_ERR_LOCKED = 7,       /* Another connection or process owns the object. */
    WARREN_ERR_IN_USE = 8,       /* An if-unused or if-empty condition does not hold. */
    WARREN_ERR_STATE = 9,        /* The call makes no sense in the handle's present mode. */
    WARREN_ERR_TOO_LARGE = 10,   /* Past a stated limit of size, number or nesting. */
    WARREN_ERR_UNROUTABLE = 11,  /* The message reached no queue. */
    WARREN_ERR_REFUSED = 12,     /* A queue refused the message; others may have taken it. */
    WARREN_ERR_UNKNOWN = 13,     /* Took effect, but storage failed: it may not survive a crash. */
    WARREN_ERR_FULL = 14,        /* The memory bound was reached, or the disk is full. */
    WARREN_ERR_TIMEOUT = 15,     /* Nothing happened in the time allowed. */
    WARREN_ERR_EMPTY = 16,       /* The queue has no ready message. */
    WARREN_ERR_WOULD_BLOCK = 17, /* The call would have to wait; repeat it when told to. */
    WARREN_ERR_STALE = 18,       /* The delivery is settled already, or the tag is unknown. */
    WARREN_ERR_CANCELLED = 19,   /* The consumer's queue was deleted. */
    WARREN_ERR_ACK_TIMEOUT = 20, /* The consumer held a delivery for too long. */
    WARREN_ERR_CLOSED = 21,      /* The broker shut down, or the connection was ended. */
    WARREN_ERR_NO_MEMORY = 22,   /* An allocation failed; the call may be repeated. */
    WARREN_ERR_SYSTEM = 23,      /* The system refused a thread, a descriptor or a socket. */
    WARREN_ERR_STORAGE = 24,     /* There is no storage, or it is failing. */
    WARREN_ERR_CORRUPT = 25,     /* Stored data is damaged. */
    WARREN_ERR_UNSUPPORTED = 26  /* Valid, but not something warren does. */
} warren_status;

/** A few static words for a status, such as "not found". */
WARREN_API const char *warren_status_text(warren_status status);

/**
 * A sentence that names the object and the cause of a failure. A channel keeps its own (see
 * warren_channel_error); calls without a channel write to the one that their options point to.
 */
typedef struct warren_error {
    char text[768];
} warren_error;

/* ---- Values -------------------------------------------------------------------------------- */

/** A borrowed run of bytes, with no terminator. It may hold any byte. */
typedef struct warren_bytes {
    const void *data;
    size_t size;
} warren_bytes;

/** The bytes of a C string, without its terminator. NULL gives {NULL, 0}. */
WARREN_API warren_bytes warren_text(const char *string);

/** A constant initialiser, for static data or for a literal that holds a zero byte. */
/* clang-format off */
#define WARREN_TEXT_INIT(literal) {"" literal, sizeof(literal) - 1}
/* clang-format on */

/** The two arguments for "%.*s": `printf("%.*s", WARREN_PRINT(body))`. It repeats `bytes`. */
#define WARREN_PRINT(bytes) (int)(bytes).size, (bytes).data ? (const char *)(bytes).data : ""

/**
 * In options, 0 means "not set". Where zero itself is a useful value, this stands for it. It
 * differs from WARREN_FOREVER in a field of any width, and a limit that zero would make useless
 * refuses it.
 */
#define WARREN_ZERO (UINT64_MAX - 1)

/** A timeout that never ends. */
#define WARREN_FOREVER (-1)

/** The longest name, routing key or string property, in bytes. */
#define WARREN_NAME_MAX 255

/* ---- The host process ---------------------------------------------------------------------- */

/**
 * Where memory comes from. Set all three hooks or none; they behave as malloc, realloc and free.
 * They are called from any thread, perhaps under a lock, and must not call warren.
 */
typedef struct warren_allocator {
    void *(*allocate)(void *context, size_t size);
    void *(*reallocate)(void *context, void *memory, size_t size);
    void (*free)(void *context, void *memory);
    void *context;
} warren_allocator;

/**
 * Where time comes from. Either hook may be NULL. They are called from any thread, perhaps under
 * a lock, and must not call warren. The timeout of a blocking call always runs on real time.
 */
typedef struct warren_clock {
    /* Never goes back, and should count time in suspend. It times expiry, delays and heartbeats. */
    uint64_t (*monotonic_ns)(void *context);
    /* Since 1970. It stamps dead letters and carries deadlines across a restart. If it is stepped
     * apart from the system's date, call warren_broker_run_timers, which stores the step. */
    uint64_t (*wall_ms)(void *context);
    void *context;
} warren_clock;

typedef enum warren_log_level {
    WARREN_LOG_DEBUG,
    WARREN_LOG_INFO,
    WARREN_LOG_WARNING,
    WARREN_LOG_ERROR
} warren_log_level;

/**
 * warren's only output. `line` is borrowed for the call, and has its control characters escaped.
 * The hook is called from any thread and must not call warren. Without it, warren is silent.
 */
typedef struct warren_log {
    void (*write)(void *context, warren_log_level level, const char *line);
    void *context;
} warren_log;

/**
 * How warren's threads start, and how any thread waits in warren. Its own threads never take
 * real-time priority or processors from the thread whose call happened to start them.
 */
typedef struct warren_threads {
    /* Called first on each thread that warren starts, to set its priority or processors, or to
     * make it known to a runtime. `name`, such as "warren-timers", lasts for ever. It must not call
     * warren. */
    void (*on_start)(void *context, const char *name);
    void *context;
    /* A thread that holds one of warren's locks runs at the priority of any that waits for it, so
     * a real-time thread is not kept waiting by one that was preempted. It costs throughput. */
    bool inherit_priority;
    /* A waiting consumer or event loop looks for work for this long before it sleeps, which trades
     * a core for latency. 0: it spins only while that is cheaper than sleeping. */
    uint32_t busy_poll_us;
    /* Where warren's threads may run, on Linux: bit N % 64 of word N / 64 stands for processor N.
     * All zero: where the process's main thread may, when the broker or loop is opened. */
    uint64_t processors[16];
} warren_threads;

/** Everything that warren asks of its host. All zero means libc, and no log. */
typedef struct warren_host {
    warren_allocator allocator;
    warren_clock clock;
    warren_log log;
    warren_threads threads;
} warren_host;

#ifdef __cplusplus
}
#endif

#endif
