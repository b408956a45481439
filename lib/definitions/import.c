/*
 * Definitions in. A file is applied twice: first to a throwaway broker that has the same names in
 * it, where the core finds whatever is wrong, and only then to the real one.
 */
#include <warren/definitions.h>

#include "admin_json/define.h"
#include "base/digest.h"
#include "definitions/target.h"

enum {
    IMPORT_RETRY_MS = 100
};

static const char import_zero_limit[] = "without its limit of 0, it would let clients in";
static const char import_every_key[] = "without its topic permission, it would allow every key";

struct import_job {
    warren_definitions_options options;
    struct import_target real;
    struct import_target trial;
    struct import_target *target; /* The one that this pass works on. */
    struct form form;
    warren_error cause;
    uint8_t digest[DIGEST_SIZE_MAX]; /* Of the vhost and the text, for `only_if_changed`. */
};

struct import_section {
    const char *name;
    const char *noun;
    const char *name_field;
    const char *fields; /* Between spaces: all that are understood, or only describe the source. */
    object_definer *define;
    bool in_vhost;    /* It has a "vhost" field. */
    bool broker_wide; /* It is no part of one vhost's definitions. */
    bool on_channel;  /* It is declared on a channel of its vhost. */

    /* Reads the rest of the name, if there is more. False if the item is to be passed over. */
    bool (*prepare)(struct import_job *job, struct object_name *id);
};

static void import_warn(struct import_job *job, const struct json *where, const char *noun,
                        const char *name, const char *cause)
{
    if (job->target != &job->real) {
        return;
    }
    warren_error warning;
    warren__explain(&warning, "line %u: %s '%.255s': %s", (unsigned)where->line, noun, name, cause);
    if (job->options.on_warning) {
        job->options.on_warning(job->options.context, warning.text);
    } else {
        warren__log(job->form.host, WARREN_LOG_WARNING, "definitions: %s", warning.text);
    }
}

static bool import_unsupported(struct import_job *job, const char *cause)
{
    if (job->form.status == WARREN_OK) {
        job->form.status = FAIL(&job->cause, WARREN_ERR_UNSUPPORTED, "%s", cause);
    }
    return false;
}

/* Limits of zero are how RabbitMQ keeps clients out. Exports have them as an object or as pairs. */
static bool limits_bar_entry(const struct json *limits)
{
    JSON_EACH (item, limits) {
        const struct json *value =
            limits->type == JSON_OBJECT ? item : warren__json_member(item, "value");
        warren_bytes name = limits->type == JSON_OBJECT
                                ? warren__json_name(item)
                                : warren__json_bytes(warren__json_member(item, "name"));
        if ((warren__bytes_are(name, "max-connections") ||
             warren__bytes_are(name, "max-channels")) &&
            value && value->text && strcmp(value->text, "0") == 0) {
            return true;
        }
    }
    return false;
}

struct withdrawal {
    struct import_job *job;
    const char *cause;
};

static bool import_withdraw_one(void *context, const warren_permission *permission)
{
    const struct withdrawal *withdrawal = context;
    struct import_job *job = withdrawal->job;
    warren_channel *admin = job->target->admin;
    warren_error cause;
    warren__explain(&cause, "withdrawn in vhost '%s': %s", permission->vhost, withdrawal->cause);
    import_warn(job, job->form.object, "permission of", permission->user, cause.text);
    warren_status status = warren_permission_delete(admin, permission->vhost, permission->user);
    return status == WARREN_ERR_NOT_FOUND ||
           warren__form_adopt(&job->form, admin, status) == WARREN_OK;
}

/*
 * warren cannot enforce a restriction on this user, this vhost or the pair, so it fails closed:
 * the permissions that it concerns are taken away, and the file's own are left out.
 */
static void import_bar(struct import_job *job, const char *vhost, const char *user,
                       const char *cause)
{
    struct form *form = &job->form;
    warren_channel *admin = job->target->admin;
    const char *noun = vhost && user ? "topics" : vhost ? "barred vhost" : "barred user";
    if (form->status != WARREN_OK) {
        return;
    }
    if (!warren__target_leave_out(job->target, noun, vhost ? vhost : "", user ? user : "")) {
        form->status = FAIL_NO_MEMORY(&job->cause);
        return;
    }
    warren__form_adopt(form, admin,
                       warren_permission_list(admin, &(warren_filter){.vhost = vhost, .name = user},
                                              import_withdraw_one,
                                              &(struct withdrawal){job, cause}));
}

