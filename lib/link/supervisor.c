/*
 * Keeps the running links in step with the broker's parameters, on a thread that starts with the
 * first link.
 */
#include <stdio.h>

#include "link/window.h"

enum {
    SUPERVISOR_RETRY_MS = 1000
};

/* Lock order: this lock, then a link's. */
struct warren_links {
    /* Constant once open. */
    warren_broker *broker;
    const warren_host *host;
    warren_wrapper wrapper;
    warren_component component;

    /* Guarded by lock. The supervisor alone changes `links`, and reads it without. */
    struct mutex lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool has_thread;
    bool out_of_step;
    bool closing;
    struct map links;
};

/* ---- One link ------------------------------------------------------------------------------ */

static warren_status links_read_definition(const warren_links *links,
                                           const warren_parameter *parameter,
                                           struct link_definition *out_definition,
                                           warren_error *error)
{
    warren_status status = warren__link_definition_read(parameter, out_definition, error);
    if (status == WARREN_OK && !links->wrapper.wrap &&
        (out_definition->source.uses_tls || out_definition->destination.uses_tls)) {
        return FAIL(error, WARREN_ERR_UNSUPPORTED,
                    "amqps:// needs TLS, which the host has not set up");
    }
    return status;
}

static void link_free(struct link *link)
{
    warren_loop_close(link->loop);
    warren__link_window_close(link);
    warren__buffer_free(link->host, &link->header_fields);
    warren__buffer_free(link->host, &link->properties);
    warren__buffer_free(link->host, &link->value);
    warren__buffer_free(link->host, &link->rewritten);
    warren__mutex_destroy(&link->lock);
    warren__free(link->host, link);
}

/* Returns NULL for want of memory. A link whose definition is at fault has `status.reason` set. */
static struct link *link_new(const warren_links *links, const warren_parameter *parameter)
{
    struct link *link = warren__allocate_zeroed(links->host, sizeof *link);
    if (!link) {
        return NULL;
    }
    link->broker = links->broker;
    link->host = links->host;
    link->wrapper = links->wrapper;
    link->component = &links->component;
    warren__mutex_init(&link->lock, link->host, LOCK_LEAF);
    link->status.since_wall_ms = warren__wall_ms(link->host);
    (void)snprintf(link->vhost, sizeof link->vhost, "%s", parameter->vhost);
    (void)snprintf(link->name, sizeof link->name, "%s", parameter->name);

    size_t size = 0;
    (void)warren_table_encode(parameter->value, NULL, 0, &size);
    if (!warren__buffer_extend(link->host, &link->value, size)) {
        link_free(link);
        return NULL;
    }
    (void)warren_table_encode(parameter->value, link->value.data, size, &size);
    warren_parameter copy = *parameter;
    copy.value = (warren_table){.encoded = warren__buffer_bytes(&link->value)};
    (void)links_read_definition(links, &copy, &link->definition, &link->status.reason);
    return link;
}

/* That the loop returns is all that is wanted. */
static void link_on_wake(struct loop_task *task)
{
    (void)task;
}

static bool link_start(struct link *link)
{
    if (link->status.reason.text[0]) {
        warren_error reason = link->status.reason;
        warren__link_set_state(link, WARREN_LINK_FAILED, reason.text);
        return true;
    }
    warren__loop_task_init(&link->wake, link_on_wake);
    link->has_thread =
        warren__link_window_open(link) &&
        warren_loop_open(&(warren_loop_options){.host = *link->host}, &link->loop) == WARREN_OK &&
        warren__thread_start(link->host, "warren-link", &link->thread, warren__link_run, link);
    return link->has_thread;
}

/* ---- Keeping in step ----------------------------------------------------------------------- */

static uint64_t link_hash(const struct link *link)
{
    return warren__hash(warren_text(link->name), warren__hash(warren_text(link->vhost), 0));
}

