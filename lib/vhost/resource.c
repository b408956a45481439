#include "vhost/binding.h"
#include "vhost/named_queue.h"
#include "vhost/work.h"

static uint64_t resource_hash(const struct vhost *vhost, warren_bytes name)
{
    return warren__hash(name, vhost->broker->seed);
}

static struct map *resource_table(struct stripe *stripe, bool is_queue)
{
    return is_queue ? &stripe->queues : &stripe->exchanges;
}

struct resource *warren__resource_create(const struct resource *model, size_t size,
                                         void (*destroy)(struct counted *))
{
    warren_bytes arguments = model->arguments.encoded;
    struct resource *resource = warren__allocate_zeroed(
        model->vhost->services.host, size + model->name.size + 1 + arguments.size);
    if (!resource) {
        return NULL;
    }
    uint8_t *name = (uint8_t *)resource + size;
    uint8_t *table = warren__store_bytes(name, model->name) + 1;
    warren__store_bytes(table, arguments);
    warren__counted_init(&resource->counted, destroy);
    resource->vhost = model->vhost;
    resource->name = (warren_bytes){name, model->name.size};
    resource->arguments = warren__table_view((warren_bytes){table, arguments.size});
    resource->is_queue = model->is_queue;
    resource->durable = model->durable;
    resource->auto_delete = model->auto_delete;
    resource->stored = model->durable && model->vhost->services.journal;
    resource->name_cell.hash = resource_hash(resource->vhost, resource->name);
    warren__list_init(&resource->link);
    warren__list_init(&resource->inbound);
    warren__retain(&resource->vhost->counted);
    return resource;
}

void warren__resource_free(struct resource *resource)
{
    struct vhost *vhost = resource->vhost;
    warren__free(vhost->services.host, resource);
    warren__release(&vhost->counted);
}

static struct resource *resource_search(struct stripe *stripe, bool is_queue, warren_bytes name,
                                        uint64_t hash)
{
    for (struct map_cell *found = warren__map_find(resource_table(stripe, is_queue), hash); found;
         found = warren__map_find_next(found)) {
        struct resource *resource = CONTAINER_OF(found, struct resource, name_cell);
        if (warren__bytes_equal(resource->name, name)) {
            return resource;
        }
    }
    return NULL;
}

struct resource *warren__resource_lookup(struct vhost *vhost, bool is_queue, warren_bytes name)
{
    uint64_t hash = resource_hash(vhost, name);
    return resource_search(warren__stripe_for(vhost, hash), is_queue, name, hash);
}

struct resource *warren__resource_find(struct vhost *vhost, bool is_queue, warren_bytes name,
                                       unsigned slot)
{
    uint64_t hash = resource_hash(vhost, name);
    struct stripe *stripe = warren__stripe_for(vhost, hash);
    warren__read_lock(&stripe->lock, slot);
    struct resource *resource = resource_search(stripe, is_queue, name, hash);
    if (resource) {
        warren__retain(&resource->counted);
    }
    warren__read_unlock(&stripe->lock, slot);
    return resource;
}

static void snapshot_add_resource(const warren_host *host, struct buffer *resources,
                                  struct resource *resource)
{
    if (resource && warren__buffer_append(host, resources, &resource, sizeof(struct resource *))) {
        warren__retain(&resource->counted);
    }
}

bool warren__resources_snapshot(struct vhost *vhost, bool is_queue, const char *name,
                                struct buffer *resources)
{
    const warren_host *host = vhost->services.host;
    warren__mutex_lock(&vhost->topology);
    if (name) {
        snapshot_add_resource(host, resources,
                              warren__resource_lookup(vhost, is_queue, warren_text(name)));
    } else {
        LIST_EACH (link, is_queue ? &vhost->queues : &vhost->exchanges) {
            snapshot_add_resource(host, resources, CONTAINER_OF(link, struct resource, link));
        }
    }
    warren__mutex_unlock(&vhost->topology);
    return !resources->failed;
}

void warren__resources_release(const warren_host *host, struct buffer *resources)
{
    struct resource **all = (void *)resources->data;
    for (size_t at = 0; at < resources->size / sizeof(struct resource *); at++) {
        warren__release(&all[at]->counted);
    }
    warren__buffer_free(host, resources);
}

warren_status warren__check_unreserved(bool is_queue, const char *name, warren_error *error)
{
    return warren__bytes_start_with(warren_text(name), "amq.")
               ? FAIL(error, WARREN_ERR_ACCESS, "%s name '%s' contains reserved prefix 'amq.*'",
                      warren__resource_kind(is_queue), name)
               : WARREN_OK;
}

warren_status warren__check_durable(const struct resource *model, warren_error *error)
{
    const warren_broker *broker = model->vhost->broker;
    if (model->durable && !broker->journal && !broker->options.ephemeral) {
        return FAIL(error, WARREN_ERR_STORAGE,
                    "%s '%s' cannot be durable: the broker has no storage, and was not opened as "
                    "ephemeral",
                    warren__resource_kind(model->is_queue), warren__resource_name(model));
    }
    return WARREN_OK;
}

warren_status warren__compare_flag(const struct resource *resource, const char *name, bool current,
                                   bool received, warren_error *error)
{
    warren_value values[] = {warren_field_bool(name, current).value,
                             warren_field_bool(name, received).value};
    return warren__inequivalent(error, warren__resource_kind(resource->is_queue),
                                warren__resource_name(resource), name, &values[0], &values[1]);
}

