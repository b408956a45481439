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

/* A handler leaves rows or an answer; or, when it fails, a sentence in `error`. */
typedef warren_status http_handler(struct http_request *request);

/* ---- guard.c ------------------------------------------------------------------------------- */

/* Checks the host name, the origin and the login. If it gives false, it has set the answer. */
bool warren__request_admit(struct http_request *request);

static inline bool warren__request_has_tag(const struct http_request *request, unsigned tag)
{
    return (request->tags & (tag | WARREN_TAG_ADMINISTRATOR)) != 0;
}

/* Whether the user may look inside a vhost. */
bool warren__request_may_enter(struct http_request *request, const char *vhost);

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

/* ---- listing.c ----------------------------------------------------------------------------- */

/* Runs a handler that leaves rows, and answers with them as the query asks. */
warren_status warren__listing_answer(struct http_request *request, http_handler *list);

/* Opens a row, with its vhost; or gives NULL if the name filter leaves it out. */
struct json_writer *warren__listing_begin_row(struct http_request *request, const char *vhost,
                                              const char *name);

/* The same, and also NULL if the user may not enter the vhost. */
struct json_writer *warren__listing_begin_guarded_row(struct http_request *request,
                                                      const char *vhost, const char *name);

static inline bool warren__listing_end_row(struct http_request *request)
{
    return warren__rows_end(&request->rows);
}

/* The filter for the object, or objects, that the path names. */
#define LISTING_FILTER(request)                                                                    \
    (&(warren_filter){(request)->id.vhost, (request)->id.name, (request)->id.destination})

/* ---- statistics.c -------------------------------------------------------------------------- */

/* What tells one object's samples from another's. */
struct statistics_subject {
    const char *kind;
    const char *vhost;
    const char *name;
};

/* Writes each total under its name, and its rate under the name with "_details". */
void warren__statistics_put(struct http_request *request, struct json_writer *json,
                            struct statistics_subject subject, const char *const *names,
                            const uint64_t *totals, size_t count);

/* Writes "message_stats". */
void warren__statistics_put_messages(struct http_request *request, struct json_writer *json,
                                     struct statistics_subject subject,
                                     const warren_counters *counters);

/* Writes the counts of the messages in a queue, a vhost or the broker. */
void warren__statistics_put_depth(struct json_writer *json, uint64_t ready, uint64_t unacknowledged,
                                  uint64_t delayed);

/* Adds the counts and counters of `vhost` to those of `sum`. */
void warren__statistics_add_vhost(warren_vhost_report *sum, const warren_vhost_report *vhost);

/* ---- Handlers ------------------------------------------------------------------------------ */

/* api_broker.c */
http_handler warren__api_overview, warren__api_whoami, warren__api_cluster_name, warren__api_nodes,
    warren__api_feature_flags, warren__api_nothing, warren__api_unenforced, warren__api_version,
    warren__api_auth, warren__api_export, warren__api_import;

/* api_health.c */
http_handler warren__api_health, warren__api_node_health, warren__api_certificate_health,
    warren__api_aliveness;

/* Whether a publisher is waiting at the memory bound. */
bool warren__api_has_memory_alarm(struct http_request *request);

/* A visitor that sets the bool at `context`. */
bool warren__note_found_user(void *context, const warren_user *user);

/* api_accounts.c */
http_handler warren__api_vhosts, warren__api_put_vhost, warren__api_delete_vhost,
    warren__api_protect_vhost, warren__api_users, warren__api_users_without_permissions,
    warren__api_put_user, warren__api_delete_user, warren__api_delete_users,
    warren__api_user_permissions, warren__api_permissions, warren__api_put_permission,
    warren__api_delete_permission;

/* api_settings.c */
http_handler warren__api_policies, warren__api_put_policy, warren__api_delete_policy,
    warren__api_parameters, warren__api_put_parameter, warren__api_delete_parameter,
    warren__api_links, warren__api_delete_link;

/* api_topology.c */
http_handler warren__api_exchanges, warren__api_put_exchange, warren__api_delete_exchange,
    warren__api_queues, warren__api_put_queue, warren__api_delete_queue;

/* api_bindings.c */
http_handler warren__api_bindings, warren__api_destination_bindings, warren__api_bind,
    warren__api_unbind;

/* api_messages.c */
http_handler warren__api_publish, warren__api_trace, warren__api_get, warren__api_peek,
    warren__api_purge, warren__api_redrive;

/* api_clients.c */
http_handler warren__api_connections, warren__api_close_connections, warren__api_channels,
    warren__api_connection_channels, warren__api_consumers;

/* Writes the array "consumer_details", for a queue or, if `queue` is NULL, for a channel. */
void warren__api_put_consumers(struct http_request *request, struct json_writer *json,
                               const char *vhost, const char *queue, uint64_t channel_id);

/* metrics.c */
http_handler warren__api_metrics;

/* console.c: answers, and gives true, if the request is for one of the console's files. */
bool warren__console_serve(struct http_request *request);

#endif
