/*
 * The storage hooks, over etcd's keys.
 *
 * Appends gather in memory, and go out as one fenced transaction at a sync or when they fill one.
 * That transaction also sets the object's size, so an object never has a torn end. No piece
 * crosses a multiple of PIECE_BYTES, which tells a reader where to start looking.
 *
 * A member keeps a fixed number of recent writes in memory, however large they are. So each write
 * has a share of RETAINED_BYTES, and once a burst has overspent enough, writes keep to theirs.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/map.h"
#include "etcd/term.h"

/* By default etcd takes 1.5 MiB and 128 operations in a transaction. */
enum {
    PIECE_BYTES = 32 * 1024,
    TRANSACTION_BYTES = 512 * 1024,
    ETCD_OBJECT_BYTES = 4 * 1024 * 1024,
    ETCD_LIST_PAGE = 256,

    RETAINED_BYTES = 1024 * 1024 * 1024,
    RETAINED_EXTRA_WRITES = 5000 /* Beyond the snapshot count, for members that lag. */
};

struct etcd_object {
    struct map_cell cell;
    char name[ETCD_NAME_MAX + 1];
    bool known_to_etcd;
    uint64_t stored_bytes;
    struct buffer pending; /* What follows the stored bytes. */
};

struct etcd_storage {
    /* Constant. */
    struct term *term;
    const warren_host *host;

    /* The writing thread's. */
    struct gateway writer;
    uint64_t write_number;
    uint64_t total_bytes;
    uint64_t overspent_bytes; /* By recent writes, beyond their shares. */

    /* Changed by the writing thread with `lock` held, as are the objects in it. */
    struct mutex lock;
    struct map objects;

    /* Guarded by reader_lock. */
    struct mutex reader_lock;
    struct gateway reader;
    struct buffer piece;
};

static struct etcd_object *etcd_object_find(const struct etcd_storage *storage, const char *name)
{
    struct map_cell *cell = warren__map_find(&storage->objects, warren__hash(warren_text(name), 0));
    for (; cell; cell = warren__map_find_next(cell)) {
        struct etcd_object *object = CONTAINER_OF(cell, struct etcd_object, cell);
        if (strcmp(object->name, name) == 0) {
            return object;
        }
    }
    return NULL;
}

static struct etcd_object *etcd_object_add(struct etcd_storage *storage, warren_bytes name)
{
    struct etcd_object *object = warren__allocate_zeroed(storage->host, sizeof *object);
    if (object) {
        memcpy(object->name, name.data, name.size);
        warren__mutex_lock(&storage->lock);
        warren__map_insert(storage->host, &storage->objects, &object->cell, warren__hash(name, 0));
        warren__mutex_unlock(&storage->lock);
    }
    return object;
}

static void etcd_object_forget(struct etcd_storage *storage, struct etcd_object *object)
{
    warren__mutex_lock(&storage->lock);
    warren__map_remove(&storage->objects, &object->cell);
    warren__mutex_unlock(&storage->lock);
    storage->total_bytes -= object->stored_bytes + object->pending.size;
    warren__buffer_free(storage->host, &object->pending);
    warren__free(storage->host, object);
}

static struct etcd_key piece_key(const struct etcd_storage *storage, const char *name,
                                 uint64_t offset)
{
    return warren__etcd_key(storage->term->node, "data/%s/%016" PRIx64, name, offset);
}

static void put_key_range(struct json_writer *writer, struct etcd_key first, struct etcd_key limit)
{
    warren__json_put_base64(writer, "key", warren_text(first.text));
    warren__json_put_base64(writer, "range_end", warren_text(limit.text));
}

/* Reads the hexadecimal number that ends a key or a value. */
static bool trailing_number(warren_bytes text, uint64_t *out_number)
{
    return text.size >= ETCD_NUMBER_DIGITS &&
           warren__hex_read((warren_bytes){(const char *)text.data + text.size - ETCD_NUMBER_DIGITS,
                                           ETCD_NUMBER_DIGITS},
                            out_number);
}

