/* Making exchanges, and applying policies to them. */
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
const char *warren__exchange_type_name(const struct exchange *exchange);

/* ---- With the topology mutex held ---------------------------------------------------------- */

/* Makes it, perhaps stores it, and enters it in its vhost. */
warren_status warren__exchange_create(const struct exchange_model *model, bool store,
                                      warren_error *error);

warren_status warren__exchanges_predeclare(struct vhost *vhost, warren_error *error);

/* Preparing makes what the present policies call for. Applying takes that over, and cannot fail. */
warren_status warren__exchange_prepare_policy(const struct exchange *exchange, char **out_alternate,
                                              warren_error *error);
void warren__exchange_apply_policy(struct exchange *exchange, char *alternate);

const warren_policy *warren__exchange_policy(const struct exchange *exchange);

#endif
