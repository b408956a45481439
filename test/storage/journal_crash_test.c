/*
 * Seeded workloads against a model, with a crash before every call to storage. What recovery finds
 * must be the model's state after some commit from the last confirmed to the last issued.
 */
#include <stdio.h>
#include <string.h>

#include "journal_rig.h"

enum {
    QUEUES = 3,
    LANES = 2,
    KEYS = 6,
    MAX_COMMITS = 3000,
    MAX_MESSAGES = 6000,
    MAX_AMENDS = 3,
    MAX_IMAGES = 4096,
    ALIVE = MAX_COMMITS + 1,
    RUN_BYTES = 2048
};

/* Its sequence is its position plus one. Times are numbers of commits. */
struct model_message {
    struct place place;
    struct metadata metadata;
    uint32_t label;
    size_t body_size;
    size_t born;
    size_t died;
    bool died_alone;
    size_t amended[MAX_AMENDS];
};

struct image {
    struct disk *disk;
    size_t confirmed;
    size_t issued;
};

struct camera {
    struct disk *disk;
    struct generator generator;
    atomic_size_t confirmed;
    atomic_size_t issued;
    size_t one_in;
    struct image images[MAX_IMAGES];
    size_t count;
};

struct workload {
    struct rig *rig;
    struct generator generator;
    struct camera camera;
    bool faulty; /* A removal may then overtake the commits before it. */

    uint64_t queues[QUEUES];
    uint64_t next_queue;
    struct model_message messages[MAX_MESSAGES];
    size_t message_count;
    size_t values[MAX_COMMITS + 1][KEYS]; /* The commit that defined each key, or 0. */
    size_t now;
};

static void take_image(void *context)
{
    struct camera *camera = context;
    if (camera->count < MAX_IMAGES && generator_below(&camera->generator, camera->one_in) == 0) {
        struct disk *disk = generator_below(&camera->generator, 4) == 0
                                ? disk_after_kill(camera->disk)
                                : disk_after_power_loss(camera->disk, &camera->generator);
        camera->images[camera->count++] = (struct image){disk, camera->confirmed, camera->issued};
    }
}

static size_t pick(struct workload *work, size_t bound)
{
    return generator_below(&work->generator, bound);
}

static bool is_alive(const struct model_message *message, size_t when)
{
    return message->born <= when && when < message->died;
}

static struct metadata standing_at(const struct model_message *message, size_t when)
{
    struct metadata metadata = message->metadata;
    for (uint32_t i = 0; i < MAX_AMENDS && message->amended[i] && message->amended[i] <= when;
         i++) {
        metadata.deliveries = 10 + i;
        metadata.redelivered = true;
    }
    return metadata;
}

/* ---- The workload -------------------------------------------------------------------------- */

/* Some places are put late, and so out of order. */
static struct model_message *choose_place(struct workload *work)
{
    for (size_t back = 1 + pick(work, 400); back <= work->message_count && pick(work, 4); back++) {
        if (work->messages[work->message_count - back].born == ALIVE) {
            return &work->messages[work->message_count - back];
        }
    }
    if (pick(work, 8) == 0) {
        work->messages[work->message_count++].born = ALIVE;
    }
    return &work->messages[work->message_count++];
}

static void put_message(struct workload *work)
{
    size_t body_size = pick(work, 40) == 0 ? pick(work, 3000) : pick(work, 120);
    uint32_t label = (uint32_t)generator_next(&work->generator);
    struct rig_message *bytes = rig_message(work->rig, label, body_size);
    for (size_t copies = pick(work, 6) == 0 ? 3 : 1; copies > 0; copies--) {
        struct model_message *message = choose_place(work);
        *message = (struct model_message){
            .place = {work->queues[pick(work, 2) ? 0 : pick(work, QUEUES)],
                      (uint64_t)(message - work->messages) + 1, pick(work, 5) == 0 ? 300 : 0},
            .metadata = {pick(work, 3) ? NEVER : pick(work, 100000), (uint32_t)pick(work, 3),
                         pick(work, 9) == 0, pick(work, 7) == 0},
            .label = label,
            .body_size = body_size,
            .born = work->now,
            .died = ALIVE};
        assert_true(rig_put(work->rig, message->place, message->metadata, bytes));
    }
}

/* Mostly an old one, as consumers take them. */
static struct model_message *choose_live(struct workload *work)
{
    size_t skip = pick(work, 3) ? pick(work, 4) : pick(work, 300);
    struct model_message *chosen = NULL;
    for (size_t i = 0; i < work->message_count; i++) {
        if (is_alive(&work->messages[i], work->now)) {
            chosen = &work->messages[i];
            if (skip-- == 0) {
                break;
            }
        }
    }
    return chosen;
}

