/*
 * Recovery, and then a broker's work on whatever was recovered. Every checksum is 0 here, so that
 * a mutation need not mend one. An input is pieces with '|' between them, each led by a letter:
 *
 *     S, L, P, R, C   Begins a snapshot, log, pack, reserve or clean mark. Ids count from 1.
 *     r               Records, as they are stored.
 *     d               A definition: its kind, the parts of its key after commas, '=', its value.
 *     m               A put: bytes for queue, lane, sequence, deadline, marks, head size; payload.
 *     b               Ends a batch. Bytes for its serial and the last synced one may follow.
 *     z               Zeros enough to make the object worth reclaiming.
 *     any other       Bytes of the object.
 */
#include <stdio.h>
#include <warren/admin.h>

#include "fuzz/fuzz.h"
#include "journal/batch.h"
#include "journal/record.h"

enum {
    PUT_FIELDS = 6,
    OBJECTS_MAX = 16,
    WASTE_BYTES = 64 * 1024,
    QUEUES_USED = 4
};

struct forgery {
    warren_host host;
    warren_storage storage;
    struct stored_object object;
    struct buffer payloads;
    struct buffer records;
    uint64_t serial;
};

WRAPPER(uint32_t, warren__checksum, const struct checksummer *checksummer, uint32_t previous,
        warren_bytes bytes)
{
    (void)checksummer;
    (void)previous;
    require_readable(bytes);
    return 0;
}

WRAPPER(void, warren__checksummer_init, struct checksummer *checksummer)
{
    (void)checksummer;
}

/* ---- Forging the storage ------------------------------------------------------------------- */

static void forge_object(struct forgery *forgery, enum stored_kind kind)
{
    if (forgery->object.id < OBJECTS_MAX) {
        warren__object_describe(&forgery->object, JOURNAL_FORMAT, kind, forgery->object.id + 1,
                                '+');
        require(forgery->storage.create(forgery->storage.context, forgery->object.name, 0) ==
                WARREN_OK);
    }
}

static void forge_bytes(struct forgery *forgery, warren_bytes bytes)
{
    if (forgery->object.id > 0) {
        require(forgery->storage.append(forgery->storage.context, forgery->object.name, &bytes,
                                        1) == WARREN_OK);
        forgery->object.size += bytes.size;
    }
}

static void forge_definition(struct forgery *forgery, warren_bytes value)
{
    warren_bytes parts = warren__bytes_cut(&value, '=');
    warren_bytes kind = warren__bytes_cut(&parts, ',');
    struct buffer key = {0};
    warren__buffer_append(&forgery->host, &key, kind.data, kind.size);
    while (parts.size > 0) {
        warren_bytes part = warren__bytes_cut(&parts, ',');
        uint8_t *at = warren__buffer_extend(&forgery->host, &key, 4 + part.size);
        warren__store_bytes(warren__store32(at, (uint32_t)part.size), part);
    }
    struct journal_record record = {
        .kind = RECORD_DEFINE, .key = warren__buffer_bytes(&key), .value = value};
    warren__record_write(&forgery->host, &forgery->records, &record);
    warren__buffer_free(&forgery->host, &key);
}

static void forge_put(struct forgery *forgery, warren_bytes piece)
{
    const uint8_t *fields = piece.data;
    if (piece.size < PUT_FIELDS) {
        return;
    }
    uint32_t size = (uint32_t)piece.size - PUT_FIELDS;
    uint32_t head_size = MIN_OF(fields[5], size);
    struct journal_record record = {
        .kind = RECORD_PUT,
        .queue = fields[0],
        .lane = (uint16_t)(fields[1] < 128 ? fields[1] : fields[1] + 128),
        .object_id = forgery->object.id,
        .item = {.sequence = fields[2],
                 .deadline_ms = fields[3] * UINT64_C(1000) - 1,
                 .marks = fields[4],
                 .offset = forgery->object.size + BATCH_HEADER_SIZE + forgery->payloads.size,
                 .head_size = head_size,
                 .body_size = size - head_size}};
    warren__record_write(&forgery->host, &forgery->records, &record);
    warren__buffer_append(&forgery->host, &forgery->payloads, fields + PUT_FIELDS, size);
}

static void forge_batch(struct forgery *forgery, warren_bytes piece)
{
    const uint8_t *fields = piece.data;
    forgery->serial = piece.size > 0 ? fields[0] : forgery->serial + 1;
    struct journal_batch batch = {.serial = forgery->serial,
                                  .synced = piece.size > 1 ? fields[1] : forgery->serial,
                                  .payload_size = forgery->payloads.size,
                                  .records = warren__buffer_bytes(&forgery->records)};
    struct batch_frame frame;
    warren_bytes parts[BATCH_TRAILING_PARTS];
    warren__batch_frame(NULL, &forgery->object, &batch, &frame, parts);
    forge_bytes(forgery, (warren_bytes){frame.header, sizeof frame.header});
    forge_bytes(forgery, warren__buffer_bytes(&forgery->payloads));
    forge_bytes(forgery, batch.records);
    warren__buffer_clear(&forgery->payloads);
    warren__buffer_clear(&forgery->records);
}

