/* Declaring a queue: checking the request, then finding the queue or creating it. */
#ifndef WARREN_VHOST_QUEUE_DECLARE_H
#define WARREN_VHOST_QUEUE_DECLARE_H

#include "vhost/caller.h"

struct queue_request {
    warren_queue_options options;
    struct resource model;
    struct buffer arguments;
    char generated[WARREN_NAME_MAX + 1];
    bool server_named;
};

/* Free its `arguments` afterwards, even if this fails. */
warren_status warren__queue_request_read(const struct caller *caller,
                                         const warren_queue_options *options,
                                         struct queue_request *request);

/* Both give the queue retained. The second is for a new direct reply-to address. */
warren_status warren__queue_find_or_create(const struct caller *caller,
                                           struct queue_request *request,
                                           struct named_queue **out_queue);
warren_status warren__reply_queue_create(const struct caller *caller,
                                         struct named_queue **out_queue);

#endif