static void kill_between(struct workload *work, struct run run, bool any_lane, bool alone)
{
    for (size_t i = 0; i < work->message_count; i++) {
        struct model_message *message = &work->messages[i];
        if (is_alive(message, work->now) && message->place.queue == run.queue &&
            (any_lane || message->place.lane == run.lane) && i + 1 >= run.first &&
            i + 1 <= run.last) {
            message->died = work->now;
            message->died_alone = alone;
        }
    }
}

static void remove_message(struct workload *work, bool alone)
{
    struct model_message *message = choose_live(work);
    if (message) {
        message->died = work->now;
        message->died_alone = alone;
        assert_true(warren__journal_remove(work->rig->journal, message->place));
    }
}

static void amend_message(struct workload *work)
{
    struct model_message *message = choose_live(work);
    for (uint32_t i = 0; message && i < MAX_AMENDS; i++) {
        if (!message->amended[i]) {
            message->amended[i] = work->now;
            assert_true(warren__journal_amend(work->rig->journal, message->place, 10 + i));
            return;
        }
    }
}

static struct run choose_run(struct workload *work, size_t most)
{
    uint64_t first = pick(work, work->message_count + 1);
    return (struct run){.queue = work->queues[pick(work, QUEUES)],
                        .lane = pick(work, 5) == 0 ? 300 : 0,
                        .first = first,
                        .last = first + pick(work, most)};
}

static void change_definition(struct workload *work)
{
    size_t key = pick(work, KEYS);
    char name[] = {(char)('a' + key), '\0'};
    char value[16];
    (void)snprintf(value, sizeof value, "%zu", work->now);
    work->values[work->now][key] = pick(work, 4) ? work->now : 0;
    assert_true(
        work->values[work->now][key]
            ? warren__journal_define(work->rig->journal, warren_text(name), warren_text(value))
            : warren__journal_undefine(work->rig->journal, warren_text(name)));
}

static void make_changes(struct workload *work, bool draining)
{
    struct journal *journal = work->rig->journal;
    size_t choice = pick(work, 1000);
    if (choice < (draining ? 150 : 650)) {
        put_message(work);
    } else if (choice < 860) {
        remove_message(work, true);
    } else if (choice < 910) {
        for (size_t moves = 1 + pick(work, 4); moves > 0; moves--) {
            remove_message(work, false);
            put_message(work);
        }
    } else if (choice < 970) {
        amend_message(work);
    } else if (choice < 985) {
        change_definition(work);
    } else if (choice < 999) {
        struct run run = choose_run(work, draining ? 300 : 30);
        kill_between(work, run, false, true);
        assert_true(warren__journal_remove_run(journal, &run));
    } else {
        uint64_t *queue = &work->queues[pick(work, QUEUES)];
        kill_between(work, (struct run){.queue = *queue, .last = UINT64_MAX}, true, true);
        assert_true(warren__journal_drop_queue(journal, *queue));
        *queue = work->next_queue++;
    }
}

static bool item_matches(const struct rig_item *item, const struct model_message *message,
                         size_t when, bool doubted)
{
    struct metadata metadata = standing_at(message, when);
    return item->place.queue == message->place.queue && item->place.lane == message->place.lane &&
           item->label == message->label && item->body_size == message->body_size &&
           item->metadata.deadline_ms == metadata.deadline_ms &&
           item->metadata.deliveries == metadata.deliveries &&
           item->metadata.transient == metadata.transient &&
           (item->metadata.redelivered == metadata.redelivered ||
            (doubted && item->metadata.redelivered));
}

static void check_load(struct workload *work)
{
    struct run run = choose_run(work, 1000);
    if (rig_load(work->rig, run) != WARREN_OK) {
        assert_true(work->faulty);
        return;
    }
    size_t at = 0;
    for (size_t i = 0; i < work->message_count; i++) {
        const struct model_message *message = &work->messages[i];
        if (is_alive(message, work->now) && message->place.queue == run.queue &&
            message->place.lane == run.lane && i + 1 >= run.first && i + 1 <= run.last) {
            assert_true(at < work->rig->item_count);
            assert_int_equal(work->rig->items[at].place.sequence, i + 1);
            assert_true(item_matches(&work->rig->items[at++], message, work->now, false));
        }
    }
    assert_int_equal(at, work->rig->item_count);
}