static void forge(warren_memory_store *store, warren_bytes rest)
{
    static const char KINDS[] = "LPSRC"; /* In the order of stored_kind. */
    struct forgery forgery = {.host = warren__host_with_defaults(NULL)};
    require(warren_memory_storage_open(store, &forgery.storage) == WARREN_OK);
    for (struct piece piece; piece_next(&rest, &piece);) {
        const char *kind = memchr(KINDS, piece.letter, sizeof KINDS - 1);
        if (kind) {
            forge_object(&forgery, (enum stored_kind)(kind - KINDS));
        } else if (piece.letter == 'r') {
            warren__buffer_append(&forgery.host, &forgery.records, piece.bytes.data,
                                  piece.bytes.size);
        } else if (piece.letter == 'd') {
            forge_definition(&forgery, piece.bytes);
        } else if (piece.letter == 'm') {
            forge_put(&forgery, piece.bytes);
        } else if (piece.letter == 'b') {
            forge_batch(&forgery, piece.bytes);
        } else if (piece.letter == 'z') {
            static const uint8_t zeros[WASTE_BYTES];
            forge_bytes(&forgery,
                        (warren_bytes){zeros, forgery.object.size < WASTE_BYTES ? WASTE_BYTES : 0});
        } else {
            forge_bytes(&forgery, piece.bytes);
        }
    }
    warren__buffer_free(&forgery.host, &forgery.payloads);
    warren__buffer_free(&forgery.host, &forgery.records);
    forgery.storage.close(forgery.storage.context);
}

/* ---- Using it ------------------------------------------------------------------------------ */

struct queue_names {
    size_t count;
    char names[QUEUES_USED][WARREN_NAME_MAX + 1];
};

static bool note_queue(void *context, const warren_queue_report *report)
{
    struct queue_names *queues = context;
    (void)snprintf(queues->names[queues->count++], sizeof *queues->names, "%s", report->name);
    return queues->count < QUEUES_USED;
}

static bool check_peeked(void *context, const warren_peeked *peeked)
{
    warren_properties properties;
    (void)context;
    require_readable(peeked->content.body);
    (void)warren_properties_decode(peeked->content.encoded_properties, &properties);
    return true;
}

static void use_queue(warren_channel *channel, const char *name)
{
    warren_status (*const settlements[])(warren_delivery *) = {
        warren_delivery_ack, warren_delivery_reject, warren_delivery_requeue};
    (void)warren_queue_peek(channel, name, 8, check_peeked, NULL);
    for (size_t i = 0; i < COUNT_OF(settlements); i++) {
        warren_delivery *delivery = NULL;
        if (warren_queue_get(channel, name, false, &delivery, NULL) == WARREN_OK) {
            require_readable(warren_delivery_body(delivery));
            (void)settlements[i](delivery);
        }
    }
    warren_properties properties = {.delivery_mode = WARREN_PERSISTENT, .message_id = LITERAL("i")};
    (void)warren_publish(channel,
                         &(warren_message){.routing_key = name, .properties = &properties});
}

static uint64_t read_clock(void *context)
{
    return atomic_load((_Atomic uint64_t *)context);
}

static uint64_t read_clock_ns(void *context)
{
    return read_clock(context) * NS_PER_MS;
}

/* False if the storage is refused. */
static bool use(warren_memory_store *store, _Atomic uint64_t *now_ms)
{
    warren_storage storage;
    require(warren_memory_storage_open(store, &storage) == WARREN_OK);
    storage.object_size_hint = 4096;
    warren_error error = {0};
    warren_broker_options options = {.storage = &storage,
                                     .manual_timers = true,
                                     .host.clock = {read_clock_ns, read_clock, now_ms},
                                     .host.log = checked_log(),
                                     .error = &error};
    warren_broker *broker = NULL;
    warren_status status = warren_broker_open(&options, &broker);
    if (status != WARREN_OK) {
        require((status == WARREN_ERR_CORRUPT || status == WARREN_ERR_UNSUPPORTED) &&
                error.text[0]);
        return false;
    }
    warren_channel *channel = NULL;
    if (warren_channel_open(broker, NULL, &channel) == WARREN_OK) {
        struct queue_names queues = {0};
        require(warren_queue_list(channel, NULL, note_queue, &queues) == WARREN_OK);
        for (size_t i = 0; i < queues.count; i++) {
            use_queue(channel, queues.names[i]);
        }
        (void)warren_publish(channel, &(warren_message){.exchange = "e", .routing_key = "k"});
    }
    require_export(broker);
    *now_ms += 100000;
    warren_broker_run_timers(broker);
    warren_broker_close(broker);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    warren_memory_store *store = NULL;
    _Atomic uint64_t now_ms = 10000;
    require(warren_memory_store_create(NULL, &store) == WARREN_OK);
    forge(store, (warren_bytes){data, size});

    /* A broker must not leave behind what the next one refuses. */
    if (use(store, &now_ms)) {
        require(use(store, &now_ms));
    }
    warren_memory_store_destroy(store);
    return 0;
}