static void import_heed_limits(struct import_job *job, const char *vhost, const char *user,
                               const struct json *limits)
{
    if (limits_bar_entry(limits)) {
        import_bar(job, vhost, user, import_zero_limit);
    }
}

static bool prepare_user(struct import_job *job, struct object_name *id)
{
    import_heed_limits(job, NULL, id->name, warren__form_value(&job->form, "limits"));
    return true;
}

/* Leaving the vhost out would take all that is in it along. */
static bool prepare_vhost(struct import_job *job, struct object_name *id)
{
    const struct json *places[] = {job->form.object,
                                   warren__json_member(job->form.object, "metadata")};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        id->ignore_queue_type |= warren__bytes_are(
            warren__json_bytes(warren__json_member(places[i], "default_queue_type")), "stream");
    }
    if (id->ignore_queue_type) {
        import_warn(job, job->form.object, "vhost", id->name,
                    "its default queue type is left out: warren has no streams");
    }
    import_heed_limits(job, id->name, NULL, warren__form_value(&job->form, "limits"));
    return true;
}

/* warren cannot limit a user to some routing keys, so it grants such a user nothing. */
static bool prepare_topic_permission(struct import_job *job, struct object_name *id)
{
    struct form *form = &job->form;
    bool limits = strcmp(warren__form_text(form, "write", ""), ".*") != 0 ||
                  strcmp(warren__form_text(form, "read", ""), ".*") != 0;
    if (limits) {
        import_bar(job, id->vhost, id->name, import_every_key);
    }
    return limits && import_unsupported(job, "warren has no topic permissions");
}

static bool prepare_permission(struct import_job *job, struct object_name *id)
{
    if (warren__target_has_left_out(job->target, "barred vhost", id->vhost, "") ||
        warren__target_has_left_out(job->target, "barred user", "", id->name)) {
        return import_unsupported(job, import_zero_limit);
    }
    return !warren__target_has_left_out(job->target, "topics", id->vhost, id->name) ||
           import_unsupported(job, import_every_key);
}

static bool prepare_parameter(struct import_job *job, struct object_name *id)
{
    struct form *form = &job->form;
    id->component = warren__form_required_text(form, "component");
    const struct json *value = warren__form_value(form, "value");
    if (value && value->type != JSON_OBJECT) {
        return import_unsupported(job, "warren keeps only values that are objects");
    }
    if (strcmp(id->component, "vhost-limits") == 0) {
        import_heed_limits(job, id->vhost, NULL, value);
    }
    warren_parameter parameter = {id->vhost, id->component, id->name,
                                  warren__form_table(form, "value")};
    if (form->status != WARREN_OK) {
        return false;
    }
    /* Only the real broker has the module that can judge it. */
    warren_status status = warren_parameter_check(job->real.admin, &parameter);
    if (status == WARREN_ERR_NOT_FOUND) {
        import_warn(job, form->object, "parameter of component", id->component,
                    "kept, but nothing in this broker acts on it");
        return true;
    }
    return warren__form_adopt(form, job->real.admin, status) == WARREN_OK;
}

static bool prepare_policy(struct import_job *job, struct object_name *id)
{
    JSON_EACH (setting, warren__json_member(job->form.object, "definition")) {
        warren_bytes key = warren__json_name(setting);
        if (warren__bytes_are(key, "max-age") || warren__bytes_start_with(key, "stream-") ||
            warren__bytes_start_with(key, "federation-")) {
            warren_error cause;
            warren__explain(&cause, "'%.*s' is kept, but has no effect", BYTES_FORMAT(key));
            import_warn(job, setting, "policy", id->name, cause.text);
        }
    }
    return true;
}

static bool prepare_exchange(struct import_job *job, struct object_name *id)
{
    static const char *const built_in[] = {"",          "amq.direct",  "amq.fanout",
                                           "amq.topic", "amq.headers", "amq.match"};
    for (size_t i = 0; i < COUNT_OF(built_in); i++) {
        if (strcmp(id->name, built_in[i]) == 0) {
            return false;
        }
    }
    const char *type = warren__form_required_text(&job->form, "type");
    if (strncmp(type, "x-", 2) == 0 && strcmp(type, "x-consistent-hash") != 0 &&
        strcmp(type, "x-delayed-message") != 0) {
        return import_unsupported(job, "warren has no exchanges of its type");
    }
    return strncmp(id->name, "amq.", 4) != 0 || import_unsupported(job, "its name is reserved");
}

