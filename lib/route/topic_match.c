/*
 * Running a key through the topic automaton.
 *
 * Words and stars are followed at once. A `#` can end at any later word, so its vertex is swept: it
 * is tried at every position from the first at which it was reached. No vertex is swept twice, so a
 * vertex is visited at most once per position however many `#` a pattern has, and a route is
 * reported at most once.
 */
#include "route/topic.h"

#include "base/sort.h"

/* A `#` vertex that waits in the scratch buffer for its sweep. */
struct topic_sweep {
    const struct topic_vertex *vertex;
    size_t position;
};

struct topic_run {
    struct word_reader key;
    const warren_host *host;
    struct matches *matches;
    bool sweeping;
    bool failed;
};

static ALWAYS_INLINE void topic_accept(struct topic_run *run, const struct topic_vertex *vertex)
{
    if (!warren__matches_add(run->host, run->matches, &vertex->routes)) {
        run->failed = true;
    }
}

static ALWAYS_INLINE bool topic_tail_matches(const struct word_reader *key,
                                             const struct topic_vertex *vertex, size_t position)
{
    for (size_t i = 0; i < vertex->tail_size; i++) {
        uint64_t wanted = vertex->tail[i];
        if (wanted == WORD_HASH) {
            return true;
        }
        if (position == key->end) {
            return false;
        }
        struct word word = warren__word_at(key, position);
        if (wanted != word.code && wanted != WORD_STAR) {
            return false;
        }
        position = word.next;
    }
    return position == key->end;
}

/* In normal form, only a literal word can follow a `#`. */
static ALWAYS_INLINE bool topic_hash_is_last(const struct topic_vertex *vertex)
{
    return vertex->tail_size == 0 && !vertex->slots;
}

static NO_INLINE void topic_reach_hash(struct topic_run *run, const struct topic_vertex *vertex,
                                       size_t position)
{
    /* Outside a sweep, a vertex is reached only once. */
    if (!run->sweeping && topic_hash_is_last(vertex)) {
        topic_accept(run, vertex);
        return;
    }
    struct topic_sweep *sweep =
        warren__buffer_extend(run->host, &run->matches->scratch, sizeof *sweep);
    if (sweep) {
        *sweep = (struct topic_sweep){vertex, position};
    } else {
        run->failed = true;
    }
}

/* Recurses only where both a word and a star lead on, so no deeper than a pattern is long. */
static void topic_visit(struct topic_run *run, const struct topic_vertex *vertex, size_t position)
{
    const struct word_reader *key = &run->key;
    while (!vertex->tail_size) {
        if (vertex->hash) {
            topic_reach_hash(run, vertex->hash, position);
        }
        if (position == key->end) {
            break;
        }
        struct word word = warren__word_at(key, position);
        const struct topic_vertex *child = warren__topic_child(
            vertex, word.code, warren__word_text(key, position, word), key->seed);
        if (child && vertex->star) {
            topic_visit(run, vertex->star, word.next);
        }
        vertex = child ? child : vertex->star;
        if (!vertex) {
            return;
        }
        position = word.next;
    }
    if (topic_tail_matches(key, vertex, position)) {
        topic_accept(run, vertex);
    }
}

static void topic_run_sweep(struct topic_run *run, struct topic_sweep sweep)
{
    size_t position = topic_hash_is_last(sweep.vertex) ? run->key.end : sweep.position;
    for (; position < run->key.end; position = warren__word_at(&run->key, position).next) {
        topic_visit(run, sweep.vertex, position);
    }
    topic_visit(run, sweep.vertex, position);
}

static bool topic_sweep_precedes(const void *a, const void *b)
{
    const struct topic_sweep *left = a;
    const struct topic_sweep *right = b;
    return left->vertex != right->vertex ? (uintptr_t)left->vertex < (uintptr_t)right->vertex
                                         : left->position < right->position;
}

/* Keeps the earliest position of each vertex, and returns how many sweeps are left. */
static size_t topic_merge_sweeps(struct topic_sweep *sweeps, size_t count)
{
    warren__sort(sweeps, count, sizeof *sweeps, topic_sweep_precedes);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || sweeps[kept - 1].vertex != sweeps[i].vertex) {
            sweeps[kept++] = sweeps[i];
        }
    }
    return kept;
}

/* Only the sweep of the nearest `#` above a vertex can reach it, so repeats are found together. */
static NO_INLINE void topic_run_sweeps(struct topic_run *run)
{
    struct buffer *waiting = &run->matches->scratch;
    run->sweeping = true;
    while (waiting->size > 0 && !run->failed) {
        struct topic_sweep sweep;
        size_t start = waiting->size -= sizeof sweep;
        memcpy(&sweep, waiting->data + start, sizeof sweep);
        topic_run_sweep(run, sweep);
        size_t found = (waiting->size - start) / sizeof sweep;
        waiting->size =
            start + sizeof sweep * topic_merge_sweeps((void *)(waiting->data + start), found);
    }
}

bool warren__topic_match(const struct router *router, const struct route_query *query,
                         struct matches *matches)
{
    struct topic_run run = {.key = warren__word_reader(query->key, router->seed),
                            .host = router->host,
                            .matches = matches};
    warren__buffer_clear(&matches->scratch);
    topic_visit(&run, &((const struct topic_router *)router)->root, 0);
    if (matches->scratch.size > 0) {
        topic_run_sweeps(&run);
    }
    return !run.failed;
}
