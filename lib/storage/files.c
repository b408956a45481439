/*
 * Storage as files in one directory.
 *
 * Syncing an overwrite is several times cheaper than syncing an append, which also has to record
 * the file's new blocks and size. So a file with a size hint reuses one that was removed if there
 * is such a spare, and otherwise has zeros written ahead of small appends.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <warren/storage.h>

#include "base/bytes.h"
#include "base/host.h"
#include "base/os.h"

#define FILES_SPARE_PREFIX "_spare-"
#define FILES_LOCK_NAME "_lock"

enum {
    FILES_NAME_SIZE = 64,
    FILES_OPEN_MAX = 16,
    FILES_SPARES_MAX = 6,
    FILES_VECTORS = 1024,
    FILES_SECTOR_SIZE = 4096,
    FILES_SECTOR_ATTEMPTS = 3,
    FILES_ZEROS_SIZE = 4096,
    FILES_AHEAD_BYTES = 64 * FILES_ZEROS_SIZE,
    FILES_SMALL_APPEND_BYTES = 16 * 1024
};

struct open_file {
    /* Guarded by the directory's lock. */
    char name[FILES_NAME_SIZE]; /* Empty once it is removed. */
    int descriptor;             /* -1 in a free slot. */
    unsigned users;
    uint64_t last_use;
    bool held; /* Closing it could hide a failed write from the next sync, or lose `size`. */

    /* For the thread that writes, while it is held. */
    bool hinted;
    bool unsynced;
    uint64_t size;
    uint64_t allocated;
};

struct file_directory {
    /* Constant. */
    warren_host host;
    char *path;
    int descriptor; /* These two hold the locks against other brokers. */
    int lock_file;
    pid_t owner;

    /* Guarded by lock. */
    struct mutex lock;
    struct open_file files[FILES_OPEN_MAX];
    uint64_t uses;
    int last_error;

    /* For the thread that writes. */
    bool names_changed;
    unsigned spares;
    uint64_t hint;
    char suffix[FILES_NAME_SIZE]; /* Of the last hinted name. Only files like it are reused. */
    struct iovec vectors[FILES_VECTORS];
};

struct spare_name {
    char text[sizeof FILES_SPARE_PREFIX + 10];
};

/* Turns errno into a status. A failure that repeats is logged once. */
static warren_status files_fail(struct file_directory *directory, const char *action,
                                const char *name)
{
    int number = errno;
    warren__mutex_lock(&directory->lock);
    bool repeats = directory->last_error == number;
    directory->last_error = number;
    warren__mutex_unlock(&directory->lock);
    if (!repeats) {
        warren__log(&directory->host, WARREN_LOG_ERROR, "cannot %s %s/%s: %s", action,
                    directory->path, name, warren__errno_text(number).text);
    }
    return number == ENOSPC || number == EDQUOT || number == EFBIG ? WARREN_ERR_FULL
                                                                   : WARREN_ERR_STORAGE;
}

/* ---- Descriptors --------------------------------------------------------------------------- */

static struct open_file *files_find_locked(struct file_directory *directory, const char *name)
{
    for (size_t i = 0; i < FILES_OPEN_MAX; i++) {
        struct open_file *file = &directory->files[i];
        if (file->descriptor >= 0 && strcmp(file->name, name) == 0) {
            return file;
        }
    }
    return NULL;
}

static struct open_file *files_least_used_locked(struct file_directory *directory)
{
    struct open_file *least = NULL;
    for (size_t i = 0; i < FILES_OPEN_MAX; i++) {
        struct open_file *file = &directory->files[i];
        if (file->users == 0 && !file->held && (!least || file->last_use < least->last_use)) {
            least = file;
        }
    }
    return least;
}

static void files_close_slot(struct open_file *file)
{
    if (file->descriptor >= 0) {
        close(file->descriptor);
    }
    *file = (struct open_file){.descriptor = -1};
}

