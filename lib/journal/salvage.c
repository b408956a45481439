/*
 * Lets consumers free space while the log cannot be written.
 *
 * A removal whose commit has no put goes straight into the index, ahead of the changes before it,
 * and the snapshot that is due takes the place of its record. It spares what a pending move
 * removes: until the other half of that move is stored, this is the message's only copy.
 */
#include "journal/changes.h"

struct salvage_entry {
    uint64_t queue;
    struct journal_change *change;
};

struct salvage {
    struct journal_index *index;

    /* struct salvage_entry, by place. */
    struct buffer puts;
    struct buffer moved; /* Removals in commits with puts. */
};

static bool salvage_precedes(const void *left, const void *right)
{
    const struct journal_change *a = ((const struct salvage_entry *)left)->change;
    const struct journal_change *b = ((const struct salvage_entry *)right)->change;
    if (a->queue != b->queue) {
        return a->queue < b->queue;
    }
    return a->lane != b->lane ? a->lane < b->lane : a->sequence < b->sequence;
}

static bool salvage_prepare(struct journal *journal, struct salvage *salvage)
{
    const warren_host *host = journal->host;
    struct journal_change *changes = ARRAY_OF(struct journal_change, journal->pending.changes);
    for (size_t i = 0; i < LENGTH_OF(struct journal_change, journal->pending.changes); i++) {
        struct journal_change *change = &changes[i];
        bool puts = change->kind == RECORD_PUT;
        if (puts || (change->kind == RECORD_REMOVE && !(change->flags & CHANGE_ALONE))) {
            struct salvage_entry entry = {change->queue, change};
            warren__buffer_append(host, puts ? &salvage->puts : &salvage->moved, &entry,
                                  sizeof entry);
        }
    }
    size_t size = sizeof(struct salvage_entry);
    return !salvage->puts.failed && !salvage->moved.failed &&
           warren__array_sort(host, &salvage->puts, size, salvage_precedes) &&
           warren__array_sort(host, &salvage->moved, size, salvage_precedes);
}

/* Cancels the puts that came before `removal`, and that it removes. */
static void salvage_cancel_puts(const struct salvage *salvage, struct journal_change *removal)
{
    const struct salvage_entry *puts = ARRAY_OF(struct salvage_entry, salvage->puts);
    size_t count = LENGTH_OF(struct salvage_entry, salvage->puts);
    struct salvage_entry sought = {removal->queue, removal};
    size_t at = 0;
    for (size_t end = count; at < end;) {
        size_t middle = at + (end - at) / 2;
        bool below = salvage_precedes(&puts[middle], &sought);
        at = below ? middle + 1 : at;
        end = below ? end : middle;
    }
    for (; at < count && puts[at].queue == removal->queue; at++) {
        struct journal_change *put = puts[at].change;
        if (removal->kind != RECORD_DROP &&
            (put->lane != removal->lane || put->sequence > removal->last)) {
            return;
        }
        if (put < removal) {
            put->kind = 0;
        }
    }
}

/* Applies a removal to one lane. False if it had to spare something, or memory ran out. */
static bool salvage_lane(const struct salvage *salvage, const struct journal_change *removal,
                         uint16_t lane)
{
    const struct salvage_entry *moved = ARRAY_OF(struct salvage_entry, salvage->moved);
    size_t count =
        removal->sequence == removal->last ? 0 : LENGTH_OF(struct salvage_entry, salvage->moved);
    struct journal_record record = {.kind = RECORD_REMOVE,
                                    .queue = removal->queue,
                                    .lane = lane,
                                    .edit = {.first = removal->sequence}};
    bool whole = true;
    for (size_t at = warren__array_search(moved, count, sizeof *moved, removal->queue);
         at < count && moved[at].queue == removal->queue; at++) {
        const struct journal_change *spared = moved[at].change;
        if (spared->lane != lane || spared->last < record.edit.first ||
            spared->sequence > removal->last) {
            continue;
        }
        whole = false;
        record.edit.last = spared->sequence - 1;
        if (spared->sequence > record.edit.first) {
            (void)warren__index_apply(salvage->index, &record);
        }
        if (spared->last >= removal->last) {
            return false;
        }
        record.edit.first = spared->last + 1;
    }
    record.edit.last = removal->last;
    return warren__index_apply(salvage->index, &record) && whole;
}

/* A drop stays pending, since more than messages goes with it. */
static void salvage_removal(const struct salvage *salvage, struct journal_change *removal)
{
    salvage_cancel_puts(salvage, removal);
    if (removal->kind == RECORD_REMOVE) {
        removal->kind = salvage_lane(salvage, removal, removal->lane) ? 0 : RECORD_REMOVE;
        return;
    }
    const struct queue_index *indexed = warren__queue_index_find(salvage->index, removal->queue);
    for (size_t i = 0; indexed && i < LENGTH_OF(struct journal_track, indexed->tracks); i++) {
        (void)salvage_lane(salvage, removal,
                           warren__track_lane(&ARRAY_OF(struct journal_track, indexed->tracks)[i]));
    }
}

/* Drops the changes that no longer matter, and hands over their messages. */
static void salvage_squeeze(struct journal *journal, struct buffer *cancelled)
{
    struct journal_change *all = ARRAY_OF(struct journal_change, journal->pending.changes);
    size_t kept = 0;
    uint8_t leads = 0;
    for (size_t i = 0; i < LENGTH_OF(struct journal_change, journal->pending.changes); i++) {
        leads |= all[i].flags & CHANGE_LEADS;
        if (all[i].kind != 0 || (all[i].message && !warren__array_push(journal->host, cancelled,
                                                                       &all[i], sizeof *all))) {
            all[kept] = all[i];
            all[kept++].flags |= leads;
            leads = 0;
        }
    }
    journal->salvaged = journal->pending.changes.size > kept * sizeof *all;
    journal->pending.changes.size = kept * sizeof *all;
}

/* A move whose puts have all been cancelled is a plain removal, for the next salvage. */
static void salvage_finish_moves(struct journal *journal)
{
    struct journal_change *all = ARRAY_OF(struct journal_change, journal->pending.changes);
    bool puts = false;
    for (size_t end = LENGTH_OF(struct journal_change, journal->pending.changes), at = end;
         at-- > 0;) {
        puts |= all[at].kind == RECORD_PUT;
        if (all[at].flags & CHANGE_LEADS) {
            for (; end > at; end--) {
                all[end - 1].flags |= puts ? 0 : CHANGE_ALONE;
            }
            puts = false;
        }
    }
}

void warren__changes_salvage(struct journal *journal)
{
    struct salvage salvage = {.index = &journal->index};
    struct buffer cancelled = {0};
    struct journal_change *changes = ARRAY_OF(struct journal_change, journal->pending.changes);
    size_t count = salvage_prepare(journal, &salvage)
                       ? LENGTH_OF(struct journal_change, journal->pending.changes)
                       : 0;
    warren__mutex_lock(&journal->store.lock);
    for (size_t i = 0; i < count; i++) {
        if ((changes[i].flags & CHANGE_ALONE) &&
            (changes[i].kind == RECORD_REMOVE || changes[i].kind == RECORD_DROP)) {
            salvage_removal(&salvage, &changes[i]);
        }
    }
    salvage_squeeze(journal, &cancelled);
    salvage_finish_moves(journal);
    warren__mutex_unlock(&journal->store.lock);
    warren__changes_release(journal, &cancelled);
    warren__buffer_free(journal->host, &cancelled);
    warren__buffer_free(journal->host, &salvage.puts);
    warren__buffer_free(journal->host, &salvage.moved);
}
