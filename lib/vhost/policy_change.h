/* Changing a vhost's policies, and with them its queues and exchanges. */
#ifndef WARREN_VHOST_POLICY_CHANGE_H
#define WARREN_VHOST_POLICY_CHANGE_H

#include "catalog/policy.h"
#include "vhost/work.h"

/* Either may be NULL. Nothing has changed if it fails. Hold admin. */
warren_status warren__policy_change(struct work *work, struct item *replaced, struct item *added,
                                    bool store, warren_error *error);

#endif