static void commit_and_maybe_wait(struct workload *work, bool draining, bool waits)
{
    work->camera.issued = ++work->now;
    memcpy(work->values[work->now], work->values[work->now - 1], sizeof work->values[0]);
    warren__journal_begin(work->rig->journal);
    make_changes(work, draining);
    uint64_t ticket = warren__journal_commit(work->rig->journal, pick(work, 10) == 0);
    if (waits && warren__journal_health(work->rig->journal) == WARREN_OK &&
        warren__journal_wait(work->rig->journal, ticket) == WARREN_OK) {
        work->camera.confirmed = work->now;
    }
}

static void run_commits(struct workload *work, size_t count, bool draining)
{
    for (size_t i = 0; i < count; i++) {
        commit_and_maybe_wait(work, draining, pick(work, 25) == 0);
        if (pick(work, 40) == 0) {
            check_load(work);
        }
    }
}

static void await_outcome(const struct workload *work)
{
    struct journal *journal = work->rig->journal;
    warren__journal_begin(journal);
    (void)warren__journal_wait(journal, warren__journal_commit(journal, true));
}

static struct workload *workload_start(uint64_t seed, size_t image_one_in)
{
    struct workload *work = calloc(1, sizeof *work);
    assert_non_null(work);
    work->generator = generator_seeded(seed);
    work->camera.generator = generator_seeded(seed + 1000);
    work->camera.disk = disk_create(4096U << seed % 3);
    work->camera.one_in = image_one_in;
    for (work->next_queue = 1; work->next_queue <= QUEUES; work->next_queue++) {
        work->queues[work->next_queue - 1] = work->next_queue;
    }
    work->rig = rig_create();
    work->rig->run_bytes = RUN_BYTES;
    work->rig->budget_bytes = seed % 2; /* The default, or the least. */
    disk_observe(work->camera.disk, take_image, &work->camera);
    rig_open(work->rig, work->camera.disk);
    return work;
}

/* ---- Checking what is recovered ------------------------------------------------------------ */

static bool definitions_match(const struct workload *work, const struct rig *rig, size_t when)
{
    size_t at = 0;
    for (size_t key = 0; key < KEYS; key++) {
        size_t value = work->values[when][key];
        if (value &&
            (at == rig->definition_count || rig->definitions[at].key[0] != (char)('a' + key) ||
             strtoul(rig->definitions[at++].value, NULL, 10) != value)) {
            return false;
        }
    }
    return at == rig->definition_count;
}

static bool messages_match(const struct workload *work, const struct rig *rig, size_t when,
                           size_t issued)
{
    for (size_t i = 0; i < rig->item_count; i++) {
        const struct rig_item *item = &rig->items[i];
        const struct model_message *message = &work->messages[item->place.sequence - 1];
        if (!is_alive(message, when) || item->metadata.transient ||
            !item_matches(item, message, when, true)) {
            return false;
        }
    }
    bool found[MAX_MESSAGES] = {false};
    for (size_t i = 0; i < rig->item_count; i++) {
        found[rig->items[i].place.sequence - 1] = true;
    }
    for (size_t i = 0; i < work->message_count; i++) {
        const struct model_message *message = &work->messages[i];
        bool excused = work->faulty && message->died_alone && message->died <= issued;
        if (is_alive(message, when) && !message->metadata.transient && !found[i] && !excused) {
            return false;
        }
    }
    return true;
}

/* Leaves the journal open, and narrows the image to the commits that fit what was found. */
static void recover(const struct workload *work, struct rig *rig, struct image *image)
{
    rig_open(rig, image->disk);
    rig_read_runs(rig);
    assert_false(log_catcher_saw(&rig->log, "corrupt"));
    assert_true(work->faulty || !log_catcher_saw(&rig->log, "missing"));
    for (size_t i = 0; i < rig->item_count; i++) {
        assert_in_range(rig->items[i].place.sequence, 1, work->message_count);
        assert_true(rig->items[i].place.sequence < warren__journal_next_sequence(rig->journal));
        assert_true(rig->items[i].place.queue < warren__journal_next_queue(rig->journal));
    }
    size_t when = image->confirmed;
    while (!definitions_match(work, rig, when) || !messages_match(work, rig, when, image->issued)) {
        if (++when > image->issued) {
            fail_msg("no commit from %zu to %zu fits", image->confirmed, image->issued);
        }
    }
    image->confirmed = when;
}

