#include "definitions/target.h"

#include "base/bytes.h"

/* A vhost's channel, or an object that was left out. */
struct target_entry {
    struct map_cell cell;
    const char *noun;
    const char *name; /* Follows the vhost's. */
    warren_channel *channel;
    char vhost[];
};

static uint64_t target_hash(const char *vhost, const char *name)
{
    return warren__hash(warren_text(name), warren__hash(warren_text(vhost), 0));
}

static struct target_entry *target_find(const struct import_target *target, const char *noun,
                                        const char *vhost, const char *name)
{
    struct map_cell *cell = warren__map_find(&target->entries, target_hash(vhost, name));
    for (; cell; cell = warren__map_find_next(cell)) {
        struct target_entry *entry = CONTAINER_OF(cell, struct target_entry, cell);
        if (strcmp(entry->noun, noun) == 0 && strcmp(entry->vhost, vhost) == 0 &&
            strcmp(entry->name, name) == 0) {
            return entry;
        }
    }
    return NULL;
}

static struct target_entry *target_find_or_add(struct import_target *target, const char *noun,
                                               const char *vhost, const char *name)
{
    struct target_entry *entry = target_find(target, noun, vhost, name);
    if (entry) {
        return entry;
    }
    const warren_host *host = warren_broker_host(target->broker);
    entry = warren__allocate_zeroed(host, sizeof *entry + strlen(vhost) + strlen(name) + 2);
    if (entry) {
        char *name_copy = stpcpy(entry->vhost, vhost) + 1;
        entry->name = memcpy(name_copy, name, strlen(name) + 1);
        entry->noun = noun;
        warren__map_insert(host, &target->entries, &entry->cell, target_hash(vhost, name));
    }
    return entry;
}

bool warren__target_leave_out(struct import_target *target, const char *noun, const char *vhost,
                              const char *name)
{
    return target_find_or_add(target, noun, vhost, name) != NULL;
}

bool warren__target_has_left_out(const struct import_target *target, const char *noun,
                                 const char *vhost, const char *name)
{
    return target_find(target, noun, vhost, name) != NULL;
}

/* The final sync reports for all. */
static void target_ignore_completion(void *context, warren_status status)
{
    (void)context;
    (void)status;
}

static warren_status target_open_channel(struct import_target *target, const char *vhost,
                                         warren_channel **out_channel)
{
    warren_channel_options options = {.vhost = vhost,
                                      .no_vhost = !vhost,
                                      .actor = target->actor,
                                      .on_complete = target_ignore_completion,
                                      .error = target->error};
    return warren_channel_open(target->broker, &options, out_channel);
}

warren_status warren__target_open(struct import_target *target, warren_broker *broker,
                                  const char *actor, warren_error *error)
{
    *target = (struct import_target){.broker = broker, .actor = actor, .error = error};
    return target_open_channel(target, NULL, &target->admin);
}

warren_status warren__target_channel(struct import_target *target, const char *vhost,
                                     warren_channel **out_channel)
{
    struct target_entry *entry = target_find_or_add(target, "vhost", vhost, "");
    if (!entry) {
        return FAIL_NO_MEMORY(target->error);
    }
    warren_status status =
        entry->channel ? WARREN_OK : target_open_channel(target, vhost, &entry->channel);
    *out_channel = entry->channel;
    return status;
}

static warren_status target_explain(struct import_target *target, const warren_channel *channel,
                                    warren_status status)
{
    return status == WARREN_OK ? status
                               : FAIL(target->error, status, "%s", warren_channel_error(channel));
}

warren_status warren__target_sync(struct import_target *target)
{
    warren_status status =
        target_explain(target, target->admin, warren_channel_sync(target->admin));
    MAP_EACH (cell, &target->entries) {
        warren_channel *channel = CONTAINER_OF(cell, struct target_entry, cell)->channel;
        if (channel && status == WARREN_OK) {
            status = target_explain(target, channel, warren_channel_sync(channel));
        }
    }
    return status;
}

