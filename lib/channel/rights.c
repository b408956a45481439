#include "channel/rights.h"

#include "catalog/user.h"

bool warren__access_granted(const warren_connection *connection, warren_right right,
                            const char *name)
{
    const char *user = connection->options.user;
    const char *vhost = connection->vhost->name;
    if (connection->hook_user) {
        const warren_access_hooks *hooks = &connection->broker->options.access;
        ASSERT_MAY_CALL_HOOK();
        return hooks->authorize(hooks->context, user, vhost, right, name);
    }
    struct definition_key key = warren__key_in_vhost(DEFINITION_PERMISSION, vhost, user);
    struct item *permission = warren__item_find(connection->broker, &key);
    const struct pattern *pattern = permission ? permission->patterns[right] : NULL;
    bool granted =
        name ? pattern && warren__pattern_matches(pattern, warren_text(name)) : permission != NULL;
    warren__item_release(permission);
    return granted;
}

warren_status warren__access_check(const warren_connection *connection, warren_right right,
                                   const char *kind, const char *name, warren_error *error)
{
    static const char rights[][10] = {"configure", "write", "read"};
    if (warren__access_granted(connection, right, name)) {
        return WARREN_OK;
    }
    return FAIL(error, WARREN_ERR_ACCESS,
                "%s access to %s '%s' in vhost '%s' refused for user '%s'", rights[right], kind,
                name, connection->vhost->name, connection->options.user);
}

bool warren__access_may_impersonate(const warren_connection *connection)
{
    if (connection->hook_user) {
        return connection->hook_tags & WARREN_TAG_IMPERSONATOR;
    }
    struct broker_user *user = warren__user_find(connection->broker, connection->options.user);
    bool may = user && user->tags & WARREN_TAG_IMPERSONATOR;
    warren__user_release(user);
    return may;
}