/* As in RabbitMQ, "type" only describes: the application's own declaration must still match. */
static bool prepare_queue(struct import_job *job, struct object_name *id)
{
    const char *type = warren__form_text(&job->form, "type", "");
    if (strcmp(type, "stream") == 0) {
        return import_unsupported(job, "warren has no streams");
    }
    const struct json *arguments = warren__json_member(job->form.object, "arguments");
    id->ignore_queue_type = true;
    if (warren__type_is_quorum(type) && !warren__json_member(arguments, "x-queue-type")) {
        import_warn(
            job, job->form.object, "queue", id->name,
            "'type' is left out: with no x-queue-type argument, it gets the vhost's default");
    }
    return strncmp(id->name, "amq.", 4) != 0 || import_unsupported(job, "its name is reserved");
}

static bool prepare_binding(struct import_job *job, struct object_name *id)
{
    static const char *const types[] = {"queue", "exchange", NULL};
    id->destination = warren__form_required_text(&job->form, "destination");
    warren__form_require(&job->form, "destination_type");
    id->to_exchange = warren__form_choice(&job->form, "destination_type", types) == 1;
    /* A listing of bindings has these, and files are made from listings. */
    if (!*id->name && !id->to_exchange &&
        warren__bytes_are(warren__form_key(&job->form, "routing_key"), id->destination)) {
        return false;
    }
    /* RabbitMQ makes these itself, so a file binds to them without declaring them. */
    if (strncmp(id->name, "amq.rabbitmq.", 13) == 0 ||
        (id->to_exchange && strncmp(id->destination, "amq.rabbitmq.", 13) == 0)) {
        return import_unsupported(job, "warren has no exchanges for traces, logs or events");
    }
    if (warren__target_has_left_out(job->target, "exchange", id->vhost, id->name) ||
        warren__target_has_left_out(job->target, types[id->to_exchange], id->vhost,
                                    id->destination)) {
        return import_unsupported(job, "so is one of its ends");
    }
    return true;
}

/* In the order in which they depend on each other. */
static const struct import_section import_sections[] = {
    {"vhosts", "vhost", "name",
     " description tags default_queue_type metadata memory_limit_bytes cluster_state "
     "protected_from_deletion ",
     warren__define_vhost, .broker_wide = true, .prepare = prepare_vhost},
    {"users", "user", "name", " password password_hash hashing_algorithm tags loopback_only ",
     warren__define_user, .broker_wide = true, .prepare = prepare_user},
    {"topic_permissions", "topic permission of", "user", " vhost exchange write read ", NULL,
     .in_vhost = true, .broker_wide = true, .prepare = prepare_topic_permission},
    {"permissions", "permission of", "user", " vhost configure write read ",
     warren__define_permission, .in_vhost = true, .broker_wide = true,
     .prepare = prepare_permission},
    {"policies", "policy", "name", " vhost pattern apply-to priority definition ",
     warren__define_policy, .in_vhost = true, .prepare = prepare_policy},
    {"exchanges", "exchange", "name", " vhost type durable auto_delete internal arguments ",
     warren__define_exchange, .in_vhost = true, .on_channel = true, .prepare = prepare_exchange},
    {"queues", "queue", "name", " vhost type durable auto_delete arguments node ",
     warren__define_queue, .in_vhost = true, .on_channel = true, .prepare = prepare_queue},
    {"bindings", "binding from", "source",
     " vhost destination destination_type routing_key arguments properties_key ",
     warren__define_binding, .in_vhost = true, .on_channel = true, .prepare = prepare_binding},
    {"parameters", "parameter", "name", " vhost component value ", warren__define_parameter,
     .in_vhost = true, .prepare = prepare_parameter},
};

static bool import_is_listed(const char *words, const char *word)
{
    size_t size = strlen(word);
    for (const char *at = size ? strstr(words + 1, word) : NULL; at; at = strstr(at + 1, word)) {
        if (at[-1] == ' ' && at[size] == ' ') {
            return true;
        }
    }
    return false;
}

