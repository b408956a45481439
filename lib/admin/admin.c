#include "admin/admin.h"

#include "channel/completion.h"

#include <stdarg.h>
#include <stdio.h>

void warren__admin_init(warren_broker *broker)
{
    warren__mutex_init(&broker->admin->mutex, &broker->host, LOCK_ADMIN);
    warren__list_init(&broker->admin->components);
}

void warren__admin_destroy(warren_broker *broker)
{
    warren__mutex_destroy(&broker->admin->mutex);
}

warren_status warren__admin_enter(warren_channel *channel)
{
    if (!channel) {
        return WARREN_ERR_INVALID;
    }
    if (warren__channel_is_ended(channel)) {
        return warren__channel_refuse(channel);
    }
    const char *user = channel->connection->options.user;
    return user ? FAIL(&channel->error, WARREN_ERR_ACCESS,
                       "only the host may administer the broker, not user '%s'", user)
                : WARREN_OK;
}

warren_status warren__key_vhost(warren_broker *broker, const struct definition_key *key,
                                struct vhost **out_vhost, warren_error *error)
{
    *out_vhost = warren__vhost_find(broker, key->parts[0].data);
    return *out_vhost
               ? WARREN_OK
               : FAIL(error, WARREN_ERR_NOT_FOUND, "no vhost '%.*s'", BYTES_FORMAT(key->parts[0]));
}

warren_status warren__item_enter(warren_channel *channel, const char *noun, const char *name)
{
    warren_status status = warren__admin_enter(channel);
    if (status == WARREN_OK && name && !*name) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "the %s name is empty", noun);
    }
    return status == WARREN_OK ? warren__check_name(name, noun, &channel->error) : status;
}

void warren__log_change(const warren_channel *channel, const char *format, ...)
{
    char change[1024];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(change, sizeof change, format, values);
    va_end(values);
    const char *actor = channel->options.actor;
    warren__log(&channel->broker->host, WARREN_LOG_INFO, "%s %s", actor ? actor : "the host",
                change);
}

warren_status warren__items_visit(warren_channel *channel, enum definition_kind kind,
                                  const warren_filter *filter,
                                  bool (*visit)(void *, const struct item *), void *context)
{
    warren_status status = warren__admin_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    if (!visit) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "a listing needs a function to visit with");
    }
    warren_broker *broker = channel->broker;
    struct buffer gathered = {0};
    warren__items_gather(broker, kind, filter ? *filter : (warren_filter){0}, &gathered);
    if (gathered.failed) {
        status = FAIL_NO_MEMORY(&channel->error);
    }

    struct item **items = (struct item **)(void *)gathered.data;
    bool wanted = status == WARREN_OK;
    for (size_t i = 0; i < gathered.size / sizeof *items; i++) {
        wanted = wanted && visit(context, items[i]);
        warren__item_release(items[i]);
    }
    warren__buffer_free(&broker->host, &gathered);
    return status;
}

warren_status warren_broker_note_import(warren_channel *channel, const uint8_t *digest)
{
    warren_status status = warren__admin_enter(channel);
    if (status != WARREN_OK || !digest) {
        return status ? status : FAIL(&channel->error, WARREN_ERR_INVALID, "there is no digest");
    }
    warren_broker *broker = channel->broker;
    warren__mutex_lock(&broker->admin->mutex);
    status =
        warren__history_note_import(broker, digest) ? WARREN_OK : FAIL_NO_MEMORY(&channel->error);
    warren__mutex_unlock(&broker->admin->mutex);
    return warren__store_finish(channel, status);
}

static bool connection_has_id(warren_connection *connection, const void *id)
{
    return connection->owner.id == *(const uint64_t *)id;
}

warren_status warren_connection_end(warren_channel *channel, uint64_t id, const char *reason)
{
    warren_status status = warren__admin_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    bool found = warren__connections_end_if(channel->broker, connection_has_id, &id,
                                            reason ? reason : "ended by the host");
    return found ? WARREN_OK
                 : FAIL(&channel->error, WARREN_ERR_NOT_FOUND, "no connection %llu",
                        (unsigned long long)id);
}
