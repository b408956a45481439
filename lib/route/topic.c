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

/* ---- A node's children --------------------------------------------------------------------- */

static struct topic_node *topic_find(const struct router *router, const struct topic_node *node,
                                     uint64_t code, warren_bytes text)
{
    if (code == WORD_STAR || code == WORD_HASH) {
        return code == WORD_STAR ? node->star : node->hash;
    }
    return warren__topic_child(node, code, text, router->seed);
}

static struct topic_node *topic_claim_slot(const struct router *router,
                                           const struct topic_node *node, uint64_t code)
{
    uint8_t *marks = warren__topic_marks(node);
    struct topic_home home = warren__topic_home(node, code, router->seed);
    size_t slot = home.slot;
    while (marks[slot]) {
        slot = (slot + 1) & warren__topic_mask(node);
    }
    marks[slot] = home.mark;
    return &node->slots[slot];
}

static void topic_free_slots(const warren_host *host, const struct topic_node *node)
{
    if (node->slots) {
        warren__free(host, (char *)node->slots - node->slot_padding);
    }
}

static bool topic_resize(const struct router *router, struct topic_node *node, unsigned bits)
{
    if (bits >= 32 || (SIZE_MAX / 2 / sizeof *node) >> bits == 0) {
        return false;
    }
    /* A small table is not worth a line of padding. */
    size_t alignment = bits > 2 ? CACHE_LINE : 1;
    char *memory = warren__allocate(router->host, ((sizeof *node + 1) << bits) + alignment - 1);
    if (!memory) {
        return false;
    }
    struct topic_node old = *node;
    node->slot_bits = (uint8_t)bits;
    node->slot_padding = (uint8_t)(-(uintptr_t)memory & (alignment - 1));
    node->slots = (void *)(memory + node->slot_padding);
    memset(warren__topic_marks(node), 0, (size_t)1 << bits);
    for (size_t slot = 0; old.slots && slot <= warren__topic_mask(&old); slot++) {
        if (warren__topic_marks(&old)[slot]) {
            *topic_claim_slot(router, node, old.slots[slot].code) = old.slots[slot];
        }
    }
    topic_free_slots(router->host, &old);
    return true;
}

static bool topic_make_room(const struct router *router, struct topic_node *node)
{
    if (!node->slots) {
        return topic_resize(router, node, 0);
    }
    return 2 * (size_t)node->child_count < warren__topic_mask(node) ||
           topic_resize(router, node, MAX_OF(node->slot_bits + 1U, 2U));
}

