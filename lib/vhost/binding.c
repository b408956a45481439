#include "vhost/binding.h"

#include "vhost/work.h"

/* What makes a binding the binding that it is. Its arguments are sorted. */
struct binding_model {
    struct resource *source;
    struct resource *destination;
    warren_bytes key;
    warren_bytes arguments;
};

/* From names, not addresses, so that it is the same after a restart. */
static uint64_t binding_hash(const struct binding_model *model, uint64_t seed)
{
    uint64_t hash = warren__hash(model->source->name, seed + model->destination->is_queue);
    hash = warren__hash(model->destination->name, hash);
    return warren__hash(model->arguments, warren__hash(model->key, hash));
}

static struct binding_model binding_model_of(const struct binding *binding)
{
    return (struct binding_model){&binding->source->resource, binding->route.destination,
                                  warren__binding_key(binding), warren__binding_arguments(binding)};
}

static bool binding_is_stored(const struct binding_model *model)
{
    return model->source->stored && model->destination->stored;
}

static struct definition_key binding_key(const struct binding_model *model)
{
    return (struct definition_key){DEFINITION_BINDING,
                                   6,
                                   {warren_text(model->source->vhost->name), model->source->name,
                                    warren_text(model->destination->is_queue ? "q" : "e"),
                                    model->destination->name, model->key, model->arguments}};
}

static struct binding *binding_find(const struct binding_model *model, uint64_t hash)
{
    const struct map *bindings = &model->source->vhost->bindings;
    for (struct map_cell *cell = warren__map_find(bindings, hash); cell;
         cell = warren__map_find_next(cell)) {
        struct binding *binding = CONTAINER_OF(cell, struct binding, identity);
        struct binding_model found = binding_model_of(binding);
        if (found.source == model->source && found.destination == model->destination &&
            warren__bytes_equal(found.key, model->key) &&
            warren__bytes_equal(found.arguments, model->arguments)) {
            return binding;
        }
    }
    return NULL;
}

bool warren__binding_remove(struct binding *binding, bool erase)
{
    struct exchange *source = binding->source;
    struct vhost *vhost = source->resource.vhost;
    struct binding_model model = binding_model_of(binding);
    struct wide_lock *lock = &warren__resource_stripe(&source->resource)->lock;
    warren__write_lock(lock);
    warren__router_remove(source->router, &binding->route, model.key);
    warren__write_unlock(lock);
    if (erase && binding_is_stored(&model)) {
        struct definition_key key = binding_key(&model);
        warren__unstore(vhost->broker, &key);
    }
    warren__map_remove(&vhost->bindings, &binding->identity);
    warren__list_remove(&binding->source_link);
    warren__list_remove(&binding->destination_link);
    warren__free(vhost->services.host, binding);
    return --source->binding_count == 0 && source->resource.auto_delete;
}

static warren_status binding_add(const struct binding_model *model, bool store, warren_error *error)
{
    struct exchange *source = warren__as_exchange(model->source);
    struct vhost *vhost = source->resource.vhost;
    uint64_t hash = binding_hash(model, vhost->broker->seed);
    if (binding_find(model, hash)) {
        return WARREN_OK;
    }
    struct binding *binding = warren__allocate(
        vhost->services.host, sizeof *binding + model->key.size + 1 + model->arguments.size);
    if (!binding) {
        return FAIL_NO_MEMORY(error);
    }
    *binding = (struct binding){.route.destination = model->destination,
                                .source = source,
                                .arguments_size = (uint32_t)model->arguments.size,
                                .key_size = (uint8_t)model->key.size};
    uint8_t *arguments = warren__store_bytes(binding->text, model->key);
    *arguments++ = '\0';
    warren__store_bytes(arguments, model->arguments);
    struct route_rule rule = {
        model->key, warren__table_view((warren_bytes){arguments, model->arguments.size}),
        source->type == WARREN_EXCHANGE_CONSISTENT_HASH ? binding_hash(model, 0) : hash};
    struct wide_lock *lock = &warren__resource_stripe(&source->resource)->lock;
    warren__write_lock(lock);
    warren_status status = warren__router_add(source->router, &binding->route, &rule, error);
    warren__write_unlock(lock);
    if (status != WARREN_OK) {
        warren__free(vhost->services.host, binding);
        return status;
    }
    warren__map_insert(vhost->services.host, &vhost->bindings, &binding->identity, hash);
    warren__list_append(&source->outbound, &binding->source_link);
    warren__list_append(&model->destination->inbound, &binding->destination_link);
    source->binding_count++;
    if (store && binding_is_stored(model)) {
        struct definition_key stored_as = binding_key(model);
        status = warren__store(vhost->broker, &stored_as, (warren_table){0}, error);
        if (status != WARREN_OK) {
            warren__binding_remove(binding, false);
        }
    }
    warren__vhost_changed(vhost);
    return status;
}

warren_status warren__binding_restore(struct vhost *vhost, const struct definition_key *key,
                                      warren_error *error)
{
    struct binding_model model = {
        warren__resource_lookup(vhost, false, key->parts[1]),
        warren__resource_lookup(vhost, warren__bytes_are(key->parts[2], "q"), key->parts[3]),
        key->parts[4], key->parts[5]};
    return model.source && model.source->name.size && model.destination
               ? binding_add(&model, false, error)
               : WARREN_ERR_NOT_FOUND;
}

/* Anyone may remove a binding that is not there, even from another's exclusive queue. */
static warren_status binding_make_or_drop(const struct caller *caller, struct work *work,
                                          const struct binding_model *model, bool add)
{
    struct binding *doomed =
        add ? NULL : binding_find(model, binding_hash(model, caller->vhost->broker->seed));
    if (!add && !doomed) {
        return WARREN_OK;
    }
    struct resource *to = model->destination;
    warren_status status =
        to->is_queue ? warren__caller_check_owner(caller, warren__as_queue(to)) : WARREN_OK;
    if (status != WARREN_OK || add) {
        return status != WARREN_OK ? status : binding_add(model, true, caller->error);
    }
    if (warren__binding_remove(doomed, true)) {
        warren__resource_remove(work, model->source, true);
    }
    warren__vhost_changed(work->vhost);
    return WARREN_OK;
}

warren_status warren__binding_change(const struct caller *caller,
                                     const struct binding_request *request, bool *out_stored)
{
    warren_status status = warren__caller_lock_topology(caller);
    if (status != WARREN_OK) {
        return status;
    }
    struct work work;
    warren__work_init(&work, caller->vhost);
    struct binding_model model = {
        warren__resource_lookup(caller->vhost, false, request->source),
        warren__resource_lookup(caller->vhost, request->to_queue, request->destination),
        request->key, request->arguments};
    if (model.source && model.destination) {
        *out_stored = binding_is_stored(&model);
        status = binding_make_or_drop(caller, &work, &model, request->add);
    } else if (request->add) {
        status = warren__caller_not_found(caller, model.source && request->to_queue,
                                          model.source ? request->destination : request->source);
    }
    warren__mutex_unlock(&caller->vhost->topology);
    warren__work_finish(&work);
    return status;
}
