/*
 * A link's parameter, checked and in a typed form.
 *
 * No sentence from here quotes a URI, since that may hold a password.
 */
#ifndef WARREN_LINK_DEFINITION_H
#define WARREN_LINK_DEFINITION_H

#include <warren/admin.h>
#include <warren/link.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "net/address.h"

enum {
    LINK_URIS_MAX = 32
};

struct link_uri {
    struct address_text address; /* Empty: this broker. */
    bool secure;
    bool has_login;
    bool external_login; /* The client's certificate stands for the user. */
    char user[WARREN_NAME_MAX + 1];
    char password[1024];
    char vhost[WARREN_NAME_MAX + 1];
    uint16_t heartbeat_s;
    uint32_t timeout_ms;
};

struct link_uri_text {
    char text[1100];
};

warren_status warren__link_uri_parse(warren_bytes text, struct link_uri *out_uri,
                                     warren_error *error);

/* The URI without its login and options. */
struct link_uri_text warren__link_uri_show(const struct link_uri *uri);

struct link_name {
    bool is_set;
    char text[WARREN_NAME_MAX + 1];
};

static inline const char *warren__link_name_text(const struct link_name *name)
{
    return name->is_set ? name->text : NULL;
}

struct link_side {
    warren_bytes uris[LINK_URIS_MAX];
    size_t uri_count;
    bool uses_tls;
    struct link_name queue; /* A source always has one. */
    struct link_name exchange;
    struct link_name key;
    bool owns_queue;  /* The link named it, and retires it when it is deleted itself. */
    bool predeclared; /* Declare nothing. */
    warren_table queue_arguments;
};

/* It points into the value that it was read from. */
struct link_definition {
    struct link_side source;
    struct link_side destination;
    struct link_name consumer_tag;
    warren_table consumer_arguments;
    uint16_t prefetch;
    uint64_t reconnect_delay_ms; /* 0: the first failure is final. */
    uint64_t delete_after;       /* A number of messages, or one of the two below. */
    bool drop_unroutable;
    bool add_forward_headers;
    bool add_timestamp_header;
    warren_table publish_properties;
};

#define DELETE_NEVER UINT64_MAX
#define DELETE_AFTER_QUEUE_LENGTH (UINT64_MAX - 1)

warren_status warren__link_definition_read(const warren_parameter *parameter,
                                           struct link_definition *out_definition,
                                           warren_error *error);

/* Whether a field of the parameter gives `delete_after`. */
bool warren__link_key_is_countdown(const warren_field *field);

/* Lays a table of properties, under their AMQP names, over `properties`. */
warren_status warren__link_override_properties(warren_table overrides,
                                               warren_properties *properties, warren_error *error);

#endif
