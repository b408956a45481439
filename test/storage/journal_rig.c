#include "journal_rig.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    HEAD_SIZE = 12
};

struct rig_message {
    struct rig *rig;
    atomic_size_t references;
    size_t body_size;
    char head[HEAD_SIZE + 1];
    uint8_t body[];
};

struct rig_loading {
    struct journal_load load;
    struct rig *rig;
    sem_t done;
    warren_status status;
    uint64_t next;
    bool sound;
};

static void *grow(void *array, size_t count, size_t size)
{
    void *grown = count & (count - 1) ? array : realloc(array, (2 * count + 1) * size);
    if (!grown) {
        abort();
    }
    return grown;
}

static uint8_t body_byte(uint32_t label, size_t at)
{
    return (uint8_t)((size_t)label * 31 + at * 7 + (at >> 8));
}

static struct payload payload_of(const void *context)
{
    const struct rig_message *message = context;
    return (struct payload){.head = {message->head, HEAD_SIZE},
                            .body = {message->body, message->body_size}};
}

static void retain(void *context)
{
    struct rig_message *message = context;
    message->rig->references++;
    message->references++;
}

static void release(void *context)
{
    struct rig_message *message = context;
    message->rig->references--;
    if (--message->references == 0) {
        free(message);
    }
}

static warren_status on_definition(void *context, warren_bytes key, warren_bytes value)
{
    struct rig *rig = context;
    struct rig_definition *kept =
        &rig->definitions[MIN_OF(rig->definition_count, COUNT_OF(rig->definitions) - 1)];
    rig->definition_count++;
    (void)snprintf(kept->key, sizeof kept->key, "%.*s", (int)key.size, (const char *)key.data);
    (void)snprintf(kept->value, sizeof kept->value, "%.*s", (int)value.size,
                   (const char *)value.data);
    return WARREN_OK;
}

static warren_status on_run(void *context, const struct run *run)
{
    struct rig *rig = context;
    rig->runs = grow(rig->runs, rig->run_count, sizeof *run);
    rig->runs[rig->run_count++] = *run;
    return WARREN_OK;
}

struct rig *rig_create(void)
{
    struct rig *rig = calloc(1, sizeof *rig);
    assert_non_null(rig);
    rig->host = warren__host_with_defaults(
        &(warren_host){.allocator = counting_allocator_hooks(&rig->allocator),
                       .log = log_catcher_hooks(&rig->log)});
    return rig;
}

void rig_destroy(struct rig *rig)
{
    rig_close(rig, true);
    free(rig->runs);
    free(rig->items);
    free(rig);
}

warren_status rig_try_open(struct rig *rig, warren_storage storage)
{
    rig->definition_count = rig->run_count = 0;
    return warren__journal_open(&(struct journal_options){.host = &rig->host,
                                                          .storage = storage,
                                                          .budget_bytes = rig->budget_bytes,
                                                          .run_bytes = rig->run_bytes,
                                                          .on_definition = on_definition,
                                                          .on_run = on_run,
                                                          .payload = payload_of,
                                                          .retain = retain,
                                                          .release = release,
                                                          .context = rig,
                                                          .error = &rig->error},
                                &rig->journal);
}

void rig_open(struct rig *rig, struct disk *disk)
{
    if (rig_try_open(rig, disk_storage(disk)) != WARREN_OK) {
        fail_msg("%s", rig->error.text);
    }
}

void rig_close(struct rig *rig, bool clean)
{
    if (rig->journal) {
        warren__journal_close(rig->journal, clean);
        rig->journal = NULL;
    }
    assert_int_equal(rig->references, 0);
    assert_int_equal(rig->allocator.live_blocks, 0);
}

struct rig_message *rig_message(struct rig *rig, uint32_t label, size_t body_size)
{
    struct rig_message *message = calloc(1, sizeof *message + body_size);
    assert_non_null(message);
    message->rig = rig;
    message->body_size = body_size;
    (void)snprintf(message->head, sizeof message->head, "<%010" PRIu32 ">", label);
    for (size_t at = 0; at < body_size; at++) {
        message->body[at] = body_byte(label, at);
    }
    return message;
}

bool rig_put(struct rig *rig, struct place place, struct metadata metadata,
             struct rig_message *message)
{
    retain(message);
    bool put = warren__journal_put(rig->journal, place, metadata, message);
    if (!put) {
        release(message);
    }
    return put;
}

uint64_t rig_publish(struct rig *rig, uint64_t queue, uint64_t sequence, size_t body_size)
{
    struct rig_message *message = rig_message(rig, (uint32_t)sequence, body_size);
    warren__journal_begin(rig->journal);
    bool put = rig_put(rig, (struct place){.queue = queue, .sequence = sequence},
                       (struct metadata){.deadline_ms = NEVER}, message);
    uint64_t ticket = warren__journal_commit(rig->journal, true);
    assert_true(put);
    return ticket;
}

