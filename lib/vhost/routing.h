/* Following bindings from one exchange to every queue that a message reaches, each once. */
#ifndef WARREN_VHOST_ROUTING_H
#define WARREN_VHOST_ROUTING_H

#include "vhost/resource.h"

struct routing {
    struct route_query query;
    warren_array cc;
    warren_array bcc;
};

/* All zero is empty. One thread reuses it from message to message. */
struct reach {
    struct buffer queues;    /* `struct named_queue *`, retained. */
    struct buffer exchanges; /* `struct resource *`, retained: those after the first. */
    struct buffer set;       /* Both again, hashed, once there are many. */
    struct matches matches;
    bool follows_key;         /* Any message with this routing key and no other would go here. */
    uint64_t header_delay_ms; /* For the holding queues among them. */
};

/* Fills an empty reach. False if there was no memory. Clear it afterwards either way. */
bool warren__reach_compute(struct reach *reach, struct exchange *exchange,
                           const struct routing *routing, unsigned slot);

void warren__reach_clear(struct reach *reach);
void warren__reach_free(const warren_host *host, struct reach *reach);

/* Clients send "x-delay" as any kind of number, or as digits. Anything else is no delay. */
uint64_t warren__header_delay(warren_table headers);

/* Where one message is to go. The queues are borrowed. */
struct destinations {
    struct named_queue **queues;
    size_t count;
    uint64_t header_delay_ms;
};

static inline struct destinations warren__reach_destinations(const struct reach *reach)
{
    return (struct destinations){(void *)reach->queues.data,
                                 reach->queues.size / sizeof(struct named_queue *),
                                 reach->header_delay_ms};
}

#endif
