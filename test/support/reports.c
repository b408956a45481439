#include <warren/admin.h>

#include "support/support.h"

static bool copy_unacknowledged(void *count, const warren_queue_report *report)
{
    *(uint64_t *)count = report->unacknowledged;
    return true;
}

uint64_t unacknowledged_in(warren_channel *channel, const char *queue)
{
    uint64_t count = UINT64_MAX;
    assert_ok(
        warren_queue_list(channel, &(warren_filter){.name = queue}, copy_unacknowledged, &count));
    return count;
}
