#include "admin/policy.h"

#include "vhost/policy_change.h"

#include "base/bytes.h"
#include "channel/completion.h"
#include "queue/settings.h"

static const struct item_shape policy_shape = {
    "policy", sizeof(struct broker_policy), 2, {"pattern", "apply-to"}};

/* ---- Checking ------------------------------------------------------------------------------ */

/* Keys about where RabbitMQ places and stores a queue. They change nothing that a client sees. */
static const char policy_placement_keys[][24] = {"ha-mode",
                                                 "ha-params",
                                                 "ha-sync-mode",
                                                 "ha-sync-batch-size",
                                                 "ha-promote-on-shutdown",
                                                 "ha-promote-on-failure",
                                                 "initial-cluster-size",
                                                 "target-group-size",
                                                 "max-in-memory-length",
                                                 "max-in-memory-bytes"};

static bool policy_key_is_for_placement(warren_bytes key)
{
    for (size_t i = 0; i < COUNT_OF(policy_placement_keys); i++) {
        if (warren__bytes_are(key, policy_placement_keys[i])) {
            return true;
        }
    }
    return false;
}

/* Streams and federation. Refusing their keys would lose the rest of a policy that has them. */
static bool policy_key_is_for_absent_feature(warren_bytes key)
{
    return warren__bytes_are(key, "max-age") || warren__bytes_start_with(key, "stream-") ||
           warren__bytes_start_with(key, "federation-upstream");
}

/* A stored policy may be from a version with looser checks of a queue's settings. */
static warren_status policy_check_field(const warren_field *field, bool is_new, warren_error *error)
{
    warren_status status = warren__settings_check_policy(field, error);
    if (status != WARREN_ERR_NOT_FOUND) {
        return is_new ? status : WARREN_OK;
    }
    if (warren__bytes_are(field->name, "alternate-exchange")) {
        if (field->value.type != WARREN_TYPE_STRING || field->value.bytes.size > WARREN_NAME_MAX) {
            return FAIL(error, WARREN_ERR_INVALID,
                        "'alternate-exchange' must be the name of an exchange, not %s",
                        warren__value_text(&field->value).text);
        }
    } else if (!policy_key_is_for_placement(field->name) &&
               !policy_key_is_for_absent_feature(field->name)) {
        return FAIL(error, WARREN_ERR_INVALID, "'%.*s' is not a policy setting%s",
                    BYTES_FORMAT(field->name),
                    warren__bytes_start_with(field->name, "x-") ? "; those have no \"x-\"" : "");
    }
    return WARREN_OK;
}

static warren_status policy_check_definition(const warren_policy *policy, bool is_new,
                                             warren_error *error)
{
    warren_table rest = policy->definition;
    warren_field field;
    if (rest.encoded.size == 0) {
        return FAIL(error, WARREN_ERR_INVALID, "policy '%s' has an empty definition", policy->name);
    }
    warren_status status = WARREN_OK;
    while (status == WARREN_OK && warren_table_next(&rest, &field)) {
        status = policy_check_field(&field, is_new, error);
    }
    return status;
}

static warren_status policy_read_subjects(struct broker_policy *policy, warren_error *error)
{
    enum {
        CLASSIC = 1 << POLICY_FOR_CLASSIC_QUEUE,
        QUORUM = 1 << POLICY_FOR_QUORUM_QUEUE,
        EXCHANGES = 1 << POLICY_FOR_EXCHANGE
    };
    static const struct {
        char name[15];
        uint8_t subjects;
    } targets[] = {{"all", CLASSIC | QUORUM | EXCHANGES},
                   {"queues", CLASSIC | QUORUM},
                   {"classic_queues", CLASSIC},
                   {"quorum_queues", QUORUM},
                   {"exchanges", EXCHANGES},
                   {"streams", 0}};
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        if (strcmp(policy->report.apply_to, targets[i].name) == 0) {
            policy->subjects = targets[i].subjects;
            return WARREN_OK;
        }
    }
    return FAIL(error, WARREN_ERR_INVALID,
                "the apply-to of policy '%s' must be all, queues, classic_queues, quorum_queues "
                "or exchanges, not '%s'",
                policy->report.name, policy->report.apply_to);
}

static warren_status policy_read(struct broker_policy *policy, bool is_new, warren_error *error)
{
    struct item *item = &policy->item;
    warren_value value;
    policy->report = (warren_policy){.vhost = item->key.parts[0].data,
                                     .name = item->key.parts[1].data,
                                     .pattern = item->texts[0],
                                     .apply_to = item->texts[1]};
    if (warren_table_find(item->value, "priority", &value) && warren_value_is_integer(&value)) {
        policy->report.priority = (int32_t)value.integer;
    }
    if (warren_table_find(item->value, "definition", &value) && value.type == WARREN_TYPE_TABLE) {
        policy->report.definition = value.table;
    }
    warren_status status = policy_read_subjects(policy, error);
    if (status == WARREN_OK) {
        status = policy_check_definition(&policy->report, is_new, error);
    }
    return status == WARREN_OK ? warren__item_compile(item, 0, error) : status;
}

