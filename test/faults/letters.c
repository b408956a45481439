#include "letters.h"

#include <stdio.h>

struct temporary_directory directory;
warren_broker *broker;
warren_channel *channel;
struct letters letters;

warren_status letters_open(const warren_storage *storage)
{
    warren_broker_options options = {
        .storage = storage, .ephemeral = !storage, .host = faults_host(), .error = faults_error()};
    warren_status status = warren_broker_open(&options, &broker);
    if (status == WARREN_OK) {
        status = warren_channel_open(broker, &(warren_channel_options){.error = faults_error()},
                                     &channel);
    }
    if (status != WARREN_OK) {
        letters_close();
    }
    return status;
}

warren_status letters_open_files(const char *name, warren_storage *out_storage)
{
    char path[sizeof directory.path + 32];
    (void)snprintf(path, sizeof path, "%s/%s", directory.path, name);
    warren_file_storage_options options = {path, faults_host(), faults_error()};
    warren_status status = warren_file_storage_open(&options, out_storage);
    out_storage->object_size_hint = 16384;
    return status;
}

warren_status letters_open_on(const char *name)
{
    warren_storage storage;
    warren_status status = letters_open_files(name, &storage);
    return status == WARREN_OK ? letters_open(&storage) : status;
}

void letters_close(void)
{
    warren_broker_close(broker);
    broker = NULL;
    channel = NULL;
}

warren_status letters_try_send(const char *queue, char letter)
{
    warren_properties properties = {.delivery_mode = WARREN_PERSISTENT};
    warren_status status = warren_publish(
        channel,
        &(warren_message){.routing_key = queue, .properties = &properties, .body = {&letter, 1}});
    letters.confirmed |= (unsigned)(status == WARREN_OK) << (letter - 'a');
    return status;
}

void letters_send(const char *queue, const char *text)
{
    for (; *text; text++) {
        DO_ON(channel, letters_try_send(queue, *text));
    }
}

void letters_receive(const char *queue)
{
    warren_delivery *delivery = NULL;
    while (warren_queue_get(channel, queue, false, &delivery, NULL) == WARREN_OK) {
        warren_bytes body = warren_delivery_body(delivery);
        CHECK(body.size == 1);
        letters.received |= 1U << (*(const char *)body.data - 'a');
        CHECK(warren_delivery_ack(delivery) == WARREN_OK);
    }
}

bool letters_have_arrived(const char *queue)
{
    letters_receive(queue);
    return !(letters.confirmed & ~letters.received);
}
