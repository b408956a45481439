#include "broker/work.h"

static uint64_t node_hash(const struct vhost *vhost, warren_bytes name)
{
    return warren__hash(name, vhost->broker->seed);
}

static struct map *node_table(struct stripe *stripe, bool is_queue)
{
    return is_queue ? &stripe->queues : &stripe->exchanges;
}

struct node *warren__node_create(const struct node *model, size_t size,
                                 void (*destroy)(struct counted *))
{
    warren_bytes arguments = model->arguments.encoded;
    struct node *node = warren__allocate_zeroed(model->vhost->services.host,
                                                size + model->name.size + 1 + arguments.size);
    if (!node) {
        return NULL;
    }
    uint8_t *name = (uint8_t *)node + size;
    uint8_t *table = warren__store_bytes(name, model->name) + 1;
    warren__store_bytes(table, arguments);
    warren__counted_init(&node->counted, destroy);
    node->vhost = model->vhost;
    node->name = (warren_bytes){name, model->name.size};
    node->arguments = warren__table_view((warren_bytes){table, arguments.size});
    node->is_queue = model->is_queue;
    node->durable = model->durable;
    node->auto_delete = model->auto_delete;
    node->stored = model->durable && model->vhost->services.journal;
    node->name_node.hash = node_hash(node->vhost, node->name);
    warren__list_init(&node->link);
    warren__list_init(&node->inbound);
    warren__retain(&node->vhost->counted);
    return node;
}

void warren__node_free(struct node *node)
{
    struct vhost *vhost = node->vhost;
    warren__free(vhost->services.host, node);
    warren__release(&vhost->counted);
}

/* Among many queues the one wanted is not in the cache, so its bytes from `from` on, which end
 * with its name, are fetched together. */
static struct node *node_search(struct stripe *stripe, bool is_queue, warren_bytes name,
                                uint64_t hash, size_t from)
{
    const struct map *table = node_table(stripe, is_queue);
    const struct map_node *likely = is_queue ? warren__map_candidate(table, hash) : NULL;
    if (likely) {
        warren__prefetch_all((const char *)CONTAINER_OF(likely, struct node, name_node) + from,
                             sizeof(struct hosted_queue) + 1 - from);
    }
    for (struct map_node *found = warren__map_find(table, hash); found;
         found = warren__map_find_next(found)) {
        struct node *node = CONTAINER_OF(found, struct node, name_node);
        if (warren__bytes_equal(node->name, name)) {
            return node;
        }
    }
    return NULL;
}

struct node *warren__node_lookup(struct vhost *vhost, bool is_queue, warren_bytes name)
{
    uint64_t hash = node_hash(vhost, name);
    return node_search(warren__stripe_for(vhost, hash), is_queue, name, hash, 0);
}

struct node *warren__node_find(struct vhost *vhost, bool is_queue, warren_bytes name, unsigned slot)
{
    uint64_t hash = node_hash(vhost, name);
    struct stripe *stripe = warren__stripe_for(vhost, hash);
    warren__read_lock(&stripe->lock, slot);
    struct node *node = node_search(stripe, is_queue, name, hash, sizeof(struct hosted_queue));
    if (node) {
        warren__retain(&node->counted);
    }
    warren__read_unlock(&stripe->lock, slot);
    return node;
}

static void snapshot_add_node(const warren_host *host, struct buffer *nodes, struct node *node)
{
    if (node && warren__buffer_append(host, nodes, &node, sizeof(struct node *))) {
        warren__retain(&node->counted);
    }
}

bool warren__nodes_snapshot(struct vhost *vhost, bool is_queue, const char *name,
                            struct buffer *nodes)
{
    const warren_host *host = vhost->services.host;
    warren__mutex_lock(&vhost->topology);
    if (name) {
        snapshot_add_node(host, nodes, warren__node_lookup(vhost, is_queue, warren_text(name)));
    } else {
        LIST_EACH (link, is_queue ? &vhost->queues : &vhost->exchanges) {
            snapshot_add_node(host, nodes, CONTAINER_OF(link, struct node, link));
        }
    }
    warren__mutex_unlock(&vhost->topology);
    return !nodes->failed;
}

void warren__nodes_release(const warren_host *host, struct buffer *nodes)
{
    struct node **all = (void *)nodes->data;
    for (size_t at = 0; at < nodes->size / sizeof(struct node *); at++) {
        warren__release(&all[at]->counted);
    }
    warren__buffer_free(host, nodes);
}

warren_status warren__check_unreserved(bool is_queue, const char *name, warren_error *error)
{
    return warren__bytes_start_with(warren_text(name), "amq.")
               ? FAIL(error, WARREN_ERR_ACCESS, "%s name '%s' contains reserved prefix 'amq.*'",
                      warren__node_kind(is_queue), name)
               : WARREN_OK;
}

warren_status warren__check_durable(const struct node *model, warren_error *error)
{
    const warren_broker *broker = model->vhost->broker;
    if (model->durable && !broker->journal && !broker->options.ephemeral) {
        return FAIL(error, WARREN_ERR_STORAGE,
                    "%s '%s' cannot be durable: the broker has no storage, and was not opened as "
                    "ephemeral",
                    warren__node_kind(model->is_queue), warren__node_name(model));
    }
    return WARREN_OK;
}

