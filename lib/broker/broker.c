/* Opening and closing a broker. */
#include "admin/parameter.h"
#include "base/base64.h"
#include "catalog/history.h"
#include "channel/channel.h"
#include "channel/rights.h"

#define DEFAULT_MEMORY_LIMIT_BYTES ((size_t)256 << 20)
#define DEFAULT_MAX_MESSAGE_BYTES ((size_t)128 << 20)
#define MESSAGE_MAX_BYTES ((size_t)1 << 30)

/* Leaves room below NO_DEADLINE for the longest delay, whatever the wall clock says. */
#define BROKER_TIME_MAX_MS (NO_DEADLINE / 2)

struct mount {
    struct list link;
    void (*close)(void *module);
    void *module;
};

void warren__broker_set_time(warren_broker *broker)
{
    uint64_t now_ms = warren__wall_ms(&broker->host) - (uint64_t)broker->clock_skew_ms;
    broker->opened_ms = (int64_t)now_ms < 2 ? 2 : MIN_OF(now_ms, BROKER_TIME_MAX_MS);
    warren__timers_set_time(&broker->timers, broker->opened_ms);
}

warren_status warren__random_name(const char *prefix, char out_name[WARREN_NAME_MAX + 1],
                                  warren_error *error)
{
    enum {
        RANDOM_BYTES = 16,
        RANDOM_CHARACTERS = 22
    };
    uint8_t random[RANDOM_BYTES];
    if (!warren__random(random, sizeof random)) {
        return FAIL(error, WARREN_ERR_SYSTEM, "the system has no randomness to make a name from");
    }
    char *at = (char *)warren__store_bytes((uint8_t *)out_name, warren_text(prefix));
    warren__base64_encode((warren_bytes){random, sizeof random}, at);
    at[RANDOM_CHARACTERS] = '\0';
    for (; (at = strpbrk(at, "+/")); at++) {
        *at = *at == '+' ? '-' : '_';
    }
    return WARREN_OK;
}

static warren_status broker_resolve_options(warren_broker_options *options)
{
    const warren_allocator *allocator = &options->host.allocator;
    const warren_storage *storage = options->storage;
    if (!allocator->allocate != !allocator->free ||
        !allocator->allocate != !allocator->reallocate) {
        return FAIL(options->error, WARREN_ERR_INVALID, "the allocator needs all three hooks");
    }
    if (options->access.authenticate && !options->access.authorize) {
        return FAIL(options->error, WARREN_ERR_INVALID,
                    "access.authenticate needs access.authorize, to say what its users may do");
    }
    if (storage && warren__storage_check_hooks(storage, options->error) != WARREN_OK) {
        return WARREN_ERR_INVALID;
    }
    if (storage && !storage->engine) {
        return FAIL(options->error, WARREN_ERR_INVALID,
                    "the warren_storage needs '.engine = warren_journal_engine()'");
    }
    if (!options->memory_limit_bytes) {
        options->memory_limit_bytes = DEFAULT_MEMORY_LIMIT_BYTES;
    }
    if (options->memory_limit_bytes < MEMORY_LIMIT_MIN_BYTES) {
        return FAIL(options->error, WARREN_ERR_INVALID,
                    "the memory limit must be at least %d bytes", MEMORY_LIMIT_MIN_BYTES);
    }
    if (IS_WARREN_ZERO(options->memory_limit_bytes) || IS_WARREN_ZERO(options->max_message_bytes)) {
        return FAIL_ZERO(options->error, "memory_limit_bytes and max_message_bytes");
    }
    options->memory_limit_bytes = MIN_OF(options->memory_limit_bytes, SIZE_MAX / 2);
    if (!options->max_message_bytes) {
        options->max_message_bytes = DEFAULT_MAX_MESSAGE_BYTES;
    }
    options->max_message_bytes =
        MIN_OF(MIN_OF(options->max_message_bytes, MESSAGE_MAX_BYTES), options->memory_limit_bytes);
    options->ack_timeout_ms = MIN_OF(options->ack_timeout_ms, DELAY_MAX_MS);
    return WARREN_OK;
}

