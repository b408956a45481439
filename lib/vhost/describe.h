/* Reports on what a vhost has. Each replaces `text` with the copies that it points into. */
#ifndef WARREN_VHOST_DESCRIBE_H
#define WARREN_VHOST_DESCRIBE_H

#include "vhost/resource.h"

void warren__queue_describe(struct named_queue *queue, struct buffer *text,
                            warren_queue_report *report);
void warren__exchange_describe(struct exchange *exchange, struct buffer *text,
                               warren_exchange_report *report);

/* Adds to a report. `text` gets the settings, as a table. */
void warren__vhost_describe(struct vhost *vhost, struct buffer *text, warren_vhost_report *report);

/* Followed by the source's name, the destination's and the key, each terminated, and the arguments.
 */
struct binding_copy {
    size_t sizes[4];
    bool to_exchange;
    bool durable;
};

/* Copies the bindings to a resource, or from it. `source_name` may be NULL, for any. */
void warren__bindings_copy(struct resource *resource, bool inbound, const char *source_name,
                           struct buffer *text);

#endif
