/* The backends that warren ships: the contract, and what files promise beyond it. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <warren/admin.h>

#include "contract.h"
#include "journal_rig.h"

enum {
    DESCRIPTORS_SEEN = 256
};

struct path {
    char text[400];
};

static int make_directory(void **state)
{
    static struct temporary_directory directory;
    directory = temporary_directory_create();
    *state = directory.path;
    return 0;
}

static int remove_directory(void **state)
{
    temporary_directory_remove(CONTAINER_OF(*state, struct temporary_directory, path));
    return 0;
}

static struct path path_in(const char *directory, const char *name)
{
    struct path path;
    assert_true(snprintf(path.text, sizeof path.text, "%s/%s", directory, name) <
                (int)sizeof path.text);
    return path;
}

static warren_status open_files(void *context, warren_storage *out_storage)
{
    return warren_file_storage_open(&(warren_file_storage_options){.directory = context},
                                    out_storage);
}

static warren_status open_memory(void *context, warren_storage *out_storage)
{
    return warren_memory_storage_open(context, out_storage);
}

static warren_status open_simulated(void *context, warren_storage *out_storage)
{
    *out_storage = disk_storage(context);
    return WARREN_OK;
}

static warren_status remove_nothing(void *context, const char *name)
{
    (void)context;
    (void)name;
    return WARREN_OK;
}

static warren_status open_faulty(void *context, warren_storage *out_storage)
{
    warren_status status = open_memory(context, out_storage);
    out_storage->remove = remove_nothing;
    return status;
}

static void check_contract(storage_opener *open, void *context)
{
    const char *broken = storage_contract_check(open, context);
    if (broken) {
        fail_msg("broken: %s", broken);
    }
}

static void write_object(const warren_storage *storage, const char *name, uint64_t hint,
                         const char *text)
{
    warren_bytes part = warren_text(text);
    assert_ok(storage->create(storage->context, name, hint));
    assert_ok(storage->append(storage->context, name, &part, 1));
    assert_ok(storage->sync(storage->context, name));
}

static uint64_t bytes_in(const char *directory)
{
    uint64_t total = 0;
    DIR *listing = opendir(directory);
    assert_non_null(listing);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat facts;
        if (fstatat(dirfd(listing), entry->d_name, &facts, 0) == 0 && S_ISREG(facts.st_mode)) {
            total += (uint64_t)facts.st_size;
        }
    }
    closedir(listing);
    return total;
}

static void files_keep_the_contract(void **state)
{
    check_contract(open_files, *state);
}

static void memory_and_the_simulated_disk_keep_the_contract(void **state)
{
    (void)state;
    warren_memory_store *store;
    assert_ok(warren_memory_store_create(NULL, &store));
    check_contract(open_memory, store);
    assert_non_null(storage_contract_check(open_faulty, store));
    warren_memory_store_destroy(store);

    struct disk *disk = disk_create(0);
    check_contract(open_simulated, disk);
    disk_destroy(disk);
}

static void a_memory_store_has_one_user_and_a_capacity(void **state)
{
    (void)state;
    warren_memory_store *store;
    warren_storage storage;
    warren_storage second;
    assert_ok(
        warren_memory_store_create(&(warren_memory_store_options){.capacity_bytes = 8}, &store));
    assert_ok(warren_memory_storage_open(store, &storage));
    assert_status(warren_memory_storage_open(store, &second), WARREN_ERR_LOCKED);
    write_object(&storage, "a", 0, "12345");
    assert_status(storage.append(store, "a", &(warren_bytes)WARREN_TEXT_INIT("6789"), 1),
                  WARREN_ERR_FULL);
    assert_ok(storage.remove(store, "a"));
    write_object(&storage, "b", 0, "12345678");
    storage.close(store);
    warren_memory_store_destroy(store);
}

static void directories_are_made_and_everything_is_private(void **state)
{
    struct path nested = path_in(*state, "var/my data/");
    mode_t mask = umask(0);
    warren_storage storage;
    assert_ok(open_files(nested.text, &storage));
    write_object(&storage, "a", 0, "x");
    storage.close(storage.context);
    umask(mask);

    struct stat facts;
    assert_int_equal(stat(nested.text, &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0700);
    struct path file = path_in(nested.text, "a");
    assert_int_equal(stat(file.text, &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0600);

    warren_error error;
    assert_status(
        warren_file_storage_open(
            &(warren_file_storage_options){.directory = file.text, .error = &error}, &storage),
        WARREN_ERR_STORAGE);
    assert_contains(error.text, file.text);
    assert_contains(error.text, "Not a directory");
    assert_status(open_files("", &storage), WARREN_ERR_INVALID);
}

static void a_directory_has_one_user_whatever_children_do(void **state)
{
    warren_storage storage;
    warren_storage second;
    warren_error error;
    assert_ok(open_files(*state, &storage));
    write_object(&storage, "a.log", 4096, "kept");

    pid_t child = fork();
    if (child == 0) {
        bool locked = open_files(*state, &second) == WARREN_ERR_LOCKED;
        storage.close(storage.context);
        _exit(locked ? 0 : 1);
    }
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    assert_status(
        warren_file_storage_open(
            &(warren_file_storage_options){.directory = *state, .error = &error}, &second),
        WARREN_ERR_LOCKED);
    assert_contains(error.text, "in use by another broker");

    child = fork();
    if (child == 0) {
        pause();
        _exit(0);
    }
    storage.close(storage.context);
    warren_status reopened = open_files(*state, &storage);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_ok(reopened);
    storage.close(storage.context);
    assert_int_equal(bytes_in(*state), strlen("kept"));
}

/* On NFS, the lock on this file is all that a broker on another machine shows. */
static void a_broker_on_another_machine_keeps_this_one_out(void **state)
{
    warren_storage storage;
    int elsewhere = open(path_in(*state, "_lock").text, O_RDWR | O_CREAT, 0600);
    assert_int_equal(flock(elsewhere, LOCK_EX | LOCK_NB), 0);
    assert_status(open_files(*state, &storage), WARREN_ERR_LOCKED);
    assert_int_equal(flock(elsewhere, LOCK_UN), 0);
    assert_ok(open_files(*state, &storage));
    assert_int_equal(flock(elsewhere, LOCK_EX | LOCK_NB), -1);
    storage.close(storage.context);
    close(elsewhere);
}

