/* A broker for a story, whose messages are letters, with a record of what became of each. */
#ifndef WARREN_TEST_FAULTS_LETTERS_H
#define WARREN_TEST_FAULTS_LETTERS_H

#include <warren/storage.h>

#include "faults.h"

extern struct temporary_directory directory;
extern warren_broker *broker;
extern warren_channel *channel;

/* A bit for each letter. */
extern struct letters {
    unsigned confirmed;
    unsigned received;
} letters;

/* Opens `broker` and `channel`, or neither. With no storage, it is ephemeral. */
warren_status letters_open(const warren_storage *storage);
void letters_close(void);

/* Storage in a folder of `directory`, and a broker on that. */
warren_status letters_open_files(const char *name, warren_storage *out_storage);
warren_status letters_open_on(const char *name);

#define DECLARE(...)                                                                               \
    DO_ON(channel, warren_queue_declare(                                                           \
                       channel, &(warren_queue_options){.durable = true, __VA_ARGS__}, NULL))

/* Publishes a persistent message. One that fails may arrive all the same. */
warren_status letters_try_send(const char *queue, char letter);
void letters_send(const char *queue, const char *text);

/* Acknowledges all that is ready in a queue, if it exists. */
void letters_receive(const char *queue);

/* Receives, and says whether all that was confirmed has now come. */
bool letters_have_arrived(const char *queue);

#endif
