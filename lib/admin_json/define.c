#include "admin_json/define.h"

#include "admin_json/render.h"

static bool note_found_exchange(void *context, const warren_exchange_report *exchange)
{
    (void)exchange;
    *(bool *)context = true;
    return false;
}

/* It asks for the default exchange, as a vhost's own report would count every queue in it. */
warren_status warren__vhost_check(warren_channel *channel, const char *name, warren_error *error)
{
    bool found = false;
    warren_filter filter = {.vhost = name, .name = ""};
    warren_status status = warren_exchange_list(channel, &filter, note_found_exchange, &found);
    if (status != WARREN_OK) {
        return FAIL(error, status, "%s", warren_channel_error(channel));
    }
    return found ? WARREN_OK : FAIL(error, WARREN_ERR_NOT_FOUND, "no vhost '%s'", name);
}

static bool note_memory_limit(void *context, const warren_vhost_report *vhost)
{
    *(size_t *)context = vhost->memory_limit_bytes;
    return false;
}

static warren_array split_vhost_tags(struct form *form, const char *tags)
{
    size_t count = 0;
    warren_bytes tag;
    for (const char *rest = tags; warren__tags_next(&rest, &tag);) {
        count++;
    }
    if (count > UINT16_MAX) {
        warren__form_refuse(form, "tags", "holds over 65,535 tags");
        return (warren_array){0};
    }
    warren_value *values = warren__form_allocate(form, count * sizeof *values);
    for (count = 0; values && warren__tags_next(&tags, &tag); count++) {
        values[count] = (warren_value){.type = WARREN_TYPE_STRING, .bytes = tag};
    }
    return (warren_array){.values = values, .count = count};
}

/* Exports keep these settings under "metadata", and requests beside it. */
static void read_vhost_settings(struct form *form, warren_vhost_options *options)
{
    const char *tags = warren__form_tags(form, "tags");
    if (tags) {
        options->tags = split_vhost_tags(form, tags);
    }
    options->description = warren__form_text(form, "description", options->description);
    const char *type = warren__form_text(form, "defaultqueuetype", ""); /* As older tools say. */
    type = warren__form_text(form, "default_queue_type", type);
    if (*type && strcmp(type, "undefined") != 0) {
        options->default_queue_type = type;
    }
}

/* Only "metadata" can lift it, as in RabbitMQ, whose listings say "false" beside that. */
static bool read_protection(struct form *form, bool *out_protect)
{
    static const char name[] = "protected_from_deletion";
    const struct json *object = form->object;
    bool asked = warren__form_flag(form, name, false);
    form->object = warren__form_value(form, "metadata");
    *out_protect = warren__form_flag(form, name, false) || asked;
    bool given = asked || warren__form_value(form, name);
    form->object = object;
    return given;
}

warren_status warren__define_protection(warren_channel *channel, const struct object_name *id,
                                        struct form *form)
{
    bool protect;
    return read_protection(form, &protect) && form->status == WARREN_OK
               ? warren__form_adopt(form, channel, warren_vhost_protect(channel, id->name, protect))
               : form->status;
}

warren_status warren__define_vhost(warren_channel *channel, const struct object_name *id,
                                   struct form *form)
{
    /* RabbitMQ's tools know nothing of the memory limit, and must not lift it by their silence. */
    size_t old_limit = 0;
    warren__form_adopt(form, channel,
                       warren_vhost_list(channel, &(warren_filter){.vhost = id->name},
                                         note_memory_limit, &old_limit));
    warren_vhost_options options = {.name = id->name};
    options.memory_limit_bytes = (size_t)warren__form_integer(form, "memory_limit_bytes",
                                                              (int64_t)old_limit, 0, PTRDIFF_MAX);

    const struct json *object = form->object;
    form->object = warren__form_value(form, "metadata");
    read_vhost_settings(form, &options);
    form->object = object;
    read_vhost_settings(form, &options);
    if (id->ignore_queue_type) {
        options.default_queue_type = NULL;
    }
    read_protection(form, &(bool){false}); /* So that a bad value changes nothing. */
    if (form->status == WARREN_OK) {
        warren__form_adopt(form, channel, warren_vhost_set(channel, &options));
    }
    return warren__define_protection(channel, id, form);
}

static bool note_loopback_only(void *context, const warren_user *user)
{
    *(bool *)context = user->loopback_only;
    return false;
}