static struct link *link_find_namesake(const struct map *map, const struct link *link)
{
    struct map_cell *cell = warren__map_find(map, link_hash(link));
    for (; cell; cell = warren__map_find_next(cell)) {
        struct link *other = CONTAINER_OF(cell, struct link, cell);
        if (strcmp(other->name, link->name) == 0 && strcmp(other->vhost, link->vhost) == 0) {
            return other;
        }
    }
    return NULL;
}

/* What one look at the parameters found. */
struct link_survey {
    warren_links *links;
    struct map fresh; /* Links that are new or redefined, and not yet started. */
    bool incomplete;
};

static bool survey_parameter(void *context, const warren_parameter *parameter)
{
    struct link_survey *survey = context;
    if (strcmp(parameter->component, WARREN_LINK_COMPONENT) != 0) {
        return true;
    }
    struct link *link = link_new(survey->links, parameter);
    if (!link) {
        survey->incomplete = true;
        return false;
    }
    struct link *running = link_find_namesake(&survey->links->links, link);
    if (running && warren__link_has_parameter(running, warren__buffer_bytes(&link->value))) {
        running->wanted = true;
        link_free(link);
    } else {
        warren__map_insert(link->host, &survey->fresh, &link->cell, link_hash(link));
    }
    return true;
}

static warren_status links_visit_parameters(const warren_links *links,
                                            bool (*visit)(void *, const warren_parameter *),
                                            void *context)
{
    warren_channel *channel = NULL;
    warren_status status =
        warren_channel_open(links->broker, &(warren_channel_options){.no_vhost = true}, &channel);
    if (status == WARREN_OK) {
        status = warren_parameter_list(channel, NULL, visit, context);
    }
    warren_channel_close(channel);
    return status;
}

static void links_remove(warren_links *links, struct link *link)
{
    warren__mutex_lock(&links->lock);
    warren__map_remove(&links->links, &link->cell);
    warren__mutex_unlock(&links->lock);
}

/* With no `successors`, the links are only pausing until the broker next opens. */
static void links_stop_unwanted(warren_links *links, const struct map *successors)
{
    MAP_EACH (cell, &links->links) {
        struct link *link = CONTAINER_OF(cell, struct link, cell);
        if (link->wanted || !link->has_thread) {
            continue;
        }
        const struct link *successor = successors ? link_find_namesake(successors, link) : NULL;
        bool has_heir = successor && strcmp(successor->definition.source.queue.text,
                                            link->definition.source.queue.text) == 0;
        atomic_store(&link->retiring, successors && !has_heir);
        atomic_store(&link->stopping, true);
        warren__loop_post(link->loop, &link->wake);
    }
    MAP_EACH (cell, &links->links) {
        struct link *link = CONTAINER_OF(cell, struct link, cell);
        if (!link->wanted) {
            if (link->has_thread) {
                pthread_join(link->thread, NULL);
            }
            links_remove(links, link);
            link_free(link);
        }
    }
}

/* A link is listed from before it does anything until it has stopped. */
static bool links_add(warren_links *links, struct link *link)
{
    warren__mutex_lock(&links->lock);
    warren__map_insert(links->host, &links->links, &link->cell, link_hash(link));
    warren__mutex_unlock(&links->lock);
    if (link_start(link)) {
        return true;
    }
    links_remove(links, link);
    return false;
}

static void links_want_none(warren_links *links)
{
    MAP_EACH (cell, &links->links) {
        struct link *link = CONTAINER_OF(cell, struct link, cell);
        link->wanted = false;
        link->surveyed_steps = atomic_load(&link->rewrite_steps);
        link->spent = atomic_load(&link->lost_parameter);
    }
}

