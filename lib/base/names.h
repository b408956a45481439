/* The names of queues, users and the like. */
#ifndef WARREN_BASE_NAMES_H
#define WARREN_BASE_NAMES_H

#include "base/host.h"

/* A prefix and 22 characters that cannot be guessed. */
warren_status warren__random_name(const char *prefix, char out_name[WARREN_NAME_MAX + 1],
                                  warren_error *error);

/* Checks a name that must not be missing or too long. `what` is as in "queue". */
warren_status warren__check_name(const char *name, const char *what, warren_error *error);

#endif
