#include "queue/bundle.h"

enum {
    /* A bundle times out with its latest delivery, so they must follow each other this closely. */
    BUNDLE_DUE_GAP_MS = 20,
    FOLDED_DUE_SPAN_MS = 1000
};

/* Its block is to be paged as one run, and to get one verdict if it is requeued. */
static bool bundle_may_take(const warren_delivery *bundle, const warren_delivery *delivery)
{
    const struct block *block = bundle->block;
    if (!block->capacity || block->lane != delivery->lane || delivery->tag <= bundle->tag ||
        delivery->tag - bundle->tag >= BLOCK_MAX_ENTRIES ||
        bundle->tags >> (delivery->tag - bundle->tag) ||
        delivery->due_ms - bundle->due_ms > BUNDLE_DUE_GAP_MS) {
        return false;
    }
    const struct entry *entry = &delivery->entry;
    return entry->sequence > warren__block_last_sequence(block) &&
           entry->sequence - warren__block_first_sequence(block) < BLOCK_MAX_ENTRIES &&
           warren__entry_deliveries(entry) == warren__entry_deliveries(block->entries);
}

void warren__bundle_replace_block(warren_delivery *bundle, struct block *block)
{
    warren__list_remove(&bundle->block->link);
    warren__block_free(bundle->ledger->account, bundle->block);
    bundle->block = block;
    block->delivery = bundle;
    if (block->capacity) {
        warren__list_append(&bundle->consumer->bundles, &block->link);
    }
}

static bool bundle_add(warren_delivery *bundle, warren_delivery *delivery)
{
    struct block *block = bundle->block;
    if (block->end == block->capacity) {
        struct block *larger =
            warren__block_create(bundle->ledger->account, block->lane, 2 * (size_t)block->capacity);
        if (!larger) {
            return false;
        }
        memcpy(larger->entries, block->entries, block->end * sizeof *block->entries);
        larger->end = block->end;
        warren__bundle_replace_block(bundle, larger);
        block = larger;
    }
    block->entries[block->end++] = delivery->entry;
    bundle->tags |= UINT64_C(1) << (delivery->tag - bundle->tag);
    bundle->due_ms = delivery->due_ms;
    warren__delivery_leave_slot(delivery);
    delivery->stage = DELIVERY_RETIRED;
    warren__delivery_recycle(delivery);
    return true;
}

static void bundle_begin(warren_delivery *delivery, struct block *block, uint64_t tags)
{
    delivery->block = block;
    memset(delivery->uncommitted, 0, sizeof delivery->uncommitted);
    delivery->tags = tags;
    block->delivery = delivery;
}

static bool delivery_join_bundle(warren_delivery *delivery)
{
    warren_consumer *consumer = delivery->consumer;
    if (consumer->open_bundle && bundle_may_take(consumer->open_bundle, delivery)) {
        return bundle_add(consumer->open_bundle, delivery);
    }
    struct block *block = warren__block_create(delivery->ledger->account, delivery->lane, 1);
    if (block) {
        block->entries[block->end++] = delivery->entry;
        bundle_begin(delivery, block, 1);
        warren__list_append(&consumer->bundles, &block->link);
        consumer->open_bundle = delivery;
    }
    return block;
}

/* One that a transaction has settled cannot be taken out of the chain of those, so that is let go.
 */
static void delivery_pack(warren_delivery *delivery)
{
    struct ledger *ledger = delivery->ledger;
    warren_consumer *consumer = delivery->consumer;
    bool is_uncommitted = delivery->stage == DELIVERY_UNCOMMITTED;
    unsigned outcome = delivery->outcome;
    uint64_t tag = delivery->tag;
    if (!delivery_join_bundle(delivery)) {
        return;
    }
    consumer->bundled++;
    if (is_uncommitted) {
        warren_delivery *bundle = consumer->open_bundle;
        bundle->uncommitted[outcome] |= UINT64_C(1) << (tag - bundle->tag);
        bundle->stage = DELIVERY_UNCOMMITTED;
        ledger->uncommitted = (struct chain){0};
        ledger->uncommitted_is_partial = true;
    }
}

struct chain warren__ledger_take_uncommitted(struct ledger *ledger)
{
    struct chain chain = ledger->uncommitted_is_partial ? (struct chain){0} : ledger->uncommitted;
    for (size_t at = ledger->first_slot; ledger->uncommitted_is_partial && at < ledger->slot_count;
         at++) {
        warren_delivery *delivery = ledger->slots[at].delivery;
        if (delivery && delivery->stage == DELIVERY_UNCOMMITTED) {
            warren__chain_append(&chain, delivery);
        }
    }
    ledger->uncommitted = (struct chain){0};
    ledger->uncommitted_is_partial = false;
    ledger->swept_tag = 0;
    return chain;
}

