/* Reading an exchange from options or storage, and comparing it with one that exists. */
#ifndef WARREN_VHOST_EXCHANGE_DECLARE_H
#define WARREN_VHOST_EXCHANGE_DECLARE_H

#include "vhost/caller.h"
#include "vhost/exchange.h"

/* The model points into `arguments`, an empty buffer. */
warren_status warren__exchange_read_options(const struct caller *caller,
                                            const warren_exchange_options *options,
                                            struct buffer *arguments, struct exchange_model *model);

warren_status warren__exchange_find_or_create(const struct caller *caller,
                                              const struct exchange_model *model);

/* Hold the topology mutex. */
warren_status warren__exchange_restore(struct vhost *vhost, const struct definition_key *key,
                                       warren_table value, warren_error *error);

#endif
