/*
 * One HTTP request, from its head to its answer, with no I/O.
 *
 * conversation.c reads it, and has guard.c admit it before taking its body. A worker then gives it
 * to routes.c, which picks a handler from the api_*.c files.
 */
#ifndef WARREN_HTTP_REQUEST_H
#define WARREN_HTTP_REQUEST_H

#include <warren/http.h>

#include "admin_json/define.h"
#include "admin_json/render.h"
#include "admin_json/rows.h"
#include "http/rates.h"
#include "http/room.h"
#include "http_parser/parser.h"
#include "net/login_brake.h"

struct site_endpoint {
    char protocol[32];
    char host[256];
    uint16_t port;
};

/* What requests share. */
struct http_site {
    /* Constant while the server runs. */
    warren_broker *broker;
    const warren_host *host;
    char *node_name;
    char *host_names;
    warren_link_monitor links;
    struct site_endpoint *endpoints; /* Other than this server's own. */
    size_t endpoint_count;

    /* Atomic. */
    atomic_bool is_public; /* Other machines can reach it. */
    struct http_room room;

    /* Each has its own lock. */
    struct rates rates;
    struct login_brake brake;
};

struct http_answer {
    unsigned code;
    const char *content_type;
    struct buffer fields; /* Further header lines. */
    struct json_writer body;
};

struct http_request {
    struct http_site *site;
    struct http_head head;
    warren_bytes body;
    warren_peer peer;
    struct http_answer answer;
    struct room_claim claim; /* For its body and its answer. */
    warren_error error;

    /* Set on admission. */
    enum {
        LOGIN_NOT_TRIED,
        LOGIN_FAILED,
        LOGIN_PASSED
    } login;
    char user[WARREN_NAME_MAX + 1];
    unsigned tags;

    /* Set for the handler. */
    warren_channel *admin;    /* Acts as the host, and has no vhost. */
    struct object_name id;    /* From the path; what it does not give is NULL. */
    const char *extra;        /* One more part of the path. */
    warren_bytes binding_key; /* The routing key that `extra` holds, for a binding. */
    warren_bytes query;
    struct form form; /* On the body of a PUT or POST. */
    struct rows rows;
    uint64_t now_ms;

    /* Opened on demand, as the user, in the vhost of the path. */
    warren_connection *connection;
    warren_channel *channel;

    /* The `name` filter of a listing. */
    warren_bytes name_part;
    struct pattern *name_pattern;
    size_t unfiltered_count;

    /* Listings come grouped by vhost, so one remembered answer saves nearly every check. */
    char checked_vhost[WARREN_NAME_MAX + 1];
    bool may_enter_checked;
};

/* ---- guard.c ------------------------------------------------------------------------------- */

/* Checks the host name, the origin and the login. If it gives false, it has set the answer. */
bool warren__request_admit(struct http_request *request);

static inline bool warren__request_has_tag(const struct http_request *request, unsigned tag)
{
    return (request->tags & (tag | WARREN_TAG_ADMINISTRATOR)) != 0;
}

/* Whether the user may look inside a vhost. */
bool warren__request_may_enter(struct http_request *request, const char *vhost);

/* A visitor that sets the bool at `context`. */
bool warren__note_found_user(void *context, const warren_user *user);

/* ---- console.c ----------------------------------------------------------------------------- */

/* Answers, and gives true, if the request is for one of the console's files. */
bool warren__console_serve(struct http_request *request);

/* ---- routes.c ------------------------------------------------------------------------------ */

/* Sets the answer to a request that was admitted. It opens the thread's `*admin` if need be. */
void warren__request_serve(struct http_request *request, warren_channel **admin);

/* ---- request.c ----------------------------------------------------------------------------- */

void warren__answer_error(struct http_answer *answer, unsigned code, const char *error,
                          const char *reason);
void warren__answer_add_field(struct http_answer *answer, const char *name, warren_bytes value);

/* Gives `status` back; if that is a failure, it takes the sentence of `channel`. */
warren_status warren__request_adopt(struct http_request *request, const warren_channel *channel,
                                    warren_status status);

/* The same for a call on `admin`. */
static inline warren_status warren__admin_outcome(struct http_request *request,
                                                  warren_status status)
{
    return warren__request_adopt(request, request->admin, status);
}

/* Who is asking, and from where, for the log. */
struct request_actor {
    char text[2 * sizeof(struct quoted_text) + 32];
};
struct request_actor warren__request_actor(const struct http_request *request);

/* Opens `channel`, on which the core checks the user's permissions. */
warren_status warren__request_act(struct http_request *request);

/* Undoes percent-encoding, in memory that lasts as the form's does; {NULL, 0} if it is wrong. */
warren_bytes warren__request_decode(struct http_request *request, warren_bytes text,
                                    bool plus_is_space);

/* Appends `text` with every byte but letters, digits and "-._" percent-encoded. */
void warren__percent_encode(const warren_host *host, struct buffer *out, warren_bytes text,
                            bool space_is_plus);

/* A decoded query parameter, or {NULL, 0}. */
warren_bytes warren__request_parameter(struct http_request *request, const char *name);
bool warren__request_flag(struct http_request *request, const char *name);

#endif
