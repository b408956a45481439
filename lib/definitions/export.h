/* Definitions out. Each section is sorted, so that two exports can be compared. */
#ifndef WARREN_DEFINITIONS_EXPORT_H
#define WARREN_DEFINITIONS_EXPORT_H

#include <warren/warren.h>

#include "json/json.h"

/* Writes the definitions of one vhost or, if that is NULL, of the broker. */
warren_status warren__definitions_write(struct json_writer *json, warren_channel *channel,
                                        const char *vhost, warren_error *error);

#endif
