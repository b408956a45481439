/*
 * An object is a row, and its bytes are chunks that are keyed by where they end.
 *
 * Every hook that writes is a transaction of its own, which SQLite does not sync. So a failure
 * undoes nothing that came before it, and the sync hook has only to sync SQLite's log.
 */
#include "sqlite_storage.h"

#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 64 * 1024
};

static const char setup[] =
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
    "PRAGMA journal_size_limit = 4194304; PRAGMA foreign_keys = ON;"
    "CREATE TABLE IF NOT EXISTS warren_objects (name TEXT PRIMARY KEY, syncs DEFAULT 0);"
    "CREATE TABLE IF NOT EXISTS warren_chunks (name REFERENCES warren_objects ON DELETE CASCADE,"
    "    stop INTEGER, bytes BLOB, PRIMARY KEY (name, stop));"
    "PRAGMA synchronous = NORMAL";

enum query {
    LIST,
    CREATE,
    APPEND,
    TOUCH,
    READ,
    REMOVE,
    QUERY_COUNT
};

#define SIZE_OF(name) "(SELECT ifnull(max(stop), 0) FROM warren_chunks WHERE name = " name ")"

static const char *const queries[QUERY_COUNT] = {
    [LIST] = ("SELECT name, " SIZE_OF("object.name") " FROM warren_objects AS object"),
    [CREATE] = "INSERT INTO warren_objects (name) VALUES (?1)",
    [APPEND] = ("INSERT INTO warren_chunks VALUES (?1, " SIZE_OF("?1") " + length(?2), ?2)"),
    [TOUCH] = "UPDATE warren_objects SET syncs = syncs + 1 WHERE name = ?1",
    [READ] = "SELECT stop, bytes FROM warren_chunks WHERE name = ?1 AND stop > ?2 ORDER BY stop",
    [REMOVE] = "DELETE FROM warren_objects WHERE name = ?1",
};

struct database {
    pthread_mutex_t lock; /* Reads come from other threads, and share the connection. */
    sqlite3 *connection;
    sqlite3_stmt *statements[QUERY_COUNT];
    char chunk[CHUNK_BYTES];
};

static warren_status status_of(int code)
{
    switch (code) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        return WARREN_OK;
    case SQLITE_FULL:
        return WARREN_ERR_FULL;
    case SQLITE_NOMEM:
        return WARREN_ERR_NO_MEMORY;
    default:
        return WARREN_ERR_STORAGE;
    }
}

static int execute(struct database *database, const char *sql)
{
    return sqlite3_exec(database->connection, sql, NULL, NULL, NULL);
}

static sqlite3_stmt *enter(struct database *database, enum query query, const char *name)
{
    pthread_mutex_lock(&database->lock);
    if (name) {
        sqlite3_bind_text(database->statements[query], 1, name, -1, SQLITE_STATIC);
    }
    return database->statements[query];
}

static warren_status leave(struct database *database, sqlite3_stmt *statement, int code)
{
    sqlite3_reset(statement);
    pthread_mutex_unlock(&database->lock);
    return status_of(code);
}

static warren_status list_objects(void *context, void (*found)(void *, const char *, uint64_t),
                                  void *found_context)
{
    sqlite3_stmt *statement = enter(context, LIST, NULL);
    int code;
    while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
        const char *name = (const char *)sqlite3_column_text(statement, 0);
        if (!name) {
            return leave(context, statement, SQLITE_NOMEM);
        }
        found(found_context, name, (uint64_t)sqlite3_column_int64(statement, 1));
    }
    return leave(context, statement, code);
}

static warren_status create_object(void *context, const char *name, uint64_t size_hint)
{
    (void)size_hint;
    sqlite3_stmt *statement = enter(context, CREATE, name);
    return leave(context, statement, sqlite3_step(statement));
}

static int insert_chunk(struct database *database, sqlite3_stmt *statement, size_t size)
{
    sqlite3_bind_blob(statement, 2, database->chunk, (int)size, SQLITE_STATIC);
    sqlite3_step(statement);
    return sqlite3_reset(statement);
}

