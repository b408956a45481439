#include <ftw.h>
#include <stdio.h>

#include "support/support.h"

struct temporary_directory temporary_directory_create(void)
{
    struct temporary_directory directory;
    const char *parent = getenv("TMPDIR");
    snprintf(directory.path, sizeof directory.path, "%s/warren-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(directory.path));
    return directory;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void temporary_directory_remove(const struct temporary_directory *directory)
{
    assert_int_equal(nftw(directory->path, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}
