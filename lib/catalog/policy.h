/* A vhost's policies. All of this needs the vhost's topology mutex. */
#ifndef WARREN_CATALOG_POLICY_H
#define WARREN_CATALOG_POLICY_H

#include "catalog/catalog.h"

enum policy_subject {
    POLICY_FOR_CLASSIC_QUEUE,
    POLICY_FOR_QUORUM_QUEUE,
    POLICY_FOR_EXCHANGE
};

/* A vhost's list has the highest priority first and, among equals, the name that sorts last. */
struct broker_policy {
    struct item item;
    warren_policy report;
    unsigned subjects; /* A bit for each policy_subject. */
};

static inline struct broker_policy *warren__policy_of(struct list *link)
{
    return CONTAINER_OF(link, struct broker_policy, item.link);
}

/* The policy that applies, with its definition encoded, or NULL. It lasts while the mutex is held.
 */
const warren_policy *warren__policy_for(struct list *policies, enum policy_subject subject,
                                        const char *name);

/* Frees the vhost's policies and, with `erase`, removes them from storage. */
void warren__policies_clear(struct list *policies, bool erase);

#endif