static void broker_tell_timer_news(struct dropped *news)
{
    warren_broker *broker = CONTAINER_OF(news, warren_broker, timer_news);
    atomic_store(&broker->has_timer_news, false);
    ASSERT_MAY_CALL_HOOK();
    broker->options.on_timers_changed(broker->options.context);
}

static void broker_on_timers_changed(struct timers *timers, bool is_locked)
{
    warren_broker *broker = CONTAINER_OF(timers, warren_broker, timers);
    if (!is_locked) {
        broker->options.on_timers_changed(broker->options.context);
    } else if (!atomic_exchange(&broker->has_timer_news, true)) {
        warren__memory_defer(&broker->memory, &broker->timer_news);
    }
}

static warren_status broker_create(const warren_broker_options *options, warren_broker **out_broker)
{
    warren_host host = warren__host_with_defaults(&options->host);
    warren_broker *broker = warren__allocate_zeroed(&host, sizeof *broker);
    if (!broker) {
        return FAIL_NO_MEMORY(options->error);
    }
    broker->host = host;
    broker->options = *options;
    broker->options.storage = NULL;
    broker->options.error = NULL;
    broker->replicated = options->storage && options->storage->replicated;
    broker->timers.host = &broker->host;
    broker->timers.manual = options->manual_timers;
    broker->timers.on_system_clock = !options->host.clock.monotonic_ns;
    broker->timers.on_changed = options->on_timers_changed ? broker_on_timers_changed : NULL;
    broker->timer_news.finish = broker_tell_timer_news;
    if (!warren__random(&broker->seed, sizeof broker->seed)) {
        warren__free(&host, broker);
        return FAIL(options->error, WARREN_ERR_SYSTEM, "the system has no randomness");
    }
    warren__timers_init(&broker->timers);
    warren__broker_set_time(broker);
    warren__memory_init(&broker->memory, &broker->host, options->memory_limit_bytes);
    warren__reclaimer_init(&broker->reclaimer, &broker->memory);
    warren__uploads_init(&broker->uploads, &broker->host);
    atomic_init(&broker->next_queue_id, 1);
    warren__mutex_init(&broker->admin, &broker->host, LOCK_ADMIN);
    warren__mutex_init(&broker->registry, &broker->host, LOCK_REGISTRY);
    warren__list_init(&broker->components);
    warren__list_init(&broker->accounts);
    warren__list_init(&broker->connections);
    warren__list_init(&broker->channels);
    warren__list_init(&broker->mounts);
    *out_broker = broker;
    return WARREN_OK;
}

warren_status warren_broker_open(const warren_broker_options *options, warren_broker **out_broker)
{
    warren_broker_options given = options ? *options : (warren_broker_options){0};
    warren_broker *broker = NULL;
    warren_status status = out_broker ? broker_resolve_options(&given)
                                      : FAIL(given.error, WARREN_ERR_INVALID,
                                             "there is no place for the broker to go");
    if (status == WARREN_OK) {
        status = broker_create(&given, &broker);
    }
    if (status == WARREN_OK && warren__access_open(broker) != WARREN_OK) {
        status = FAIL_NO_MEMORY(given.error);
    }
    if (status == WARREN_OK) {
        status = given.storage
                     ? given.storage->engine->recover(broker, given.storage, given.error)
                     : warren__vhost_put(broker, "/", (warren_table){0}, false, given.error);
    } else if (given.storage && given.storage->close) {
        given.storage->close(given.storage->context);
    }
    if (status != WARREN_OK) {
        warren_broker_close(broker);
        broker = NULL;
    }
    if (out_broker) {
        *out_broker = broker;
    }
    return status;
}

static bool connection_is_any(warren_connection *connection, const void *context)
{
    (void)connection;
    (void)context;
    return true;
}

