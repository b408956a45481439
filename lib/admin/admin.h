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

/* Build, perhaps store, and publish. Hold admin. They fail with WARREN_ERR_NOT_FOUND if the
 * user or vhost that a permission belongs to is gone. */
warren_status warren__user_define(warren_broker *broker, const struct definition_key *key,
                                  warren_table value, bool store, warren_error *error);
warren_status warren__permission_define(warren_broker *broker, const struct definition_key *key,
                                        warren_table value, bool store, warren_error *error);

/* Rebuilds one from storage, before any queue or exchange. */
warren_status warren__policy_restore(warren_broker *broker, const struct definition_key *key,
                                     warren_table value, warren_error *error);

/* Takes every vhost out of the broker, and leaves them in storage. */
void warren__vhosts_close(warren_broker *broker);

#endif