/* Adds a child that has no routes yet, or returns NULL and leaves the node as it was. */
static struct topic_node *topic_attach(const struct router *router, struct topic_node *node,
                                       uint64_t code, warren_bytes text)
{
    if (code == WORD_STAR || code == WORD_HASH) {
        struct topic_node **edge = code == WORD_STAR ? &node->star : &node->hash;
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
    if (!topic_make_room(router, node)) {
        warren__free(router->host, copy);
        return NULL;
    }
    struct topic_node *child = topic_claim_slot(router, node, code);
    *child = (struct topic_node){.code = code, .text = copy};
    node->child_count++;
    return child;
}

/* Empties a slot, and moves back those that had to probe past it. */
static void topic_close_gap(const struct router *router, struct topic_node *node, size_t gap)
{
    size_t mask = warren__topic_mask(node);
    uint8_t *marks = warren__topic_marks(node);
    for (size_t slot = (gap + 1) & mask; marks[slot]; slot = (slot + 1) & mask) {
        size_t home = warren__topic_home(node, node->slots[slot].code, router->seed).slot;
        if (((slot - home) & mask) >= ((slot - gap) & mask)) {
            node->slots[gap] = node->slots[slot];
            marks[gap] = marks[slot];
            gap = slot;
        }
    }
    marks[gap] = 0;
}

static void topic_detach(const struct router *router, struct topic_node *node,
                         struct topic_node *child)
{
    if (child == node->star || child == node->hash) {
        *(child == node->star ? &node->star : &node->hash) = NULL;
        warren__free(router->host, child);
        return;
    }
    warren__free(router->host, child->text);
    if (--node->child_count == 0) {
        topic_free_slots(router->host, node);
        node->slots = NULL;
        node->slot_bits = 0;
        return;
    }
    topic_close_gap(router, node, (size_t)(child - node->slots));
    if (node->child_count < warren__topic_mask(node) / 16) {
        (void)topic_resize(router, node, node->slot_bits - 2U);
    }
}

/* ---- Tails --------------------------------------------------------------------------------- */

static bool topic_is_vacant(const struct topic_node *node)
{
    return !node->routes.first && !node->slots && !node->star && !node->hash;
}

static void topic_set_tail(struct topic_node *node, const uint64_t *codes, size_t count)
{
    node->tail_size = (uint8_t)count;
    memcpy(node->tail, codes, count * sizeof *codes);
}

static void topic_drop_tail(struct topic_node *node)
{
    *node = (struct topic_node){.code = node->code, .text = node->text};
}

/* Gives the first word of the tail a node of its own, which takes the routes and the rest. */
static bool topic_unfold(const struct router *router, struct topic_node *node)
{
    struct topic_node folded = *node;
    topic_drop_tail(node);
    struct topic_node *child = topic_attach(router, node, folded.tail[0], (warren_bytes){0});
    if (!child) {
        *node = folded;
        return false;
    }
    child->routes = folded.routes;
    topic_set_tail(child, folded.tail + 1, folded.tail_size - 1U);
    return true;
}

/* ---- Patterns ------------------------------------------------------------------------------ */

/* Adds the route under `node`, which the first `depth` words lead to. */
static bool topic_insert(const struct router *router, struct topic_node *node,
                         const struct topic_pattern *pattern, size_t depth, struct route *route)
{
    const uint64_t *codes = pattern->codes + depth;
    size_t left = pattern->count - depth;
    if (depth >= pattern->tail_start && topic_is_vacant(node)) {
        topic_set_tail(node, codes, left);
    }
    if (left == node->tail_size && memcmp(node->tail, codes, left * sizeof *codes) == 0) {
        return warren__route_set_add(router->host, &node->routes, route);
    }
    if (node->tail_size && !topic_unfold(router, node)) {
        return false;
    }
    if (left == 0) {
        return warren__route_set_add(router->host, &node->routes, route);
    }
    struct topic_node *child = topic_find(router, node, *codes, pattern->texts[depth]);
    if (!child) {
        child = topic_attach(router, node, *codes, pattern->texts[depth]);
    }
    bool added = child && topic_insert(router, child, pattern, depth + 1, route);
    if (child && topic_is_vacant(child)) {
        topic_detach(router, node, child);
    }
    return added;
}

static void topic_erase(const struct router *router, struct topic_node *node,
                        const struct topic_pattern *pattern, size_t depth,
                        const struct route *route)
{
    if (node->tail_size || depth == pattern->count) {
        warren__route_set_remove(router->host, &node->routes, route);
        if (node->tail_size && !node->routes.first) {
            topic_drop_tail(node);
        }
        return;
    }
    struct topic_node *child =
        topic_find(router, node, pattern->codes[depth], pattern->texts[depth]);
    if (child) {
        topic_erase(router, child, pattern, depth + 1, route);
        if (topic_is_vacant(child)) {
            topic_detach(router, node, child);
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

static void topic_free_contents(const warren_host *host, struct topic_node *node)
{
    warren__free(host, node->text);
    warren__route_set_free(host, &node->routes);
    if (node->tail_size) {
        return;
    }
    for (size_t slot = 0; node->slots && slot <= warren__topic_mask(node); slot++) {
        if (warren__topic_marks(node)[slot]) {
            topic_free_contents(host, &node->slots[slot]);
        }
    }
    topic_free_slots(host, node);
    struct topic_node *wildcards[] = {node->star, node->hash};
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

struct router_kind warren__topic_kind(void)
{
    return (struct router_kind){.size = sizeof(struct topic_router),
                                .add = topic_add,
                                .remove = topic_remove,
                                .match = warren__topic_match,
                                .clear = topic_clear};
}