void warren_broker_shutdown(warren_broker *broker)
{
    if (!broker) {
        return;
    }
    warren__mutex_lock(&broker->registry);
    atomic_store(&broker->shut_down, true);
    warren__mutex_unlock(&broker->registry);
    warren__connections_end_if(broker, connection_is_any, NULL, "the broker has shut down");
}

/* The last member of one of the registry's lists, or NULL. */
static struct list *broker_last_of(warren_broker *broker, const struct list *list)
{
    warren__mutex_lock(&broker->registry);
    struct list *last = warren__list_is_empty(list) ? NULL : list->previous;
    warren__mutex_unlock(&broker->registry);
    return last;
}

static void broker_close_users(warren_broker *broker)
{
    for (struct list *link; (link = broker_last_of(broker, &broker->mounts));) {
        struct mount mount = *CONTAINER_OF(link, struct mount, link);
        warren_broker_unmount(broker, mount.module);
        mount.close(mount.module);
    }
    for (struct list *link; (link = broker_last_of(broker, &broker->connections));) {
        warren_connection_close(CONTAINER_OF(link, warren_connection, link));
    }
}

void warren_broker_close(warren_broker *broker)
{
    if (!broker) {
        return;
    }
    warren__components_wind_down(broker);
    warren_broker_shutdown(broker);
    broker_close_users(broker);

    /* Everything that moves messages stops before any queue goes, or a dead letter could be lost.
     */
    warren__timers_stop(&broker->timers);
    atomic_store(&broker->stopping, true);
    if (broker->journal) {
        (void)warren__store_catch_up(broker);
        warren__history_end(broker);
        warren__journal_close(broker->journal, !atomic_load(&broker->lost_track));
        warren__timers_stop(&broker->timers); /* The last loads may have put work off. */
    }
    broker->reclaimer.journal = NULL;
    warren__buffer_free(&broker->host, &broker->removals);
    MAP_EACH (cell, &broker->vhosts) {
        warren__vhost_close(CONTAINER_OF(cell, struct vhost, name_cell));
    }
    LIST_EACH (link, &broker->channels) {
        warren__release(&CONTAINER_OF(link, warren_channel, link)->counted);
    }
    warren__components_clear(broker);
    warren__access_close(broker);
    warren__memory_notify(&broker->memory);
    warren__accounts_free(broker);
    warren__map_free(&broker->host, &broker->vhosts);
    warren__memory_destroy(&broker->memory);
    warren__reclaimer_destroy(&broker->reclaimer);
    warren__uploads_destroy(&broker->uploads);
    warren__timers_destroy(&broker->timers);
    warren__mutex_destroy(&broker->admin);
    warren__mutex_destroy(&broker->registry);
    warren_host host = broker->host;
    warren__free(&host, broker);
}

int warren_broker_run_timers(warren_broker *broker)
{
    return broker ? warren__timers_run(&broker->timers) : WARREN_FOREVER;
}

const warren_host *warren_broker_host(const warren_broker *broker)
{
    return &broker->host;
}

warren_status warren_broker_mount(warren_broker *broker, void (*close)(void *module), void *module)
{
    if (!broker || !close) {
        return WARREN_ERR_INVALID;
    }
    if (atomic_load(&broker->shut_down)) {
        return WARREN_ERR_CLOSED;
    }
    struct mount *mount = warren__allocate(&broker->host, sizeof *mount);
    if (!mount) {
        return WARREN_ERR_NO_MEMORY;
    }
    *mount = (struct mount){.close = close, .module = module};
    warren__mutex_lock(&broker->registry);
    warren__list_append(&broker->mounts, &mount->link);
    warren__mutex_unlock(&broker->registry);
    return WARREN_OK;
}

void warren_broker_unmount(warren_broker *broker, void *module)
{
    warren__mutex_lock(&broker->registry);
    for (struct list *link = broker->mounts.previous; link != &broker->mounts;
         link = link->previous) {
        struct mount *mount = CONTAINER_OF(link, struct mount, link);
        if (mount->module == module) {
            warren__list_remove(link);
            warren__free(&broker->host, mount);
            break;
        }
    }
    warren__mutex_unlock(&broker->registry);
}
