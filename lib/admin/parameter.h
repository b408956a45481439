/*
 * Parameters, which the core keeps for modules, and the components that look after them.
 * Components' hooks run under the admin mutex, so none is running once unregistering returns.
 */
#ifndef WARREN_ADMIN_PARAMETER_H
#define WARREN_ADMIN_PARAMETER_H

#include "admin/admin.h"

/* Rebuilds one from storage. */
warren_status warren__parameter_restore(warren_broker *broker, const struct definition_key *key,
                                        warren_table value, warren_error *error);

/*
 * Frees the vhost's parameters. With `erase`, also removes them from storage and tells their
 * components. The admin mutex is held.
 */
void warren__parameters_clear(struct vhost *vhost, bool erase);

/* With no lock held, as the broker closes. */
void warren__components_wind_down(warren_broker *broker);

/* Frees what is left in `broker->admin->components`. */
void warren__components_clear(warren_broker *broker);

#endif
