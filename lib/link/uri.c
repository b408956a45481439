/* amqp[s]://[user[:password]@][host][:port][/vhost][?options] */
#include <stdio.h>

#include "base/digits.h"
#include "link/definition.h"

enum {
    URI_PLAIN_PORT = 5672,
    URI_SECURE_PORT = 5671,
    URI_HEARTBEAT_S = 10,
    URI_TIMEOUT_MS = 10000
};

static warren_status uri_unescape(warren_bytes text, const char *what, char *out_text,
                                  size_t capacity, warren_error *error)
{
    const char *at = text.data;
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        int byte = (unsigned char)at[i];
        if (byte == '%') {
            int high = i + 2 < text.size ? warren__hex_digit(at[i + 1]) : -1;
            int low = high < 0 ? -1 : warren__hex_digit(at[i + 2]);
            byte = low < 0 ? 0 : high * 16 + low;
            i += 2;
        }
        if (byte == 0) {
            return FAIL(error, WARREN_ERR_INVALID, "its %s has a bad %%-escape; write %% as %%25",
                        what);
        }
        if (size + 1 == capacity) {
            return FAIL(error, WARREN_ERR_INVALID, "its %s is over %zu bytes", what, size);
        }
        out_text[size++] = (char)byte;
    }
    out_text[size] = '\0';
    return WARREN_OK;
}

static bool uri_option_is_for_tls(warren_bytes name)
{
    static const char *const names[] = {"cacertfile",
                                        "certfile",
                                        "keyfile",
                                        "password",
                                        "verify",
                                        "depth",
                                        "fail_if_no_peer_cert",
                                        "server_name_indication"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (warren__bytes_are(name, names[i])) {
            return true;
        }
    }
    return false;
}

static warren_status uri_read_option(warren_bytes value, struct link_uri *uri, warren_error *error)
{
    warren_bytes name = warren__bytes_cut(&value, '=');
    uint64_t number = 0;
    bool is_number = warren__decimal_read(value, &number);
    if (warren__bytes_are(name, "heartbeat") && is_number && number <= UINT16_MAX) {
        uri->heartbeat_s = (uint16_t)number;
    } else if (warren__bytes_are(name, "connection_timeout") && is_number && number > 0 &&
               number <= INT32_MAX) {
        uri->timeout_ms = (uint32_t)number;
    } else if (warren__bytes_are(name, "auth_mechanism") &&
               (warren__bytes_are_caseless(value, "external") ||
                warren__bytes_are_caseless(value, "plain"))) {
        uri->external_login = warren__bytes_are_caseless(value, "external");
    } else if (!is_number ||
               !(warren__bytes_are(name, "channel_max") || warren__bytes_are(name, "frame_max"))) {
        return FAIL(
            error, uri_option_is_for_tls(name) ? WARREN_ERR_UNSUPPORTED : WARREN_ERR_INVALID,
            "its options can only be heartbeat=SECONDS, connection_timeout=MILLISECONDS and "
            "auth_mechanism=plain or external; TLS is set up by the host's wrapper");
    }
    return WARREN_OK;
}

static bool uri_read_host(warren_bytes host, struct link_uri *uri)
{
    char text[WARREN_NAME_MAX + 1];
    struct address address;
    uint16_t default_port = uri->secure ? URI_SECURE_PORT : URI_PLAIN_PORT;
    if (uri_unescape(host, "host", text, sizeof text, NULL) != WARREN_OK ||
        warren__address_parse(text, default_port, &address, NULL) != WARREN_OK) {
        return false;
    }
    (void)snprintf(uri->address.text, sizeof uri->address.text, "%s",
                   address.is_path ? text : warren__address_text(address.host, address.port).text);
    return true;
}

static warren_status uri_read_authority(warren_bytes text, struct link_uri *uri,
                                        warren_error *error)
{
    const char *start = text.data;
    size_t host_at = text.size;
    while (host_at > 0 && start[host_at - 1] != '@') {
        host_at--;
    }
    warren_bytes host = {start + host_at, text.size - host_at};
    if (host.size && !uri_read_host(host, uri)) {
        return FAIL(error, WARREN_ERR_INVALID, "its host or port is malformed");
    }
    uri->has_login = host_at > 0;
    if (!uri->has_login) {
        return WARREN_OK;
    }
    warren_bytes password = {start, host_at - 1};
    warren_bytes user = warren__bytes_cut(&password, ':');
    warren_status status = uri_unescape(user, "user", uri->user, sizeof uri->user, error);
    return status != WARREN_OK || user.size == host_at - 1
               ? status
               : uri_unescape(password, "password", uri->password, sizeof uri->password, error);
}

warren_status warren__link_uri_parse(warren_bytes text, struct link_uri *out_uri,
                                     warren_error *error)
{
    warren_bytes rest = text;
    warren_bytes scheme = warren__bytes_cut(&rest, '/');
    *out_uri = (struct link_uri){.secure = warren__bytes_are_caseless(scheme, "amqps:"),
                                 .user = "guest",
                                 .password = "guest",
                                 .vhost = "/",
                                 .heartbeat_s = URI_HEARTBEAT_S,
                                 .timeout_ms = URI_TIMEOUT_MS};
    if ((!out_uri->secure && !warren__bytes_are_caseless(scheme, "amqp:")) ||
        !warren__bytes_start_with(rest, "/")) {
        return FAIL(error, WARREN_ERR_INVALID, "it must start with amqp:// or amqps://");
    }
    warren__bytes_cut(&rest, '/');
    warren_bytes options = rest;
    warren_bytes vhost = warren__bytes_cut(&options, '?');
    warren_bytes authority = warren__bytes_cut(&vhost, '/');

    /* Otherwise part of such a password would be taken for a vhost, and be shown. */
    if (memchr((const char *)rest.data + authority.size, '@', rest.size - authority.size)) {
        return FAIL(error, WARREN_ERR_INVALID,
                    "write / and ? in a password as %%2F and %%3F, and @ in a vhost as %%40");
    }
    warren_status status = uri_read_authority(authority, out_uri, error);
    if (status == WARREN_OK && vhost.size) {
        status = uri_unescape(vhost, "vhost", out_uri->vhost, sizeof out_uri->vhost, error);
    }
    while (status == WARREN_OK && options.size) {
        status = uri_read_option(warren__bytes_cut(&options, '&'), out_uri, error);
    }
    return status;
}

struct link_uri_text warren__link_uri_show(const struct link_uri *uri)
{
    struct link_uri_text shown;
    size_t size = (size_t)snprintf(shown.text, sizeof shown.text, "amqp%s://%s/",
                                   uri->secure ? "s" : "", uri->address.text);
    for (const unsigned char *at = (const unsigned char *)uri->vhost; *at; at++) {
        bool is_plain = *at > ' ' && *at < 0x7f && !strchr("%/?#@", *at);
        size += (size_t)snprintf(shown.text + size, sizeof shown.text - size,
                                 is_plain ? "%c" : "%%%02X", *at);
    }
    return shown;
}