void warren__target_close(struct import_target *target)
{
    if (!target->broker) {
        return;
    }
    const warren_host *host = warren_broker_host(target->broker);
    MAP_EACH (cell, &target->entries) {
        struct target_entry *entry = CONTAINER_OF(cell, struct target_entry, cell);
        warren_channel_close(entry->channel);
        warren__free(host, entry);
    }
    warren__map_free(host, &target->entries);
    warren_channel_close(target->admin);
    warren_broker_close(target->owns_broker ? target->broker : NULL);
    *target = (struct import_target){0};
}

/* ---- A trial broker ------------------------------------------------------------------------ */

struct trial_copy {
    struct import_target *trial;
    bool out_of_memory;
};

/* Other failures, as for a reserved name, only mean that the file cannot refer to the object. */
static bool trial_goes_on(struct trial_copy *copy, warren_status status)
{
    copy->out_of_memory |= status == WARREN_ERR_NO_MEMORY;
    return !copy->out_of_memory;
}

static bool trial_copy_vhost(void *context, const warren_vhost_report *vhost)
{
    struct trial_copy *copy = context;
    warren_vhost_options options = {.name = vhost->name,
                                    .default_queue_type = vhost->default_queue_type};
    return trial_goes_on(copy, warren_vhost_set(copy->trial->admin, &options));
}

static bool trial_copy_user(void *context, const warren_user *user)
{
    struct trial_copy *copy = context;
    return trial_goes_on(copy, warren_user_set(copy->trial->admin, user));
}

static bool trial_copy_exchange(void *context, const warren_exchange_report *exchange)
{
    struct trial_copy *copy = context;
    warren_channel *channel = NULL;
    warren_status status = warren__target_channel(copy->trial, exchange->vhost, &channel);
    warren_exchange_options options = {
        .name = exchange->name, .type_name = exchange->type_name, .arguments = exchange->arguments};
    return trial_goes_on(copy, status ? status : warren_exchange_declare(channel, &options));
}

static bool trial_copy_queue(void *context, const warren_queue_report *queue)
{
    struct trial_copy *copy = context;
    warren_channel *channel = NULL;
    warren_status status = warren__target_channel(copy->trial, queue->vhost, &channel);
    warren_queue_options options = {.name = queue->name};
    return trial_goes_on(copy, status ? status : warren_queue_declare(channel, &options, NULL));
}

static warren_status trial_copy_contents(struct import_target *trial, struct import_target *real,
                                         const char *vhost)
{
    struct trial_copy copy = {trial, false};
    warren_filter filter = {.vhost = vhost};
    trial_goes_on(&copy, warren_vhost_delete(trial->admin, "/"));
    warren_status status = warren_vhost_list(real->admin, &filter, trial_copy_vhost, &copy);
    if (status == WARREN_OK && !vhost) {
        status = warren_user_list(real->admin, NULL, trial_copy_user, &copy);
    }
    if (status == WARREN_OK) {
        status = warren_exchange_list(real->admin, &filter, trial_copy_exchange, &copy);
    }
    if (status == WARREN_OK) {
        status = warren_queue_list(real->admin, &filter, trial_copy_queue, &copy);
    }
    if (copy.out_of_memory) {
        return FAIL_NO_MEMORY(real->error);
    }
    return target_explain(real, real->admin, status);
}

warren_status warren__target_open_trial(struct import_target *trial, struct import_target *real,
                                        const char *vhost)
{
    warren_broker_report report;
    warren_status status = warren_broker_inspect(real->admin, &report);
    if (status != WARREN_OK) {
        return target_explain(real, real->admin, status);
    }
    if (report.storage_failing) {
        return FAIL(real->error, WARREN_ERR_STORAGE, "the broker's storage is full or failing");
    }
    warren_broker_options options = {.ephemeral = report.has_storage || report.ephemeral,
                                     .memory_limit_bytes = report.memory_limit_bytes,
                                     .manual_timers = true,
                                     .host.allocator = warren_broker_host(real->broker)->allocator,
                                     .error = real->error};
    warren_broker *broker;
    status = warren_broker_open(&options, &broker);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren__target_open(trial, broker, NULL, real->error);
    trial->owns_broker = true;
    return status ? status : trial_copy_contents(trial, real, vhost);
}
