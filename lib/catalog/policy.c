/* Finding the policy for a name. Queues and exchanges apply it. */
#include "catalog/policy.h"

const warren_policy *warren__policy_for(struct list *policies, enum policy_subject subject,
                                        const char *name)
{
    warren_bytes text = warren_text(name);
    LIST_EACH (link, policies) {
        struct broker_policy *policy = warren__policy_of(link);
        if (policy->subjects >> subject & 1 &&
            warren__pattern_matches(policy->item.patterns[0], text)) {
            return &policy->report;
        }
    }
    return NULL;
}

void warren__policies_clear(struct list *policies, bool erase)
{
    LIST_EACH (link, policies) {
        warren__item_withdraw(&warren__policy_of(link)->item, erase);
    }
}