static void a_broker_that_locks_only_the_directory_is_heeded_and_kept_out(void **state)
{
    warren_storage storage;
    int older = open(*state, O_RDONLY | O_DIRECTORY);
    assert_int_equal(flock(older, LOCK_EX | LOCK_NB), 0);
    assert_status(open_files(*state, &storage), WARREN_ERR_LOCKED);
    assert_int_equal(flock(older, LOCK_UN), 0);
    assert_ok(open_files(*state, &storage));
    assert_int_equal(flock(older, LOCK_EX | LOCK_NB), -1);
    storage.close(storage.context);
    close(older);
}

static void descriptors_are_few_and_close_on_exec(void **state)
{
    bool was_open[DESCRIPTORS_SEEN];
    for (int descriptor = 0; descriptor < DESCRIPTORS_SEEN; descriptor++) {
        was_open[descriptor] = fcntl(descriptor, F_GETFD) >= 0;
    }
    warren_storage storage;
    assert_ok(open_files(*state, &storage));
    for (int i = 0; i < 60; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        write_object(&storage, name, i % 2 ? 4096 : 0, "x");
    }
    int opened = 0;
    for (int descriptor = 0; descriptor < DESCRIPTORS_SEEN; descriptor++) {
        int flags = fcntl(descriptor, F_GETFD);
        opened += flags >= 0 && !was_open[descriptor];
        assert_true(flags < 0 || was_open[descriptor] || (flags & FD_CLOEXEC));
    }
    assert_in_range(opened, 1, 18);
    storage.close(storage.context);
    for (int descriptor = 0; descriptor < DESCRIPTORS_SEEN; descriptor++) {
        assert_int_equal(fcntl(descriptor, F_GETFD) >= 0, was_open[descriptor]);
    }
}

static void a_file_that_is_linked_elsewhere_is_not_reused(void **state)
{
    warren_storage storage;
    assert_ok(open_files(*state, &storage));
    write_object(&storage, "a.log", 1 << 20, "old");
    struct path copy = path_in(*state, "COPY");
    assert_int_equal(link(path_in(*state, "a.log").text, copy.text), 0);
    assert_ok(storage.remove(storage.context, "a.log"));
    write_object(&storage, "b.log", 1 << 20, "new");
    storage.close(storage.context);

    char text[4] = "";
    int descriptor = open(copy.text, O_RDONLY | O_CLOEXEC);
    assert_int_equal(read(descriptor, text, 3), 3);
    close(descriptor);
    assert_string_equal(text, "old");
}

