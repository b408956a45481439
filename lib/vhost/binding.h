/* Binding and unbinding. */
#ifndef WARREN_VHOST_BINDING_H
#define WARREN_VHOST_BINDING_H

#include "vhost/caller.h"

struct binding_request {
    warren_bytes source;
    warren_bytes destination;
    warren_bytes key;
    warren_bytes arguments; /* Sorted. */
    bool to_queue;
    bool add;
};

/* Sets `*out_stored` if storage has, or had, the binding. */
warren_status warren__binding_change(const struct caller *caller,
                                     const struct binding_request *request, bool *out_stored);

/* Both need the topology mutex. True if its source is auto-delete, and now has no binding. */
bool warren__binding_remove(struct binding *binding, bool erase);

warren_status warren__binding_restore(struct vhost *vhost, const struct definition_key *key,
                                      warren_error *error);

#endif
