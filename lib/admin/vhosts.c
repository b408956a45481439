#include "admin/vhosts.h"

#include "admin/parameter.h"
#include "channel/completion.h"

static warren_status vhost_check_options(const warren_vhost_options *options, warren_error *error)
{
    const char *type = options->default_queue_type;
    if (type && strcmp(type, "classic") != 0 && strcmp(type, "quorum") != 0) {
        return FAIL(error,
                    strcmp(type, "stream") == 0 ? WARREN_ERR_UNSUPPORTED : WARREN_ERR_INVALID,
                    "the default queue type must be classic or quorum, not '%.64s'", type);
    }
    if (IS_WARREN_ZERO(options->memory_limit_bytes)) {
        return FAIL_ZERO(error, "memory_limit_bytes");
    }
    if (options->memory_limit_bytes && options->memory_limit_bytes < MEMORY_LIMIT_MIN_BYTES) {
        return FAIL(error, WARREN_ERR_INVALID, "a memory limit must be at least %d bytes",
                    MEMORY_LIMIT_MIN_BYTES);
    }
    return warren__check_name(options->name, "vhost", error);
}

/* They change only under admin, so that is enough to read them. A NULL vhost has none. */
static warren_table vhost_settings(const struct vhost *vhost)
{
    return vhost ? warren__table_view(warren__buffer_bytes(&vhost->settings)) : (warren_table){0};
}

static bool vhost_is_protected(const struct vhost *vhost)
{
    return warren__table_get(vhost_settings(vhost), "protected").boolean;
}

/* Stores the vhost with these settings, and with that protection in place of any among them. */
static warren_status vhost_store(warren_channel *channel, const char *name, warren_table settings,
                                 bool protect)
{
    static const char names[][19] = {"description", "default-queue-type", "tags", "memory-limit"};
    warren_field fields[1 + COUNT_OF(names)] = {warren_field_bool("protected", protect)};
    size_t count = 1;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        fields[count].name = warren_text(names[i]);
        count += warren_table_find(settings, names[i], &fields[count].value);
    }
    return warren__vhost_put(channel->broker, name,
                             (warren_table){.fields = fields, .count = count}, true,
                             &channel->error);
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
    warren__mutex_lock(&broker->admin->mutex);
    struct vhost *existing = warren__vhost_find(broker, given.name);
    status = vhost_store(channel, given.name, settings, vhost_is_protected(existing));
    if (status == WARREN_OK) {
        warren__log_change(channel, "%s vhost %s", existing ? "changed" : "created",
                           warren__quoted(given.name).text);
    }
    if (existing) {
        warren__release(&existing->counted);
    }
    warren__mutex_unlock(&broker->admin->mutex);
    return warren__store_finish(channel, status);
}

/* If it succeeds, admin is held and the vhost is retained. */
static warren_status vhost_enter(warren_channel *channel, const char *name,
                                 struct vhost **out_vhost)
{
    warren_status status = warren__admin_enter(channel);
    if (status == WARREN_OK) {
        status = warren__check_name(name, "vhost", &channel->error);
    }
    if (status != WARREN_OK) {
        return status;
    }
    warren__mutex_lock(&channel->broker->admin->mutex);
    *out_vhost = warren__vhost_find(channel->broker, name);
    if (!*out_vhost) {
        warren__mutex_unlock(&channel->broker->admin->mutex);
        return FAIL(&channel->error, WARREN_ERR_NOT_FOUND, "no vhost '%s'", name);
    }
    return WARREN_OK;
}

warren_status warren_vhost_protect(warren_channel *channel, const char *name, bool protect)
{
    struct vhost *vhost;
    warren_status status = vhost_enter(channel, name, &vhost);
    if (status != WARREN_OK) {
        return status;
    }
    if (protect != vhost_is_protected(vhost)) {
        status = vhost_store(channel, name, vhost_settings(vhost), protect);
        if (status == WARREN_OK) {
            warren__log_change(channel, "%s vhost %s from deletion",
                               protect ? "protected" : "stopped protecting",
                               warren__quoted(name).text);
        }
    }
    warren__mutex_unlock(&channel->broker->admin->mutex);
    warren__release(&vhost->counted);
    return warren__store_finish(channel, status);
}

static bool connection_is_in_vhost(warren_connection *connection, const void *vhost)
{
    return connection->vhost == vhost;
}

/* The caller then finishes the work with no lock held, and releases the table's reference. */
static void vhost_take_out(struct vhost *vhost, bool erase, struct work *work)
{
    warren_broker *broker = vhost->broker;
    warren__vhost_unlist(vhost);
    warren__connections_end_if(broker, connection_is_in_vhost, vhost, "its vhost was deleted");
    if (erase) {
        warren__unstore(broker,
                        &(struct definition_key){DEFINITION_VHOST, 1, {warren_text(vhost->name)}});
        warren__catalog_forget_vhost(broker, vhost->name);
    }
    warren__work_init(work, vhost);
    warren__vhost_dismantle(work, erase);
    warren__parameters_clear(vhost, erase);
}

void warren__vhosts_close(warren_broker *broker)
{
    MAP_EACH (cell, &broker->vhosts->by_name) {
        struct vhost *vhost = CONTAINER_OF(cell, struct vhost, name_cell);
        struct work work;
        vhost_take_out(vhost, false, &work);
        warren__work_finish(&work);
        warren__release(&vhost->counted);
    }
}

warren_status warren_vhost_delete(warren_channel *channel, const char *name)
{
    struct vhost *vhost;
    warren_status status = vhost_enter(channel, name, &vhost);
    if (status != WARREN_OK) {
        return status;
    }
    struct work work;
    if (vhost_is_protected(vhost)) {
        status =
            FAIL(&channel->error, WARREN_ERR_IN_USE, "vhost '%s' is protected from deletion", name);
    } else {
        vhost_take_out(vhost, true, &work);
        warren__release(&vhost->counted); /* The table's reference. */
        warren__log_change(channel, "deleted vhost %s", warren__quoted(name).text);
    }
    warren__mutex_unlock(&channel->broker->admin->mutex);
    if (status == WARREN_OK) {
        warren__work_finish(&work);
    }
    warren__release(&vhost->counted);
    return warren__store_finish(channel, status);
}