warren_status warren__define_user(warren_channel *channel, const struct object_name *id,
                                  struct form *form)
{
    /* As with a vhost's limit, silence leaves the restriction as it is. */
    bool was_loopback_only = false;
    warren__form_adopt(form, channel,
                       warren_user_list(channel, &(warren_filter){.name = id->name},
                                        note_loopback_only, &was_loopback_only));
    warren_user user = {.name = id->name};
    user.password = warren__form_text(form, "password", NULL);
    user.password_hash = warren__form_text(form, "password_hash", NULL);
    user.hashing = (warren_password_hashing)warren__form_choice(form, "hashing_algorithm",
                                                                warren__hashing_names);
    user.tags = warren__form_tags(form, "tags");
    user.loopback_only = warren__form_flag(form, "loopback_only", was_loopback_only);
    if (!user.password || !*user.password) { /* With no hash either, the old one is revoked. */
        user.password = NULL;
        user.password_hash = user.password_hash ? user.password_hash : "";
    } else if (user.password_hash && *user.password_hash) {
        warren__form_refuse(form, "password", "cannot be given with 'password_hash'");
    } else {
        user.password_hash = NULL;
    }
    return form->status ? form->status
                        : warren__form_adopt(form, channel, warren_user_set(channel, &user));
}

warren_status warren__define_permission(warren_channel *channel, const struct object_name *id,
                                        struct form *form)
{
    warren_permission permission = {.user = id->name, .vhost = id->vhost};
    permission.configure = warren__form_required_text(form, "configure");
    permission.write = warren__form_required_text(form, "write");
    permission.read = warren__form_required_text(form, "read");
    return form->status
               ? form->status
               : warren__form_adopt(form, channel, warren_permission_set(channel, &permission));
}

warren_status warren__define_policy(warren_channel *channel, const struct object_name *id,
                                    struct form *form)
{
    warren_policy policy = {.vhost = id->vhost, .name = id->name};
    policy.pattern = warren__form_required_text(form, "pattern");
    policy.apply_to = warren__form_text(form, "apply-to", NULL);
    policy.priority = (int32_t)warren__form_integer(form, "priority", 0, INT32_MIN, INT32_MAX);
    warren__form_require(form, "definition");
    policy.definition = warren__form_table(form, "definition");
    return form->status ? form->status
                        : warren__form_adopt(form, channel, warren_policy_set(channel, &policy));
}

warren_status warren__define_parameter(warren_channel *channel, const struct object_name *id,
                                       struct form *form)
{
    warren__form_require(form, "value");
    warren_parameter parameter = {id->vhost, id->component, id->name,
                                  warren__form_table(form, "value")};
    return form->status
               ? form->status
               : warren__form_adopt(form, channel, warren_parameter_set(channel, &parameter));
}

warren_status warren__define_exchange(warren_channel *channel, const struct object_name *id,
                                      struct form *form)
{
    warren_exchange_options options = {.name = id->name};
    options.type_name = warren__form_text(form, "type", "direct");
    options.durable = warren__form_flag(form, "durable", id->durable);
    options.auto_delete = warren__form_flag(form, "auto_delete", false);
    options.internal = warren__form_flag(form, "internal", false);
    options.arguments = warren__form_table(form, "arguments");
    return form->status
               ? form->status
               : warren__form_adopt(form, channel, warren_exchange_declare(channel, &options));
}

bool warren__type_is_quorum(const char *type)
{
    return strcmp(type, "quorum") == 0 || strcmp(type, "rabbit_quorum_queue") == 0;
}

warren_status warren__define_queue(warren_channel *channel, const struct object_name *id,
                                   struct form *form)
{
    warren_queue_options options = {.name = id->name};
    options.durable = warren__form_flag(form, "durable", id->durable);
    options.auto_delete = warren__form_flag(form, "auto_delete", false);
    options.arguments = warren__form_table(form, "arguments");
    warren_value typed;
    const char *type = warren__form_text(form, "type", "");
    if (!warren_table_find(options.arguments, "x-queue-type", &typed)) {
        bool is_quorum = warren__type_is_quorum(type);
        options.quorum = is_quorum && !id->ignore_queue_type;
        if (!is_quorum && *type && strcmp(type, "classic") != 0 &&
            strcmp(type, "rabbit_classic_queue") != 0) {
            warren__form_refuse(form, "type", "must be classic or quorum");
        }
    }
    if (!*id->name) {
        warren__form_refuse(form, "name", "is empty");
    }
    return form->status
               ? form->status
               : warren__form_adopt(form, channel, warren_queue_declare(channel, &options, NULL));
}

warren_status warren__define_binding(warren_channel *channel, const struct object_name *id,
                                     struct form *form)
{
    warren_bytes key = warren__form_key(form, "routing_key");
    warren_binding binding = {id->name, key.data, id->destination,
                              warren__form_table(form, "arguments"), (uint16_t)key.size};
    if (form->status != WARREN_OK) {
        return form->status;
    }
    return warren__form_adopt(form, channel,
                              id->to_exchange ? warren_exchange_bind(channel, &binding)
                                              : warren_queue_bind(channel, &binding));
}
