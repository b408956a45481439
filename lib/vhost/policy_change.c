#include "vhost/policy_change.h"

#include "vhost/exchange.h"
#include "vhost/named_queue.h"

static bool policy_outranks(const warren_policy *a, const warren_policy *b)
{
    return a->priority != b->priority ? a->priority > b->priority : strcmp(a->name, b->name) > 0;
}

/* Takes one policy out of the list and puts another in. Either may be NULL. */
static void policies_exchange_locked(struct vhost *vhost, struct item *out, struct item *in)
{
    if (out) {
        warren__list_remove(&out->link);
    }
    if (!in) {
        return;
    }
    const struct broker_policy *policy = (const struct broker_policy *)in;
    struct list *place = &vhost->policies;
    while (place->next != &vhost->policies &&
           policy_outranks(&warren__policy_of(place->next)->report, &policy->report)) {
        place = place->next;
    }
    warren__list_insert_after(place, &in->link);
}

/* Applying a policy may drop messages, so all that can fail is done before any of that. */
struct policy_plan {
    struct vhost *vhost;
    struct item *replaced;
    struct item *added;
    struct buffer effects; /* struct policy_effect */
};

struct policy_effect {
    struct resource *resource;
    const struct settings *settings; /* For a queue. */
    char *alternate;                 /* For an exchange. */
};

static bool policy_may_concern(const struct item *policy, const struct resource *resource)
{
    return policy && warren__pattern_matches(policy->patterns[0], resource->name);
}

static warren_status policy_prepare_locked(struct policy_plan *plan, struct list *resources,
                                           warren_error *error)
{
    const warren_host *host = plan->vhost->services.host;
    LIST_EACH (link, resources) {
        struct policy_effect effect = {.resource = CONTAINER_OF(link, struct resource, link)};
        if (!policy_may_concern(plan->added, effect.resource) &&
            !policy_may_concern(plan->replaced, effect.resource)) {
            continue;
        }
        if (!warren__buffer_reserve(host, &plan->effects, sizeof effect)) {
            return FAIL_NO_MEMORY(error);
        }
        warren_status status =
            effect.resource->is_queue
                ? warren__named_prepare_policy(warren__as_queue(effect.resource), &effect.settings,
                                               error)
                : warren__exchange_prepare_policy(warren__as_exchange(effect.resource),
                                                  &effect.alternate, error);
        if (status != WARREN_OK) {
            return status;
        }
        warren__buffer_append(host, &plan->effects, &effect, sizeof effect);
    }
    return WARREN_OK;
}

/* Applies the effects or, with no `work`, discards them. */
static void policy_conclude_locked(struct policy_plan *plan, struct work *work)
{
    const warren_host *host = plan->vhost->services.host;
    const struct policy_effect *effects = (void *)plan->effects.data;
    for (size_t at = 0; at < plan->effects.size / sizeof *effects; at++) {
        struct policy_effect effect = effects[at];
        if (!work) {
            warren__queue_free_settings(host, effect.settings);
            warren__free(host, effect.alternate);
        } else if (effect.resource->is_queue) {
            warren__named_apply_policy(work, warren__as_queue(effect.resource), effect.settings);
        } else {
            warren__exchange_apply_policy(warren__as_exchange(effect.resource), effect.alternate);
        }
    }
    warren__buffer_free(host, &plan->effects);
}

warren_status warren__policy_change(struct work *work, struct item *replaced, struct item *added,
                                    bool store, warren_error *error)
{
    struct vhost *vhost = work->vhost;
    struct policy_plan *plan = &(struct policy_plan){vhost, replaced, added, {0}};
    warren__mutex_lock(&vhost->topology);
    policies_exchange_locked(vhost, plan->replaced, added);
    warren_status status = policy_prepare_locked(plan, &vhost->exchanges, error);
    if (status == WARREN_OK) {
        status = policy_prepare_locked(plan, &vhost->queues, error);
    }
    if (status == WARREN_OK && added && store) {
        status = warren__store(vhost->broker, &added->key, added->value, error);
    }
    if (status != WARREN_OK) {
        policies_exchange_locked(vhost, added, plan->replaced);
    } else if (added) {
        warren__item_publish(added);

    } else {
        warren__item_withdraw(plan->replaced, true);
    }
    policy_conclude_locked(plan, status == WARREN_OK ? work : NULL);
    warren__mutex_unlock(&vhost->topology);
    return status;
}