static void space_is_really_released(void **state)
{
    warren_storage storage;
    assert_ok(open_files(*state, &storage));
    storage.object_size_hint = 256 << 10;
    struct rig *rig = rig_create();
    assert_ok(rig_try_open(rig, storage));
    for (uint64_t sequence = 1; sequence <= 2000; sequence++) {
        uint64_t ticket = rig_publish(rig, 1, sequence, 4000);
        assert_ok(sequence % 50 ? WARREN_OK : warren__journal_wait(rig->journal, ticket));
    }
    assert_int_equal(rig_count(rig, 1), 2000);
    assert_true(bytes_in(*state) > 8000000);
    warren__journal_begin(rig->journal);
    assert_true(warren__journal_drop_queue(rig->journal, 1));
    warren__journal_commit(rig->journal, false);
    for (unsigned rounds = 0; bytes_in(*state) > 100000;) {
        keep_waiting(&rounds);
    }
    for (int descriptor = 3; descriptor < DESCRIPTORS_SEEN; descriptor++) {
        struct stat facts;
        assert_false(fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode) &&
                     facts.st_nlink == 0 && facts.st_size > 100000);
    }
    rig_destroy(rig);
}

/* The signal that comes with such a failure would end the process, were it not blocked. */
static void a_limit_on_file_size_is_survived(void **state)
{
    warren_storage storage;
    assert_ok(open_files(*state, &storage));
    struct rig *rig = rig_create();
    assert_ok(rig_try_open(rig, storage));
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, usual.rlim_max}), 0);
    warren_status outcome = warren__journal_wait(rig->journal, rig_publish(rig, 1, 1, 200000));
    warren_status health = warren__journal_health(rig->journal);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_status(outcome, WARREN_ERR_UNKNOWN);
    assert_status(health, WARREN_ERR_FULL);

    rig_await_health(rig);
    rig_close(rig, true);
    assert_ok(open_files(*state, &storage));
    assert_ok(rig_try_open(rig, storage));
    assert_int_equal(rig_count(rig, 1), 1);
    rig_destroy(rig);
}

#define in_a_directory(test) cmocka_unit_test_setup_teardown(test, make_directory, remove_directory)

static void storage_without_an_engine_or_a_hook_is_refused_and_closed(void **state)
{
    (void)state;
    warren_memory_store *store;
    warren_storage storage;
    warren_broker *broker;
    warren_error error;
    assert_ok(warren_memory_store_create(NULL, &store));
    assert_ok(warren_memory_storage_open(store, &storage));
    storage.engine = NULL;
    warren_broker_options options = {.storage = &storage, .error = &error};
    assert_status(warren_broker_open(&options, &broker), WARREN_ERR_INVALID);
    assert_contains(error.text, ".engine = warren_journal_engine()");

    assert_ok(warren_memory_storage_open(store, &storage));
    storage.sync = NULL;
    assert_status(warren_broker_open(&options, &broker), WARREN_ERR_INVALID);
    assert_contains(error.text, "'sync'");

    assert_ok(warren_memory_storage_open(store, &storage));
    assert_ok(warren_broker_open(&options, &broker));
    warren_channel *channel;
    assert_ok(warren_channel_open(broker, NULL, &channel));
    assert_status(warren_broker_backup(channel, &(warren_storage){0}), WARREN_ERR_INVALID);
    assert_contains(warren_channel_error(channel), "'list'");
    warren_broker_close(broker);
    warren_memory_store_destroy(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_a_directory(files_keep_the_contract),
        cmocka_unit_test(memory_and_the_simulated_disk_keep_the_contract),
        cmocka_unit_test(a_memory_store_has_one_user_and_a_capacity),
        in_a_directory(directories_are_made_and_everything_is_private),
        in_a_directory(a_directory_has_one_user_whatever_children_do),
        in_a_directory(a_broker_on_another_machine_keeps_this_one_out),
        in_a_directory(a_broker_that_locks_only_the_directory_is_heeded_and_kept_out),
        in_a_directory(descriptors_are_few_and_close_on_exec),
        in_a_directory(a_file_that_is_linked_elsewhere_is_not_reused),
        in_a_directory(space_is_really_released),
        in_a_directory(a_limit_on_file_size_is_survived),
        cmocka_unit_test(storage_without_an_engine_or_a_hook_is_refused_and_closed),
    };
    return cmocka_run_group_tests_name("storage backends", tests, NULL, NULL);
}
