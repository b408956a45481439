/* Runs the contract against the SQLite example, as a backend's author would against their own. */
#include <stdio.h>
#include <stdlib.h>

#include "../../../examples/sqlite_storage/sqlite_storage.h"
#include "../contract.h"

static warren_status open_database(void *path, warren_storage *out_storage)
{
    return sqlite_storage_open(path, out_storage);
}

static const char *check_lock(const char *path)
{
    warren_storage first;
    warren_storage second;
    if (sqlite_storage_open(path, &first) != WARREN_OK) {
        return "the database opens";
    }
    bool locked = sqlite_storage_open(path, &second) == WARREN_ERR_LOCKED;
    first.close(first.context);
    return locked ? NULL : "the database has one user at a time";
}

int main(int count, char **arguments)
{
    const char *broken = count == 2 ? storage_contract_check(open_database, arguments[1])
                                    : "the one argument names a new database";
    broken = broken ? broken : check_lock(arguments[1]);
    if (broken) {
        (void)fprintf(stderr, "broken: %s\n", broken);
    }
    return broken ? EXIT_FAILURE : EXIT_SUCCESS;
}
