/*
 * Listings of vhosts and what is declared in them. Each takes references under a lock, and then
 * builds its reports and calls back without one.
 */
#include "admin/listing.h"
#include "admin/admin.h"
#include "catalog/item.h"
#include "vhost/describe.h"
#include "vhost/named_queue.h"

warren_status warren__listing_start(struct listing *listing, warren_channel *channel,
                                    const warren_filter *filter, bool has_visit, void *context)
{
    *listing = (struct listing){
        .channel = channel, .filter = filter ? *filter : (warren_filter){0}, .context = context};
    warren_status status = warren__admin_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    listing->host = &channel->broker->host;
    return has_visit ? WARREN_OK
                     : FAIL(&channel->error, WARREN_ERR_INVALID, "a listing needs a callback");
}

warren_status warren__listing_finish(struct listing *listing)
{
    warren__buffer_free(listing->host, &listing->text);
    return listing->failed ? FAIL_NO_MEMORY(&listing->channel->error) : WARREN_OK;
}

static warren_status listing_each_vhost(struct listing *listing,
                                        void (*each)(struct listing *, struct vhost *))
{
    warren_broker *broker = listing->channel->broker;
    struct buffer vhosts = {0};
    listing->failed = !warren__vhosts_snapshot(broker, listing->filter.vhost, &vhosts);
    for (size_t at = 0;
         warren__listing_goes_on(listing) && at < vhosts.size / sizeof(struct vhost *); at++) {
        each(listing, ((struct vhost **)(void *)vhosts.data)[at]);
    }
    warren__vhosts_release(broker, &vhosts);
    return warren__listing_finish(listing);
}

static void listing_each_resource(struct listing *listing, struct vhost *vhost, bool is_queue,
                                  const char *name,
                                  void (*each)(struct listing *, struct resource *))
{
    struct buffer resources = {0};
    listing->failed |= !warren__resources_snapshot(vhost, is_queue, name, &resources);
    for (size_t at = 0;
         warren__listing_goes_on(listing) && at < resources.size / sizeof(struct resource *);
         at++) {
        each(listing, ((struct resource **)(void *)resources.data)[at]);
    }
    warren__resources_release(listing->host, &resources);
}

static void listing_report_queue(struct listing *listing, struct resource *resource)
{
    struct named_queue *queue = warren__as_queue(resource);
    if (queue->role != ROLE_ORDINARY) {
        return;
    }
    warren_queue_report report;
    warren__queue_describe(queue, &listing->text, &report);
    listing->failed |= listing->text.failed;
    listing->stopped = listing->failed || !listing->visit.queue(listing->context, &report);
}

static void listing_queues_of(struct listing *listing, struct vhost *vhost)
{
    listing_each_resource(listing, vhost, true, listing->filter.name, listing_report_queue);
}

warren_status warren_queue_list(warren_channel *channel, const warren_filter *filter,
                                bool (*visit)(void *, const warren_queue_report *), void *context)
{
    struct listing listing;
    warren_status status = warren__listing_start(&listing, channel, filter, visit, context);
    listing.visit.queue = visit;
    return status == WARREN_OK ? listing_each_vhost(&listing, listing_queues_of) : status;
}

static void listing_report_exchange(struct listing *listing, struct resource *resource)
{
    warren_exchange_report report;
    warren__exchange_describe(warren__as_exchange(resource), &listing->text, &report);
    listing->failed |= listing->text.failed;
    listing->stopped = listing->failed || !listing->visit.exchange(listing->context, &report);
}

static void listing_exchanges_of(struct listing *listing, struct vhost *vhost)
{
    listing_each_resource(listing, vhost, false, listing->filter.name, listing_report_exchange);
}

warren_status warren_exchange_list(warren_channel *channel, const warren_filter *filter,
                                   bool (*visit)(void *, const warren_exchange_report *),
                                   void *context)
{
    struct listing listing;
    warren_status status = warren__listing_start(&listing, channel, filter, visit, context);
    listing.visit.exchange = visit;
    return status == WARREN_OK ? listing_each_vhost(&listing, listing_exchanges_of) : status;
}

static void listing_report_bindings(struct listing *listing, struct resource *resource)
{
    warren__bindings_copy(resource, listing->filter.destination, listing->filter.name,
                          &listing->text);
    listing->failed |= listing->text.failed;
    for (size_t offset = 0; warren__listing_goes_on(listing) && offset < listing->text.size;) {
        struct binding_copy copy;
        const char *parts[4];
        memcpy(&copy, listing->text.data + offset, sizeof copy);
        offset += sizeof copy;
        for (size_t at = 0; at < COUNT_OF(parts); at++) {
            parts[at] = (const char *)listing->text.data + offset;
            offset += copy.sizes[at] + (at < 3);
        }
        warren_binding_report report = {
            .vhost = resource->vhost->name,
            .binding = {.exchange = parts[0],
                        .destination = parts[1],
                        .key = parts[2],
                        .key_size = (uint16_t)copy.sizes[2],
                        .arguments = warren__table_view((warren_bytes){parts[3], copy.sizes[3]})},
            .to_exchange = copy.to_exchange,
            .durable = copy.durable};
        listing->stopped = !listing->visit.binding(listing->context, &report);
    }
}

