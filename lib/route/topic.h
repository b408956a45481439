/*
 * The topic automaton: a trie over the words of every pattern, with edges for `*` and `#`.
 *
 * It is laid out to take few cache misses. A vertex fills one line and lives in its parent's hash
 * table, and the last few words of a pattern that no other shares stay in one vertex, as its tail.
 * topic.c builds the trie, and topic_match.c runs keys through it.
 */
#ifndef WARREN_ROUTE_TOPIC_H
#define WARREN_ROUTE_TOPIC_H

#include "route/kind.h"
#include "route/topic_word.h"

enum {
    TOPIC_TAIL_MAX = 3
};

/* Vertices move, so only a parent points at one. */
struct topic_vertex {
    uint64_t code; /* Of the word that leads here. */
    uint8_t *text; /* Of that word, if it is long: its size, then its bytes. */

    /* The patterns that end here, or at the end of the tail. */
    struct route_set routes;

    union {
        struct {
            struct topic_vertex *slots; /* Children by word, with linear probing. */
            struct topic_vertex *star;
            struct topic_vertex *hash;
        };

        /* Short words and wildcards. A `#` can only be last, and the pattern's only one. */
        uint64_t tail[TOPIC_TAIL_MAX];
    };
    uint32_t child_count; /* In `slots`, which is at most half full unless it has one slot. */
    uint8_t slot_bits;
    uint8_t slot_padding; /* The bytes skipped to put `slots` at the start of a cache line. */
    uint8_t tail_size;    /* If not zero, the vertex has routes and no children. */
};

struct topic_router {
    struct router router;
    struct topic_vertex root;
};

static ALWAYS_INLINE size_t warren__topic_mask(const struct topic_vertex *vertex)
{
    return ((size_t)1 << vertex->slot_bits) - 1;
}

/*
 * After the slots comes a byte for each: zero if it is empty, and otherwise part of its hash. A
 * search for a word that is not there reads only these, and they stay in the cache far longer.
 */
static ALWAYS_INLINE uint8_t *warren__topic_marks(const struct topic_vertex *vertex)
{
    return (uint8_t *)(vertex->slots + warren__topic_mask(vertex) + 1);
}

struct topic_home {
    size_t slot;
    uint8_t mark;
};

static ALWAYS_INLINE struct topic_home warren__topic_home(const struct topic_vertex *vertex,
                                                          uint64_t code, uint64_t seed)
{
    uint64_t hash = warren__mix(code ^ seed);
    return (struct topic_home){(size_t)hash & warren__topic_mask(vertex),
                               (uint8_t)(hash >> 56 | 1)};
}

static ALWAYS_INLINE bool warren__topic_is_word(const struct topic_vertex *vertex, uint64_t code,
                                                warren_bytes text)
{
    return vertex->code == code &&
           (!(code & WORD_LONG) ||
            warren__bytes_equal((warren_bytes){vertex->text + 1, vertex->text[0]}, text));
}

/* The child for a literal word, or NULL. */
static ALWAYS_INLINE struct topic_vertex *warren__topic_child(const struct topic_vertex *vertex,
                                                              uint64_t code, warren_bytes text,
                                                              uint64_t seed)
{
    struct topic_vertex *slots = vertex->slots;
    if (vertex->slot_bits == 0) {
        return slots && warren__topic_is_word(slots, code, text) ? slots : NULL;
    }
    size_t mask = warren__topic_mask(vertex);
    const uint8_t *marks = warren__topic_marks(vertex);
    struct topic_home home = warren__topic_home(vertex, code, seed);
    PREFETCH(&slots[home.slot]);
    for (size_t slot = home.slot; marks[slot]; slot = (slot + 1) & mask) {
        if (marks[slot] == home.mark && warren__topic_is_word(&slots[slot], code, text)) {
            return &slots[slot];
        }
    }
    return NULL;
}

bool warren__topic_match(const struct router *router, const struct route_query *query,
                         struct matches *matches);

#endif
