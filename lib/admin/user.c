#include "admin/user.h"

#include "catalog/user.h"
#include "channel/completion.h"
#include "channel/login.h"

static const struct item_shape user_shape = {
    "user", sizeof(struct broker_user), 1, {"hash", "tags", "hashing"}};

/* Other tags are kept, and mean nothing to the broker. */
static unsigned user_tag_bits(const char *tags)
{
    static const char names[][14] = {"management", "policymaker", "monitoring", "administrator",
                                     "impersonator"};
    unsigned bits = 0;
    while (*tags) {
        tags += strspn(tags, " \t\r\n");
        warren_bytes tag = {tags, strcspn(tags, ",")};
        const char *after = tags + tag.size;
        while (tag.size && strchr(" \t\r\n", tags[tag.size - 1])) {
            tag.size--;
        }
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            bits |= (unsigned)warren__bytes_are(tag, names[i]) << i;
        }
        tags = after + (*after == ',');
    }
    return bits;
}

static warren_status user_read(struct broker_user *user, warren_error *error)
{
    const struct item *item = &user->item;
    warren_value loopback;
    warren_user *report = &user->report;
    warren__list_init(&user->permissions);
    report->name = item->key.parts[0].data;
    report->password_hash = item->texts[0];
    report->tags = item->texts[1];
    report->loopback_only = strcmp(report->name, "guest") == 0 ||
                            (warren_table_find(item->value, "loopback-only", &loopback) &&
                             loopback.type == WARREN_TYPE_BOOL && loopback.boolean);
    user->tags = user_tag_bits(report->tags);
    for (size_t i = 0; i < COUNT_OF(warren__hashings); i++) {
        if (strcmp(item->texts[2], warren__hashings[i].name) == 0) {
            report->hashing = (warren_password_hashing)i;
            return warren__password_hash_read(user, error);
        }
    }
    return FAIL(error, WARREN_ERR_CORRUPT, "user '%s' has an unknown hashing", report->name);
}

warren_status warren__user_define(warren_broker *broker, const struct definition_key *key,
                                  warren_table value, bool store, warren_error *error)
{
    struct item *item;
    warren_status status = warren__item_create(broker, &user_shape, key, value, &item, error);
    struct broker_user *user = (struct broker_user *)item;
    if (status == WARREN_OK) {
        status = user_read(user, error);
    }
    if (status == WARREN_OK && store) {
        status = warren__store(broker, key, item->value, error);
    }
    if (status == WARREN_OK) {
        struct broker_user *replaced = warren__user_find(broker, user->report.name);
        if (replaced) {
            warren__list_splice(&user->permissions, &replaced->permissions);
        }
        warren__item_publish(item);
        warren__user_release(replaced);
        warren__history_note_user(broker, store);
    }
    warren__item_release(item);
    return status;
}

static const char *user_password_news(const struct broker_user *existing, const char *hash)
{
    if (!hash || !*hash) {
        return "no password";
    }
    bool same = existing && strcmp(existing->report.password_hash, hash) == 0;
    return same ? "the same password" : "a new password";
}

/* `user` has a hash in place of any password. */
static warren_status user_set_locked(warren_channel *channel, warren_user user)
{
    warren_broker *broker = channel->broker;
    struct broker_user *existing = warren__user_find(broker, user.name);
    if (existing && !user.password_hash) {
        user.password_hash = existing->report.password_hash;
        user.hashing = existing->report.hashing;
    }
    struct definition_key key = warren__user_key(user.name);
    warren_table value =
        WARREN_TABLE(warren_field_string("hash", user.password_hash ? user.password_hash : ""),
                     warren_field_string("hashing", warren__hashings[user.hashing].name),
                     warren_field_string("tags", user.tags ? user.tags : ""),
                     warren_field_bool("loopback-only", user.loopback_only));
    warren_status status = warren__user_define(broker, &key, value, true, &channel->error);
    if (status == WARREN_OK) {
        warren__log_change(
            channel, "%s user %s, with %s%s and the tags %s", existing ? "changed" : "created",
            warren__quoted(user.name).text, user_password_news(existing, user.password_hash),
            user.loopback_only ? ", local logins only," : "", warren__quoted(user.tags).text);
    }
    if (status == WARREN_OK && existing) {
        warren__connections_review(broker, user.name, "the user may now log in only locally");
    }
    warren__user_release(existing);
    return status;
}

warren_status warren_user_set(warren_channel *channel, const warren_user *user)
{
    warren_user hashed = user ? *user : (warren_user){0};
    warren_status status = warren__item_enter(channel, "user", hashed.name);
    if (status != WARREN_OK) {
        return status;
    }
    warren_error *error = &channel->error;
    if ((size_t)hashed.hashing >= COUNT_OF(warren__hashings)) {
        return FAIL(error, WARREN_ERR_INVALID, "user '%s' has an unknown hashing", hashed.name);
    }
    if (hashed.password && hashed.password_hash) {
        return FAIL(error, WARREN_ERR_INVALID, "user '%s' has both a password and a password hash",
                    hashed.name);
    }
    char text[PASSWORD_HASH_TEXT_MAX + 1];
    if (hashed.password) {
        if (!warren__password_hash_write(&hashed, text)) {
            return FAIL(error, WARREN_ERR_SYSTEM, "the system gave no random bytes for a salt");
        }
        hashed.password_hash = text;
    }
    warren_broker *broker = channel->broker;
    warren__mutex_lock(&broker->admin->mutex);
    status = user_set_locked(channel, hashed);
    warren__mutex_unlock(&broker->admin->mutex);
    return warren__store_finish(channel, status);
}

warren_status warren_user_delete(warren_channel *channel, const char *name)
{
    warren_status status = warren__item_enter(channel, "user", name);
    if (status != WARREN_OK) {
        return status;
    }
    warren_broker *broker = channel->broker;
    warren__mutex_lock(&broker->admin->mutex);
    struct broker_user *user = warren__user_find(broker, name);
    if (user) {
        LIST_EACH (link, &user->permissions) {
            warren__item_withdraw(CONTAINER_OF(link, struct item, link), true);
        }
        warren__item_withdraw(&user->item, true);
        warren__log_change(channel, "deleted user %s", warren__quoted(name).text);
        warren__connections_review(broker, name, "the user was deleted");
    } else {
        status = FAIL(&channel->error, WARREN_ERR_NOT_FOUND, "no user '%s'", name);
    }
    warren__mutex_unlock(&broker->admin->mutex);
    warren__user_release(user);
    return warren__store_finish(channel, status);
}

struct user_listing {
    bool (*visit)(void *, const warren_user *);
    void *context;
};

static bool user_visit(void *context, const struct item *item)
{
    const struct user_listing *listing = context;
    return listing->visit(listing->context, &((const struct broker_user *)item)->report);
}

warren_status warren_user_list(warren_channel *channel, const warren_filter *filter,
                               bool (*visit)(void *, const warren_user *), void *context)
{
    return warren__items_visit(channel, DEFINITION_USER, filter, visit ? user_visit : NULL,
                               &(struct user_listing){visit, context});
}
