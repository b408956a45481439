/* What the listings of declared objects and those of clients share. */
#ifndef WARREN_ADMIN_LISTING_H
#define WARREN_ADMIN_LISTING_H

#include "admin/admin.h"

struct listing {
    warren_channel *channel;
    const warren_host *host;
    warren_filter filter;
    union {
        bool (*vhost)(void *, const warren_vhost_report *);
        bool (*exchange)(void *, const warren_exchange_report *);
        bool (*queue)(void *, const warren_queue_report *);
        bool (*binding)(void *, const warren_binding_report *);
        bool (*connection)(void *, const warren_connection_report *);
        bool (*channel)(void *, const warren_channel_report *);
        bool (*consumer)(void *, const warren_consumer_report *);
    } visit;
    void *context;
    struct buffer text; /* Copies that the current report points into. */
    warren_vhost_report *vhost_total;
    bool stopped;
    bool failed; /* For want of memory. */
};

warren_status warren__listing_start(struct listing *listing, warren_channel *channel,
                                    const warren_filter *filter, bool has_visit, void *context);
warren_status warren__listing_finish(struct listing *listing);

static inline bool warren__listing_goes_on(const struct listing *listing)
{
    return !listing->stopped && !listing->failed;
}

#endif
