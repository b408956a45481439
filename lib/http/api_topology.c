/* Exchanges and queues. */
#include "http/api.h"

/* A condition that is not understood must not turn into none. */
static bool deletion_requires(struct http_request *request, const char *condition)
{
    warren_bytes value = warren__request_parameter(request, condition);
    bool required = warren__request_flag(request, condition);
    if (value.data && !required && !warren__bytes_are_caseless(value, "false")) {
        warren__form_refuse(&request->form, condition, "must be true or false");
    }
    return required;
}

static unsigned deletion_conditions(struct http_request *request)
{
    return (deletion_requires(request, "if-unused") ? (unsigned)WARREN_IF_UNUSED : 0) |
           (deletion_requires(request, "if-empty") ? (unsigned)WARREN_IF_EMPTY : 0);
}

static bool list_exchange_row(void *request, const warren_exchange_report *exchange)
{
    static const char *const names[] = {"publish_in", "publish_out"};
    struct json_writer *json =
        warren__listing_begin_guarded_row(request, exchange->vhost, exchange->name);
    if (!json) {
        return true;
    }
    warren__render_exchange(json, exchange);
    if (exchange->policy) {
        warren__json_put_string(json, "policy", exchange->policy);
    }
    if (exchange->delayed) {
        warren__json_put_count(json, "messages_delayed", exchange->delayed);
    }
    struct statistics_subject subject = {"exchange", exchange->vhost, exchange->name};
    uint64_t totals[] = {exchange->published_in, exchange->published_out};
    warren__json_begin_object(json, "message_stats");
    warren__statistics_put(request, json, subject, names, totals, COUNT_OF(names));
    warren__json_end_object(json);
    return warren__listing_end_row(request);
}

warren_status warren__api_exchanges(struct http_request *request)
{
    return warren__admin_outcome(
        request,
        warren_exchange_list(request->admin, LISTING_FILTER(request), list_exchange_row, request));
}

warren_status warren__api_put_exchange(struct http_request *request)
{
    warren_status status = warren__request_act(request);
    return status ? status
                  : warren__define_exchange(request->channel, &request->id, &request->form);
}

warren_status warren__api_delete_exchange(struct http_request *request)
{
    unsigned conditions = deletion_conditions(request) & WARREN_IF_UNUSED;
    warren_status status = warren__request_act(request);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren_exchange_delete(request->channel, request->id.name, conditions);
    return warren__request_adopt(request, request->channel, status);
}

static bool list_queue_row(void *context, const warren_queue_report *queue)
{
    struct http_request *request = context;
    struct json_writer *json =
        warren__listing_begin_guarded_row(request, queue->vhost, queue->name);
    if (!json) {
        return true;
    }
    warren__render_queue(json, queue);
    warren__json_put_bool(json, "exclusive", queue->exclusive);
    warren__json_put_bool(json, "replicated", queue->replicated);
    warren__json_put_string(json, "node", request->site->node_name);
    warren__json_put_string(json, "state", "running");
    warren__json_put_string(json, "policy", queue->policy);
    warren__render_table(json, "effective_policy_definition", queue->policy_definition);
    if (queue->delivery_limit != UINT64_MAX) {
        warren__json_put_count(json, "delivery_limit", queue->delivery_limit);
    } else if (queue->quorum) {
        warren__json_put_string(json, "delivery_limit", "unlimited");
    }
    warren__json_put_count(json, "consumers", queue->consumers);
    warren__statistics_put_depth(json, queue->ready, queue->unacknowledged, queue->delayed);
    warren__json_put_count(json, "messages_dlx", queue->held_dead_letters);
    warren__json_put_count(json, "messages_paged_out", queue->paged);
    warren__json_put_count(json, "message_bytes_ready", queue->ready_bytes);
    struct statistics_subject subject = {"queue", queue->vhost, queue->name};
    warren__statistics_put_messages(request, json, subject, &queue->counters);
    if (request->id.name) {
        warren__api_put_consumers(request, json, queue->vhost, queue->name, 0);
    }
    return warren__listing_end_row(request);
}

warren_status warren__api_queues(struct http_request *request)
{
    return warren__admin_outcome(request, warren_queue_list(request->admin, LISTING_FILTER(request),
                                                            list_queue_row, request));
}

warren_status warren__api_put_queue(struct http_request *request)
{
    warren_status status = warren__request_act(request);
    return status ? status : warren__define_queue(request->channel, &request->id, &request->form);
}

warren_status warren__api_delete_queue(struct http_request *request)
{
    unsigned conditions = deletion_conditions(request);
    warren_status status = warren__request_act(request);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren_queue_delete(request->channel, request->id.name, conditions, NULL);
    return warren__request_adopt(request, request->channel, status);
}
