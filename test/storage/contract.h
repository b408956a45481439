/*
 * Checks a storage backend against what <warren/storage.h> promises. It needs only C11, POSIX
 * threads and libwarren, so compile contract.c into your own tests.
 *
 * It cannot cut the power: that a sync really is durable is for the backend's author to show.
 */
#ifndef WARREN_TEST_CONTRACT_H
#define WARREN_TEST_CONTRACT_H

#include <warren/storage.h>

/* Opens the same storage each time, which is empty at first. */
typedef warren_status storage_opener(void *context, warren_storage *out_storage);

/* NULL, or the first promise that was broken. It leaves the storage closed. */
const char *storage_contract_check(storage_opener *open, void *context);

#endif
