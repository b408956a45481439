/* Copying a running broker into other storage. */
#include "admin/admin.h"

warren_status warren_broker_backup(warren_channel *channel,
                                   const struct warren_storage *destination)
{
    warren_status status = warren__admin_enter(channel);
    if (status == WARREN_OK) {
        status = destination
                     ? warren__storage_check_hooks(destination, &channel->error)
                     : FAIL(&channel->error, WARREN_ERR_INVALID, "a backup needs a destination");
    }
    if (status == WARREN_OK) {
        status =
            channel->broker->journal
                ? warren__journal_backup(channel->broker->journal, destination, &channel->error)
                : FAIL(&channel->error, WARREN_ERR_STORAGE, "the broker has no storage");
    }
    if (destination && destination->close) {
        destination->close(destination->context);
    }
    return status;
}