/* In a host that has closed its standard streams, what it prints must not land in our files. */
static int files_open(const struct file_directory *directory, const char *name, int flags)
{
    int descriptor = openat(directory->descriptor, name, O_RDWR | O_CLOEXEC | flags, 0600);
    if (descriptor < 0 || descriptor > STDERR_FILENO) {
        return descriptor;
    }
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    if (moved < 0) {
        errno = EMFILE;
    }
    return moved;
}

/* NULL, with errno set, on failure. */
static struct open_file *files_acquire(struct file_directory *directory, const char *name,
                                       int flags)
{
    if (strlen(name) >= FILES_NAME_SIZE) {
        errno = ENAMETOOLONG;
        return NULL;
    }
    int number = EMFILE;
    warren__mutex_lock(&directory->lock);
    struct open_file *file = files_find_locked(directory, name);
    if (!file && (file = files_least_used_locked(directory))) {
        files_close_slot(file);
        file->descriptor = files_open(directory, name, flags);
        number = errno;
        memcpy(file->name, name, strlen(name) + 1);
        file = file->descriptor >= 0 ? file : NULL;
    }
    if (file) {
        file->users++;
        file->last_use = ++directory->uses;
    }
    warren__mutex_unlock(&directory->lock);
    errno = number;
    return file;
}

static void files_release(struct file_directory *directory, struct open_file *file)
{
    warren__mutex_lock(&directory->lock);
    if (--file->users == 0 && file->name[0] == '\0') {
        files_close_slot(file);
    }
    warren__mutex_unlock(&directory->lock);
}

static void files_hold(struct file_directory *directory, struct open_file *file, bool held)
{
    warren__mutex_lock(&directory->lock);
    file->held = held;
    warren__mutex_unlock(&directory->lock);
}

/* ---- Space that is kept for speed ---------------------------------------------------------- */

static struct spare_name files_spare_name(unsigned number)
{
    struct spare_name name;
    (void)snprintf(name.text, sizeof name.text, FILES_SPARE_PREFIX "%u", number);
    return name;
}

static void files_cut(struct open_file *file, uint64_t size)
{
    if (file->allocated > size && ftruncate(file->descriptor, (off_t)size) == 0) {
        file->allocated = size;
    }
}

/* Cuts hinted files down to `slack` past their ends. With none, they are ordinary from then on. */
static void files_cut_hinted(struct file_directory *directory, uint64_t slack)
{
    for (size_t i = 0; i < FILES_OPEN_MAX; i++) {
        struct open_file *file = &directory->files[i];
        warren__mutex_lock(&directory->lock);
        bool hinted = file->held && file->hinted;
        warren__mutex_unlock(&directory->lock);
        if (hinted) {
            files_cut(file, file->size + slack);
            file->hinted = slack > 0 || file->allocated > file->size;
            files_hold(directory, file, file->hinted || file->unsynced);
        }
    }
}

static void files_drop_spares(struct file_directory *directory)
{
    while (directory->spares > 0) {
        unlinkat(directory->descriptor, files_spare_name(--directory->spares).text, 0);
    }
}

/* Whether `errno` says that space ran out, and some has now been given back. */
static bool files_made_room(struct file_directory *directory)
{
    if ((errno != ENOSPC && errno != EDQUOT) || directory->spares == 0) {
        return false;
    }
    files_drop_spares(directory);
    return true;
}

static void files_rest(void *context)
{
    files_drop_spares(context);
    files_cut_hinted(context, FILES_AHEAD_BYTES);
}

