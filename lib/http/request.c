/* What every handler needs: the parts of the URL, a channel as the user, and errors. */
#include "http/request.h"

#include <stdio.h>

enum {
    /* Short, so that publishers at the memory bound leave workers for whoever comes to help. */
    REQUEST_PUBLISH_TIMEOUT_MS = 1000
};

void warren__answer_error(struct http_answer *answer, unsigned code, const char *error,
                          const char *reason)
{
    struct json_writer *json = &answer->body;
    answer->code = code;
    answer->content_type = NULL;
    warren__buffer_clear(&json->text);
    json->needs_comma = false;
    warren__json_begin_object(json, NULL);
    warren__json_put_string(json, "error", error);
    warren__json_put_string(json, "reason", reason);
    warren__json_end_object(json);
}

void warren__answer_add_field(struct http_answer *answer, const char *name, warren_bytes value)
{
    const warren_host *host = answer->body.host;
    warren__buffer_append(host, &answer->fields, name, strlen(name));
    warren__buffer_append(host, &answer->fields, ": ", 2);
    warren__buffer_append(host, &answer->fields, value.data, value.size);
    warren__buffer_append(host, &answer->fields, "\r\n", 2);
}

warren_status warren__request_adopt(struct http_request *request, const warren_channel *channel,
                                    warren_status status)
{
    return warren__form_adopt(&request->form, channel, status);
}

struct request_actor warren__request_actor(const struct http_request *request)
{
    struct request_actor actor;
    const char *from = request->peer.host;
    (void)snprintf(actor.text, sizeof actor.text, "user %s (HTTP%s%s)",
                   warren__quoted(request->user).text, *from ? " from " : "", from);
    return actor;
}

warren_status warren__request_act(struct http_request *request)
{
    warren_broker *broker = request->site->broker;
    warren_connection_options options = {.vhost = request->id.vhost,
                                         .user = request->user,
                                         .trusted = true,
                                         .from_loopback = request->peer.loopback,
                                         .name = "management API",
                                         .protocol = "HTTP",
                                         .error = &request->error};
    warren_status status = request->form.status;
    if (status == WARREN_OK) {
        status = warren_connection_open(broker, &options, &request->connection);
    }
    warren_channel_options on_it = {.connection = request->connection,
                                    .number = 1,
                                    .publish_timeout_ms = REQUEST_PUBLISH_TIMEOUT_MS,
                                    .error = &request->error};
    return status ? status : warren_channel_open(broker, &on_it, &request->channel);
}

warren_bytes warren__request_decode(struct http_request *request, warren_bytes text,
                                    bool plus_is_space)
{
    const uint8_t *from = text.data;
    uint8_t *decoded = warren__form_allocate(&request->form, text.size + 1);
    if (!decoded) {
        return (warren_bytes){0};
    }
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (from[i] != '%') {
            decoded[size++] = from[i] == '+' && plus_is_space ? ' ' : from[i];
            continue;
        }
        int high = i + 2 < text.size ? warren__hex_digit(from[i + 1]) : -1;
        int low = high < 0 ? -1 : warren__hex_digit(from[i + 2]);
        if (low < 0) {
            warren__form_refuse(&request->form, "%", "in a URL needs two hexadecimal digits");
            return (warren_bytes){0};
        }
        decoded[size++] = (uint8_t)(high << 4 | low);
        i += 2;
    }
    decoded[size] = '\0';
    return (warren_bytes){decoded, size};
}

void warren__percent_encode(const warren_host *host, struct buffer *out, warren_bytes text,
                            bool space_is_plus)
{
    static const char hex[] = "0123456789ABCDEF";
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = ((const uint8_t *)text.data)[i];
        bool is_letter = (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
        if (is_letter || (byte >= '0' && byte <= '9') || (byte && strchr("-._", byte))) {
            warren__buffer_append(host, out, &byte, 1);
        } else if (byte == ' ' && space_is_plus) {
            warren__buffer_append(host, out, "+", 1);
        } else {
            warren__buffer_append(host, out, (char[]){'%', hex[byte >> 4], hex[byte & 15]}, 3);
        }
    }
}

warren_bytes warren__request_parameter(struct http_request *request, const char *name)
{
    for (warren_bytes rest = request->query; rest.size > 0;) {
        warren_bytes value = warren__bytes_cut(&rest, '&');
        if (warren__bytes_are(warren__bytes_cut(&value, '='), name)) {
            return warren__request_decode(request, value, true);
        }
    }
    return (warren_bytes){0};
}

bool warren__request_flag(struct http_request *request, const char *name)
{
    return warren__bytes_are_caseless(warren__request_parameter(request, name), "true");
}