static void policy_log_ignored_keys(const warren_host *host, const warren_policy *policy)
{
    warren_field field;
    for (warren_table rest = policy->definition; warren_table_next(&rest, &field);) {
        if (policy_key_is_for_absent_feature(field.name)) {
            warren__log(host, WARREN_LOG_WARNING,
                        "policy '%s' in vhost '%s': '%.*s' is kept but has no effect, as warren "
                        "has no streams or federation",
                        policy->name, policy->vhost, BYTES_FORMAT(field.name));
        }
    }
}

/* ---- Changes ------------------------------------------------------------------------------- */

/* Sets the policy to `value`, or deletes it if that is NULL. */
static warren_status policy_put(warren_broker *broker, const struct definition_key *key,
                                const warren_table *value, bool store, warren_error *error)
{
    struct vhost *vhost;
    struct item *added = NULL;
    warren__mutex_lock(&broker->admin->mutex);
    warren_status status = warren__key_vhost(broker, key, &vhost, error);
    if (status != WARREN_OK) {
        warren__mutex_unlock(&broker->admin->mutex);
        return status;
    }
    struct work work;
    warren__work_init(&work, vhost);
    struct item *replaced = warren__item_find(broker, key);
    if (value) {
        status = warren__item_create(broker, &policy_shape, key, *value, &added, error);
    } else if (!replaced) {
        status = FAIL(error, WARREN_ERR_NOT_FOUND, "no policy '%.*s' in vhost '%s'",
                      BYTES_FORMAT(key->parts[1]), vhost->name);
    }
    if (added) {
        status = policy_read((struct broker_policy *)added, store, error);
    }
    if (status == WARREN_OK) {
        status = warren__policy_change(&work, replaced, added, store, error);
    }
    if (status == WARREN_OK && added) {
        policy_log_ignored_keys(&broker->host, &((struct broker_policy *)added)->report);
    }
    warren__item_release(added);
    warren__item_release(replaced);
    warren__mutex_unlock(&broker->admin->mutex);

    /* Under no lock, as trimming a queue runs the event callback. */
    warren__work_finish(&work);
    warren__release(&vhost->counted);
    return status;
}

warren_status warren__policy_restore(warren_broker *broker, const struct definition_key *key,
                                     warren_table value, warren_error *error)
{
    return policy_put(broker, key, &value, false, error);
}

static warren_status policy_change(warren_channel *channel, struct definition_key key,
                                   const warren_table *value)
{
    return warren__store_finish(channel,
                                policy_put(channel->broker, &key, value, true, &channel->error));
}

warren_status warren_policy_set(warren_channel *channel, const warren_policy *policy)
{
    warren_policy given = policy ? *policy : (warren_policy){0};
    warren_status status = warren__item_enter(channel, "policy", given.name);
    if (status != WARREN_OK) {
        return status;
    }
    if (!given.pattern) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "policy '%s' has no pattern", given.name);
    }
    warren_table value =
        WARREN_TABLE(warren_field_string("pattern", given.pattern),
                     warren_field_string("apply-to", given.apply_to ? given.apply_to : "all"),
                     warren_field_integer("priority", given.priority),
                     warren_field_table("definition", given.definition));
    return policy_change(channel, warren__key_in_vhost(DEFINITION_POLICY, given.vhost, given.name),
                         &value);
}

warren_status warren_policy_delete(warren_channel *channel, const char *vhost, const char *name)
{
    warren_status status = warren__item_enter(channel, "policy", name);
    if (status != WARREN_OK) {
        return status;
    }
    return policy_change(channel, warren__key_in_vhost(DEFINITION_POLICY, vhost, name), NULL);
}

struct policy_listing {
    bool (*visit)(void *, const warren_policy *);
    void *context;
};

static bool policy_visit(void *context, const struct item *item)
{
    const struct policy_listing *listing = context;
    return listing->visit(listing->context, &((const struct broker_policy *)item)->report);
}

warren_status warren_policy_list(warren_channel *channel, const warren_filter *filter,
                                 bool (*visit)(void *, const warren_policy *), void *context)
{
    return warren__items_visit(channel, DEFINITION_POLICY, filter, visit ? policy_visit : NULL,
                               &(struct policy_listing){visit, context});
}