/* Makes a call for a hook. If etcd stalls or refuses, another node may do better. */
static warren_status etcd_storage_call(struct etcd_storage *storage, struct gateway *gateway,
                                       const char *path)
{
    struct term *term = storage->term;
    warren_status status =
        warren__gateway_call(gateway, path, warren__real_ns() + 2 * term->lease_ns);
    if (status == WARREN_ERR_FULL) {
        warren__etcd_note_over_quota(term->node);
    } else if (status != WARREN_OK && status != WARREN_ERR_NO_MEMORY) {
        warren__term_end(term, "storage failed: %s", gateway->error.text);
        return WARREN_ERR_STORAGE;
    }
    return status;
}

static bool etcd_storage_has_ended(const struct etcd_storage *storage)
{
    warren_etcd *node = storage->term->node;
    warren__mutex_lock(&node->lock);
    bool ended = storage->term->ended;
    warren__mutex_unlock(&node->lock);
    return ended;
}

/* ---- Writing ------------------------------------------------------------------------------- */

static warren_status fenced_commit(struct etcd_storage *storage)
{
    struct gateway *gateway = &storage->writer;
    warren__json_end_array(&gateway->request);
    warren_status status = etcd_storage_call(storage, gateway, "kv/txn");
    if (status == WARREN_OK &&
        !warren__json_is(warren__json_member(gateway->reply, "succeeded"), JSON_TRUE)) {
        warren__term_end(storage->term, "a write found that the lease was lost");
        return WARREN_ERR_STORAGE;
    }
    return status;
}

static void operation_put(struct json_writer *writer, struct etcd_key key, warren_bytes value)
{
    warren__json_begin_object(writer, NULL);
    warren__json_begin_object(writer, "request_put");
    warren__json_put_base64(writer, "key", warren_text(key.text));
    warren__json_put_base64(writer, "value", value);
    warren__json_end_object(writer);
    warren__json_end_object(writer);
}

static void operation_delete(struct json_writer *writer, struct etcd_key first,
                             struct etcd_key limit)
{
    warren__json_begin_object(writer, NULL);
    warren__json_begin_object(writer, "request_delete_range");
    put_key_range(writer, first, limit);
    warren__json_end_object(writer);
    warren__json_end_object(writer);
}

static size_t etcd_write_share(const struct etcd_storage *storage)
{
    uint64_t writes = (uint64_t)storage->term->node->snapshot_count + RETAINED_EXTRA_WRITES;
    return (size_t)(RETAINED_BYTES / writes) + 1;
}

static size_t etcd_write_limit(const struct etcd_storage *storage)
{
    uint64_t burst_bytes = storage->term->node->capacity_bytes / 4;
    return storage->overspent_bytes < burst_bytes ? TRANSACTION_BYTES : etcd_write_share(storage);
}

static warren_status etcd_object_flush(struct etcd_storage *storage, struct etcd_object *object)
{
    struct term *term = storage->term;
    struct json_writer *writer =
        warren__term_fence(term, &storage->writer, ++storage->write_number);
    warren__term_put_owner(term, writer, storage->write_number);
    uint64_t offset = object->stored_bytes;
    for (size_t done = 0; done < object->pending.size;) {
        size_t room = PIECE_BYTES - (size_t)(offset % PIECE_BYTES);
        warren_bytes piece = {object->pending.data + done,
                              MIN_OF(room, object->pending.size - done)};
        operation_put(writer, piece_key(storage, object->name, offset), piece);
        done += piece.size;
        offset += piece.size;
    }
    char size[ETCD_NUMBER_DIGITS + 1];
    (void)snprintf(size, sizeof size, "%016" PRIx64, offset);
    operation_put(writer, warren__etcd_key(term->node, "sizes/%s", object->name),
                  warren_text(size));

    warren_status status = fenced_commit(storage);
    storage->overspent_bytes += object->pending.size;
    storage->overspent_bytes -= MIN_OF(storage->overspent_bytes, etcd_write_share(storage));
    if (status == WARREN_OK) {
        warren__mutex_lock(&storage->lock);
        object->known_to_etcd = true;
        object->stored_bytes = offset;
        warren__buffer_free(storage->host, &object->pending);
        warren__mutex_unlock(&storage->lock);
    }
    return status;
}

static warren_status etcd_hook_create(void *context, const char *name, uint64_t size_hint)
{
    struct etcd_storage *storage = context;
    (void)size_hint;
    if (etcd_storage_has_ended(storage) || strlen(name) > ETCD_NAME_MAX ||
        etcd_object_find(storage, name)) {
        return WARREN_ERR_STORAGE;
    }
    return etcd_object_add(storage, warren_text(name)) ? WARREN_OK : WARREN_ERR_NO_MEMORY;
}

