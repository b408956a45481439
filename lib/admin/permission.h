/* Setting, deleting and listing permissions. */
#ifndef WARREN_ADMIN_PERMISSION_H
#define WARREN_ADMIN_PERMISSION_H

#include "admin/admin.h"

/* As for a user. It fails with WARREN_ERR_NOT_FOUND if its user or vhost is gone. */
warren_status warren__permission_define(warren_broker *broker, const struct definition_key *key,
                                        warren_table value, bool store, warren_error *error);

#endif
