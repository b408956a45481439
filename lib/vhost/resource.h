/*
 * A vhost's named objects, exchanges and queues, and the bindings between them.
 *
 * The name table holds one reference to a resource. Others, such as a channel's remembered routes,
 * may keep a deleted one in memory, where it takes no messages.
 */
#ifndef WARREN_VHOST_RESOURCE_H
#define WARREN_VHOST_RESOURCE_H

#include "route/router.h"
#include "vhost/vhost.h"

struct work;

struct resource {
    struct counted counted;

    /* Constant. */
    struct vhost *vhost;    /* Retained. */
    warren_bytes name;      /* With a terminator. */
    warren_table arguments; /* Encoded. */
    bool is_queue;
    bool durable;
    bool auto_delete;
    bool stored; /* Its definition is in the journal, or comes with every vhost. */

    /* Guarded by the vhost's topology mutex. */
    bool deleted;
    struct map_cell name_cell;
    struct list link;
    struct list inbound; /* Bindings of which it is the destination. */
};

enum queue_role {
    ROLE_ORDINARY,
    ROLE_REPLY,  /* Behind a direct reply-to address. */
    ROLE_HOLDING /* Keeps a delayed exchange's messages, has its name, and is in no table. */
};

struct named_queue {
    struct resource resource;
    uint8_t role;
    uint64_t owner_id;      /* The connection that it is exclusive to, or 0. */
    struct list owner_link; /* Guarded by the vhost's topology mutex. */
    struct queue queue;
};

struct exchange {
    struct resource resource;

    /* Constant. */
    warren_exchange_type type;
    bool internal;
    struct router *router;       /* Guarded by its stripe. NULL for the default exchange. */
    struct named_queue *holding; /* Retained. NULL unless it is a delayed exchange. */

    /* Changed under topology and its stripe's write lock. */
    char *alternate;

    /* Guarded by the vhost's topology mutex. */
    struct list outbound;
    size_t binding_count;

    /* Guarded by uses_lock. Each channel counts its own publishes, so that none is shared. */
    struct lock uses_lock;
    struct list uses;
    uint64_t published_in;
    uint64_t published_out;
};

/* Guarded by the vhost's topology mutex. The route's destination is a `struct resource`. */
struct binding {
    struct map_cell identity;
    struct route route;
    struct exchange *source;
    struct list source_link;
    struct list destination_link;
    uint32_t arguments_size;
    uint8_t key_size;
    uint8_t text[]; /* The key, a terminator, and the encoded arguments. */
};

static inline warren_bytes warren__binding_key(const struct binding *binding)
{
    return (warren_bytes){binding->text, binding->key_size};
}

static inline warren_bytes warren__binding_arguments(const struct binding *binding)
{
    return (warren_bytes){binding->text + binding->key_size + 1, binding->arguments_size};
}

static inline struct named_queue *warren__as_queue(struct resource *resource)
{
    return CONTAINER_OF(resource, struct named_queue, resource);
}

static inline struct exchange *warren__as_exchange(struct resource *resource)
{
    return CONTAINER_OF(resource, struct exchange, resource);
}

static inline struct named_queue *warren__named_of(const struct queue *queue)
{
    return CONTAINER_OF(queue, struct named_queue, queue);
}

static inline const char *warren__resource_name(const struct resource *resource)
{
    return resource->name.data;
}

static inline const char *warren__queue_name(const struct queue *queue)
{
    return warren__named_of(queue)->resource.name.data;
}

static inline const char *warren__resource_kind(bool is_queue)
{
    return is_queue ? "queue" : "exchange";
}

static inline struct stripe *warren__stripe_for(struct vhost *vhost, uint64_t hash)
{
    return &vhost->stripes[(hash >> 56) % VHOST_STRIPES];
}

static inline struct stripe *warren__resource_stripe(const struct resource *resource)
{
    return warren__stripe_for(resource->vhost, resource->name_cell.hash);
}

/* Makes every channel look its routes up again. */
static inline void warren__vhost_changed(struct vhost *vhost)
{
    atomic_fetch_add(&vhost->generation, 1);
}

/*
 * Makes a zeroed object of `size` bytes that starts with a resource. It copies what `model` has of
 * the resource's constant fields.
 */
struct resource *warren__resource_create(const struct resource *model, size_t size,
                                         void (*destroy)(struct counted *));

/* The last step of destroying one. */
void warren__resource_free(struct resource *resource);

/* Returns it retained, or NULL. `slot` is the caller's among the stripe's readers. */
struct resource *warren__resource_find(struct vhost *vhost, bool is_queue, warren_bytes name,
                                       unsigned slot);

/*
 * Fills an empty buffer with retained `struct resource *`: all of one kind, or the one called
 * `name`. Pass it to warren__resources_release afterwards, even if this fails.
 */
bool warren__resources_snapshot(struct vhost *vhost, bool is_queue, const char *name,
                                struct buffer *resources);
void warren__resources_release(const warren_host *host, struct buffer *resources);

/* Refuses a name that starts with "amq.". */
warren_status warren__check_unreserved(bool is_queue, const char *name, warren_error *error);

/* Refuses a durable object in a broker that could not keep it. */
warren_status warren__check_durable(const struct resource *model, warren_error *error);

/* Compares the flags that queues and exchanges share. */
warren_status warren__resource_compare(const struct resource *resource,
                                       const struct resource *model, warren_error *error);
warren_status warren__compare_flag(const struct resource *resource, const char *name, bool current,
                                   bool received, warren_error *error);

/* ---- With the topology mutex held ---------------------------------------------------------- */

/* As warren__resource_find, and not retained. */
struct resource *warren__resource_lookup(struct vhost *vhost, bool is_queue, warren_bytes name);

/* Stores the definition of a resource that is `stored`, with these fields beside the common ones.
 */
warren_status warren__resource_store(const struct resource *resource, warren_table fields,
                                     warren_error *error);

/* Reads the common fields back. */
struct resource warren__resource_model(struct vhost *vhost, const struct definition_key *key,
                                       warren_table value);

/* Enters it in the vhost, which takes over the caller's reference. */
void warren__resource_link(struct resource *resource);

/*
 * Takes a resource out with its bindings, and then the auto-delete exchanges that this leaves
 * unused. A queue must have been retired. Without `erase`, all stays in storage.
 */
void warren__resource_remove(struct work *work, struct resource *resource, bool erase);

#endif
