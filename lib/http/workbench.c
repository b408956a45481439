#include "http/workbench.h"

#include "base/bytes.h"

/* A vhost's channel, or an object that was left out. */
struct workbench_entry {
    struct map_node node;
    const char *noun;
    const char *name; /* Follows the vhost's. */
    warren_channel *channel;
    char vhost[];
};

static uint64_t workbench_hash(const char *vhost, const char *name)
{
    return warren__hash(warren_text(name), warren__hash(warren_text(vhost), 0));
}

static struct workbench_entry *workbench_find(const struct workbench *bench, const char *noun,
                                              const char *vhost, const char *name)
{
    struct map_node *node = warren__map_find(&bench->entries, workbench_hash(vhost, name));
    for (; node; node = warren__map_find_next(node)) {
        struct workbench_entry *entry = CONTAINER_OF(node, struct workbench_entry, node);
        if (strcmp(entry->noun, noun) == 0 && strcmp(entry->vhost, vhost) == 0 &&
            strcmp(entry->name, name) == 0) {
            return entry;
        }
    }
    return NULL;
}

static struct workbench_entry *workbench_find_or_add(struct workbench *bench, const char *noun,
                                                     const char *vhost, const char *name)
{
    struct workbench_entry *entry = workbench_find(bench, noun, vhost, name);
    if (entry) {
        return entry;
    }
    const warren_host *host = warren_broker_host(bench->broker);
    entry = warren__allocate_zeroed(host, sizeof *entry + strlen(vhost) + strlen(name) + 2);
    if (entry) {
        char *name_copy = stpcpy(entry->vhost, vhost) + 1;
        entry->name = memcpy(name_copy, name, strlen(name) + 1);
        entry->noun = noun;
        warren__map_insert(host, &bench->entries, &entry->node, workbench_hash(vhost, name));
    }
    return entry;
}

bool warren__workbench_note_lack(struct workbench *bench, const char *noun, const char *vhost,
                                 const char *name)
{
    return workbench_find_or_add(bench, noun, vhost, name) != NULL;
}

bool warren__workbench_lacks(const struct workbench *bench, const char *noun, const char *vhost,
                             const char *name)
{
    return workbench_find(bench, noun, vhost, name) != NULL;
}

/* The final sync reports for all. */
static void workbench_ignore_completion(void *context, warren_status status)
{
    (void)context;
    (void)status;
}

static warren_status workbench_open_channel(struct workbench *bench, const char *vhost,
                                            warren_channel **out_channel)
{
    warren_channel_options options = {.vhost = vhost,
                                      .no_vhost = !vhost,
                                      .actor = bench->actor,
                                      .on_complete = workbench_ignore_completion,
                                      .error = bench->error};
    return warren_channel_open(bench->broker, &options, out_channel);
}

warren_status warren__workbench_open(struct workbench *bench, warren_broker *broker,
                                     const char *actor, warren_error *error)
{
    *bench = (struct workbench){.broker = broker, .actor = actor, .error = error};
    return workbench_open_channel(bench, NULL, &bench->admin);
}

warren_status warren__workbench_channel(struct workbench *bench, const char *vhost,
                                        warren_channel **out_channel)
{
    struct workbench_entry *entry = workbench_find_or_add(bench, "vhost", vhost, "");
    if (!entry) {
        return FAIL_NO_MEMORY(bench->error);
    }
    warren_status status =
        entry->channel ? WARREN_OK : workbench_open_channel(bench, vhost, &entry->channel);
    *out_channel = entry->channel;
    return status;
}

static warren_status workbench_explain(struct workbench *bench, const warren_channel *channel,
                                       warren_status status)
{
    return status == WARREN_OK ? status
                               : FAIL(bench->error, status, "%s", warren_channel_error(channel));
}

warren_status warren__workbench_sync(struct workbench *bench)
{
    warren_status status =
        workbench_explain(bench, bench->admin, warren_channel_sync(bench->admin));
    MAP_EACH (node, &bench->entries) {
        warren_channel *channel = CONTAINER_OF(node, struct workbench_entry, node)->channel;
        if (channel && status == WARREN_OK) {
            status = workbench_explain(bench, channel, warren_channel_sync(channel));
        }
    }
    return status;
}