bool warren__ledger_pack(struct ledger *ledger, uint64_t *cursor, size_t *steps,
                         struct carver *carver)
{
    if (ledger->is_sweeping) {
        return true; /* They are going anyway, and a bundle must not span the sweep's progress. */
    }
    for (size_t at = warren__ledger_seek(ledger, *cursor); at < ledger->slot_count; at++) {
        warren_delivery *delivery = ledger->slots[at].delivery;
        *cursor = ledger->slots[at].tag;
        if (!*steps) {
            return false;
        }
        --*steps;
        if (delivery && delivery->tags && carver) {
            warren__block_compact(delivery->block, carver);
            *steps -= MIN_OF(*steps, (size_t)delivery->block->end);
        } else if (delivery && !delivery->tags && !delivery->held) {
            if (carver) {
                warren__entry_compact(&delivery->entry, carver);
                delivery->shown = delivery->entry.message;
            }
            delivery_pack(delivery);
        }
    }
    return true;
}

void warren__bundle_fold(warren_delivery *bundle, size_t run_bytes)
{
    struct ledger *ledger = bundle->ledger;
    warren_delivery *earlier = bundle->consumer->last_paged;
    bundle->consumer->last_paged = bundle;
    if (!earlier || ledger->is_sweeping || earlier->tag <= ledger->swept_tag ||
        earlier->stage != DELIVERY_UNSETTLED || bundle->stage != DELIVERY_UNSETTLED ||
        earlier->due_ms / FOLDED_DUE_SPAN_MS != bundle->due_ms / FOLDED_DUE_SPAN_MS ||
        !warren__blocks_may_join_whole(earlier->block, bundle->block, run_bytes)) {
        return;
    }
    uint64_t count = warren__block_count(earlier->block);
    if (earlier->tags != warren__bits_below(count) || earlier->tag + count != bundle->tag ||
        bundle->tags != warren__bits_below(warren__block_count(bundle->block))) {
        return;
    }
    bundle->consumer->last_paged = earlier;
    warren__blocks_join(earlier->block, bundle->block);
    earlier->tags = warren__bits_below(warren__block_count(earlier->block));
    earlier->due_ms = bundle->due_ms;
    if (bundle->consumer->open_bundle == bundle) {
        bundle->consumer->open_bundle = NULL;
    }
    warren__block_free(ledger->account, bundle->block);
    warren__delivery_leave_slot(bundle);
    bundle->tags = 0;
    bundle->stage = DELIVERY_RETIRED;
    warren__delivery_recycle(bundle);
}

static void bundle_keep_range(warren_delivery *bundle, uint64_t first, uint64_t count)
{
    struct paged_run *run = warren__block_run(bundle->block);
    warren__run_scale(run, count);
    run->first = first;
    run->last = first + count - 1;
    bundle->tags = warren__bits_below(count);
    run->only = count > BLOCK_MAX_ENTRIES ? 0 : bundle->tags;
}

/* Cuts a folded bundle after `count` messages, and returns the rest; or NULL. */
static warren_delivery *bundle_cut(warren_delivery *bundle, uint64_t count)
{
    struct ledger *ledger = bundle->ledger;
    struct block *block = warren__ledger_prepare(ledger)
                              ? warren__block_create(ledger->account, bundle->lane, 0)
                              : NULL;
    if (!block) {
        return NULL;
    }
    struct paged_run whole = *warren__block_run(bundle->block);
    *warren__block_run(block) = whole;
    block->expiry.key = bundle->block->expiry.key;
    warren_delivery *rest = warren__ledger_take_unused(ledger);
    struct list link = rest->link;
    *rest = *bundle;
    rest->link = link;
    rest->tag += count;
    bundle_begin(rest, block, 1);
    bundle_keep_range(bundle, whole.first, count);
    bundle_keep_range(rest, whole.first + count, whole.count - count);
    warren__ledger_insert_after(bundle, rest);
    if (bundle->consumer->last_paged == bundle) {
        bundle->consumer->last_paged = rest;
    }
    return rest;
}

