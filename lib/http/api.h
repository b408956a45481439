/* The handlers of the API, and what they share for listings and statistics. They run on workers. */
#ifndef WARREN_HTTP_API_H
#define WARREN_HTTP_API_H

#include "http/request.h"

/* A handler leaves rows or an answer; or, when it fails, a sentence in `error`. */
typedef warren_status http_handler(struct http_request *request);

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

#endif
