#include "client.h"

struct client *client_open_in(struct site *site, enum way way, const char *vhost)
{
    const struct client_calls *calls = way < AMQP_CONSUME ? &local_calls : &remote_calls;
    struct client *client = calls->open(site, vhost);
    client->site = site;
    client->way = way;
    client->calls = calls;
    warren__list_append(&site->clients, &client->link);
    return client;
}

struct client *client_open(struct site *site, enum way way)
{
    return client_open_in(site, way, "/");
}

void client_close(struct client *client)
{
    warren__list_remove(&client->link);
    client->calls->close(client);
    free(client->inbox.data);
    free(client->body);
    free(client);
}

void client_declare(struct client *client, const char *queue)
{
    client->calls->declare(client, queue);
}

static warren_bytes make_parcel(struct client *client, uint32_t number, size_t size)
{
    if (size > client->body_capacity) {
        free(client->body);
        client->body = must_allocate(1, size);
        client->body_capacity = size;
    }
    atomic_size_t *largest = &client->site->largest_bytes;
    for (size_t seen = *largest; seen < size;) {
        seen = atomic_compare_exchange_weak(largest, &seen, size) ? size : seen;
    }
    parcel_write(client->body, size, number);
    return (warren_bytes){client->body, size};
}

void client_publish(struct client *client, warren_message address, uint32_t number, size_t size)
{
    address.body = make_parcel(client, number, size);
    client->calls->publish(client, &address);
}

bool client_begin_upload(struct client *client, warren_message address, size_t size)
{
    address.body = make_parcel(client, 0, size);
    return client->calls->begin_upload(client, &address);
}

bool client_send(struct client *client)
{
    return client->calls->send(client);
}

void client_use_confirms(struct client *client)
{
    client->calls->use_confirms(client);
}

void client_sync(struct client *client)
{
    client->calls->sync(client);
}

void client_select(struct client *client)
{
    client->calls->transact(client, false);
}

void client_commit(struct client *client)
{
    client->calls->transact(client, true);
}

void client_note_refusal(struct client *client, warren_bytes reason)
{
    if (!client->may_be_refused) {
        give_up("a client was refused: %.*s", WARREN_PRINT(reason));
    }
    client->refused = true;
}

void client_consume(struct client *client, const char *queue, uint16_t prefetch, bool auto_ack)
{
    CHECK(strlen(queue) < sizeof client->queue.text);
    memcpy(client->queue.text, queue, strlen(queue) + 1);
    client->auto_ack = auto_ack;
    if (client->way != C_GET && client->way != AMQP_GET) {
        client->calls->consume(client, prefetch);
    }
    client->sources++;
}

void client_note_delivery(struct client *client, struct received received, warren_bytes body)
{
    received.number = parcel_read(body);
    received.size = (uint32_t)body.size;
    script_bytes(&client->inbox, &received, sizeof received);
}

bool client_poll(struct client *client, struct received *out_received)
{
    if (client->inbox_taken == client->inbox.size) {
        client->inbox_taken = client->inbox.size = 0;
        client->calls->fetch(client);
    }
    if (client->inbox.size == 0) {
        return false;
    }
    memcpy(out_received, client->inbox.data + client->inbox_taken, sizeof *out_received);
    client->inbox_taken += sizeof *out_received;
    return true;
}

struct received client_receive(struct client *client)
{
    struct received received;
    for (unsigned naps = 0; !client_poll(client, &received); naps++) {
        if (naps == PATIENCE_MS) {
            give_up("waited in vain for a delivery from %s", client->queue.text);
        }
    }
    return received;
}

uint64_t client_expect(struct client *client, uint32_t number, bool redelivered)
{
    struct received received = client_receive(client);
    CHECK_EQUAL(received.number, number);
    CHECK_EQUAL(received.redelivered, redelivered);
    return received.tag;
}

void client_settle(struct client *client, uint64_t tag, warren_outcome outcome)
{
    client->calls->settle(client, tag, false, outcome);
}

void client_settle_up_to(struct client *client, uint64_t tag, warren_outcome outcome)
{
    client->calls->settle(client, tag, true, outcome);
}

void client_drain(struct client *client, uint32_t count)
{
    for (uint32_t number = 0; number < count; number++) {
        struct received received = client_receive(client);
        CHECK_EQUAL(received.number, number);
        if (!client->auto_ack) {
            client_settle(client, received.tag, WARREN_ACK);
        }
    }
    client_sync(client);
}

struct client *bystander_open(struct site *site, enum way way, const char *vhost)
{
    struct client *bystander = client_open_in(site, way, vhost);
    client_use_confirms(bystander);
    client_declare(bystander, "bystander");
    client_consume(bystander, "bystander", 0, false);
    return bystander;
}

void bystander_go_round(struct client *bystander, uint32_t rounds, size_t size)
{
    for (uint32_t round = 0; round < rounds; round++) {
        client_publish(bystander, TO("bystander"), round, size);
        client_settle(bystander, client_expect(bystander, round, false), WARREN_ACK);
    }
    client_sync(bystander);
}