warren_delivery *warren__bundle_unfold(warren_delivery *bundle, uint64_t tag)
{
    uint64_t before = (tag - bundle->tag) / BLOCK_MAX_ENTRIES * BLOCK_MAX_ENTRIES;
    if (before) {
        bundle = bundle_cut(bundle, before);
    }
    return bundle && warren__bundle_is_folded(bundle) && !bundle_cut(bundle, BLOCK_MAX_ENTRIES)
               ? NULL
               : bundle;
}

/* The one message may be paged, and then the record's entry has only its place in the journal. */
static void bundle_part_acknowledged(warren_delivery *bundle, uint64_t position,
                                     warren_delivery *part)
{
    const struct block *block = bundle->block;
    if (block->capacity) {
        part->entry = block->entries[warren__lowest_bit(position)];
        part->consumer->freed_bytes += warren__entry_weight(&part->entry);
    } else {
        const struct paged_run *run = warren__block_run(block);
        part->entry = (struct entry){
            .sequence = run->first + warren__lowest_bit(warren__bits_at(run->only, position)),
            .state = ENTRY_STORED};
    }
    part->consumer->bundled--;
    warren__block_split(bundle->block, position, NULL);
}

/* Takes some tags out of a bundle, into a record that is in no slot. */
static warren_delivery *bundle_part(warren_delivery *bundle, uint64_t tags, warren_outcome outcome)
{
    struct ledger *ledger = bundle->ledger;
    if (!ledger->unused) {
        if (!warren__ledger_add_delivery(ledger)) {
            return NULL;
        }
        ledger->parting_records++;
    }
    size_t count = warren__bit_count(tags);
    struct block *block = NULL;
    if (count > 1 || outcome != WARREN_ACK) {
        block = warren__block_create(ledger->account, bundle->block->lane,
                                     bundle->block->capacity ? count : 0);
        if (!block) {
            return NULL;
        }
    }
    warren_delivery *part = warren__ledger_take_unused(ledger);
    part->consumer = bundle->consumer;
    part->lane = bundle->lane;
    part->held = part->owns_shown = part->auto_ack = false;
    uint64_t positions = warren__bit_positions(bundle->tags, tags);
    bundle->tags &= ~tags;
    if (block) {
        warren__block_split(bundle->block, positions, block);
        bundle_begin(part, block, tags);
    } else {
        bundle_part_acknowledged(bundle, positions, part);
    }
    return part;
}

bool warren__bundle_settle(warren_delivery *bundle, uint64_t tags, warren_outcome outcome,
                           struct chain *claimed)
{
    warren_consumer *consumer = bundle->consumer;
    if (!claimed) {
        bundle->uncommitted[outcome] |= tags;
        if (bundle->stage != DELIVERY_UNCOMMITTED) {
            bundle->stage = DELIVERY_UNCOMMITTED;
            warren__chain_append(&bundle->ledger->uncommitted, bundle);
        }
        return true;
    }
    warren_delivery *part = tags == bundle->tags ? bundle : bundle_part(bundle, tags, outcome);
    if (!part) {
        return false;
    }
    if (part == bundle) {
        warren__delivery_leave_slot(bundle);
        warren__list_remove(&bundle->block->link);
        consumer->open_bundle = consumer->open_bundle == bundle ? NULL : consumer->open_bundle;
        consumer->last_paged = consumer->last_paged == bundle ? NULL : consumer->last_paged;
    }
    size_t count = part->tags ? (size_t)warren__block_count(part->block) : 1;
    if (part->tags) {
        consumer->freed_bytes += warren__block_amount(part->block).resident_bytes;
        part->claimed_count = count;
    }
    part->stage = DELIVERY_CLAIMED;
    part->outcome = (uint8_t)outcome;
    warren__consumer_tally(consumer, outcome, count);
    warren__chain_append(claimed, part);
    return true;
}

void warren__bundle_roll_back(warren_delivery *bundle)
{
    memset(bundle->uncommitted, 0, sizeof bundle->uncommitted);
    bundle->stage = DELIVERY_UNSETTLED;
}

bool warren__bundle_commit(warren_delivery *bundle, struct chain *claimed)
{
    uint64_t tags[COUNT_OF(bundle->uncommitted)];
    memcpy(tags, bundle->uncommitted, sizeof tags);
    warren__bundle_roll_back(bundle);
    bool complete = true;
    for (size_t outcome = 0; outcome < COUNT_OF(tags); outcome++) {
        complete &= !tags[outcome] ||
                    warren__bundle_settle(bundle, tags[outcome], (warren_outcome)outcome, claimed);
    }
    return complete;
}