static warren_status etcd_object_gather(struct etcd_storage *storage, struct etcd_object *object,
                                        warren_bytes part)
{
    for (size_t done = 0; done < part.size;) {
        if (object->pending.size >= etcd_write_limit(storage)) {
            warren_status status = etcd_object_flush(storage, object);
            if (status != WARREN_OK) {
                return status;
            }
        }
        size_t size = MIN_OF(part.size - done, etcd_write_limit(storage) - object->pending.size);
        warren__mutex_lock(&storage->lock);
        bool gathered = warren__buffer_append(storage->host, &object->pending,
                                              (const uint8_t *)part.data + done, size);
        warren__mutex_unlock(&storage->lock);
        if (!gathered) {
            return WARREN_ERR_NO_MEMORY;
        }
        storage->total_bytes += size;
        done += size;
    }
    return WARREN_OK;
}

static warren_status etcd_hook_append(void *context, const char *name, const warren_bytes *parts,
                                      size_t count)
{
    struct etcd_storage *storage = context;
    struct etcd_object *object = etcd_object_find(storage, name);
    if (!object || etcd_storage_has_ended(storage)) {
        return WARREN_ERR_STORAGE;
    }
    uint64_t total_bytes = storage->total_bytes;
    for (size_t i = 0; i < count; i++) {
        total_bytes += parts[i].size;
    }
    warren_status status =
        total_bytes > storage->term->node->capacity_bytes ? WARREN_ERR_FULL : WARREN_OK;
    for (size_t i = 0; i < count && status == WARREN_OK; i++) {
        status = etcd_object_gather(storage, object, parts[i]);
    }
    return status;
}

static warren_status etcd_hook_sync(void *context, const char *name)
{
    struct etcd_storage *storage = context;
    struct etcd_object *object = etcd_object_find(storage, name);
    if (!object || etcd_storage_has_ended(storage)) {
        return WARREN_ERR_STORAGE;
    }
    bool is_stored = object->known_to_etcd && object->pending.size == 0;
    return is_stored ? WARREN_OK : etcd_object_flush(storage, object);
}

static warren_status etcd_object_delete(struct etcd_storage *storage, const char *name,
                                        bool numbered)
{
    struct term *term = storage->term;
    struct json_writer *writer =
        warren__term_fence(term, &storage->writer, ++storage->write_number);
    if (numbered) {
        warren__term_put_owner(term, writer, storage->write_number);
    }
    operation_delete(writer, piece_key(storage, name, 0), piece_key(storage, name, UINT64_MAX));
    operation_delete(writer, warren__etcd_key(term->node, "sizes/%s", name),
                     warren__etcd_key(term->node, "sizes/%s ", name));
    return fenced_commit(storage);
}

static warren_status etcd_hook_remove(void *context, const char *name)
{
    struct etcd_storage *storage = context;
    struct etcd_object *object = etcd_object_find(storage, name);
    if (!object) {
        return WARREN_OK;
    }
    warren_status status = etcd_object_delete(storage, name, true);
    if (status == WARREN_ERR_FULL) {
        /* A full etcd takes deletions only, so the write's number cannot be recorded. */
        status = etcd_object_delete(storage, name, false);
    }
    if (status == WARREN_OK) {
        etcd_object_forget(storage, object);
        warren__etcd_note_removal(storage->term->node, warren__gateway_revision(&storage->writer));
    }
    return status;
}

/* ---- Reading ------------------------------------------------------------------------------- */

/* What a read still has to fill. */
struct etcd_span {
    uint8_t *buffer;
    uint64_t offset;
    size_t size;
};

/* Fills the front of the span from a piece, if the piece covers that. */
static warren_status etcd_span_take(struct etcd_storage *storage, const struct json *pair,
                                    struct etcd_span *span)
{
    struct buffer *piece = &storage->piece;
    uint64_t start = 0;
    warren_status status = warren__gateway_bytes(&storage->reader, pair, "key", piece);
    if (status != WARREN_OK || !trailing_number(warren__buffer_bytes(piece), &start)) {
        return status;
    }
    status = warren__gateway_bytes(&storage->reader, pair, "value", piece);
    if (status == WARREN_OK && start <= span->offset && span->offset - start < piece->size) {
        size_t skipped = (size_t)(span->offset - start);
        size_t size = MIN_OF(piece->size - skipped, span->size);
        memcpy(span->buffer, piece->data + skipped, size);
        *span = (struct etcd_span){span->buffer + size, span->offset + size, span->size - size};
    }
    return status;
}