uint64_t rig_ack(struct rig *rig, uint64_t queue, uint64_t sequence)
{
    warren__journal_begin(rig->journal);
    bool removed =
        warren__journal_remove(rig->journal, (struct place){.queue = queue, .sequence = sequence});
    uint64_t ticket = warren__journal_commit(rig->journal, false);
    assert_true(removed);
    return ticket;
}

uint64_t rig_define(struct rig *rig, const char *key, const char *value)
{
    warren__journal_begin(rig->journal);
    bool done = value ? warren__journal_define(rig->journal, warren_text(key), warren_text(value))
                      : warren__journal_undefine(rig->journal, warren_text(key));
    uint64_t ticket = warren__journal_commit(rig->journal, true);
    assert_true(done);
    return ticket;
}

static bool on_message(struct journal_load *load, uint64_t sequence, struct metadata metadata,
                       struct payload payload)
{
    struct rig_loading *loading = CONTAINER_OF(load, struct rig_loading, load);
    struct rig *rig = loading->rig;
    char head[HEAD_SIZE + 1] = "";
    memcpy(head, payload.head.data, MIN_OF(payload.head.size, HEAD_SIZE));
    uint32_t label = (uint32_t)strtoul(head + 1, NULL, 10);
    bool sound =
        payload.head.size == HEAD_SIZE && sequence >= loading->next && sequence <= load->run.last;
    for (size_t at = 0; at < payload.body.size; at++) {
        sound &= ((const uint8_t *)payload.body.data)[at] == body_byte(label, at);
    }
    loading->sound &= sound;
    loading->next = sequence + 1;
    rig->items = grow(rig->items, rig->item_count, sizeof *rig->items);
    rig->items[rig->item_count++] = (struct rig_item){
        {load->run.queue, sequence, load->run.lane}, metadata, label, payload.body.size};
    return true;
}

static void on_done(struct journal_load *load, warren_status status)
{
    struct rig_loading *loading = CONTAINER_OF(load, struct rig_loading, load);
    loading->status = status;
    sem_post(&loading->done);
}

static warren_status load_more(struct rig *rig, struct run run)
{
    struct rig_loading loading = {
        .load = {.run = run, .on_message = on_message, .on_done = on_done},
        .rig = rig,
        .next = run.first,
        .sound = true};
    sem_init(&loading.done, 0, 0);
    warren__journal_load(rig->journal, &loading.load);
    sem_wait(&loading.done);
    sem_destroy(&loading.done);
    assert_true(loading.sound);
    return loading.status;
}

warren_status rig_load(struct rig *rig, struct run run)
{
    rig->item_count = 0;
    return load_more(rig, run);
}

size_t rig_count(struct rig *rig, uint64_t queue)
{
    assert_ok(rig_load(rig, (struct run){.queue = queue, .last = UINT64_MAX}));
    return rig->item_count;
}

void rig_read_runs(struct rig *rig)
{
    rig->item_count = 0;
    for (size_t i = 0; i < rig->run_count; i++) {
        const struct run *run = &rig->runs[i];
        if (i > 0 && run[-1].queue == run->queue && run[-1].lane == run->lane) {
            assert_true(run[-1].last < run->first);
        }
        size_t start = rig->item_count;
        assert_ok(load_more(rig, *run));
        assert_int_equal(rig->item_count - start, run->count);
        uint64_t body_bytes = 0;
        for (size_t at = start; at < rig->item_count; at++) {
            body_bytes += rig->items[at].body_size;
            assert_true(run->earliest_ms <= rig->items[at].metadata.deadline_ms);
        }
        assert_int_equal(body_bytes, run->body_bytes);
        assert_true(run->count == 1 || !rig->run_bytes || body_bytes <= rig->run_bytes);
    }
}

void keep_waiting(unsigned *rounds)
{
    assert_true(++*rounds < 60000);
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

void rig_await_health(const struct rig *rig)
{
    for (unsigned rounds = 0; warren__journal_health(rig->journal) != WARREN_OK;) {
        keep_waiting(&rounds);
    }
}

int rig_set_up(void **state)
{
    static struct rig_state fresh;
    fresh = (struct rig_state){.rig = rig_create(), .disk = disk_create(RIG_OBJECT_BYTES)};
    rig_open(fresh.rig, fresh.disk);
    *state = &fresh;
    return 0;
}

int rig_tear_down(void **state)
{
    struct rig_state *given = *state;
    disk_stall(given->disk, 0);
    rig_destroy(given->rig);
    disk_destroy(given->disk);
    return 0;
}

void rig_lose_power(struct rig_state *state, uint64_t seed)
{
    struct generator generator = generator_seeded(seed);
    struct disk *image = disk_after_power_loss(state->disk, &generator);
    rig_close(state->rig, true);
    disk_destroy(state->disk);
    state->disk = image;
    rig_open(state->rig, image);
}
