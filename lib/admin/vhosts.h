/* The calls that set, protect and delete a vhost. */
#ifndef WARREN_ADMIN_VHOSTS_H
#define WARREN_ADMIN_VHOSTS_H

#include "admin/admin.h"

/* Takes every vhost out of the broker, and leaves them in storage. */
void warren__vhosts_close(warren_broker *broker);

#endif
