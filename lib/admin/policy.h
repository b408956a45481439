/* Checking, setting, deleting and listing policies. */
#ifndef WARREN_ADMIN_POLICY_H
#define WARREN_ADMIN_POLICY_H

#include "admin/admin.h"

/* Rebuilds one from storage, before any queue or exchange. */
warren_status warren__policy_restore(warren_broker *broker, const struct definition_key *key,
                                     warren_table value, warren_error *error);

#endif