static void recover_and_destroy(const struct workload *work, struct image image)
{
    struct rig *rig = rig_create();
    rig->run_bytes = RUN_BYTES;
    recover(work, rig, &image);
    rig_destroy(rig);
    disk_destroy(image.disk);
}

/* Crashes again during recovery, and once more after it, when nothing more may be lost. */
static void check_image(struct workload *work, struct image image)
{
    struct camera *camera = malloc(sizeof *camera);
    assert_non_null(camera);
    camera->disk = image.disk;
    camera->generator = generator_seeded(image.issued);
    camera->confirmed = image.confirmed;
    camera->issued = image.issued;
    camera->one_in = 12;
    camera->count = 0;
    disk_observe(image.disk, take_image, camera);
    struct rig *rig = rig_create();
    rig->run_bytes = RUN_BYTES;
    recover(work, rig, &image);
    struct image after = image;
    after.disk = disk_after_power_loss(image.disk, &work->generator);
    rig_destroy(rig);
    disk_destroy(image.disk);
    recover_and_destroy(work, after);
    for (size_t i = 0; i < camera->count; i++) {
        recover_and_destroy(work, camera->images[i]);
    }
    free(camera);
}

/* With storage that works by now, closing must leave exactly the model's last state. */
static void workload_finish(struct workload *work)
{
    rig_destroy(work->rig);
    disk_observe(work->camera.disk, NULL, NULL);
    recover_and_destroy(work, (struct image){work->camera.disk, work->now, work->now});
    for (size_t i = 0; i < work->camera.count; i++) {
        check_image(work, work->camera.images[i]);
    }
    free(work);
}

/* ---- Tests --------------------------------------------------------------------------------- */

static void a_crash_at_any_point_loses_and_invents_nothing(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 2; seed++) {
        struct workload *work = workload_start(seed, 1);
        run_commits(work, 800, false);
        disk_await_rest(work->camera.disk);
        assert_true(disk_find(work->camera.disk, ".pack", 0).size > 0);
        run_commits(work, 500, true);
        disk_await_rest(work->camera.disk);
        assert_true(disk_count(work->camera.disk, DISK_REMOVE) > 0);
        assert_in_range(work->camera.count, 100, MAX_IMAGES - 1);
        workload_finish(work);
    }
}

static void long_workloads_match_the_model(void **state)
{
    (void)state;
    for (uint64_t seed = 10; seed < 13; seed++) {
        struct workload *work = workload_start(seed, 100);
        for (int round = 0; round < 2; round++) {
            run_commits(work, 900, false);
            run_commits(work, 500, true);
        }
        workload_finish(work);
    }
}

static void any_call_may_fail(void **state)
{
    (void)state;
    bool failed = true;
    for (size_t nth = 1; failed; nth += 1 + nth / 12) {
        struct workload *work = workload_start(100 + nth % 3, 100);
        work->faulty = true;
        disk_fail(work->camera.disk, DISK_ANY, nth, nth % 4 == 0);
        run_commits(work, 450, false);
        run_commits(work, 150, true);
        disk_fail(work->camera.disk, 0, 0, false);
        failed = disk_failures(work->camera.disk) > 0;
        /* Otherwise it is closing that has to mend things. */
        if (nth % 3 == 0) {
            await_outcome(work);
        }
        workload_finish(work);
    }
}

static void storage_that_keeps_filling_and_failing_loses_nothing(void **state)
{
    (void)state;
    struct workload *work = workload_start(200, 6);
    struct disk *disk = work->camera.disk;
    work->faulty = true;
    run_commits(work, 500, false);
    for (int round = 0; round < 4; round++) {
        if (round % 2) {
            disk_fail(disk, DISK_SYNC, 1 + pick(work, 3), true);
        } else {
            disk_set_capacity(disk, disk_used(disk) * (size_t)(5 - round) / 5);
        }
        run_commits(work, 100, false);
        run_commits(work, 100, true);
        await_outcome(work);
        disk_fail(disk, 0, 0, false);
        disk_set_capacity(disk, UINT64_MAX);
        rig_await_health(work->rig);
        disk_await_rest(disk);
        run_commits(work, 100, false);
    }
    assert_true(log_catcher_saw(&work->rig->log, "is full"));
    workload_finish(work);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crash_at_any_point_loses_and_invents_nothing),
        cmocka_unit_test(long_workloads_match_the_model),
        cmocka_unit_test(any_call_may_fail),
        cmocka_unit_test(storage_that_keeps_filling_and_failing_loses_nothing),
    };
    return cmocka_run_group_tests_name("journal crashes", tests, NULL, NULL);
}