static warren_status etcd_span_fetch(struct etcd_storage *storage, const char *name,
                                     struct etcd_span span)
{
    struct gateway *gateway = &storage->reader;
    warren_status status = WARREN_OK;
    warren__mutex_lock(&storage->reader_lock);
    while (span.size > 0 && status == WARREN_OK) {
        uint64_t limit = span.offset + MIN_OF(span.size, (size_t)TRANSACTION_BYTES);
        put_key_range(warren__gateway_begin(gateway),
                      piece_key(storage, name, span.offset - span.offset % PIECE_BYTES),
                      piece_key(storage, name, limit));
        status = etcd_storage_call(storage, gateway, "kv/range");
        JSON_EACH (pair, warren__json_member(gateway->reply, "kvs")) {
            status = status == WARREN_OK ? etcd_span_take(storage, pair, &span) : status;
        }
        if (status == WARREN_OK && span.offset < limit) {
            /* The object was removed meanwhile, perhaps by this node's successor. */
            status = WARREN_ERR_STORAGE;
        }
    }
    warren__mutex_unlock(&storage->reader_lock);
    return status;
}

/* Copies what of the span is pending, and leaves in it what etcd has. Returns the size of both. */
static size_t etcd_span_split_locked(const struct etcd_object *object, struct etcd_span *span)
{
    uint64_t end = object->stored_bytes + object->pending.size;
    size_t size = span->offset < end ? (size_t)MIN_OF(end - span->offset, span->size) : 0;
    uint64_t boundary = MAX_OF(object->stored_bytes, span->offset);
    span->size = (size_t)MIN_OF(boundary - span->offset, size);
    if (size > span->size) {
        memcpy(span->buffer + span->size, object->pending.data + (boundary - object->stored_bytes),
               size - span->size);
    }
    return size;
}

static warren_status etcd_hook_read(void *context, const char *name, uint64_t offset, void *buffer,
                                    size_t size, size_t *out_size)
{
    struct etcd_storage *storage = context;
    struct etcd_span span = {buffer, offset, size};
    warren__mutex_lock(&storage->lock);
    const struct etcd_object *object = etcd_object_find(storage, name);
    *out_size = object ? etcd_span_split_locked(object, &span) : 0;
    warren__mutex_unlock(&storage->lock);
    return object ? etcd_span_fetch(storage, name, span) : WARREN_ERR_STORAGE;
}

static warren_status
etcd_hook_list(void *context, void (*found)(void *, const char *name, uint64_t size), void *with)
{
    struct etcd_storage *storage = context;
    MAP_EACH (cell, &storage->objects) {
        const struct etcd_object *object = CONTAINER_OF(cell, struct etcd_object, cell);
        found(with, object->name, object->stored_bytes + object->pending.size);
    }
    return WARREN_OK;
}

/* ---- Opening ------------------------------------------------------------------------------- */

/* Adds the object that a key under "sizes/" stands for. `out_after` gets a key just past it. */
static warren_status catalogue_add(struct etcd_storage *storage, const struct json *pair,
                                   struct etcd_key *out_after)
{
    struct gateway *gateway = &storage->reader;
    struct buffer *text = &storage->piece;
    size_t prefix_size = strlen(warren__etcd_key(storage->term->node, "sizes/").text);
    uint64_t size = 0;
    warren_status status = warren__gateway_bytes(gateway, pair, "value", text);
    bool has_size = status == WARREN_OK && trailing_number(warren__buffer_bytes(text), &size);
    if (status == WARREN_OK) {
        status = warren__gateway_bytes(gateway, pair, "key", text);
    }
    if (status != WARREN_OK) {
        return status;
    }
    if (!has_size || text->size <= prefix_size || text->size > prefix_size + ETCD_NAME_MAX) {
        return FAIL(&gateway->error, WARREN_ERR_CORRUPT, "etcd's key '%.*s' is not one of warren's",
                    BYTES_FORMAT(warren__buffer_bytes(text)));
    }
    struct etcd_object *object = etcd_object_add(
        storage, (warren_bytes){text->data + prefix_size, text->size - prefix_size});
    if (!object) {
        return FAIL_NO_MEMORY(&gateway->error);
    }
    object->known_to_etcd = true;
    object->stored_bytes = size;
    storage->total_bytes += size;
    *out_after = warren__etcd_key(storage->term->node, "sizes/%s ", object->name);
    return WARREN_OK;
}

