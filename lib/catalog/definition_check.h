/*
 * The shapes of stored definitions. A checksum shows that bytes are as they were written, but not
 * that this version wrote them. Fields that are not listed here are ignored.
 */
#ifndef WARREN_CATALOG_DEFINITION_CHECK_H
#define WARREN_CATALOG_DEFINITION_CHECK_H

#include "catalog/definition.h"

/* Splits a stored key into parts that point into it. False if it is malformed. */
bool warren__definition_key_read(warren_bytes encoded, struct definition_key *out_key);

/*
 * Checks that a stored definition has the shape that its kind's reader relies on.
 * Errors: WARREN_ERR_CORRUPT, _NO_MEMORY, or _UNSUPPORTED if its kind is from a newer version.
 */
warren_status warren__definition_check(const warren_host *host, warren_bytes key,
                                       warren_table value, warren_error *error);

#endif
