/* The calls that set and delete a vhost. */
#include "broker/channel.h"
#include "broker/store.h"

static warren_status vhost_check_options(const warren_vhost_options *options, warren_error *error)
{
    const char *type = options->default_queue_type;
    if (type && strcmp(type, "classic") != 0 && strcmp(type, "quorum") != 0) {
        return FAIL(error,
                    strcmp(type, "stream") == 0 ? WARREN_ERR_UNSUPPORTED : WARREN_ERR_INVALID,
                    "the default queue type must be classic or quorum, not '%.64s'", type);
    }
    if (options->memory_limit_bytes && options->memory_limit_bytes < MEMORY_LIMIT_MIN_BYTES) {
        return FAIL(error, WARREN_ERR_INVALID, "a memory limit must be at least %d bytes",
                    MEMORY_LIMIT_MIN_BYTES);
    }
    return warren__check_name(options->name, "vhost", error);
}

warren_status warren_vhost_set(warren_channel *channel, const warren_vhost_options *options)
{
    warren_vhost_options given = options ? *options : (warren_vhost_options){0};
    warren_status status = warren__admin_enter(channel);
    if (status == WARREN_OK) {
        status = vhost_check_options(&given, &channel->error);
    }
    if (status != WARREN_OK || !given.name) {
        return status;
    }
    warren_broker *broker = channel->broker;
    warren_table settings =
        WARREN_TABLE(warren_field_string("description", given.description ? given.description : ""),
                     warren_field_string("default-queue-type",
                                         given.default_queue_type ? given.default_queue_type : ""),
                     warren_field_array("tags", given.tags),
                     warren_field_integer("memory-limit", (int64_t)given.memory_limit_bytes));
    warren__mutex_lock(&broker->admin);
    status = warren__vhost_put(broker, given.name, settings, true, &channel->error);
    warren__mutex_unlock(&broker->admin);
    return warren__store_finish(channel, status);
}

warren_status warren_vhost_delete(warren_channel *channel, const char *name)
{
    warren_status status = warren__admin_enter(channel);
    if (status == WARREN_OK) {
        status = warren__check_name(name, "vhost", &channel->error);
    }
    if (status != WARREN_OK) {
        return status;
    }
    warren_broker *broker = channel->broker;
    struct work work;
    warren__mutex_lock(&broker->admin);
    struct vhost *vhost = warren__vhost_find(broker, name);
    if (vhost) {
        warren__vhost_take_out(vhost, true, &work);
        warren__release(&vhost->counted); /* The table's reference. */
    }
    warren__mutex_unlock(&broker->admin);
    if (!vhost) {
        return FAIL(&channel->error, WARREN_ERR_NOT_FOUND, "no vhost '%s'", name);
    }
    warren__work_finish(&work);
    warren__release(&vhost->counted);
    return warren__store_finish(channel, WARREN_OK);
}
