/* A journal with no broker above it, whose messages can be checked from their sequences alone. */
#ifndef WARREN_TEST_JOURNAL_RIG_H
#define WARREN_TEST_JOURNAL_RIG_H

#include "base/buffer.h"
#include "journal/journal.h"
#include "simulated_disk.h"

struct rig_message;

/* What a load gave. */
struct rig_item {
    struct place place;
    struct metadata metadata;
    uint32_t label; /* What the message was made with. */
    size_t body_size;
};

struct rig_definition {
    char key[32];
    char value[32];
};

struct rig {
    size_t run_bytes;    /* Set before opening, or left 0. */
    size_t budget_bytes; /* The same. */
    struct journal *journal;
    warren_host host;
    warren_error error;
    struct counting_allocator allocator;
    struct log_catcher log;
    atomic_size_t references; /* That the journal holds. */

    /* From the latest recovery. */
    struct rig_definition definitions[64];
    size_t definition_count;
    struct run *runs;
    size_t run_count;

    /* From the latest load or reading. */
    struct rig_item *items;
    size_t item_count;
};

struct rig *rig_create(void);

/* Closes the journal cleanly if it is open, and checks that nothing leaked. */
void rig_destroy(struct rig *rig);

warren_status rig_try_open(struct rig *rig, warren_storage storage);
void rig_open(struct rig *rig, struct disk *disk);
void rig_close(struct rig *rig, bool clean);

/* A message whose head is "<label>" and whose body follows from that. It has no reference yet. */
struct rig_message *rig_message(struct rig *rig, uint32_t label, size_t body_size);

/* Between begin and commit. If the first put of a message fails, the message is freed. */
bool rig_put(struct rig *rig, struct place place, struct metadata metadata,
             struct rig_message *message);

/* Each is a commit of its own, in lane 0, and returns its ticket. The label is the sequence. */
uint64_t rig_publish(struct rig *rig, uint64_t queue, uint64_t sequence, size_t body_size);
uint64_t rig_ack(struct rig *rig, uint64_t queue, uint64_t sequence);
uint64_t rig_define(struct rig *rig, const char *key, const char *value);

/* Replaces `items`, and checks their order and bytes. */
warren_status rig_load(struct rig *rig, struct run run);
size_t rig_count(struct rig *rig, uint64_t queue);

/* Loads every recovered run into `items`, and checks that each was described truly. */
void rig_read_runs(struct rig *rig);

void rig_await_health(const struct rig *rig);

/* The state of a rig_test: an open rig on a disk of its own, whose objects are small. */
struct rig_state {
    struct rig *rig;
    struct disk *disk;
};

enum {
    RIG_OBJECT_BYTES = 65536
};

#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)
int rig_set_up(void **state);
int rig_tear_down(void **state);

/* Replaces the disk with what a loss of power leaves of it, and opens that. */
void rig_lose_power(struct rig_state *state, uint64_t seed);

/* For conditions that nothing signals: naps briefly, and fails after many `rounds`. */
void keep_waiting(unsigned *rounds);

#endif
