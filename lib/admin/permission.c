#include "admin/permission.h"

#include "catalog/user.h"
#include "channel/completion.h"
#include "channel/login.h"

/* In the order of warren_right. */
static const struct item_shape permission_shape = {
    "permission", sizeof(struct item), 2, {"configure", "write", "read"}};

warren_status warren__permission_define(warren_broker *broker, const struct definition_key *key,
                                        warren_table value, bool store, warren_error *error)
{
    struct item *item;
    struct vhost *vhost;
    struct broker_user *user = NULL;
    warren_status status = warren__item_create(broker, &permission_shape, key, value, &item, error);
    if (status == WARREN_OK) {
        status = warren__key_vhost(broker, key, &vhost, error);
    }
    if (status == WARREN_OK) {
        warren__release(&vhost->counted);
        const char *name = key->parts[1].data;
        user = warren__user_find(broker, name);
        status = user ? WARREN_OK : FAIL(error, WARREN_ERR_NOT_FOUND, "no user '%s'", name);
    }
    for (size_t right = 0; right < ITEM_TEXTS_MAX && status == WARREN_OK; right++) {
        status = *item->texts[right] ? warren__item_compile(item, right, error) : WARREN_OK;
    }
    if (status == WARREN_OK && store) {
        status = warren__store(broker, key, item->value, error);
    }
    if (status == WARREN_OK) {
        warren__list_append(&user->permissions, &item->link);
        warren__item_publish(item);
    }
    warren__user_release(user);
    warren__item_release(item);
    return status;
}

static warren_field permission_field(warren_right right, const char *pattern)
{
    return warren_field_string(permission_shape.text_fields[right], pattern ? pattern : "");
}

warren_status warren_permission_set(warren_channel *channel, const warren_permission *permission)
{
    warren_permission given = permission ? *permission : (warren_permission){0};
    warren_status status = warren__item_enter(channel, "user", given.user);
    if (status != WARREN_OK) {
        return status;
    }
    warren_broker *broker = channel->broker;
    struct definition_key key =
        warren__key_in_vhost(DEFINITION_PERMISSION, given.vhost, given.user);
    warren_table value = WARREN_TABLE(permission_field(WARREN_RIGHT_CONFIGURE, given.configure),
                                      permission_field(WARREN_RIGHT_WRITE, given.write),
                                      permission_field(WARREN_RIGHT_READ, given.read));
    warren__mutex_lock(&broker->admin->mutex);
    struct item *replaced = warren__item_find(broker, &key);
    status = warren__permission_define(broker, &key, value, true, &channel->error);
    if (status == WARREN_OK) {
        warren__log_change(
            channel, "set the permissions of user %s in vhost %s: configure %s, write %s, read %s",
            warren__quoted(given.user).text, warren__quoted(key.parts[0].data).text,
            warren__quoted(given.configure).text, warren__quoted(given.write).text,
            warren__quoted(given.read).text);
    }
    if (status == WARREN_OK && replaced) {
        warren__connections_review(broker, given.user, "the user's permissions were changed");
    }
    warren__mutex_unlock(&broker->admin->mutex);
    warren__item_release(replaced);
    return warren__store_finish(channel, status);
}

warren_status warren_permission_delete(warren_channel *channel, const char *vhost, const char *user)
{
    warren_status status = warren__item_enter(channel, "user", user);
    if (status != WARREN_OK) {
        return status;
    }
    warren_broker *broker = channel->broker;
    struct definition_key key = warren__key_in_vhost(DEFINITION_PERMISSION, vhost, user);
    warren__mutex_lock(&broker->admin->mutex);
    struct item *item = warren__item_find(broker, &key);
    if (item) {
        warren__item_withdraw(item, true);
        warren__log_change(channel, "removed the permissions of user %s in vhost %s",
                           warren__quoted(user).text, warren__quoted(key.parts[0].data).text);
        warren__connections_review(broker, user, "the user's permissions were removed");
    } else {
        status = FAIL(&channel->error, WARREN_ERR_NOT_FOUND,
                      "user '%s' has no permissions in vhost '%s'", user, vhost ? vhost : "/");
    }
    warren__mutex_unlock(&broker->admin->mutex);
    warren__item_release(item);
    return warren__store_finish(channel, status);
}

struct permission_listing {
    bool (*visit)(void *, const warren_permission *);
    void *context;
};

static bool permission_visit(void *context, const struct item *item)
{
    const struct permission_listing *listing = context;
    warren_permission report = {.vhost = item->key.parts[0].data,
                                .user = item->key.parts[1].data,
                                .configure = item->texts[WARREN_RIGHT_CONFIGURE],
                                .write = item->texts[WARREN_RIGHT_WRITE],
                                .read = item->texts[WARREN_RIGHT_READ]};
    return listing->visit(listing->context, &report);
}

warren_status warren_permission_list(warren_channel *channel, const warren_filter *filter,
                                     bool (*visit)(void *, const warren_permission *),
                                     void *context)
{
    return warren__items_visit(channel, DEFINITION_PERMISSION, filter,
                               visit ? permission_visit : NULL,
                               &(struct permission_listing){visit, context});
}