static void listing_bindings_of(struct listing *listing, struct vhost *vhost)
{
    const char *destination = listing->filter.destination;
    if (destination) {
        listing_each_resource(listing, vhost, true, destination, listing_report_bindings);
    }
    listing_each_resource(listing, vhost, false, destination ? destination : listing->filter.name,
                          listing_report_bindings);
}

warren_status warren_binding_list(warren_channel *channel, const warren_filter *filter,
                                  bool (*visit)(void *, const warren_binding_report *),
                                  void *context)
{
    struct listing listing;
    warren_status status = warren__listing_start(&listing, channel, filter, visit, context);
    listing.visit.binding = visit;
    return status == WARREN_OK ? listing_each_vhost(&listing, listing_bindings_of) : status;
}

static void listing_total_queue(struct listing *listing, struct resource *resource)
{
    warren_vhost_report *total = listing->vhost_total;
    warren_queue_report report;
    warren__named_inspect(warren__as_queue(resource), false, &report);
    total->delayed += report.delayed;
    if (warren__as_queue(resource)->role == ROLE_ORDINARY) {
        total->queues++;
        total->consumers += report.consumers;
        total->ready += report.ready;
        total->unacknowledged += report.unacknowledged;
    }
}

static void listing_report_vhost(struct listing *listing, struct vhost *vhost)
{
    if (listing->filter.name && strcmp(listing->filter.name, vhost->name) != 0) {
        return;
    }
    warren_vhost_report report = {.name = vhost->name};
    listing->vhost_total = &report;
    listing_each_resource(listing, vhost, true, NULL, listing_total_queue);
    listing->vhost_total = NULL;
    warren__clients_total(vhost, &report);
    warren__vhost_describe(vhost, &listing->text, &report);
    warren_table settings = warren__table_view(warren__buffer_bytes(&listing->text));
    char *description =
        warren__copy_bytes(listing->host, warren__table_get(settings, "description").bytes);
    if (!warren__table_get(settings, "default-queue-type").bytes.size) {
        report.default_queue_type = NULL;
    }
    report.description = description;
    report.protected_from_deletion = warren__table_get(settings, "protected").boolean;
    report.tags = warren__table_get(settings, "tags").array;
    report.memory_limit_bytes = (size_t)warren__table_get(settings, "memory-limit").integer;
    listing->failed |= listing->text.failed || !description;
    listing->stopped = listing->failed || !listing->visit.vhost(listing->context, &report);
    warren__free(listing->host, description);
}

warren_status warren_vhost_list(warren_channel *channel, const warren_filter *filter,
                                bool (*visit)(void *, const warren_vhost_report *), void *context)
{
    struct listing listing;
    warren_status status = warren__listing_start(&listing, channel, filter, visit, context);
    listing.visit.vhost = visit;
    return status == WARREN_OK ? listing_each_vhost(&listing, listing_report_vhost) : status;
}

warren_status warren_broker_inspect(warren_channel *channel, warren_broker_report *out_report)
{
    warren_status status = warren__admin_enter(channel);
    if (status != WARREN_OK || !out_report) {
        return status != WARREN_OK
                   ? status
                   : FAIL(&channel->error, WARREN_ERR_INVALID, "there is no place for the report");
    }
    warren_broker *broker = channel->broker;
    struct journal *journal = broker->journal;
    *out_report = (warren_broker_report){
        .uptime_ms = warren__now_ms(&broker->timers) - broker->opened_ms,
        .memory_bytes = atomic_load(&broker->memory.used),
        .memory_limit_bytes = broker->memory.limit,
        .max_message_bytes = broker->options.max_message_bytes,
        .has_storage = journal,
        .ephemeral = broker->options.ephemeral,
        .replicated = broker->replicated,
        .storage_failing = journal && warren__journal_health(journal) != WARREN_OK,
        .storage_bytes = journal ? warren__journal_stored_bytes(journal) : 0};
    warren__mutex_lock(&broker->admin->mutex);
    out_report->has_had_users = broker->catalog->history.has_had_users;
    memcpy(out_report->imported, broker->catalog->history.imported, WARREN_DIGEST_SIZE);
    warren__mutex_unlock(&broker->admin->mutex);
    out_report->connections_opened = atomic_load(&broker->clients->connections_opened);
    out_report->channels_opened = atomic_load(&broker->clients->channels_opened);
    return WARREN_OK;
}
