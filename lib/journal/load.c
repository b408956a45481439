#include "journal/load.h"

#include "journal/loaders.h"
#include "message/message.h"

enum {
    LOAD_SLICES_IN_TURN = 4,
    LOAD_ONLY_BITS = 64
};

static void load_keep_wanted(const struct journal_load *load, struct buffer *items)
{
    struct journal_item *all = ARRAY_OF(struct journal_item, *items);
    size_t kept = 0;
    for (size_t i = 0; i < LENGTH_OF(struct journal_item, *items); i++) {
        if (load->only >> (all[i].sequence - load->run.first) & 1) {
            all[kept++] = all[i];
        }
    }
    items->size = kept * sizeof *all;
}

/* So that it is not counted and reported again after each restart. */
static void load_remove_corrupt(struct journal *journal, const struct run *run, uint64_t sequence)
{
    warren__journal_begin(journal);
    (void)warren__journal_remove(
        journal, (struct place){.queue = run->queue, .sequence = sequence, .lane = run->lane});
    warren__journal_commit(journal, false);
}

/* WARREN_PENDING, or WARREN_OK if the load wants no more. */
static warren_status load_show(const struct journal *journal, struct journal_load *load,
                               const struct journal_item *item, struct payload payload)
{
    struct metadata metadata = {.deadline_ms = item->deadline_ms,
                                .deliveries = warren__item_deliveries(item),
                                .redelivered =
                                    (item->marks & ITEM_REDELIVERED) ||
                                    item->sequence < journal->recovered.redelivered_below,
                                .transient = item->marks & ITEM_TRANSIENT};
    return load->on_message(load, item->sequence, metadata, payload) ? WARREN_PENDING : WARREN_OK;
}

static warren_status load_show_message(const struct journal *journal, struct journal_load *load,
                                       const struct journal_item *item, void *message)
{
    struct payload payload = journal->payload(message);
    payload.message = load->carver ? message : NULL;
    return load_show(journal, load, item, payload);
}

static struct stored_at load_location(const struct journal_item *item)
{
    return (struct stored_at){item->object->id, item->offset};
}

static bool load_is_large(const struct journal *journal, const struct journal_load *load,
                          const struct journal_item *item)
{
    return load->carver && item->object && warren__item_size(item) > journal->budget.slice_bytes;
}

static bool load_may_share(const struct journal_load *load, const struct journal_item *item)
{
    return load->carver && item->object && (item->marks & ITEM_SHARED) &&
           warren__item_size(item) >= COPY_LEAST_BYTES;
}

/* Reads straight into a new message, or marks the item gone. */
static warren_status load_read_large(const struct object_store *store, struct carver *carver,
                                     struct journal_item *item, struct message **out_message)
{
    if (!warren__item_is_there(store, item)) {
        return WARREN_OK;
    }
    struct message *message = warren__message_blank(carver, item->head_size, item->body_size);
    if (!message) {
        return WARREN_ERR_NO_MEMORY;
    }
    *out_message = message;
    uint8_t *body = (uint8_t *)message + warren__message_body_offset(item->head_size);
    warren_status status =
        warren__object_read(store, item->object, item->offset, message->head, item->head_size);
    if (status == WARREN_OK) {
        status = warren__object_read(store, item->object, item->offset + item->head_size, body,
                                     item->body_size);
    }
    if (status != WARREN_OK) {
        return status;
    }
    uint32_t checksum =
        warren__checksum(&store->checksummer, 0, (warren_bytes){message->head, item->head_size});
    if (warren__checksum(&store->checksummer, checksum, warren__message_body(message)) ==
        item->checksum) {
        warren__copy_list(message, load_location(item), item->checksum);
    } else {
        item->marks |= ITEM_GONE;
        warren__object_report_damage(store, item->object, item->offset, warren__item_size(item));
    }
    return WARREN_OK;
}

static warren_status load_large(struct load_turn *turn, struct journal_load *load,
                                struct journal_item *item)
{
    struct journal *journal = turn->journal;
    if (!warren__loader_claim(journal, turn->loader, load_location(item))) {
        return WARREN_ERR_WOULD_BLOCK;
    }
    struct message *message = warren__copy_find(load->carver->account->memory, load_location(item));
    warren_status status =
        message ? WARREN_OK : load_read_large(&journal->store, load->carver, item, &message);
    if (status == WARREN_OK && (item->marks & ITEM_GONE)) {
        load_remove_corrupt(journal, &load->run, item->sequence);
        status = WARREN_PENDING;
    } else if (status == WARREN_OK) {
        status = load_show_message(journal, load, item, message);
    }
    if (message) {
        warren__message_release(message);
    }
    return status;
}

