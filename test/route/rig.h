/* A router with numbered bindings, on an allocator that counts. */
#ifndef WARREN_TEST_ROUTE_RIG_H
#define WARREN_TEST_ROUTE_RIG_H

#include "support/support.h"

#include "route/router.h"

struct rig_binding {
    struct route route; /* Its destination is this struct. */
    bool added;
    unsigned hits; /* In the latest match. */
    char key[WARREN_NAME_MAX + 1];
    uint8_t arguments[160];
};

struct rig {
    struct counting_allocator allocator;
    warren_host host;
    struct router *router;
    struct matches matches;
    warren_error error;
    size_t idle_blocks; /* Of the router when it was new. */
    size_t count;
    struct rig_binding bindings[];
};

struct rig *rig_open(warren_exchange_type type, warren_table arguments, size_t count);

/* Checks that nothing leaked. */
void rig_close(struct rig *rig);

/* The binding's number is its identity. */
warren_status rig_add(struct rig *rig, size_t number, const char *key, warren_table arguments);
void rig_remove(struct rig *rig, size_t number);

/* Removes every binding, and checks that the router gave back their memory. */
void rig_empty(struct rig *rig);

/* Sets `hits` in every binding. `properties` may be NULL. False if there was no memory. */
bool rig_match(struct rig *rig, const char *key, const warren_properties *properties);

/* Runs the same random steps again and again, failing each allocation once and then for good. */
void rig_fail_each_allocation(warren_exchange_type type, size_t count,
                              void (*run)(struct rig *, struct generator *, size_t variety,
                                          size_t steps),
                              size_t variety, size_t steps);

#endif
