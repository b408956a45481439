/* Adding patterns to the topic automaton and removing them. Each touches only its own path. */
#include "route/topic.h"

/* A pattern in normal form: a run of wildcards is its stars, then at most one `#`. */
struct topic_pattern {
    size_t count;
    size_t tail_start; /* The words from here on may form a tail. */
    uint64_t codes[WARREN_NAME_MAX + 1];
    warren_bytes texts[WARREN_NAME_MAX + 1];
};

static void topic_pattern_push(struct topic_pattern *pattern, uint64_t code, warren_bytes text)
{
    pattern->codes[pattern->count] = code;
    pattern->texts[pattern->count++] = text;
}

static size_t topic_tail_start(const struct topic_pattern *pattern, size_t hash_count)
{
    size_t start = pattern->count;
    if (start > 0 && hash_count == 1 && pattern->codes[start - 1] == WORD_HASH) {
        start--;
    }
    while (start > 0 && pattern->count - start < TOPIC_TAIL_MAX &&
           pattern->codes[start - 1] != WORD_HASH && !(pattern->codes[start - 1] & WORD_LONG)) {
        start--;
    }
    return start;
}

static void topic_parse(warren_bytes key, uint64_t seed, struct topic_pattern *pattern)
{
    struct word_reader reader = warren__word_reader(key, seed);
    size_t hash_count = 0;
    pattern->count = 0;
    for (size_t position = 0; position < reader.end;) {
        struct word word = warren__word_at(&reader, position);
        warren_bytes text = warren__word_text(&reader, position, word);
        position = word.next;
        bool follows_hash = pattern->count > 0 && pattern->codes[pattern->count - 1] == WORD_HASH;
        if (follows_hash && word.code == WORD_STAR) {
            pattern->codes[pattern->count - 1] = WORD_STAR;
            topic_pattern_push(pattern, WORD_HASH, text);
        } else if (!follows_hash || word.code != WORD_HASH) {
            hash_count += word.code == WORD_HASH;
            topic_pattern_push(pattern, word.code, text);
        }
    }
    pattern->tail_start = topic_tail_start(pattern, hash_count);
}

/* ---- A vertex's children --------------------------------------------------------------------- */

static struct topic_vertex *topic_find(const struct router *router,
                                       const struct topic_vertex *vertex, uint64_t code,
                                       warren_bytes text)
{
    if (code == WORD_STAR || code == WORD_HASH) {
        return code == WORD_STAR ? vertex->star : vertex->hash;
    }
    return warren__topic_child(vertex, code, text, router->seed);
}

static struct topic_vertex *topic_claim_slot(const struct router *router,
                                             const struct topic_vertex *vertex, uint64_t code)
{
    uint8_t *marks = warren__topic_marks(vertex);
    struct topic_home home = warren__topic_home(vertex, code, router->seed);
    size_t slot = home.slot;
    while (marks[slot]) {
        slot = (slot + 1) & warren__topic_mask(vertex);
    }
    marks[slot] = home.mark;
    return &vertex->slots[slot];
}

static void topic_free_slots(const warren_host *host, const struct topic_vertex *vertex)
{
    if (vertex->slots) {
        warren__free(host, (char *)vertex->slots - vertex->slot_padding);
    }
}

static bool topic_resize(const struct router *router, struct topic_vertex *vertex, unsigned bits)
{
    if (bits >= 32 || (SIZE_MAX / 2 / sizeof *vertex) >> bits == 0) {
        return false;
    }
    /* A small table is not worth a line of padding. */
    size_t alignment = bits > 2 ? CACHE_LINE : 1;
    char *memory = warren__allocate(router->host, ((sizeof *vertex + 1) << bits) + alignment - 1);
    if (!memory) {
        return false;
    }
    struct topic_vertex old = *vertex;
    vertex->slot_bits = (uint8_t)bits;
    vertex->slot_padding = (uint8_t)(-(uintptr_t)memory & (alignment - 1));
    vertex->slots = (void *)(memory + vertex->slot_padding);
    memset(warren__topic_marks(vertex), 0, (size_t)1 << bits);
    for (size_t slot = 0; old.slots && slot <= warren__topic_mask(&old); slot++) {
        if (warren__topic_marks(&old)[slot]) {
            *topic_claim_slot(router, vertex, old.slots[slot].code) = old.slots[slot];
        }
    }
    topic_free_slots(router->host, &old);
    return true;
}

