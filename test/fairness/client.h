/*
 * A connection with one channel, which looks the same through the C API and over AMQP. One thread
 * at a time uses it. A call that must wait gives up when nothing has moved for PATIENCE_MS.
 */
#ifndef WARREN_TEST_FAIRNESS_CLIENT_H
#define WARREN_TEST_FAIRNESS_CLIENT_H

#include "site.h"

/* How a client reaches the broker and takes its messages. */
enum way {
    C_NEXT,
    C_PUSH,
    C_BATCH,
    C_CALLBACK,
    C_GET,
    AMQP_CONSUME,
    AMQP_GET,
    WAY_COUNT
};

struct received {
    uint64_t tag;
    uint32_t number;
    uint32_t size;
    unsigned source; /* Which of the client's consumers got it, from 0. */
    bool redelivered;
};

struct client {
    struct site *site;
    enum way way;
    const struct client_calls *calls;
    struct list link;

    /* For the test to set. */
    bool may_be_refused; /* For want of memory. Otherwise that fails the test. */
    bool trickles;       /* Over AMQP, it writes a little at a time. */

    bool refused;
    struct name queue; /* The latest that it consumes from. */
    bool auto_ack;
    unsigned sources;
    struct script inbox; /* Each a struct received. */
    size_t inbox_taken;
    uint8_t *body;
    size_t body_capacity;
};

/* Opening and closing are for the site's own thread. The site closes those that are left. */
struct client *client_open(struct site *site, enum way way);
struct client *client_open_in(struct site *site, enum way way, const char *vhost);

/* Hangs up with no goodbye. */
void client_close(struct client *client);

/* Declares a durable queue in the client's vhost. */
void client_declare(struct client *client, const char *queue);

/* Publishes a parcel. Over AMQP, this and client_settle only add to what will be sent. */
void client_publish(struct client *client, warren_message address, uint32_t number, size_t size);

/* Sends most of a parcel, and never the rest. Says whether that much was taken at once. */
bool client_begin_upload(struct client *client, warren_message address, size_t size);

/* Over AMQP, sends what the broker will take now, and says if that was all. It reads nothing. */
bool client_send(struct client *client);

/* From now on, the broker confirms each publish. It always does in C. */
void client_use_confirms(struct client *client);

/* Waits until the broker has done all that was sent, and has confirmed it if it is to. */
void client_sync(struct client *client);

void client_select(struct client *client);
void client_commit(struct client *client);

/* Only C_CALLBACK and AMQP_CONSUME can have several sources. */
void client_consume(struct client *client, const char *queue, uint16_t prefetch, bool auto_ack);

/* Takes a delivery, if one comes in about a nap. In C, its handle is held until the next call. */
bool client_poll(struct client *client, struct received *out_received);
struct received client_receive(struct client *client);

/* Takes a delivery, which must be this parcel, and returns its tag. */
uint64_t client_expect(struct client *client, uint32_t number, bool redelivered);

void client_settle(struct client *client, uint64_t tag, warren_outcome outcome);
void client_settle_up_to(struct client *client, uint64_t tag, warren_outcome outcome);

/* Takes and acknowledges the parcels from 0 to `count`, which must come once and in order. */
void client_drain(struct client *client, uint32_t count);

/* A client with a queue of its own, which holds next to nothing. */
struct client *bystander_open(struct site *site, enum way way, const char *vhost);

/* Sends itself so many messages, one after the other. */
void bystander_go_round(struct client *bystander, uint32_t rounds, size_t size);

/* ---- What local.c and remote.c provide ----------------------------------------------------- */

struct client_calls {
    struct client *(*open)(struct site *site, const char *vhost);
    void (*close)(struct client *client);
    void (*declare)(struct client *client, const char *queue);
    void (*publish)(struct client *client, const warren_message *message);
    bool (*begin_upload)(struct client *client, const warren_message *message);
    bool (*send)(struct client *client);
    void (*use_confirms)(struct client *client);
    void (*sync)(struct client *client);
    void (*transact)(struct client *client, bool commit);
    void (*consume)(struct client *client, uint16_t prefetch);
    void (*fetch)(struct client *client); /* Adds to the inbox, or waits for a nap. */
    void (*settle)(struct client *client, uint64_t tag, bool up_to, warren_outcome outcome);
};

extern const struct client_calls local_calls;
extern const struct client_calls remote_calls;

void client_note_delivery(struct client *client, struct received received, warren_bytes body);
void client_note_refusal(struct client *client, warren_bytes reason);

#endif