static void import_name_extras(struct import_job *job, const struct import_section *section,
                               const char *name)
{
    JSON_EACH (field, job->form.object) {
        if (!warren__says_nothing(field) && strcmp(field->name, section->name_field) != 0 &&
            !import_is_listed(section->fields, field->name)) {
            warren_error cause;
            warren__explain(&cause, "'%.64s' is left out: warren has no such setting", field->name);
            import_warn(job, field, section->noun, name, cause.text);
        }
    }
}

static void import_define(struct import_job *job, const struct import_section *section,
                          const struct object_name *id)
{
    struct form *form = &job->form;
    warren_channel *channel = job->target->admin;
    if (form->status == WARREN_OK && section->on_channel) {
        form->status = warren__target_channel(job->target, id->vhost, &channel);
    }
    while (form->status == WARREN_OK &&
           section->define(channel, id, form) == WARREN_ERR_WOULD_BLOCK) {
        warren__form_close(form);
        warren_channel_dispatch(channel, IMPORT_RETRY_MS, NULL);
    }
}

/* Turns the form's status into a warning, or into the import's error. */
static warren_status import_conclude(struct import_job *job, const struct import_section *section,
                                     const struct object_name *id)
{
    struct form *form = &job->form;
    warren_status status = form->status;
    bool unsupported = status == WARREN_ERR_UNSUPPORTED;
    if (unsupported || status == WARREN_ERR_MISMATCH || status == WARREN_ERR_LOCKED) {
        warren_error cause;
        warren__explain(&cause, "left out: %s", job->cause.text);
        import_warn(job, form->object, section->noun, id->name, cause.text);
        bool noted = !unsupported || !section->on_channel ||
                     warren__target_leave_out(job->target, section->noun, id->vhost, id->name);
        return noted ? WARREN_OK : FAIL_NO_MEMORY(job->options.error);
    }
    if (status == WARREN_OK) {
        import_name_extras(job, section, id->name);
        return WARREN_OK;
    }
    bool at_fault = status == WARREN_ERR_NOT_FOUND || status == WARREN_ERR_ACCESS;
    return FAIL(job->options.error, at_fault ? WARREN_ERR_INVALID : status,
                "line %u: %s '%.255s': %s",
                (unsigned)(form->culprit ? form->culprit : form->object)->line, section->noun,
                id->name, job->cause.text);
}

static warren_status import_item(struct import_job *job, const struct import_section *section,
                                 const struct json *item)
{
    if (item->type != JSON_OBJECT) {
        return FAIL(job->options.error, WARREN_ERR_INVALID, "line %u: '%s' must hold only objects",
                    (unsigned)item->line, section->name);
    }
    struct form *form = &job->form;
    form->object = item;
    struct object_name id = {.vhost = job->options.vhost, .durable = true};
    id.name = warren__form_required_text(form, section->name_field);
    if (section->in_vhost && !id.vhost) {
        id.vhost = warren__form_required_text(form, "vhost");
    }
    if (!section->prepare || section->prepare(job, &id)) {
        import_define(job, section, &id);
    }
    warren_status status = import_conclude(job, section, &id);
    warren__form_close(form);
    return status;
}

static warren_status import_list(struct import_job *job, const struct import_section *section,
                                 const struct json *list)
{
    if (warren__says_nothing(list)) {
        return WARREN_OK;
    }
    if (list->type != JSON_ARRAY) {
        return FAIL(job->options.error, WARREN_ERR_INVALID, "line %u: '%s' must be an array",
                    (unsigned)list->line, section->name);
    }
    if (section->broker_wide && job->options.vhost) {
        import_warn(job, list, "section", section->name, "left out of an import into one vhost");
        return WARREN_OK;
    }
    JSON_EACH (item, list) {
        warren_status status = import_item(job, section, item);
        if (status != WARREN_OK) {
            return status;
        }
    }
    return WARREN_OK;
}

/* Names what is at the top of the file and is neither a section nor a word about its source. */
static void import_name_leftovers(struct import_job *job, const struct json *root)
{
    JSON_EACH (part, root) {
        if (strcmp(part->name, "global_parameters") == 0) {
            JSON_EACH (item, part) {
                const char *name = warren__json_bytes(warren__json_member(item, "name")).data;
                const struct json *value = warren__json_member(item, "value");
                if (name && value && !warren__says_nothing(value) &&
                    !import_is_listed(" internal_cluster_id imported_definition_hash ", name)) {
                    import_warn(job, item, "global parameter", name, "left out: warren has none");
                }
            }
        } else if (!warren__says_nothing(part) &&
                   !import_is_listed(" vhosts users permissions policies exchanges queues bindings "
                                     "parameters rabbit_version rabbitmq_version product_name "
                                     "product_version rabbitmq_definition_format explanation "
                                     "original_cluster_name original_vhost_name metadata "
                                     "description topic_permissions ",
                                     part->name)) {
            import_warn(job, part, "section", part->name, "left out: warren has no such section");
        }
    }
}