static warren_status catalogue_load(struct etcd_storage *storage)
{
    struct gateway *gateway = &storage->reader;
    const warren_etcd *node = storage->term->node;
    struct etcd_key next = warren__etcd_key(node, "sizes/");
    warren_status status = WARREN_OK;
    do {
        struct json_writer *writer = warren__gateway_begin(gateway);
        put_key_range(writer, next, warren__etcd_key(node, "sizes0"));
        warren__gateway_put_integer(writer, "limit", ETCD_LIST_PAGE);
        status = etcd_storage_call(storage, gateway, "kv/range");
        JSON_EACH (pair, warren__json_member(gateway->reply, "kvs")) {
            status = status == WARREN_OK ? catalogue_add(storage, pair, &next) : status;
        }
    } while (status == WARREN_OK &&
             warren__json_is(warren__json_member(gateway->reply, "more"), JSON_TRUE));
    return status;
}

/* A member that is still learning has no vote, so a write does not wait for it. */
static warren_status etcd_count_voters(struct etcd_storage *storage, size_t *out_count)
{
    (void)warren__gateway_begin(&storage->reader);
    warren_status status = etcd_storage_call(storage, &storage->reader, "cluster/member/list");
    JSON_EACH (member, warren__json_member(storage->reader.reply, "members")) {
        *out_count += !warren__json_is(warren__json_member(member, "isLearner"), JSON_TRUE);
    }
    return status;
}

static void etcd_storage_free(struct etcd_storage *storage)
{
    MAP_EACH (cell, &storage->objects) {
        etcd_object_forget(storage, CONTAINER_OF(cell, struct etcd_object, cell));
    }
    warren__map_free(storage->host, &storage->objects);
    warren__buffer_free(storage->host, &storage->piece);
    warren__gateway_free(&storage->reader);
    warren__gateway_free(&storage->writer);
    warren__mutex_destroy(&storage->reader_lock);
    warren__mutex_destroy(&storage->lock);
    warren__free(storage->host, storage);
}

static void etcd_hook_close(void *context)
{
    struct etcd_storage *storage = context;
    struct term *term = storage->term;
    etcd_storage_free(storage);
    warren__term_end(term, "the storage was closed");
    warren__release(&term->counted);
}

warren_status warren__etcd_storage_open(struct term *term, warren_storage *out_storage,
                                        warren_error *error)
{
    warren_etcd *node = term->node;
    struct etcd_storage *storage = warren__allocate(&node->members.host, sizeof *storage);
    if (!storage) {
        return FAIL_NO_MEMORY(error);
    }
    *storage = (struct etcd_storage){.term = term, .host = &node->members.host};
    warren__mutex_init(&storage->reader_lock, storage->host, LOCK_ETCD_READER);
    warren__mutex_init(&storage->lock, storage->host, LOCK_LEAF);
    warren__gateway_init(&storage->writer, &node->members, &term->end);
    warren__gateway_init(&storage->reader, &node->members, &term->end);
    size_t voters = 0;
    warren_status status = etcd_count_voters(storage, &voters);
    if (status == WARREN_OK) {
        status = catalogue_load(storage);
    }
    if (status != WARREN_OK) {
        *error = storage->reader.error;
        etcd_storage_free(storage);
        return status;
    }
    if (voters < 2) {
        warren__log(storage->host, WARREN_LOG_WARNING,
                    "etcd has only one voting member, so nothing is replicated");
    }
    warren__retain(&term->counted);
    *out_storage = (warren_storage){.engine = warren_journal_engine(),
                                    .list = etcd_hook_list,
                                    .create = etcd_hook_create,
                                    .append = etcd_hook_append,
                                    .sync = etcd_hook_sync,
                                    .read = etcd_hook_read,
                                    .remove = etcd_hook_remove,
                                    .close = etcd_hook_close,
                                    .context = storage,
                                    .replicated = voters > 1,
                                    .object_size_hint = ETCD_OBJECT_BYTES};
    return WARREN_OK;
}
