/* Making an exchange, for a declaration, a new vhost or recovery. */
#ifndef WARREN_VHOST_EXCHANGE_H
#define WARREN_VHOST_EXCHANGE_H

#include "vhost/resource.h"

struct exchange_model {
    struct resource resource;
    warren_exchange_type type;
    bool delayed;
    bool internal;
    uint64_t holding_id; /* 0 picks a new one. */
};

/* An exchange that a channel may publish to, and how much it has. */
struct exchange_use {
    struct exchange *exchange; /* Retained. */
    uint64_t generation;
    _Atomic uint64_t published_in;
    _Atomic uint64_t published_out;
    struct list link; /* In the exchange's `uses`. */
};

/* Begin and end a use. Its counts stay with the exchange. */
void warren__exchange_use_begin(struct exchange_use *use, struct exchange *exchange);
void warren__exchange_use_end(struct exchange_use *use);

/* The name by which clients know a type. */
const char *warren__exchange_name_type(warren_exchange_type type, bool delayed);

/* Makes it, perhaps stores it, and enters it in its vhost. Hold the topology mutex. */
warren_status warren__exchange_create(const struct exchange_model *model, bool store,
                                      warren_error *error);

#endif