static bool files_keep_as_spare(struct file_directory *directory, const char *name)
{
    const char *suffix = strrchr(name, '.');
    struct stat facts;
    /* A file with another link belongs to someone's copy too, and must not be overwritten. */
    bool kept = directory->spares < FILES_SPARES_MAX && suffix &&
                strcmp(suffix, directory->suffix) == 0 &&
                fstatat(directory->descriptor, name, &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
                S_ISREG(facts.st_mode) && facts.st_nlink == 1 &&
                (uint64_t)facts.st_size <= 2 * directory->hint &&
                renameat(directory->descriptor, name, directory->descriptor,
                         files_spare_name(directory->spares).text) == 0;
    directory->spares += kept;
    return kept;
}

static void files_write_ahead(struct file_directory *directory, struct open_file *file)
{
    static const uint8_t zeros[FILES_ZEROS_SIZE];
    int count = FILES_AHEAD_BYTES / FILES_ZEROS_SIZE;
    for (int i = 0; i < count; i++) {
        directory->vectors[i] = (struct iovec){(void *)zeros, sizeof zeros};
    }
    ssize_t written = pwritev(file->descriptor, directory->vectors, count, (off_t)file->size);
    file->allocated += written > 0 ? (uint64_t)written : 0;
}

/* ---- The hooks ----------------------------------------------------------------------------- */

static bool files_is_object_name(const char *name)
{
    size_t size = strlen(name);
    return size < FILES_NAME_SIZE && strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-.") == size;
}

static warren_status files_list(void *context, void (*found)(void *, const char *, uint64_t),
                                void *found_context)
{
    struct file_directory *directory = context;
    int descriptor = openat(directory->descriptor, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = descriptor >= 0 ? fdopendir(descriptor) : NULL;
    if (!listing) {
        warren_status status = files_fail(directory, "list", "");
        if (descriptor >= 0) {
            close(descriptor);
        }
        return status;
    }
    errno = 0;
    for (const struct dirent *entry; errno == 0 && (entry = readdir(listing));) {
        struct stat facts;
        if (files_is_object_name(entry->d_name) &&
            fstatat(descriptor, entry->d_name, &facts, 0) == 0) {
            if (S_ISREG(facts.st_mode)) {
                found(found_context, entry->d_name, (uint64_t)facts.st_size);
            }
            errno = 0;
        } else if (errno == ENOENT) {
            errno = 0;
        }
    }
    warren_status status = errno == 0 ? WARREN_OK : files_fail(directory, "list", "");
    closedir(listing);
    return status;
}

static warren_status files_create(void *context, const char *name, uint64_t size_hint)
{
    struct file_directory *directory = context;
    bool reused = false;
    if (size_hint > 0) {
        const char *suffix = strrchr(name, '.');
        (void)snprintf(directory->suffix, sizeof directory->suffix, "%s", suffix ? suffix : "");
        directory->hint = size_hint;
        files_cut_hinted(directory, 0);
        reused = directory->spares > 0 &&
                 renameat(directory->descriptor, files_spare_name(--directory->spares).text,
                          directory->descriptor, name) == 0;
    }
    directory->names_changed = true;
    struct open_file *file;
    do {
        file = files_acquire(directory, name, reused ? 0 : O_CREAT | O_EXCL);
    } while (!file && files_made_room(directory));
    if (!file) {
        return files_fail(directory, "create", name);
    }
    files_hold(directory, file, true);
    off_t end = reused ? lseek(file->descriptor, 0, SEEK_END) : 0;
    file->hinted = size_hint > 0;
    file->unsynced = true;
    file->size = 0;
    file->allocated = end > 0 ? (uint64_t)end : 0;
    files_release(directory, file);
    return WARREN_OK;
}

/* Writes at `*offset`, and advances that. */
static bool files_write(struct file_directory *directory, int descriptor, const warren_bytes *parts,
                        size_t count, uint64_t *offset)
{
    for (size_t done = 0; count > 0;) {
        size_t used = 0;
        /* Some systems refuse a call whose sizes add up to 2 GiB. */
        for (size_t room = 1U << 30; used < MIN_OF(count, FILES_VECTORS) && room > 0; used++) {
            size_t skipped = used == 0 ? done : 0;
            size_t size = MIN_OF(parts[used].size - skipped, room);
            directory->vectors[used] =
                (struct iovec){size ? (char *)parts[used].data + skipped : NULL, size};
            room -= size;
        }
        ssize_t written = pwritev(descriptor, directory->vectors, (int)used, (off_t)*offset);
        if (written < 0 && errno != EINTR && !files_made_room(directory)) {
            return false;
        }
        *offset += (uint64_t)MAX_OF(written, 0);
        for (done += (size_t)MAX_OF(written, 0); count > 0 && done >= parts->size; count--) {
            done -= parts++->size;
        }
    }
    return true;
}

static warren_status files_append(void *context, const char *name, const warren_bytes *parts,
                                  size_t count)
{
    struct file_directory *directory = context;
    struct open_file *file = files_acquire(directory, name, 0);
    if (!file) {
        return files_fail(directory, "open", name);
    }
    off_t end = 0;
    if (!file->held) {
        end = lseek(file->descriptor, 0, SEEK_END);
        files_hold(directory, file, true);
        file->size = file->allocated = (uint64_t)MAX_OF(end, 0);
    }
    uint64_t start = file->size;
    bool written = end >= 0 && files_write(directory, file->descriptor, parts, count, &file->size);
    warren_status status = written ? WARREN_OK : files_fail(directory, "write", name);
    bool grew = file->size > file->allocated;
    file->allocated = MAX_OF(file->allocated, file->size);
    file->unsynced = written;
    if (!written) {
        /* What a write to a full disk did take is needed to recover from it. */
        if (end >= 0) {
            files_cut(file, start);
        }
        file->hinted = false;
        files_hold(directory, file, false);
    } else if (grew && file->hinted && file->size - start < FILES_SMALL_APPEND_BYTES) {
        files_write_ahead(directory, file);
    }
    files_release(directory, file);
    return status;
}

static bool files_flush(int descriptor, int (*flush)(int))
{
#ifdef F_FULLFSYNC
    /* On Apple's systems, nothing less reaches the medium. */
    (void)flush;
    return fcntl(descriptor, F_FULLFSYNC) == 0;
#else
    int failed;
    do {
        failed = flush(descriptor);
    } while (failed && errno == EINTR);
    return !failed;
#endif
}

/* Some file systems, such as shared folders, have no sync for a directory, and say EINVAL. */
static bool files_flush_names(int directory)
{
    return files_flush(directory, fsync) || errno == EINVAL;
}

static warren_status files_sync(void *context, const char *name)
{
    struct file_directory *directory = context;
    struct open_file *file = files_acquire(directory, name, 0);
    if (!file) {
        return files_fail(directory, "open", name);
    }
    warren_status status = WARREN_OK;
    if (!files_flush(file->descriptor, fdatasync) ||
        (directory->names_changed && !files_flush_names(directory->descriptor))) {
        status = files_fail(directory, "sync", name);
    } else {
        directory->names_changed = false;
    }
    if (file->held) {
        file->unsynced = false;
        files_hold(directory, file, file->hinted);
    }
    files_release(directory, file);
    return status;
}

/* False, with errno set, on a failure. */
static bool files_read_fully(int descriptor, uint64_t offset, char *buffer, size_t size,
                             size_t *out_size)
{
    *out_size = 0;
    for (ssize_t got = 1; got != 0 && *out_size < size;) {
        got = pread(descriptor, buffer + *out_size, size - *out_size, (off_t)(offset + *out_size));
        if (got >= 0) {
            *out_size += (size_t)got;
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

/*
 * A disk that is away fails in the same way as a bad sector, and must not be taken for loss. So a
 * sector is lost only if it keeps failing while one end of the file, not from the cache, does not.
 */
static bool files_sector_is_lost(int descriptor, uint64_t offset, uint64_t file_size)
{
    char byte;
    for (int attempt = 0; attempt < FILES_SECTOR_ATTEMPTS; attempt++) {
        (void)posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
        if ((pread(descriptor, &byte, 1, 0) != 1 &&
             pread(descriptor, &byte, 1, (off_t)file_size - 1) != 1) ||
            pread(descriptor, &byte, 1, (off_t)offset) >= 0 || errno != EIO) {
            errno = EIO;
            return false;
        }
    }
    return true;
}

/* Gives zeros for lost sectors, which checksums then show as damage. */
static bool files_read_around_loss(struct file_directory *directory, const char *name,
                                   int descriptor, uint64_t offset, char *buffer, size_t size,
                                   size_t *out_size)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0) {
        return false;
    }
    uint64_t file_size = (uint64_t)status.st_size;
    *out_size = (size_t)MIN_OF(size, file_size - MIN_OF(offset, file_size));
    for (size_t done = 0, part; done < *out_size; done += part) {
        uint64_t at = offset + done;
        size_t got;
        part = MIN_OF(FILES_SECTOR_SIZE - (size_t)(at % FILES_SECTOR_SIZE), *out_size - done);
        if (!files_read_fully(descriptor, at, buffer + done, part, &got)) {
            if (!files_sector_is_lost(descriptor, at, file_size)) {
                return false;
            }
            memset(buffer + done, 0, part);
            warren__log(&directory->host, WARREN_LOG_ERROR, "%s/%s has a bad sector at byte %llu",
                        directory->path, name, (unsigned long long)at);
        }
    }
    return true;
}

static warren_status files_read(void *context, const char *name, uint64_t offset, void *buffer,
                                size_t size, size_t *out_size)
{
    struct file_directory *directory = context;
    struct open_file *file = files_acquire(directory, name, 0);
    *out_size = 0;
    if (!file) {
        return files_fail(directory, "open", name);
    }
    bool done = files_read_fully(file->descriptor, offset, buffer, size, out_size) ||
                (errno == EIO && files_read_around_loss(directory, name, file->descriptor, offset,
                                                        buffer, size, out_size));
    warren_status status = done ? WARREN_OK : files_fail(directory, "read", name);
    files_release(directory, file);
    return status;
}

static warren_status files_remove(void *context, const char *name)
{
    struct file_directory *directory = context;
    warren__mutex_lock(&directory->lock);
    struct open_file *file = files_find_locked(directory, name);
    if (file) {
        file->name[0] = '\0';
        file->held = false;
        file->users++;
    }
    warren__mutex_unlock(&directory->lock);
    /* Closing first leaves the slow part, freeing the blocks, outside the lock. */
    if (file) {
        files_release(directory, file);
    }
    directory->names_changed = true;
    return files_keep_as_spare(directory, name) || unlinkat(directory->descriptor, name, 0) == 0 ||
                   errno == ENOENT
               ? WARREN_OK
               : files_fail(directory, "remove", name);
}

static void files_free(struct file_directory *directory)
{
    warren_host host = directory->host;
    for (size_t i = 0; i < FILES_OPEN_MAX; i++) {
        files_close_slot(&directory->files[i]);
    }
    if (directory->lock_file >= 0) {
        close(directory->lock_file);
    }
    if (directory->descriptor >= 0) {
        close(directory->descriptor);
    }
    warren__mutex_destroy(&directory->lock);
    warren__free(&host, directory->path);
    warren__free(&host, directory);
}

/* A forked child shares the lock: it must neither release it, nor keep it once the parent has. */
static void files_close(void *context)
{
    struct file_directory *directory = context;
    if (getpid() == directory->owner) {
        files_drop_spares(directory);
        files_cut_hinted(directory, 0);
        flock(directory->lock_file, LOCK_UN);
        flock(directory->descriptor, LOCK_UN);
    }
    files_free(directory);
}

/* ---- Opening ------------------------------------------------------------------------------- */

/* Makes a directory, and its name durable. False, with errno set, unless it then exists. */
static bool files_make_directory(const char *path)
{
    if (mkdir(path, 0700) != 0) {
        return errno == EEXIST;
    }
    int made = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int parent = made >= 0 ? openat(made, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    /* A parent that may be written but not read cannot be synced, and is no reason to refuse. */
    bool durable = parent >= 0 ? files_flush_names(parent) : errno == EACCES;
    int number = errno;
    if (parent >= 0) {
        close(parent);
    }
    if (made >= 0) {
        close(made);
    }
    if (!durable) {
        rmdir(path); /* Or the next attempt would take it for synced. */
    }
    errno = number;
    return durable;
}

static int files_open_directory(char *path)
{
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0 || errno != ENOENT) {
        return descriptor;
    }
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        bool there = access(path, F_OK) == 0 || files_make_directory(path);
        *slash = '/';
        if (!there) {
            return -1;
        }
    }
    return files_make_directory(path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
}

/*
 * Only the lock on a file reaches other machines: NFS keeps one on a directory to itself. That one
 * is what 0.1.0 heeds, and it outlasts the file's deletion. The file stays, since a successor may
 * have opened it already.
 */
static warren_status files_claim(struct file_directory *directory, warren_error *error)
{
    if (!directory->path) {
        return FAIL_NO_MEMORY(error);
    }
    directory->descriptor = files_open_directory(directory->path);
    if (directory->descriptor >= 0 &&
        faccessat(directory->descriptor, ".", W_OK, AT_EACCESS) == 0 &&
        flock(directory->descriptor, LOCK_EX | LOCK_NB) == 0) {
        directory->lock_file = files_open(directory, FILES_LOCK_NAME, O_CREAT);
    }
    if (directory->lock_file >= 0 && flock(directory->lock_file, LOCK_EX | LOCK_NB) == 0) {
        return WARREN_OK;
    }
    if (errno == EWOULDBLOCK) {
        return FAIL(error, WARREN_ERR_LOCKED, "the directory '%s' is in use by another broker",
                    directory->path);
    }
    int number = errno;
    return FAIL(error, WARREN_ERR_STORAGE, "cannot use the directory '%s': %s", directory->path,
                warren__errno_text(number).text);
}

warren_status warren_file_storage_open(const warren_file_storage_options *options,
                                       warren_storage *out_storage)
{
    *out_storage = (warren_storage){0};
    if (!options || !options->directory || !options->directory[0]) {
        return FAIL(options ? options->error : NULL, WARREN_ERR_INVALID,
                    "file storage needs a directory");
    }
    warren_host host = warren__host_with_defaults(&options->host);
    struct file_directory *directory = warren__allocate(&host, sizeof *directory);
    if (!directory) {
        return FAIL_NO_MEMORY(options->error);
    }
    /* A process that was killed may have left names unsynced, and spares. */
    *directory =
        (struct file_directory){.host = host,
                                .path = warren__copy_bytes(&host, warren_text(options->directory)),
                                .descriptor = -1,
                                .lock_file = -1,
                                .owner = getpid(),
                                .names_changed = true};
    warren__mutex_init(&directory->lock, &host, LOCK_LEAF);
    for (size_t i = 0; i < FILES_OPEN_MAX; i++) {
        directory->files[i].descriptor = -1;
    }
    warren_status status = files_claim(directory, options->error);
    if (status != WARREN_OK) {
        files_free(directory);
        return status;
    }
    while (directory->spares < FILES_SPARES_MAX &&
           faccessat(directory->descriptor, files_spare_name(directory->spares).text, F_OK, 0) ==
               0) {
        directory->spares++;
    }
    *out_storage = (warren_storage){.engine = warren_journal_engine(),
                                    .list = files_list,
                                    .create = files_create,
                                    .append = files_append,
                                    .sync = files_sync,
                                    .read = files_read,
                                    .remove = files_remove,
                                    .rest = files_rest,
                                    .close = files_close,
                                    .context = directory};
    return WARREN_OK;
}
