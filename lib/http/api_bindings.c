/*
 * Bindings. One has no name, so its URL ends in a "properties key": the percent-encoded routing
 * key and, if it has arguments, "~" and a hash of them. With neither, the key is "~".
 */
#include <stdio.h>

#include "http/api.h"

/* The fields' hashes are added, as their order makes no difference to a binding. */
static bool put_arguments_hash(const warren_host *host, struct buffer *out, warren_table arguments)
{
    struct json_writer json = {.host = host};
    uint64_t sum = 0;
    bool any = false;
    for (warren_field field; !out->failed && warren_table_next(&arguments, &field); any = true) {
        json.needs_comma = false;
        warren__buffer_clear(&json.text);
        warren__render_value(&json, NULL, &field.value);
        sum += warren__hash(warren__buffer_bytes(&json.text), warren__hash(field.name, 0));
        out->failed = json.text.failed;
    }
    warren__buffer_free(host, &json.text);
    char text[24];
    int size = snprintf(text, sizeof text, "~%016llx", (unsigned long long)sum);
    return any && warren__buffer_append(host, out, text, (size_t)size);
}

/* Free the result. */
static struct buffer properties_key_of(struct http_request *request, warren_bytes key,
                                       warren_table arguments)
{
    const warren_host *host = request->site->host;
    struct buffer out = {0};
    warren__percent_encode(host, &out, key, true);
    if (!put_arguments_hash(host, &out, arguments) && key.size == 0) {
        warren__buffer_append(host, &out, "~", 1);
    }
    request->rows.failed |= out.failed;
    return out;
}

/* Tools differ in how much of the routing key they encode, so that is compared decoded. */
static bool is_wanted_binding(struct http_request *request, const warren_binding_report *report,
                              warren_bytes properties_key)
{
    if (request->id.destination && report->to_exchange != request->id.to_exchange) {
        return false;
    }
    if (!request->extra) {
        return true;
    }
    warren_bytes wanted_hash = warren_text(request->extra);
    warren__bytes_cut(&wanted_hash, '~');
    warren__bytes_cut(&properties_key, '~');
    return warren__bytes_equal(wanted_hash, properties_key) &&
           warren__bytes_equal(request->binding_key, warren__key_of_binding(&report->binding));
}

static bool list_binding_row(void *context, const warren_binding_report *report)
{
    struct http_request *request = context;
    const warren_binding *binding = &report->binding;
    struct buffer key =
        properties_key_of(request, warren__key_of_binding(binding), binding->arguments);
    struct json_writer *json =
        is_wanted_binding(request, report, warren__buffer_bytes(&key))
            ? warren__listing_begin_guarded_row(request, report->vhost, binding->exchange)
            : NULL;
    if (json) {
        warren__render_binding(json, report);
        warren__json_put_bytes(json, "properties_key", warren__buffer_bytes(&key));
        warren__listing_end_row(request);
    }
    warren__buffer_free(request->site->host, &key);
    return !request->rows.failed;
}

static bool list_implied_binding_row(void *request, const warren_queue_report *queue)
{
    warren_binding binding = {.exchange = "", .key = queue->name, .destination = queue->name};
    return list_binding_row(request, &(warren_binding_report){queue->vhost, binding, false, false});
}

warren_status warren__api_bindings(struct http_request *request)
{
    const struct object_name *id = &request->id;
    if (request->extra) {
        warren_bytes rest = warren_text(request->extra);
        request->binding_key = warren__request_decode(request, warren__bytes_cut(&rest, '~'), true);
    }
    warren_status status =
        warren_binding_list(request->admin, LISTING_FILTER(request), list_binding_row, request);
    if (status == WARREN_OK && !id->to_exchange && (!id->name || !*id->name)) {
        warren_filter queues = {.vhost = id->vhost, .name = id->destination};
        status = warren_queue_list(request->admin, &queues, list_implied_binding_row, request);
    }
    return warren__admin_outcome(request, status);
}

warren_status warren__api_destination_bindings(struct http_request *request)
{
    request->id = (struct object_name){
        .vhost = request->id.vhost, .destination = request->id.name, .to_exchange = true};
    return warren__api_bindings(request);
}

warren_status warren__api_bind(struct http_request *request)
{
    const warren_host *host = request->site->host;
    struct form *form = &request->form;
    struct buffer key = properties_key_of(request, warren__form_key(form, "routing_key"),
                                          warren__form_table(form, "arguments"));
    struct buffer location = {0};
    warren__percent_encode(host, &location, warren_text(request->id.destination), false);
    warren__buffer_append(host, &location, "/", 1);
    warren_bytes hash = warren__buffer_bytes(&key);
    warren_bytes routing_part = warren__bytes_cut(&hash, '~');
    warren__percent_encode(host, &location, routing_part, false);
    warren__buffer_append(host, &location, "~", routing_part.size < key.size);
    warren__buffer_append(host, &location, hash.data, hash.size);

    if (key.failed || location.failed) {
        form->status = FAIL_NO_MEMORY(&request->error);
    }
    warren_status status = warren__request_act(request);
    if (status == WARREN_OK) {
        status = warren__define_binding(request->channel, &request->id, form);
    }
    if (status == WARREN_OK) {
        request->answer.code = 201;
        warren__answer_add_field(&request->answer, "Location", warren__buffer_bytes(&location));
    }
    warren__buffer_free(host, &location);
    warren__buffer_free(host, &key);
    return status;
}

static bool unbind_if_wanted(void *context, const warren_binding_report *report)
{
    struct http_request *request = context;
    const warren_binding *binding = &report->binding;
    struct buffer key =
        properties_key_of(request, warren__key_of_binding(binding), binding->arguments);
    bool wanted = !key.failed && is_wanted_binding(request, report, warren__buffer_bytes(&key));
    warren__buffer_free(request->site->host, &key);
    if (wanted) {
        warren__request_adopt(request, request->channel,
                              report->to_exchange
                                  ? warren_exchange_unbind(request->channel, binding)
                                  : warren_queue_unbind(request->channel, binding));
    }
    return !wanted;
}

warren_status warren__api_unbind(struct http_request *request)
{
    if (!*request->id.name) {
        return FAIL(&request->error, WARREN_ERR_ACCESS, "the default exchange cannot be unbound");
    }
    warren_status status = warren__request_act(request);
    if (status != WARREN_OK) {
        return status;
    }
    status =
        warren_binding_list(request->admin, LISTING_FILTER(request), unbind_if_wanted, request);
    return warren__admin_outcome(request, status);
}
