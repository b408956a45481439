/* Opening and closing a broker. */
#include "admin/parameter.h"

#include "admin/vhosts.h"
#include "catalog/history.h"
#include "channel/channel.h"
#include "channel/rights.h"

#define DEFAULT_MEMORY_LIMIT_BYTES ((size_t)256 << 20)
#define DEFAULT_MAX_MESSAGE_BYTES ((size_t)128 << 20)
#define MESSAGE_MAX_BYTES ((size_t)1 << 30)

/* A broker with all its parts. */
struct whole {
    warren_broker shared;
    struct catalog catalog;
    struct vhosts vhosts;
    struct clients clients;
    struct admin admin;

    /* Calls `on_timers_changed` once no lock is held. */
    struct dropped timer_news;
    atomic_bool has_timer_news;

    struct mutex mounts_mutex;
    struct list mounts;
};

static struct whole *whole_of(warren_broker *broker)
{
    return CONTAINER_OF(broker, struct whole, shared);
}

struct mount {
    struct list link;
    void (*close)(void *module);
    void *module;
};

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
    if (IS_WARREN_ZERO(options->ack_timeout_ms)) {
        return FAIL_ZERO(options->error, "ack_timeout_ms");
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
    warren_broker *broker = &CONTAINER_OF(news, struct whole, timer_news)->shared;
    atomic_store(&whole_of(broker)->has_timer_news, false);
    ASSERT_MAY_CALL_HOOK();
    broker->options.on_timers_changed(broker->options.context);
}

static void broker_on_timers_changed(struct timers *timers, bool is_locked)
{
    warren_broker *broker = CONTAINER_OF(timers, warren_broker, timers);
    if (!is_locked) {
        broker->options.on_timers_changed(broker->options.context);
    } else if (!atomic_exchange(&whole_of(broker)->has_timer_news, true)) {
        warren__memory_defer(&broker->memory, &whole_of(broker)->timer_news);
    }
}

static warren_status broker_create(const warren_broker_options *options, warren_broker **out_broker)
{
    warren_host host = warren__host_with_defaults(&options->host);
    struct whole *whole = warren__allocate_zeroed(&host, sizeof *whole);
    if (!whole) {
        return FAIL_NO_MEMORY(options->error);
    }
    warren_broker *broker = &whole->shared;
    broker->catalog = &whole->catalog;
    broker->vhosts = &whole->vhosts;
    broker->clients = &whole->clients;
    broker->admin = &whole->admin;
    broker->host = host;
    broker->options = *options;
    broker->options.storage = NULL;
    broker->options.error = NULL;
    broker->replicated = options->storage && options->storage->replicated;
    broker->timers.host = &broker->host;
    broker->timers.manual = options->manual_timers;
    broker->timers.on_system_clock = !options->host.clock.monotonic_ns;
    broker->timers.on_changed = options->on_timers_changed ? broker_on_timers_changed : NULL;
    whole_of(broker)->timer_news.finish = broker_tell_timer_news;
    if (!warren__random(&broker->seed, sizeof broker->seed)) {
        warren__free(&host, broker);
        return FAIL(options->error, WARREN_ERR_SYSTEM, "the system has no randomness");
    }
    warren__timers_init(&broker->timers);
    warren__history_set_time(broker, 0);
    warren__memory_init(&broker->memory, &broker->host, options->memory_limit_bytes);
    warren__catalog_init(broker);
    warren__vhosts_init(broker);
    warren__clients_init(broker);
    warren__admin_init(broker);
    warren__mutex_init(&whole->mounts_mutex, &broker->host, LOCK_LEAF);
    warren__list_init(&whole->mounts);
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

/* The last to be mounted closes first. */
static void broker_close_mounts(warren_broker *broker)
{
    struct whole *whole = whole_of(broker);
    warren__mutex_lock(&whole->mounts_mutex);
    while (!warren__list_is_empty(&whole->mounts)) {
        struct mount mount = *CONTAINER_OF(whole->mounts.previous, struct mount, link);
        warren__mutex_unlock(&whole->mounts_mutex);
        warren_broker_unmount(broker, mount.module);
        mount.close(mount.module);
        warren__mutex_lock(&whole->mounts_mutex);
    }
    warren__mutex_unlock(&whole->mounts_mutex);
}

void warren_broker_close(warren_broker *broker)
{
    if (!broker) {
        return;
    }
    warren__components_wind_down(broker);
    warren_broker_shutdown(broker);
    broker_close_mounts(broker);
    warren__clients_close(broker);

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
    broker->journal = broker->vhosts->reclaimer.journal = NULL;
    warren__vhosts_close(broker);
    warren__clients_destroy(broker);
    warren__components_clear(broker);
    warren__admin_destroy(broker);
    warren__catalog_destroy(broker);
    warren__vhosts_destroy(broker);
    warren__memory_destroy(&broker->memory);
    warren__timers_destroy(&broker->timers);
    warren__mutex_destroy(&whole_of(broker)->mounts_mutex);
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
    warren__mutex_lock(&whole_of(broker)->mounts_mutex);
    warren__list_append(&whole_of(broker)->mounts, &mount->link);
    warren__mutex_unlock(&whole_of(broker)->mounts_mutex);
    return WARREN_OK;
}

void warren_broker_unmount(warren_broker *broker, void *module)
{
    warren__mutex_lock(&whole_of(broker)->mounts_mutex);
    for (struct list *link = whole_of(broker)->mounts.previous; link != &whole_of(broker)->mounts;
         link = link->previous) {
        struct mount *mount = CONTAINER_OF(link, struct mount, link);
        if (mount->module == module) {
            warren__list_remove(link);
            warren__free(&broker->host, mount);
            break;
        }
    }
    warren__mutex_unlock(&whole_of(broker)->mounts_mutex);
}
