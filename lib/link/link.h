/*
 * One running link: a thread that moves messages from one end to the other through a window.
 *
 * The source numbers its deliveries from 1. A message stays in the window, under that tag, from its
 * delivery until it and all before it are confirmed. So whatever the destination refuses or drops
 * is sent again from here, and does not use up its delivery limit at the source.
 */
#ifndef WARREN_LINK_LINK_H
#define WARREN_LINK_LINK_H

#include <stdatomic.h>

#include "base/map.h"
#include "base/os.h"
#include "link/definition.h"
#include "net/dial.h"
#include "net/loop.h"

struct link;
struct link_end;

/*
 * What a link asks of a broker, be it this one or another. A failure leaves a sentence in the end's
 * `error`, and the end is then only closed. From `publish` to `flush`, calls never wait.
 */
struct link_end_calls {
    warren_status (*open)(struct link_end *end);

    /* WARREN_ERR_NOT_FOUND leaves the end usable. */
    warren_status (*declare_queue)(struct link_end *end, bool passive, uint64_t *out_ready);
    warren_status (*set_binding)(struct link_end *end, bool bound);

    /* Only if it has no message and no consumer. */
    warren_status (*delete_queue)(struct link_end *end);
    warren_status (*consume)(struct link_end *end, uint16_t prefetch);

    /* Leads to warren__link_confirm, now or later, unless it is WARREN_ERR_WOULD_BLOCK. */
    warren_status (*publish)(struct link_end *end, uint64_t tag, const warren_content *content);
    warren_status (*acknowledge)(struct link_end *end, uint64_t up_to_tag);

    /* Takes in any deliveries and confirms that the loop does not, and reports a failure. */
    warren_status (*receive)(struct link_end *end);

    /* Last in a turn: has output sent, and lets deliveries resume if the window has room. */
    void (*flush)(struct link_end *end);

    /* Also after a failed open. It gives a healthy peer a moment to take the last acks. */
    void (*close)(struct link_end *end);
};

extern const struct link_end_calls warren__link_local_calls;
extern const struct link_end_calls warren__link_remote_calls;

struct link_end {
    struct link *link;
    const struct link_side *side;
    size_t uri_index;
    struct link_uri uri;
    struct lookup lookups[LINK_URIS_MAX];
    const struct link_end_calls *calls; /* NULL while it is closed. */
    void *state;                        /* For `calls`. */
    warren_connection *connection; /* In this broker, wherever the end is. NULL if it borrows. */
    atomic_bool ended;             /* The broker has ended that. */
    size_t share_bytes;            /* How much the broker last said that it may hold. */
    bool consuming;
    bool blocked; /* Its broker has asked for a pause. */
    bool failed;
    warren_error error;
};

enum link_slot_state {
    SLOT_UNSENT,
    SLOT_SENT,
    SLOT_CONFIRMED
};

struct link_slot {
    warren_content content;
    warren_delivery *delivery; /* What holds the content: one of these two. */
    void *memory;
    enum link_slot_state state;
};

struct link_window {
    struct link_slot *slots; /* By tag, modulo a power of two that is at least the prefetch. */
    size_t mask;
    uint64_t first; /* The oldest tag in it. */
    uint64_t next;  /* The next tag to offer to the destination. */
    uint64_t end;   /* The tag of the next delivery. */
    size_t unconfirmed;
    uint64_t bytes;
    uint64_t singly_end; /* Tags below this go one at a time, so that a failure repeats no other. */

    /* After a refusal, nothing is sent until all answers are in and this time has come. */
    uint64_t resume_ns;
    uint64_t refusal_wait_ms;
};

/* What listings show. */
struct link_status {
    warren_link_state state;
    uint64_t since_wall_ms;
    warren_error reason;
    struct link_uri_text source_uri;
    struct link_uri_text destination_uri;
    bool blocked;
    uint64_t forwarded;
    uint64_t pending;
};

struct link {
    /* Constant once started. */
    warren_broker *broker;
    const warren_host *host;
    warren_wrapper wrapper;
    const warren_component *component;
    char vhost[WARREN_NAME_MAX + 1];
    char name[WARREN_NAME_MAX + 1];
    struct buffer value; /* The parameter's, encoded. */
    struct link_definition definition;
    warren_loop *loop;     /* Run by the link's thread. */
    struct loop_task wake; /* Any thread posts it to end a wait. */
    pthread_t thread;

    /* The supervisor's. */
    struct map_cell cell;
    bool has_thread;
    bool wanted;
    bool spent; /* It lost its parameter before this survey, so one like its own is new. */
    unsigned surveyed_steps; /* `rewrite_steps` before this survey. */

    atomic_bool stopping;
    atomic_bool retiring;       /* No link will go on reading its source queue. */
    atomic_bool lost_parameter; /* It deleted that, or found that another had changed it. */
    atomic_uint rewrite_steps;  /* Odd while it is rewriting its parameter. */

    /* The link's thread's. */
    struct link_end source;
    struct link_end destination;
    struct link_window window;
    uint64_t remaining; /* Counts down from the definition's `delete_after`. */
    uint64_t forwarded;
    bool winding_down;
    struct buffer header_fields;
    struct buffer properties;

    /* Guarded by lock. */
    struct mutex lock;
    struct link_status status;
    struct buffer rewritten; /* What it last put in place of `value`, if anything. */
};

/* How long a link that is stopping waits for each answer. */
enum {
    LINK_STOP_WAIT_MS = 1000
};

/* ---- link.c -------------------------------------------------------------------------------- */

/* The thread of the link `context`. It ends once `stopping` is set, or nothing is left to do. */
void *warren__link_run(void *context);

/* Runs the loop until something has happened, or the deadline on warren__real_ns. */
void warren__link_wait(struct link *link, uint64_t deadline_ns);

/* Opens the end's `connection`, with `options` for who it is and where. */
warren_status warren__link_join(struct link_end *end, warren_connection_options options);

/* Counts `bytes` against the memory bound, as all that the end now holds. Returns its share. */
size_t warren__link_count(struct link_end *end, size_t bytes);

/* `reason` is "" unless the link has failed. */
void warren__link_set_state(struct link *link, warren_link_state state, const char *reason);

/* ---- countdown.c --------------------------------------------------------------------------- */

/* Puts `remaining` in the link's parameter, if it counts at all, and waits for the sync. */
void warren__link_store_countdown(struct link *link);

/* For the supervisor: whether a parameter's value is the one that the link runs by. */
bool warren__link_has_parameter(struct link *link, warren_bytes value);

/* ---- rewrite.c ----------------------------------------------------------------------------- */

/* Readdresses a message as the definition says. The result lasts until the next call. */
warren_status warren__link_rewrite(struct link *link, warren_content *content, warren_error *error);

#endif