static bool topic_make_room(const struct router *router, struct topic_vertex *vertex)
{
    if (!vertex->slots) {
        return topic_resize(router, vertex, 0);
    }
    return 2 * (size_t)vertex->child_count < warren__topic_mask(vertex) ||
           topic_resize(router, vertex, MAX_OF(vertex->slot_bits + 1U, 2U));
}

/* Adds a child that has no routes yet, or returns NULL and leaves the vertex as it was. */
static struct topic_vertex *topic_attach(const struct router *router, struct topic_vertex *vertex,
                                         uint64_t code, warren_bytes text)
{
    if (code == WORD_STAR || code == WORD_HASH) {
        struct topic_vertex **edge = code == WORD_STAR ? &vertex->star : &vertex->hash;
        *edge = warren__allocate_zeroed(router->host, sizeof **edge);
        return *edge;
    }
    uint8_t *copy = NULL;
    if (code & WORD_LONG) {
        copy = warren__allocate(router->host, 1 + text.size);
        if (!copy) {
            return NULL;
        }
        copy[0] = (uint8_t)text.size;
        warren__store_bytes(copy + 1, text);
    }
    if (!topic_make_room(router, vertex)) {
        warren__free(router->host, copy);
        return NULL;
    }
    struct topic_vertex *child = topic_claim_slot(router, vertex, code);
    *child = (struct topic_vertex){.code = code, .text = copy};
    vertex->child_count++;
    return child;
}

/* Empties a slot, and moves back those that had to probe past it. */
static void topic_close_gap(const struct router *router, struct topic_vertex *vertex, size_t gap)
{
    size_t mask = warren__topic_mask(vertex);
    uint8_t *marks = warren__topic_marks(vertex);
    for (size_t slot = (gap + 1) & mask; marks[slot]; slot = (slot + 1) & mask) {
        size_t home = warren__topic_home(vertex, vertex->slots[slot].code, router->seed).slot;
        if (((slot - home) & mask) >= ((slot - gap) & mask)) {
            vertex->slots[gap] = vertex->slots[slot];
            marks[gap] = marks[slot];
            gap = slot;
        }
    }
    marks[gap] = 0;
}

static void topic_detach(const struct router *router, struct topic_vertex *vertex,
                         struct topic_vertex *child)
{
    if (child == vertex->star || child == vertex->hash) {
        *(child == vertex->star ? &vertex->star : &vertex->hash) = NULL;
        warren__free(router->host, child);
        return;
    }
    warren__free(router->host, child->text);
    if (--vertex->child_count == 0) {
        topic_free_slots(router->host, vertex);
        vertex->slots = NULL;
        vertex->slot_bits = 0;
        return;
    }
    topic_close_gap(router, vertex, (size_t)(child - vertex->slots));
    if (vertex->child_count < warren__topic_mask(vertex) / 16) {
        (void)topic_resize(router, vertex, vertex->slot_bits - 2U);
    }
}

/* ---- Tails --------------------------------------------------------------------------------- */

static bool topic_is_vacant(const struct topic_vertex *vertex)
{
    return !vertex->routes.first && !vertex->slots && !vertex->star && !vertex->hash;
}

static void topic_set_tail(struct topic_vertex *vertex, const uint64_t *codes, size_t count)
{
    vertex->tail_size = (uint8_t)count;
    memcpy(vertex->tail, codes, count * sizeof *codes);
}

static void topic_drop_tail(struct topic_vertex *vertex)
{
    *vertex = (struct topic_vertex){.code = vertex->code, .text = vertex->text};
}