/* False if it is worth trying again. */
static bool links_reconcile(warren_links *links)
{
    struct link_survey survey = {.links = links};
    links_want_none(links);
    warren_status status = links_visit_parameters(links, survey_parameter, &survey);
    bool surveyed = status == WARREN_OK && !survey.incomplete;
    bool in_step = surveyed;
    if (surveyed) {
        links_stop_unwanted(links, &survey.fresh);
    }
    MAP_EACH (cell, &survey.fresh) {
        struct link *link = CONTAINER_OF(cell, struct link, cell);
        warren__map_remove(&survey.fresh, cell);
        if (!surveyed || !links_add(links, link)) {
            in_step = false;
            link_free(link);
        }
    }
    warren__map_free(links->host, &survey.fresh);
    if (!in_step && status != WARREN_ERR_CLOSED) {
        warren__log(links->host, WARREN_LOG_ERROR,
                    "cannot start every link, for want of memory, threads or descriptors");
        return false;
    }
    return true;
}

static void *links_supervise(void *context)
{
    warren_links *links = context;
    uint64_t retry_ns = NEVER;
    warren__mutex_lock(&links->lock);
    while (!links->closing) {
        if (!links->out_of_step &&
            warren__condition_wait(&links->changed, &links->lock, retry_ns)) {
            continue;
        }
        links->out_of_step = false;
        warren__mutex_unlock(&links->lock);
        retry_ns = links_reconcile(links) ? NEVER : warren__deadline_after(SUPERVISOR_RETRY_MS);
        warren__mutex_lock(&links->lock);
    }
    warren__mutex_unlock(&links->lock);
    links_want_none(links);
    links_stop_unwanted(links, NULL);
    return NULL;
}

/* ---- The component ------------------------------------------------------------------------- */

static warren_status links_need_supervisor(warren_links *links, warren_error *error)
{
    warren__mutex_lock(&links->lock);
    if (!links->has_thread && !links->closing) {
        links->has_thread = warren__thread_start(links->host, "warren-links", &links->thread,
                                                 links_supervise, links);
    }
    bool is_served = links->has_thread || links->closing;
    warren__mutex_unlock(&links->lock);
    return is_served ? WARREN_OK
                     : FAIL(error, WARREN_ERR_SYSTEM, "cannot start a thread for the links");
}

static warren_status links_check(void *context, const warren_parameter *parameter,
                                 warren_error *error)
{
    struct link_definition definition;
    warren_status status = links_read_definition(context, parameter, &definition, error);
    return status == WARREN_OK ? links_need_supervisor(context, error) : status;
}

static void links_on_change(void *context)
{
    warren_links *links = context;
    warren__mutex_lock(&links->lock);
    links->out_of_step = true;
    pthread_cond_signal(&links->changed);
    warren__mutex_unlock(&links->lock);
}

/* Before the broker shuts down, so that confirms on their way can still be acted on. */
static void links_stop_all(void *context)
{
    warren_links *links = context;
    warren__mutex_lock(&links->lock);
    bool is_running = links->has_thread && !links->closing;
    links->closing = true;
    pthread_cond_signal(&links->changed);
    warren__mutex_unlock(&links->lock);
    if (is_running) {
        pthread_join(links->thread, NULL);
    }
}

static bool links_spot_parameter(void *found, const warren_parameter *parameter)
{
    *(bool *)found = strcmp(parameter->component, WARREN_LINK_COMPONENT) == 0;
    return !*(bool *)found;
}

static void links_free(warren_links *links)
{
    warren__map_free(links->host, &links->links);
    pthread_cond_destroy(&links->changed);
    warren__mutex_destroy(&links->lock);
    warren__free(links->host, links);
}

static void links_close_module(void *links)
{
    warren_links_close(links);
}

