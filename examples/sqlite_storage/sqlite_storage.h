/* A storage backend on SQLite, for a program that wants its broker's data in one database file. */
#ifndef SQLITE_STORAGE_H
#define SQLITE_STORAGE_H

#include <warren/storage.h>

/*
 * Opens the database at `path`, or creates it, private to its owner. Fails with WARREN_ERR_LOCKED
 * if it is in use, and otherwise with WARREN_ERR_STORAGE, _FULL or _NO_MEMORY.
 */
warren_status sqlite_storage_open(const char *path, warren_storage *out_storage);

#endif