warren_status warren__resource_compare(const struct resource *resource,
                                       const struct resource *model, warren_error *error)
{
    warren_status status =
        warren__compare_flag(resource, "durable", resource->durable, model->durable, error);
    return status != WARREN_OK
               ? status
               : warren__compare_flag(resource, "auto_delete", resource->auto_delete,
                                      model->auto_delete, error);
}

static struct definition_key resource_key(const struct resource *resource)
{
    return (struct definition_key){resource->is_queue ? DEFINITION_QUEUE : DEFINITION_EXCHANGE,
                                   2,
                                   {warren_text(resource->vhost->name), resource->name}};
}

warren_status warren__resource_store(const struct resource *resource, warren_table fields,
                                     warren_error *error)
{
    if (!resource->stored) {
        return WARREN_OK;
    }
    /* The arguments go in as bytes, as they may be nested to the limit already. */
    warren_field all[8] = {warren_field_bool("auto-delete", resource->auto_delete),
                           warren_field_bytes("arguments", resource->arguments.encoded)};
    memcpy(all + 2, fields.fields, fields.count * sizeof *all);
    struct definition_key key = resource_key(resource);
    return warren__store(resource->vhost->broker, &key,
                         (warren_table){.fields = all, .count = 2 + fields.count}, error);
}

struct resource warren__resource_model(struct vhost *vhost, const struct definition_key *key,
                                       warren_table value)
{
    return (struct resource){.vhost = vhost,
                             .name = key->parts[1],
                             .arguments =
                                 warren__table_view(warren__table_get(value, "arguments").bytes),
                             .is_queue = key->kind == DEFINITION_QUEUE,
                             .durable = true,
                             .auto_delete = warren__table_get(value, "auto-delete").boolean};
}

static bool resource_is_named(struct resource *resource)
{
    return !resource->is_queue || warren__as_queue(resource)->role != ROLE_HOLDING;
}

void warren__resource_link(struct resource *resource)
{
    struct vhost *vhost = resource->vhost;
    warren__list_append(resource->is_queue ? &vhost->queues : &vhost->exchanges, &resource->link);
    if (resource->is_queue) {
        warren__reclaimer_add(&vhost->broker->vhosts->reclaimer,
                              &warren__as_queue(resource)->queue);
    }
    if (resource_is_named(resource)) {
        struct stripe *stripe = warren__resource_stripe(resource);
        warren__write_lock(&stripe->lock);
        warren__map_insert(vhost->services.host, resource_table(stripe, resource->is_queue),
                           &resource->name_cell, resource->name_cell.hash);
        warren__write_unlock(&stripe->lock);
        warren__vhost_changed(vhost);
    }
}

/* Takes a resource out of the vhost, and onto the list of those whose bindings have yet to go. */
static void resource_unlink(struct resource *resource, bool erase, struct list *doomed)
{
    resource->deleted = true;
    warren__list_remove(&resource->link);
    warren__list_append(doomed, &resource->link);
    if (resource_is_named(resource)) {
        struct stripe *stripe = warren__resource_stripe(resource);
        warren__write_lock(&stripe->lock);
        warren__map_remove(resource_table(stripe, resource->is_queue), &resource->name_cell);
        warren__write_unlock(&stripe->lock);
    }
    if (erase && resource->stored && resource_is_named(resource)) {
        struct definition_key key = resource_key(resource);
        warren__unstore(resource->vhost->broker, &key);
    }
    if (erase && resource->is_queue && !warren__as_queue(resource)->queue.outlives_deletion &&
        (resource->stored || warren__as_queue(resource)->queue.has_paged)) {
        warren__unstore_messages(resource->vhost->broker, warren__as_queue(resource)->queue.id);
    }
}

static void resource_unbind(struct work *work, struct resource *resource, bool erase,
                            struct list *doomed)
{
    LIST_EACH (link, &resource->inbound) {
        struct binding *binding = CONTAINER_OF(link, struct binding, destination_link);
        struct resource *source = &binding->source->resource;
        if (warren__binding_remove(binding, erase) && !source->deleted) {
            resource_unlink(source, erase, doomed);
        }
    }
    if (resource->is_queue) {
        return;
    }
    struct exchange *exchange = warren__as_exchange(resource);
    LIST_EACH (link, &exchange->outbound) {
        warren__binding_remove(CONTAINER_OF(link, struct binding, source_link), erase);
    }
    if (exchange->holding && !exchange->holding->resource.deleted) {
        warren__named_retire(work, exchange->holding, 0, erase, NULL);
        resource_unlink(&exchange->holding->resource, erase, doomed);
    }
}

void warren__resource_remove(struct work *work, struct resource *resource, bool erase)
{
    struct list doomed;
    warren__list_init(&doomed);
    resource_unlink(resource, erase, &doomed);
    while (!warren__list_is_empty(&doomed)) {
        struct resource *next = CONTAINER_OF(doomed.next, struct resource, link);
        warren__list_remove(&next->link);
        resource_unbind(work, next, erase, &doomed);
        warren__vhost_changed(work->vhost);
        warren__release(&next->counted);
    }
}
