/* What the calls of <warren/admin.h> share. */
#ifndef WARREN_ADMIN_ADMIN_H
#define WARREN_ADMIN_ADMIN_H

#include "catalog/catalog.h"
#include "channel/channel.h"

struct admin {
    /* Taken by every change to vhosts, users, permissions, policies and parameters. */
    struct mutex mutex;
    struct list components;
};

void warren__admin_init(warren_broker *broker);
void warren__admin_destroy(warren_broker *broker);

/* Starts a call: fails unless the channel is usable and acts as the host. */
warren_status warren__admin_enter(warren_channel *channel);

/* A whole listing call of admin.h. `visit` runs under no lock. */
warren_status warren__items_visit(warren_channel *channel, enum definition_kind kind,
                                  const warren_filter *filter,
                                  bool (*visit)(void *, const struct item *), void *context);

/* Finds the vhost that a key starts with, and returns it retained. Hold admin, so that it stays. */
warren_status warren__key_vhost(warren_broker *broker, const struct definition_key *key,
                                struct vhost **out_vhost, warren_error *error);

/* Starts a call of admin.h that changes or deletes the `noun` called `name`. */
warren_status warren__item_enter(warren_channel *channel, const char *noun, const char *name);

/* Logs what the channel's actor did. Hold admin, so that lines come in the order of the changes. */
COLD void warren__log_change(const warren_channel *channel, const char *format, ...)
    PRINTF_LIKE(2, 3);

#endif
