#include "admin/parameter.h"

#include "channel/completion.h"

/* ---- Components ---------------------------------------------------------------------------- */

struct component_registration {
    struct list link;
    const warren_component *component;
};

static const warren_component *component_find(warren_broker *broker, const char *name)
{
    LIST_EACH (link, &broker->admin->components) {
        const warren_component *component =
            CONTAINER_OF(link, struct component_registration, link)->component;
        if (strcmp(component->name, name) == 0) {
            return component;
        }
    }
    return NULL;
}

/* NULL removes them all. */
static void components_remove(warren_broker *broker, const warren_component *component)
{
    LIST_EACH (link, &broker->admin->components) {
        struct component_registration *registration =
            CONTAINER_OF(link, struct component_registration, link);
        if (!component || registration->component == component) {
            warren__list_remove(link);
            warren__free(&broker->host, registration);
        }
    }
}

warren_status warren_component_register(warren_broker *broker, const warren_component *component)
{
    if (!component || !component->name) {
        return WARREN_ERR_INVALID;
    }
    struct component_registration *registration =
        warren__allocate(&broker->host, sizeof *registration);
    if (!registration) {
        return WARREN_ERR_NO_MEMORY;
    }
    registration->component = component;
    warren__mutex_lock(&broker->admin->mutex);
    bool taken = component_find(broker, component->name) != NULL;
    if (taken) {
        warren__free(&broker->host, registration);
    } else {
        warren__list_append(&broker->admin->components, &registration->link);
    }
    warren__mutex_unlock(&broker->admin->mutex);
    return taken ? WARREN_ERR_EXISTS : WARREN_OK;
}

void warren_component_unregister(warren_broker *broker, const warren_component *component)
{
    if (component) {
        warren__mutex_lock(&broker->admin->mutex);
        components_remove(broker, component);
        warren__mutex_unlock(&broker->admin->mutex);
    }
}

void warren__components_wind_down(warren_broker *broker)
{
    LIST_EACH (link, &broker->admin->components) {
        const warren_component *component =
            CONTAINER_OF(link, struct component_registration, link)->component;
        if (component->on_closing) {
            component->on_closing(component->context);
        }
    }
}

void warren__components_clear(warren_broker *broker)
{
    components_remove(broker, NULL);
}

static void component_tell(const struct item *item)
{
    const warren_component *component = component_find(item->broker, item->key.parts[1].data);
    if (component && component->on_change) {
        component->on_change(component->context);
    }
}

static void parameter_remove(struct item *item, bool erase)
{
    warren__retain(&item->counted);
    warren__item_withdraw(item, erase);
    if (erase) {
        component_tell(item);
    }
    warren__item_release(item);
}

void warren__parameters_clear(struct vhost *vhost, bool erase)
{
    LIST_EACH (link, &vhost->parameters) {
        parameter_remove(CONTAINER_OF(link, struct item, link), erase);
    }
}

/* ---- Parameters ---------------------------------------------------------------------------- */

/* The key is the vhost, the component and the name. */
static const struct item_shape parameter_shape = {"parameter", sizeof(struct item), 3, {NULL}};

static struct definition_key parameter_key(const char *vhost, const char *component,
                                           const char *name)
{
    return (struct definition_key){
        DEFINITION_PARAMETER,
        3,
        {warren_text(vhost ? vhost : "/"), warren_text(component), warren_text(name)}};
}

static warren_parameter parameter_report(const struct item *item)
{
    const warren_bytes *parts = item->key.parts;
    return (warren_parameter){parts[0].data, parts[1].data, parts[2].data, item->value};
}

static warren_status parameter_enter(warren_channel *channel, const char *component,
                                     const char *name)
{
    warren_status status = warren__item_enter(channel, "component", component);
    return status == WARREN_OK ? warren__item_enter(channel, "parameter", name) : status;
}

/* Keeping these would pass for enforcing them. */
static warren_status parameter_check_enforced(warren_broker *broker, const char *component,
                                              warren_error *error)
{
    warren_bytes name = warren_text(component);
    bool restricts =
        warren__bytes_are(name, "vhost-limits") || warren__bytes_are(name, "operator_policy");
    return restricts && !component_find(broker, component)
               ? FAIL(error, WARREN_ERR_UNSUPPORTED, "warren does not enforce '%s'", component)
               : WARREN_OK;
}

/* With no component to ask, any value will do: its module may be mounted later. */
static warren_status parameter_ask_component(const struct item *item, warren_error *error)
{
    warren_parameter parameter = parameter_report(item);
    const warren_component *component = component_find(item->broker, parameter.component);
    if (!component || !component->check) {
        return WARREN_OK;
    }
    warren__explain(error, "component '%s' refused parameter '%s'", parameter.component,
                    parameter.name);
    return component->check(component->context, &parameter, error);
}