static warren_status append_to_object(void *context, const char *name, const warren_bytes *parts,
                                      size_t count)
{
    struct database *database = context;
    sqlite3_stmt *statement = enter(database, APPEND, name);
    int code = execute(database, "BEGIN");
    size_t filled = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t done = 0; code == SQLITE_OK && done < parts[i].size;) {
            size_t left = parts[i].size - done;
            size_t size = left < CHUNK_BYTES - filled ? left : CHUNK_BYTES - filled;
            memcpy(database->chunk + filled, (const char *)parts[i].data + done, size);
            done += size;
            filled = (filled + size) % CHUNK_BYTES;
            code = filled == 0 ? insert_chunk(database, statement, CHUNK_BYTES) : SQLITE_OK;
        }
    }
    code = code == SQLITE_OK && filled > 0 ? insert_chunk(database, statement, filled) : code;
    code = code == SQLITE_OK ? execute(database, "COMMIT") : code;
    if (code != SQLITE_OK) {
        execute(database, "ROLLBACK");
    }
    return leave(database, statement, code);
}

/* A transaction that is synced makes all those before it durable too. */
static warren_status sync_object(void *context, const char *name)
{
    sqlite3_stmt *statement = enter(context, TOUCH, name);
    int code = execute(context, "PRAGMA synchronous = FULL");
    code = code == SQLITE_OK ? sqlite3_step(statement) : code;
    sqlite3_reset(statement);
    execute(context, "PRAGMA synchronous = NORMAL");
    return leave(context, statement, code);
}

static warren_status read_object(void *context, const char *name, uint64_t offset, void *buffer,
                                 size_t size, size_t *out_size)
{
    sqlite3_stmt *statement = enter(context, READ, name);
    sqlite3_bind_int64(statement, 2, (sqlite3_int64)offset);
    int code = SQLITE_OK;
    for (*out_size = 0; *out_size < size && (code = sqlite3_step(statement)) == SQLITE_ROW;) {
        size_t left = (size_t)((uint64_t)sqlite3_column_int64(statement, 0) - offset - *out_size);
        const char *bytes = sqlite3_column_blob(statement, 1);
        size_t chunk_size = (size_t)sqlite3_column_bytes(statement, 1);
        if (!bytes || left > chunk_size) {
            return leave(context, statement, bytes ? SQLITE_CORRUPT : SQLITE_NOMEM);
        }
        size_t taken = left < size - *out_size ? left : size - *out_size;
        memcpy((char *)buffer + *out_size, bytes + chunk_size - left, taken);
        *out_size += taken;
    }
    return leave(context, statement, code);
}

static warren_status remove_object(void *context, const char *name)
{
    sqlite3_stmt *statement = enter(context, REMOVE, name);
    return leave(context, statement, sqlite3_step(statement));
}

/* The file shrinks only when SQLite's log is copied into it. */
static void rest(void *context)
{
    struct database *database = context;
    pthread_mutex_lock(&database->lock);
    execute(database, "PRAGMA wal_checkpoint(TRUNCATE)");
    pthread_mutex_unlock(&database->lock);
}

static void close_database(void *context)
{
    struct database *database = context;
    for (size_t i = 0; i < QUERY_COUNT; i++) {
        sqlite3_finalize(database->statements[i]);
    }
    sqlite3_close(database->connection);
    pthread_mutex_destroy(&database->lock);
    free(database);
}

warren_status sqlite_storage_open(const char *path, warren_storage *out_storage)
{
    struct database *database = calloc(1, sizeof *database);
    if (!database) {
        return WARREN_ERR_NO_MEMORY;
    }
    database->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;

    /* SQLite would let everyone read a new file. */
    int descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor >= 0) {
        close(descriptor);
    }
    int code = sqlite3_open_v2(path, &database->connection, SQLITE_OPEN_READWRITE, NULL);
    code = code == SQLITE_OK ? execute(database, setup) : code;
    for (size_t i = 0; code == SQLITE_OK && i < QUERY_COUNT; i++) {
        code = sqlite3_prepare_v2(database->connection, queries[i], -1, &database->statements[i],
                                  NULL);
    }
    if (code != SQLITE_OK) {
        close_database(database);
        return code == SQLITE_BUSY ? WARREN_ERR_LOCKED : status_of(code);
    }
    *out_storage = (warren_storage){.engine = warren_journal_engine(),
                                    .list = list_objects,
                                    .create = create_object,
                                    .append = append_to_object,
                                    .sync = sync_object,
                                    .read = read_object,
                                    .remove = remove_object,
                                    .rest = rest,
                                    .close = close_database,
                                    .context = database,
                                    .object_size_hint = 1 << 20};
    return WARREN_OK;
}
