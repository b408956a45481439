/* Setting, deleting and listing users. */
#ifndef WARREN_ADMIN_USER_H
#define WARREN_ADMIN_USER_H

#include "admin/admin.h"

/* Builds, perhaps stores, and publishes one. Hold admin. */
warren_status warren__user_define(warren_broker *broker, const struct definition_key *key,
                                  warren_table value, bool store, warren_error *error);

#endif
