/*
 * The topic automaton: a trie over the words of every pattern, with edges for `*` and `#`.
 *
 * It is laid out to take few cache misses. A node fills one line and lives in its parent's hash
 * table, and the last few words of a pattern that no other shares stay in one node, as its tail.
 * topic.c builds the trie, and topic_match.c runs keys through it.
 */
#ifndef WARREN_ROUTE_TOPIC_H
#define WARREN_ROUTE_TOPIC_H

#include "route/kind.h"
#include "route/topic_word.h"

enum {
    TOPIC_TAIL_MAX = 3
};

/* All zero is an empty slot. Nodes move, so only a parent points at one. */
struct topic_node {
    uint64_t code; /* Of the word that leads here. */
    uint8_t *text; /* Of that word, if it is long: its size, then its bytes. */

    /* The patterns that end here, or at the end of the tail. */
    struct route_set routes;

    union {
        struct {
            struct topic_node *slots; /* Children by word, with linear probing. */
            struct topic_node *star;
            struct topic_node *hash;
        };

        /* Short words and wildcards. A `#` can only be last, and the pattern's only one. */
        uint64_t tail[TOPIC_TAIL_MAX];
    };
    uint32_t child_count; /* In `slots`, which is at most half full unless it has one slot. */
    uint8_t slot_bits;
    uint8_t slot_padding; /* The bytes skipped to put `slots` at the start of a cache line. */
    uint8_t tail_size;    /* If not zero, the node has routes and no children. */
};

struct topic_router {
    struct router router;
    struct topic_node root;
};

static ALWAYS_INLINE size_t warren__topic_mask(const struct topic_node *node)
{
    return ((size_t)1 << node->slot_bits) - 1;
}

static ALWAYS_INLINE size_t warren__topic_home(const struct topic_node *node, uint64_t code,
                                               uint64_t seed)
{
    return (size_t)warren__mix(code ^ seed) & warren__topic_mask(node);
}

static ALWAYS_INLINE bool warren__topic_is_word(const struct topic_node *node, uint64_t code,
                                                warren_bytes text)
{
    return node->code == code &&
           (!(code & WORD_LONG) ||
            warren__bytes_equal((warren_bytes){node->text + 1, node->text[0]}, text));
}

/* The child for a literal word, or NULL. */
static ALWAYS_INLINE struct topic_node *
warren__topic_child(const struct topic_node *node, uint64_t code, warren_bytes text, uint64_t seed)
{
    struct topic_node *slots = node->slots;
    if (node->slot_bits == 0) {
        return slots && warren__topic_is_word(slots, code, text) ? slots : NULL;
    }
    size_t mask = warren__topic_mask(node);
    size_t slot = warren__topic_home(node, code, seed);
    PREFETCH(&slots[(slot + 1) & mask]);
    for (; slots[slot].code; slot = (slot + 1) & mask) {
        if (warren__topic_is_word(&slots[slot], code, text)) {
            return &slots[slot];
        }
    }
    return NULL;
}

bool warren__topic_match(const struct router *router, const struct route_query *query,
                         struct matches *matches);

#endif