static warren_status import_pass(struct import_job *job, struct import_target *target,
                                 const struct json *root)
{
    job->target = target;
    for (size_t i = 0; i < COUNT_OF(import_sections); i++) {
        JSON_EACH (list, root) {
            bool chosen = warren__bytes_are(warren__json_name(list), import_sections[i].name);
            warren_status status = chosen ? import_list(job, &import_sections[i], list) : WARREN_OK;
            if (status != WARREN_OK) {
                return status;
            }
        }
    }
    import_name_leftovers(job, root);
    if (!job->options.vhost) {
        return WARREN_OK;
    }
    struct form *form = &job->form;
    form->object = root;
    warren_status status = warren__define_protection(
        target->admin, &(struct object_name){.name = job->options.vhost}, form);
    warren__form_close(form);
    return status == WARREN_OK ? status : FAIL(job->options.error, status, "%s", job->cause.text);
}

static bool import_is_unchanged(struct import_job *job)
{
    warren_broker_report report;
    return job->options.only_if_changed &&
           warren_broker_inspect(job->real.admin, &report) == WARREN_OK &&
           memcmp(report.imported, job->digest, sizeof report.imported) == 0;
}

static warren_status import_document(struct import_job *job, warren_broker *broker,
                                     const struct json *root)
{
    warren_error *error = job->options.error;
    const char *actor = job->options.actor;
    warren_status status =
        warren__target_open(&job->real, broker, actor ? actor : "an import", &job->cause);
    if (status == WARREN_OK && import_is_unchanged(job)) {
        warren__log(job->form.host, WARREN_LOG_INFO,
                    "definitions: unchanged since they were last imported, so not applied again");
        return WARREN_OK;
    }
    if (status == WARREN_OK && job->options.vhost) {
        status = warren__vhost_check(job->real.admin, job->options.vhost, &job->cause);
    }
    if (status == WARREN_OK) {
        status = warren__target_open_trial(&job->trial, &job->real, job->options.vhost);
    }
    if (status != WARREN_OK) {
        return FAIL(error, status, "%s", job->cause.text);
    }
    status = import_pass(job, &job->trial, root);
    warren__target_close(&job->trial);
    if (status == WARREN_OK) {
        status = import_pass(job, &job->real, root);
    }
    if (status != WARREN_OK) {
        return status;
    }
    /* Last, so that an import which is cut short is made again. */
    if (job->options.only_if_changed) {
        warren_channel *admin = job->real.admin;
        status =
            warren__form_adopt(&job->form, admin, warren_broker_note_import(admin, job->digest));
    }
    if (status == WARREN_OK) {
        status = warren__target_sync(&job->real);
    }
    return status == WARREN_OK ? WARREN_OK : FAIL(error, status, "%s", job->cause.text);
}

warren_status warren_definitions_import(warren_broker *broker,
                                        const warren_definitions_options *options,
                                        warren_bytes text)
{
    struct import_job job = {.options = options ? *options : (warren_definitions_options){0}};
    if (!broker || (!text.data && text.size > 0)) {
        return FAIL(job.options.error, WARREN_ERR_INVALID, "an import needs a broker and a text");
    }
    job.form = (struct form){.host = warren_broker_host(broker), .error = &job.cause};
    if (job.options.only_if_changed) {
        warren__digest(DIGEST_SHA256, warren_text(job.options.vhost), text, job.digest);
    }
    struct json_document document;
    warren_status status = warren__json_read(job.form.host, text, &document, job.options.error);
    if (status == WARREN_OK && document.root->type != JSON_OBJECT) {
        status = FAIL(job.options.error, WARREN_ERR_INVALID,
                      "line %u: definitions must be an object, with sections such as \"queues\"",
                      (unsigned)document.root->line);
    }
    if (status == WARREN_OK) {
        status = import_document(&job, broker, document.root);
    }
    warren__target_close(&job.trial);
    warren__target_close(&job.real);
    warren__json_free(job.form.host, &document);
    return status;
}