static warren_status parameter_define(warren_broker *broker, const struct definition_key *key,
                                      warren_table value, bool store, warren_error *error)
{
    struct vhost *vhost;
    struct item *item;
    warren_status status = warren__key_vhost(broker, key, &vhost, error);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren__item_create(broker, &parameter_shape, key, value, &item, error);
    if (status == WARREN_OK) {
        status = parameter_ask_component(item, error);
    }
    if (status == WARREN_OK && store) {
        status = warren__store(broker, key, item->value, error);
    }
    if (status == WARREN_OK) {
        warren__list_append(&vhost->parameters, &item->link);
        warren__item_publish(item);
        component_tell(item);
    }
    warren__item_release(item);
    warren__release(&vhost->counted);
    return status;
}

warren_status warren__parameter_restore(warren_broker *broker, const struct definition_key *key,
                                        warren_table value, warren_error *error)
{
    return parameter_define(broker, key, value, false, error);
}

warren_status warren_parameter_set(warren_channel *channel, const warren_parameter *parameter)
{
    warren_parameter given = parameter ? *parameter : (warren_parameter){0};
    warren_status status = parameter_enter(channel, given.component, given.name);
    if (status != WARREN_OK) {
        return status;
    }
    warren_broker *broker = channel->broker;
    struct definition_key key = parameter_key(given.vhost, given.component, given.name);
    warren__mutex_lock(&broker->admin->mutex);
    status = parameter_check_enforced(broker, given.component, &channel->error);
    if (status == WARREN_OK) {
        status = parameter_define(broker, &key, given.value, true, &channel->error);
    }
    warren__mutex_unlock(&broker->admin->mutex);
    return warren__store_finish(channel, status);
}

warren_status warren_parameter_replace(warren_channel *channel, const warren_parameter *parameter,
                                       warren_table expected)
{
    warren_parameter given = parameter ? *parameter : (warren_parameter){0};
    warren_status status = parameter_enter(channel, given.component, given.name);
    if (status != WARREN_OK) {
        return status;
    }
    warren_broker *broker = channel->broker;
    warren_error *error = &channel->error;
    struct definition_key key = parameter_key(given.vhost, given.component, given.name);
    struct item *wanted;
    status = warren__item_create(broker, &parameter_shape, &key, expected, &wanted, error);
    if (status != WARREN_OK) {
        return status;
    }
    warren__mutex_lock(&broker->admin->mutex);
    struct item *found = warren__item_find(broker, &key);
    status = found && warren__bytes_equal(found->value.encoded, wanted->value.encoded)
                 ? parameter_define(broker, &key, given.value, true, error)
                 : FAIL(error, WARREN_ERR_MISMATCH, "parameter '%s' has been changed or deleted",
                        given.name);
    warren__mutex_unlock(&broker->admin->mutex);
    warren__item_release(found);
    warren__item_release(wanted);
    return warren__store_finish(channel, status);
}

warren_status warren_parameter_check(warren_channel *channel, const warren_parameter *parameter)
{
    warren_parameter given = parameter ? *parameter : (warren_parameter){0};
    warren_status status = parameter_enter(channel, given.component, given.name);
    if (status != WARREN_OK) {
        return status;
    }
    warren_broker *broker = channel->broker;
    warren_error *error = &channel->error;
    struct definition_key key = parameter_key(given.vhost, given.component, given.name);
    struct item *item;
    status = warren__item_create(broker, &parameter_shape, &key, given.value, &item, error);
    if (status == WARREN_OK) {
        warren__mutex_lock(&broker->admin->mutex);
        if (component_find(broker, given.component)) {
            status = parameter_ask_component(item, error);
        } else if (parameter_check_enforced(broker, given.component, error) != WARREN_OK) {
            status = WARREN_ERR_UNSUPPORTED;
        } else {
            status = FAIL(error, WARREN_ERR_NOT_FOUND, "no component '%s'", given.component);
        }
        warren__mutex_unlock(&broker->admin->mutex);
    }
    warren__item_release(item);
    return status;
}

warren_status warren_parameter_delete(warren_channel *channel, const char *vhost,
                                      const char *component, const char *name)
{
    warren_status status = parameter_enter(channel, component, name);
    if (status != WARREN_OK) {
        return status;
    }
    warren_broker *broker = channel->broker;
    struct definition_key key = parameter_key(vhost, component, name);
    warren__mutex_lock(&broker->admin->mutex);
    struct item *item = warren__item_find(broker, &key);
    if (item) {
        parameter_remove(item, true);
    } else {
        status = FAIL(&channel->error, WARREN_ERR_NOT_FOUND, "no %s parameter '%s' in vhost '%.*s'",
                      component, name, BYTES_FORMAT(key.parts[0]));
    }
    warren__mutex_unlock(&broker->admin->mutex);
    warren__item_release(item);
    return warren__store_finish(channel, status);
}

struct parameter_listing {
    bool (*visit)(void *, const warren_parameter *);
    void *context;
};

static bool parameter_visit(void *context, const struct item *item)
{
    const struct parameter_listing *listing = context;
    warren_parameter report = parameter_report(item);
    return listing->visit(listing->context, &report);
}

warren_status warren_parameter_list(warren_channel *channel, const warren_filter *filter,
                                    bool (*visit)(void *, const warren_parameter *), void *context)
{
    return warren__items_visit(channel, DEFINITION_PARAMETER, filter,
                               visit ? parameter_visit : NULL,
                               &(struct parameter_listing){visit, context});
}
