#include "channel/login.h"

#include "catalog/user.h"
#include "channel/channel.h"
#include "channel/rights.h"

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
    bool identified = login->trusted || warren__user_has_password(user, login->password);
    struct login_verdict verdict = {.by_hook = !user};
    if (user) {
        verdict.accepted = identified && login_place_allowed(user, login->from_loopback);
        verdict.tags = user->tags;
    } else if (login->trusted) {
        verdict.accepted = hooks->authorize != NULL;
    } else if (hooks->authenticate) {
        ASSERT_NO_LOCK_HELD();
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

static warren_status login_decide(warren_broker *broker, warren_connection_options login,
                                  struct login_verdict *out_verdict)
{
    login.password.size = login.password.data ? login.password.size : 0;
    *out_verdict = login_judge(broker, &login);
    return out_verdict->accepted ? WARREN_OK
                                 : FAIL(login.error, WARREN_ERR_ACCESS,
                                        "login was refused for user '%s'", login.user);
}

/* Checks only the password, for a login whose vhost does not exist. */
static warren_status login_identify(warren_broker *broker, const warren_connection_options *login)
{
    return login_decide(broker, *login, &(struct login_verdict){0});
}

/* Checks the password, unless the connection is `trusted`, and that the vhost is open to it. */
static warren_status login_admit(warren_connection *connection, warren_bytes password,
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
    if (!warren__access_granted(connection, WARREN_RIGHT_READ, NULL)) {
        return FAIL(error, WARREN_ERR_ACCESS, "access to vhost '%s' refused for user '%s'",
                    connection->vhost->name, login.user);
    }
    return WARREN_OK;
}

/* Whether the user still exists and may open the vhost. */
static bool login_still_holds(const warren_connection *connection)
{
    struct broker_user *user = warren__user_find(connection->broker, connection->options.user);
    bool welcome =
        connection->hook_user || login_place_allowed(user, connection->options.from_loopback);
    warren__user_release(user);
    return welcome && warren__access_granted(connection, WARREN_RIGHT_READ, NULL);
}

void warren_access_refresh(warren_broker *broker)
{
    warren__connections_review(broker, NULL, "the user's access was withdrawn");
}

static warren_status connection_log_in(warren_connection *connection,
                                       const warren_connection_options *options)
{
    warren_broker *broker = connection->broker;
    warren_status status = login_admit(connection, options->password, options->error);
    if (status != WARREN_OK) {
        return status;
    }
    /* A revocation until now has passed this connection by, so it is checked once more. */
    warren__mutex_lock(&broker->clients->registry);
    connection->is_identified = true;
    warren__mutex_unlock(&broker->clients->registry);
    bool holds = login_still_holds(connection);
    warren__mutex_lock(&broker->clients->registry);
    bool admitted = connection->logged_in = holds && !connection->ended;
    warren__mutex_unlock(&broker->clients->registry);
    return admitted ? WARREN_OK
                    : FAIL(options->error, WARREN_ERR_ACCESS,
                           "access to vhost '%s' was withdrawn from user '%s'",
                           connection->vhost->name, options->user);
}

warren_status warren_connection_open(warren_broker *broker,
                                     const warren_connection_options *options,
                                     warren_connection **out_connection)
{
    warren_connection_options given = options ? *options : (warren_connection_options){0};
    if (out_connection) {
        *out_connection = NULL;
    }
    if (!broker || !out_connection) {
        return FAIL(given.error, WARREN_ERR_INVALID,
                    "a connection needs a broker and a place to go");
    }
    warren_connection *connection;
    warren_status status = warren__connection_create(broker, &given, false, &connection);
    if (status == WARREN_ERR_NOT_FOUND && given.user) {
        /* A stranger must not learn which vhosts exist. */
        warren_status identified = login_identify(broker, &given);
        return identified == WARREN_OK ? status : identified;
    }
    if (status == WARREN_OK && given.user) {
        status = connection_log_in(connection, &given);
        if (status != WARREN_OK) {
            warren_connection_close(connection);
        }
    }
    if (status == WARREN_OK) {
        *out_connection = connection;
    }
    return status;
}

/* Appends the names of the queues that it consumes, each with its terminator. Hold registry. */
static void connection_list_queues(const warren_connection *connection, struct buffer *names)
{
    LIST_EACH (link, &connection->channels) {
        MAP_EACH (cell, &CONTAINER_OF(link, warren_channel, connection_link)->consumers) {
            const struct named_queue *queue =
                warren__named_of(CONTAINER_OF(cell, warren_consumer, tag_cell)->queue);
            if (queue->role == ROLE_ORDINARY) {
                const char *name = warren__resource_name(&queue->resource);
                warren__buffer_append(&connection->broker->host, names, name, strlen(name) + 1);
            }
        }
    }
}

/* The host's hook may be asked, so the rights are checked with the registry unlocked. */
static bool connection_fails_review(warren_connection *connection, const void *user)
{
    const char *own = connection->options.user;
    if (!own || (user && strcmp(own, user) != 0)) {
        return false;
    }
    warren_broker *broker = connection->broker;
    struct buffer names = {0};
    warren__mutex_lock(&broker->clients->registry);
    bool is_identified = connection->is_identified;
    connection_list_queues(connection, &names);
    warren__mutex_unlock(&broker->clients->registry);
    if (!is_identified) {
        return false;
    }
    warren__vhost_changed(connection->vhost);

    /* Rights that cannot be checked for want of memory count as lost. */
    bool passes = !names.failed && login_still_holds(connection);
    for (size_t at = 0; passes && at < names.size;) {
        const char *name = (const char *)names.data + at;
        passes = warren__access_granted(connection, WARREN_RIGHT_READ, name);
        at += strlen(name) + 1;
    }
    warren__buffer_free(&broker->host, &names);
    return !passes;
}

void warren__connections_review(warren_broker *broker, const char *user, const char *reason)
{
    warren__connections_end_if(broker, connection_fails_review, user, reason);
}
