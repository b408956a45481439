/* Creating, purging and deleting queues. What happens inside one is in lib/queue. */
#ifndef WARREN_VHOST_NAMED_QUEUE_H
#define WARREN_VHOST_NAMED_QUEUE_H

#include "vhost/resource.h"

/* ---- With the topology mutex held ---------------------------------------------------------- */

/* Makes a queue that is not yet linked. An `id` of 0 picks a new one. */
warren_status warren__named_create(const struct resource *model, enum queue_role role, uint64_t id,
                                   struct named_queue **out_queue, warren_error *error);

/* Frees a queue that was never linked. */
void warren__named_abandon(struct named_queue *queue);

/* The policy that applies, or NULL. */
const warren_policy *warren__named_policy(const struct named_queue *queue);

warren_status warren__named_restore(struct vhost *vhost, const struct definition_key *key,
                                    warren_table value, warren_error *error);
warren_status warren__named_prepare_policy(const struct named_queue *queue,
                                           const struct settings **out_settings,
                                           warren_error *error);
void warren__named_apply_policy(struct work *work, struct named_queue *queue,
                                const struct settings *settings);

/* Empties and ends a queue; deleting then removes it. Both return the failed condition, or 0. */
unsigned warren__named_retire(struct work *work, struct named_queue *queue, unsigned conditions,
                              bool erase, uint64_t *out_ready);
unsigned warren__named_delete(struct work *work, struct named_queue *queue, unsigned conditions,
                              bool erase, uint64_t *out_ready);

/* ---- Without it ---------------------------------------------------------------------------- */

/* Fills in a report's counts. With `counts_as_use`, also postpones x-expires. */
void warren__named_inspect(struct named_queue *queue, bool counts_as_use,
                           warren_queue_report *report);

/* For the broker's own deletions: an unused auto-delete queue, or an abandoned one. */
void warren__named_delete_if(struct work *work, struct named_queue *queue, unsigned conditions);

/* False without memory. `out_count` may be NULL. */
bool warren__named_purge(struct named_queue *queue, bool is_unhurried, uint64_t *out_count);

#endif