warren_status warren__compare_flag(const struct node *node, const char *name, bool current,
                                   bool received, warren_error *error)
{
    warren_value values[] = {warren_field_bool(name, current).value,
                             warren_field_bool(name, received).value};
    return warren__inequivalent(error, warren__node_kind(node->is_queue), warren__node_name(node),
                                name, &values[0], &values[1]);
}

warren_status warren__node_compare(const struct node *node, const struct node *model,
                                   warren_error *error)
{
    warren_status status =
        warren__compare_flag(node, "durable", node->durable, model->durable, error);
    return status != WARREN_OK ? status
                               : warren__compare_flag(node, "auto_delete", node->auto_delete,
                                                      model->auto_delete, error);
}

static struct definition_key node_key(const struct node *node)
{
    return (struct definition_key){node->is_queue ? DEFINITION_QUEUE : DEFINITION_EXCHANGE,
                                   2,
                                   {warren_text(node->vhost->name), node->name}};
}

warren_status warren__node_store(const struct node *node, warren_table fields, warren_error *error)
{
    if (!node->stored) {
        return WARREN_OK;
    }
    /* The arguments go in as bytes, as they may be nested to the limit already. */
    warren_field all[8] = {warren_field_bool("auto-delete", node->auto_delete),
                           warren_field_bytes("arguments", node->arguments.encoded)};
    memcpy(all + 2, fields.fields, fields.count * sizeof *all);
    struct definition_key key = node_key(node);
    return warren__store(node->vhost->broker, &key,
                         (warren_table){.fields = all, .count = 2 + fields.count}, error);
}

struct node warren__node_model(struct vhost *vhost, const struct definition_key *key,
                               warren_table value)
{
    return (struct node){.vhost = vhost,
                         .name = key->parts[1],
                         .arguments =
                             warren__table_view(warren__table_get(value, "arguments").bytes),
                         .is_queue = key->kind == DEFINITION_QUEUE,
                         .durable = true,
                         .auto_delete = warren__table_get(value, "auto-delete").boolean};
}

static bool node_is_named(struct node *node)
{
    return !node->is_queue || warren__as_queue(node)->role != ROLE_HOLDING;
}

void warren__node_link(struct node *node)
{
    struct vhost *vhost = node->vhost;
    warren__list_append(node->is_queue ? &vhost->queues : &vhost->exchanges, &node->link);
    if (node->is_queue) {
        warren__reclaimer_add(&vhost->broker->reclaimer, &warren__as_queue(node)->queue);
    }
    if (node_is_named(node)) {
        struct stripe *stripe = warren__node_stripe(node);
        warren__write_lock(&stripe->lock);
        warren__map_insert(vhost->services.host, node_table(stripe, node->is_queue),
                           &node->name_node, node->name_node.hash);
        warren__write_unlock(&stripe->lock);
        warren__vhost_changed(vhost);
    }
}

/* Takes a node out of the vhost, and onto the list of those whose bindings have yet to go. */
static void node_unlink(struct node *node, bool erase, struct list *doomed)
{
    node->deleted = true;
    warren__list_remove(&node->link);
    warren__list_append(doomed, &node->link);
    if (node_is_named(node)) {
        struct stripe *stripe = warren__node_stripe(node);
        warren__write_lock(&stripe->lock);
        warren__map_remove(node_table(stripe, node->is_queue), &node->name_node);
        warren__write_unlock(&stripe->lock);
    }
    if (erase && node->stored && node_is_named(node)) {
        struct definition_key key = node_key(node);
        warren__unstore(node->vhost->broker, &key);
    }
    if (erase && node->is_queue && (node->stored || warren__as_queue(node)->queue.has_paged)) {
        warren__unstore_messages(node->vhost->broker, warren__as_queue(node)->queue.id);
    }
}

static void node_unbind(struct work *work, struct node *node, bool erase, struct list *doomed)
{
    LIST_EACH (link, &node->inbound) {
        struct binding *binding = CONTAINER_OF(link, struct binding, destination_link);
        struct node *source = &binding->source->node;
        if (warren__binding_remove(binding, erase) && !source->deleted) {
            node_unlink(source, erase, doomed);
        }
    }
    if (node->is_queue) {
        return;
    }
    struct exchange *exchange = warren__as_exchange(node);
    LIST_EACH (link, &exchange->outbound) {
        warren__binding_remove(CONTAINER_OF(link, struct binding, source_link), erase);
    }
    if (exchange->holding && !exchange->holding->node.deleted) {
        warren__hosted_retire(work, exchange->holding, 0, erase, NULL);
        node_unlink(&exchange->holding->node, erase, doomed);
    }
}

void warren__node_remove(struct work *work, struct node *node, bool erase)
{
    struct list doomed;
    warren__list_init(&doomed);
    node_unlink(node, erase, &doomed);
    while (!warren__list_is_empty(&doomed)) {
        struct node *next = CONTAINER_OF(doomed.next, struct node, link);
        warren__list_remove(&next->link);
        node_unbind(work, next, erase, &doomed);
        warren__vhost_changed(work->vhost);
        warren__release(&next->counted);
    }
}
