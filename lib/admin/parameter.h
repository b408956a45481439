/* Parameters, which the core keeps for modules, and the components that look after them. */
#ifndef WARREN_ADMIN_PARAMETER_H
#define WARREN_ADMIN_PARAMETER_H

#include "admin/admin.h"

/* These three need the admin mutex. Telling says that the parameter has changed. */
const warren_component *warren__component_find(warren_broker *broker, const char *name);
void warren__component_tell(const struct item *item);
void warren__parameter_remove(struct item *item, bool erase);

/*
 * Frees the vhost's parameters. With `erase`, also removes them from storage and tells their
 * components. The admin mutex is held.
 */
void warren__parameters_clear(struct vhost *vhost, bool erase);

/* With no lock held, as the broker closes. */
void warren__components_wind_down(warren_broker *broker);

/* Frees what is left in `broker->admin->components`. */
void warren__components_clear(warren_broker *broker);

/* Rebuilds one from storage. */
warren_status warren__parameter_restore(warren_broker *broker, const struct definition_key *key,
                                        warren_table value, warren_error *error);

#endif