/* Shows an item that was read. One that other queues may load too is made a message here. */
static warren_status load_show_read(const struct journal *journal, struct journal_load *load,
                                    const struct journal_item *item, const uint8_t *head)
{
    struct payload payload = {.head = {head, item->head_size},
                              .body = {head + item->head_size, item->body_size}};
    if (!load_may_share(load, item)) {
        return load_show(journal, load, item, payload);
    }
    /* Another thread may have read it meanwhile. */
    struct message *message = warren__copy_find(load->carver->account->memory, load_location(item));
    if (!message) {
        message = warren__message_restore(load->carver, payload.head, payload.body);
        if (!message) {
            return WARREN_ERR_NO_MEMORY;
        }
        warren__copy_list(message, load_location(item), item->checksum);
    }
    warren_status status = load_show_message(journal, load, item, message);
    warren__message_release(message);
    return status;
}

static warren_status load_slice(struct load_turn *turn, struct journal_load *load,
                                struct journal_item *items, size_t count)
{
    struct journal *journal = turn->journal;
    if (!warren__array_reserve(journal->host, &turn->found, count * sizeof(struct message *))) {
        return WARREN_ERR_NO_MEMORY;
    }
    struct message **found = ARRAY_OF(struct message *, turn->found);
    for (size_t i = 0; i < count; i++) {
        found[i] = load_may_share(load, &items[i])
                       ? warren__copy_find(load->carver->account->memory, load_location(&items[i]))
                       : NULL;
        items[i].object = found[i] ? NULL : items[i].object;
    }
    warren_status status = warren__items_fetch(&journal->store, items, count, &turn->fetch);
    status = status == WARREN_OK ? WARREN_PENDING : status;
    for (size_t i = 0; status == WARREN_PENDING && i < count; i++) {
        const struct journal_item *item = &items[i];
        if (item->marks & ITEM_GONE) {
            load_remove_corrupt(journal, &load->run, item->sequence);
        } else if (item->object) {
            size_t position = ARRAY_OF(size_t, turn->fetch.positions)[i];
            status = load_show_read(journal, load, item, turn->fetch.payloads.data + position);
        } else {
            status =
                load_show_message(journal, load, item,
                                  found[i] ? found[i] : warren__view_unwritten(&turn->view, item));
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (found[i]) {
            warren__message_release(found[i]);
        }
    }
    return status;
}

/* Shows the view's items, or a turn's worth of them; and lowers `last` to the last that it did. */
static warren_status load_items(struct load_turn *turn, struct journal_load *load, uint64_t *last)
{
    const struct journal *journal = turn->journal;
    struct journal_item *items = ARRAY_OF(struct journal_item, turn->view.items);
    size_t count = LENGTH_OF(struct journal_item, turn->view.items);
    size_t slice_bytes = journal->budget.slice_bytes;
    warren_status status = WARREN_PENDING;
    size_t at = 0;
    for (uint64_t spent = 0;
         status == WARREN_PENDING && at < count && spent < LOAD_SLICES_IN_TURN * slice_bytes;) {
        size_t end = at + 1;
        uint64_t bytes = warren__item_size(&items[at]);
        while (end < count && end - at < journal->budget.slice_items &&
               bytes + warren__item_size(&items[end]) <= slice_bytes) {
            bytes += warren__item_size(&items[end++]);
        }
        load->next = items[at].sequence;
        status = load_is_large(journal, load, &items[at])
                     ? load_large(turn, load, &items[at])
                     : load_slice(turn, load, &items[at], end - at);
        spent += bytes;
        at = end;
    }
    if (at > 0 && at < count) {
        *last = items[at - 1].sequence;
    }
    return status;
}

warren_status warren__load_take_turn(struct load_turn *turn, struct journal_load *load)
{
    struct run window = load->run;
    if (load->only && window.last > window.first && window.last - window.first >= LOAD_ONLY_BITS) {
        window.last = window.first + (LOAD_ONLY_BITS - 1);
    }
    uint64_t last = window.last;
    window.first = load->next;
    if (window.first > last) {
        return WARREN_OK;
    }
    warren_status status = warren__view_open(turn->journal, &turn->view, &window);
    if (status == WARREN_OK) {
        if (load->only) {
            load_keep_wanted(load, &turn->view.items);
        }
        status = load_items(turn, load, &window.last);
    }
    warren__view_close(turn->journal, &turn->view);
    if (status != WARREN_PENDING) {
        return status;
    }
    load->next = window.last + 1;
    return window.last == last ? WARREN_OK : WARREN_PENDING;
}