void warren__workbench_close(struct workbench *bench)
{
    if (!bench->broker) {
        return;
    }
    const warren_host *host = warren_broker_host(bench->broker);
    MAP_EACH (node, &bench->entries) {
        struct workbench_entry *entry = CONTAINER_OF(node, struct workbench_entry, node);
        warren_channel_close(entry->channel);
        warren__free(host, entry);
    }
    warren__map_free(host, &bench->entries);
    warren_channel_close(bench->admin);
    warren_broker_close(bench->owns_broker ? bench->broker : NULL);
    *bench = (struct workbench){0};
}

/* ---- Imitating a broker -------------------------------------------------------------------- */

struct imitation {
    struct workbench *trial;
    bool out_of_memory;
};

/* Other failures, as for a reserved name, only mean that the file cannot refer to the object. */
static bool imitation_goes_on(struct imitation *imitation, warren_status status)
{
    imitation->out_of_memory |= status == WARREN_ERR_NO_MEMORY;
    return !imitation->out_of_memory;
}

static bool imitate_vhost(void *context, const warren_vhost_report *vhost)
{
    struct imitation *imitation = context;
    warren_vhost_options options = {.name = vhost->name,
                                    .default_queue_type = vhost->default_queue_type};
    return imitation_goes_on(imitation, warren_vhost_set(imitation->trial->admin, &options));
}

static bool imitate_user(void *context, const warren_user *user)
{
    struct imitation *imitation = context;
    return imitation_goes_on(imitation, warren_user_set(imitation->trial->admin, user));
}

static bool imitate_exchange(void *context, const warren_exchange_report *exchange)
{
    struct imitation *imitation = context;
    warren_channel *channel = NULL;
    warren_status status = warren__workbench_channel(imitation->trial, exchange->vhost, &channel);
    warren_exchange_options options = {
        .name = exchange->name, .type_name = exchange->type_name, .arguments = exchange->arguments};
    return imitation_goes_on(imitation,
                             status ? status : warren_exchange_declare(channel, &options));
}

static bool imitate_queue(void *context, const warren_queue_report *queue)
{
    struct imitation *imitation = context;
    warren_channel *channel = NULL;
    warren_status status = warren__workbench_channel(imitation->trial, queue->vhost, &channel);
    warren_queue_options options = {.name = queue->name};
    return imitation_goes_on(imitation,
                             status ? status : warren_queue_declare(channel, &options, NULL));
}

static warren_status imitate_contents(struct workbench *trial, struct workbench *real,
                                      const char *vhost)
{
    struct imitation imitation = {trial, false};
    warren_filter filter = {.vhost = vhost};
    imitation_goes_on(&imitation, warren_vhost_delete(trial->admin, "/"));
    warren_status status = warren_vhost_list(real->admin, &filter, imitate_vhost, &imitation);
    if (status == WARREN_OK && !vhost) {
        status = warren_user_list(real->admin, NULL, imitate_user, &imitation);
    }
    if (status == WARREN_OK) {
        status = warren_exchange_list(real->admin, &filter, imitate_exchange, &imitation);
    }
    if (status == WARREN_OK) {
        status = warren_queue_list(real->admin, &filter, imitate_queue, &imitation);
    }
    if (imitation.out_of_memory) {
        return FAIL_NO_MEMORY(real->error);
    }
    return workbench_explain(real, real->admin, status);
}

warren_status warren__workbench_imitate(struct workbench *trial, struct workbench *real,
                                        const char *vhost)
{
    warren_broker_report report;
    warren_status status = warren_broker_inspect(real->admin, &report);
    if (status != WARREN_OK) {
        return workbench_explain(real, real->admin, status);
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
    status = warren__workbench_open(trial, broker, NULL, real->error);
    trial->owns_broker = true;
    return status ? status : imitate_contents(trial, real, vhost);
}