/* Gives the first word of the tail a vertex of its own, which takes the routes and the rest. */
static bool topic_unfold(const struct router *router, struct topic_vertex *vertex)
{
    struct topic_vertex folded = *vertex;
    topic_drop_tail(vertex);
    struct topic_vertex *child = topic_attach(router, vertex, folded.tail[0], (warren_bytes){0});
    if (!child) {
        *vertex = folded;
        return false;
    }
    child->routes = folded.routes;
    topic_set_tail(child, folded.tail + 1, folded.tail_size - 1U);
    return true;
}

/* ---- Patterns ------------------------------------------------------------------------------ */

/* Adds the route under `vertex`, which the first `depth` words lead to. */
static bool topic_insert(const struct router *router, struct topic_vertex *vertex,
                         const struct topic_pattern *pattern, size_t depth, struct route *route)
{
    const uint64_t *codes = pattern->codes + depth;
    size_t left = pattern->count - depth;
    if (depth >= pattern->tail_start && topic_is_vacant(vertex)) {
        topic_set_tail(vertex, codes, left);
    }
    if (left == vertex->tail_size && memcmp(vertex->tail, codes, left * sizeof *codes) == 0) {
        return warren__route_set_add(router->host, &vertex->routes, route);
    }
    if (vertex->tail_size && !topic_unfold(router, vertex)) {
        return false;
    }
    if (left == 0) {
        return warren__route_set_add(router->host, &vertex->routes, route);
    }
    struct topic_vertex *child = topic_find(router, vertex, *codes, pattern->texts[depth]);
    if (!child) {
        child = topic_attach(router, vertex, *codes, pattern->texts[depth]);
    }
    bool added = child && topic_insert(router, child, pattern, depth + 1, route);
    if (child && topic_is_vacant(child)) {
        topic_detach(router, vertex, child);
    }
    return added;
}

static void topic_erase(const struct router *router, struct topic_vertex *vertex,
                        const struct topic_pattern *pattern, size_t depth,
                        const struct route *route)
{
    if (vertex->tail_size || depth == pattern->count) {
        warren__route_set_remove(router->host, &vertex->routes, route);
        if (vertex->tail_size && !vertex->routes.first) {
            topic_drop_tail(vertex);
        }
        return;
    }
    struct topic_vertex *child =
        topic_find(router, vertex, pattern->codes[depth], pattern->texts[depth]);
    if (child) {
        topic_erase(router, child, pattern, depth + 1, route);
        if (topic_is_vacant(child)) {
            topic_detach(router, vertex, child);
        }
    }
}

static warren_status topic_add(struct router *router, struct route *route,
                               const struct route_rule *rule, warren_error *error)
{
    struct topic_pattern pattern;
    topic_parse(rule->key, router->seed, &pattern);
    return topic_insert(router, &((struct topic_router *)router)->root, &pattern, 0, route)
               ? WARREN_OK
               : FAIL_NO_MEMORY(error);
}

static void topic_remove(struct router *router, struct route *route, warren_bytes key)
{
    struct topic_pattern pattern;
    topic_parse(key, router->seed, &pattern);
    topic_erase(router, &((struct topic_router *)router)->root, &pattern, 0, route);
}

static void topic_free_contents(const warren_host *host, struct topic_vertex *vertex)
{
    warren__free(host, vertex->text);
    warren__route_set_free(host, &vertex->routes);
    if (vertex->tail_size) {
        return;
    }
    for (size_t slot = 0; vertex->slots && slot <= warren__topic_mask(vertex); slot++) {
        if (warren__topic_marks(vertex)[slot]) {
            topic_free_contents(host, &vertex->slots[slot]);
        }
    }
    topic_free_slots(host, vertex);
    struct topic_vertex *wildcards[] = {vertex->star, vertex->hash};
    for (size_t i = 0; i < COUNT_OF(wildcards); i++) {
        if (wildcards[i]) {
            topic_free_contents(host, wildcards[i]);
            warren__free(host, wildcards[i]);
        }
    }
}

static void topic_clear(struct router *router)
{
    topic_free_contents(router->host, &((struct topic_router *)router)->root);
}

const struct router_kind warren__topic_kind = {.size = sizeof(struct topic_router),
                                               .add = topic_add,
                                               .remove = topic_remove,
                                               .match = warren__topic_match,
                                               .clear = topic_clear};
