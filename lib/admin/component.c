/*
 * The components that look after parameters. Their hooks run under the admin mutex, so none is
 * running once unregistering returns.
 */
#include "admin/parameter.h"

struct component_registration {
    struct list link;
    const warren_component *component;
};

const warren_component *warren__component_find(warren_broker *broker, const char *name)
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
    bool taken = warren__component_find(broker, component->name) != NULL;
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

void warren__component_tell(const struct item *item)
{
    const warren_component *component =
        warren__component_find(item->broker, item->key.parts[1].data);
    if (component && component->on_change) {
        component->on_change(component->context);
    }
}

void warren__parameter_remove(struct item *item, bool erase)
{
    warren__retain(&item->counted);
    warren__item_withdraw(item, erase);
    if (erase) {
        warren__component_tell(item);
    }
    warren__item_release(item);
}

void warren__parameters_clear(struct vhost *vhost, bool erase)
{
    LIST_EACH (link, &vhost->parameters) {
        warren__parameter_remove(CONTAINER_OF(link, struct item, link), erase);
    }
}
