/*
 * Logins and rights. A user whom the broker knows is judged by its password and permissions, and
 * any other by the host's hooks. A connection stays with the judge that let it in.
 */
#include "broker/access.h"

#include "broker/user.h"

struct login_verdict {
    bool accepted;
    bool by_hook;
    unsigned tags;
};

static bool login_place_allowed(const struct broker_user *user, bool from_loopback)
{
    return user && (from_loopback || !user->report.loopback_only);
}

static struct login_verdict login_judge(warren_broker *broker,
                                        const warren_connection_options *login)
{
    const warren_access_hooks *hooks = &broker->options.access;
    struct broker_user *user = warren__user_find(broker, login->user);
    password_check *has_password = atomic_load(&broker->access->has_password);
    bool identified = login->trusted || (has_password && has_password(user, login->password));
    struct login_verdict verdict = {.by_hook = !user};
    if (user) {
        verdict.accepted = identified && login_place_allowed(user, login->from_loopback);
        verdict.tags = user->tags;
    } else if (login->trusted) {
        verdict.accepted = hooks->authenticate || hooks->authorize;
    } else if (hooks->authenticate) {
        verdict.accepted = hooks->authenticate(hooks->context, login->user, login->password,
                                               login->from_loopback, &verdict.tags);
    }
    warren__user_release(user);
    return verdict;
}

warren_status warren_user_authenticate(warren_broker *broker, const char *name,
                                       warren_bytes password, bool from_loopback,
                                       unsigned *out_tags)
{
    struct login_verdict verdict = {0};
    if (name && (password.data || !password.size)) {
        verdict = login_judge(broker, &(warren_connection_options){.user = name,
                                                                   .password = password,
                                                                   .from_loopback = from_loopback});
    }
    if (out_tags) {
        *out_tags = verdict.accepted ? verdict.tags : 0;
    }
    return verdict.accepted ? WARREN_OK : WARREN_ERR_ACCESS;
}

/* A NULL name asks about the vhost itself. */
static bool access_granted(const warren_connection *connection, warren_right right,
                           const char *name)
{
    const char *user = connection->options.user;
    const char *vhost = connection->vhost->name;
    if (connection->hook_user) {
        const warren_access_hooks *hooks = &connection->broker->options.access;
        return !hooks->authorize || hooks->authorize(hooks->context, user, vhost, right, name);
    }
    struct definition_key key = warren__key_in_vhost(DEFINITION_PERMISSION, vhost, user);
    struct admin_item *permission = warren__item_find(connection->broker, &key);
    const struct pattern *pattern = permission ? permission->patterns[right] : NULL;
    bool granted =
        name ? pattern && warren__pattern_matches(pattern, warren_text(name)) : permission != NULL;
    warren__item_release(permission);
    return granted;
}

static warren_status login_decide(warren_broker *broker, warren_connection_options login,
                                  struct login_verdict *out_verdict)
{
    login.password.size = login.password.data ? login.password.size : 0;
    *out_verdict = login_judge(broker, &login);
    return out_verdict->accepted ? WARREN_OK
                                 : FAIL(login.error, WARREN_ERR_ACCESS,
                                        "login was refused for user '%s'", login.user);
}

warren_status warren__access_identify(warren_broker *broker, const warren_connection_options *login)
{
    return login_decide(broker, *login, &(struct login_verdict){0});
}

warren_status warren__access_login(warren_connection *connection, warren_bytes password,
                                   warren_error *error)
{
    warren_connection_options login = connection->options;
    login.password = password;
    login.error = error;
    struct login_verdict verdict;
    warren_status status = login_decide(connection->broker, login, &verdict);
    if (status != WARREN_OK) {
        return status;
    }
    connection->hook_user = verdict.by_hook;
    connection->hook_tags = verdict.tags;
    if (!access_granted(connection, WARREN_RIGHT_READ, NULL)) {
        return FAIL(error, WARREN_ERR_ACCESS, "access to vhost '%s' refused for user '%s'",
                    connection->vhost->name, login.user);
    }
    return WARREN_OK;
}

bool warren__access_may_stay(const warren_connection *connection)
{
    struct broker_user *user = warren__user_find(connection->broker, connection->options.user);
    bool welcome =
        connection->hook_user || login_place_allowed(user, connection->options.from_loopback);
    warren__user_release(user);
    return welcome && access_granted(connection, WARREN_RIGHT_READ, NULL);
}

warren_status warren__access_check(const warren_connection *connection, warren_right right,
                                   const char *kind, const char *name, warren_error *error)
{
    static const char rights[][10] = {"configure", "write", "read"};
    if (access_granted(connection, right, name)) {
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

void warren_access_refresh(warren_broker *broker)
{
    warren__connections_review(broker, NULL, "the user's access was withdrawn");
}