warren_status warren_links_open(warren_broker *broker, const warren_links_options *options,
                                warren_links **out_links)
{
    warren_links_options given = options ? *options : (warren_links_options){0};
    warren_links *unwanted;
    out_links = out_links ? out_links : &unwanted;
    *out_links = NULL;
    if (!broker) {
        return FAIL(given.error, WARREN_ERR_INVALID, "links need a broker");
    }
    const warren_host *host = warren_broker_host(broker);
    warren_links *links = warren__allocate(host, sizeof *links);
    if (!links) {
        return FAIL_NO_MEMORY(given.error);
    }
    *links = (warren_links){
        .broker = broker,
        .host = host,
        .wrapper = given.wrapper,
        .component = {WARREN_LINK_COMPONENT, links_check, links_on_change, links, links_stop_all},
        .out_of_step = true};
    warren__mutex_init(&links->lock, host, LOCK_LINKS);
    if (!warren__condition_init(&links->changed)) {
        warren__free(host, links);
        return FAIL_NO_MEMORY(given.error);
    }
    warren_status status = warren_component_register(broker, &links->component);
    if (status != WARREN_OK) {
        links_free(links);
        return FAIL(given.error, status, "cannot run links: %s", warren_status_text(status));
    }
    bool has_links = false;
    status = warren_broker_mount(broker, links_close_module, links);
    if (status == WARREN_OK) {
        status = links_visit_parameters(links, links_spot_parameter, &has_links);
    }
    if (status == WARREN_OK && has_links) {
        status = links_need_supervisor(links, NULL);
    }
    if (status != WARREN_OK) {
        warren_links_close(links);
        return FAIL(given.error, status, "cannot run links: %s", warren_status_text(status));
    }
    *out_links = links;
    return WARREN_OK;
}

void warren_links_close(warren_links *links)
{
    if (!links) {
        return;
    }
    warren_broker_unmount(links->broker, links);
    warren_component_unregister(links->broker, &links->component);
    links_stop_all(links);
    links_free(links);
}

/* ---- Listing ------------------------------------------------------------------------------- */

/* A copy, so that the callback can run under no lock. */
struct link_snapshot {
    char vhost[WARREN_NAME_MAX + 1];
    char name[WARREN_NAME_MAX + 1];
    struct link_side source; /* Only its names may be read. */
    struct link_side destination;
    struct link_status status;
};

static warren_link_end link_side_report(const struct link_side *side, const char *uri)
{
    return (warren_link_end){.uri = uri,
                             .queue = warren__link_name_text(&side->queue),
                             .exchange = warren__link_name_text(&side->exchange),
                             .key = warren__link_name_text(&side->key)};
}

static warren_link_report link_snapshot_report(const struct link_snapshot *snapshot)
{
    const struct link_status *status = &snapshot->status;
    return (warren_link_report){
        .vhost = snapshot->vhost,
        .name = snapshot->name,
        .state = status->state,
        .reason = status->reason.text,
        .since_wall_ms = status->since_wall_ms,
        .source = link_side_report(&snapshot->source, status->source_uri.text),
        .destination = link_side_report(&snapshot->destination, status->destination_uri.text),
        .blocked = status->blocked,
        .forwarded = status->forwarded,
        .pending = status->pending};
}

warren_status warren_link_list(warren_links *links,
                               bool (*visit)(void *, const warren_link_report *), void *context)
{
    size_t count = 0;
    warren__mutex_lock(&links->lock);
    struct link_snapshot *snapshots =
        warren__allocate(links->host, links->links.count * sizeof *snapshots);
    if (!snapshots) {
        warren__mutex_unlock(&links->lock);
        return WARREN_ERR_NO_MEMORY;
    }
    MAP_EACH (cell, &links->links) {
        struct link *link = CONTAINER_OF(cell, struct link, cell);
        struct link_snapshot *snapshot = &snapshots[count++];
        memcpy(snapshot->vhost, link->vhost, sizeof link->vhost);
        memcpy(snapshot->name, link->name, sizeof link->name);
        snapshot->source = link->definition.source;
        snapshot->destination = link->definition.destination;
        warren__mutex_lock(&link->lock);
        snapshot->status = link->status;
        warren__mutex_unlock(&link->lock);
    }
    warren__mutex_unlock(&links->lock);
    for (size_t i = 0; i < count; i++) {
        warren_link_report report = link_snapshot_report(&snapshots[i]);
        if (!visit(context, &report)) {
            break;
        }
    }
    warren__free(links->host, snapshots);
    return WARREN_OK;
}
