/*
 * The headers exchange, as a trie over conditions.
 *
 * Conditions and headers are put in one order. A binding that wants all of its conditions is one
 * path from the root; one that wants any is a path of length one for each. A match follows only
 * the edges that the message satisfies, so it never looks at a binding that fails.
 */
#include "base/map.h"
#include "base/sort.h"
#include "message/table.h"
#include "route/kind.h"

/* A header, or a condition on one. A condition whose value is void asks only for presence. */
struct headers_term {
    uint64_t name_hash;
    warren_field field;
};

struct headers_vertex {
    struct map_cell link;
    struct headers_vertex *parent;
    size_t value_edges;
    size_t presence_edges;
    struct route_set all; /* Bindings whose last condition this is. */
    struct route_set any; /* Members of bindings for which this condition is enough. */
    warren_field condition;
    uint8_t encoded[]; /* What `condition` points into. */
};

/* An any-binding's `place`. Each member has the binding as its destination. */
struct headers_choice {
    struct map_cell link;
    size_t count;
    struct route members[];
};

struct headers_router {
    struct router router;
    struct headers_vertex *root;
    struct map vertices; /* All but the root, by parent and condition. */
    struct map choices;  /* Only so that they can be freed. */
};

/* The `index` of an any-binding, which is itself in no set. */
#define HEADERS_CHOICE SIZE_MAX

/* ---- Terms --------------------------------------------------------------------------------- */

static bool headers_term_precedes(const void *a, const void *b)
{
    const struct headers_term *left = a;
    const struct headers_term *right = b;
    if (left->name_hash != right->name_hash) {
        return left->name_hash < right->name_hash;
    }
    int order = warren__name_compare(left->field.name, right->field.name);
    return order ? order < 0 : (uintptr_t)left->field.name.data < (uintptr_t)right->field.name.data;
}

/* RabbitMQ reads a timestamp as an integer: seconds in a binding, milliseconds in a message. */
static void headers_unify(warren_value *value, bool of_message)
{
    if (value->type == WARREN_TYPE_BYTES) {
        value->type = WARREN_TYPE_STRING;
    } else if (value->type == WARREN_TYPE_TIMESTAMP && value->timestamp <= INT64_MAX / 1000) {
        int64_t seconds = (int64_t)value->timestamp;
        *value =
            (warren_value){WARREN_TYPE_INT64, .integer = of_message ? 1000 * seconds : seconds};
    } else if (value->type == WARREN_TYPE_TABLE && value->table.count == 0 &&
               value->table.encoded.size == 0) {
        *value = (warren_value){.type = WARREN_TYPE_ARRAY};
    }
}

/*
 * Fills an empty buffer with the fields that `skip` allows, in order, the first of each name. A
 * message's headers have no `skip`.
 */
static size_t headers_collect(const struct router *router, warren_table table,
                              bool (*skip)(warren_bytes name), struct buffer *buffer)
{
    struct headers_term term;
    while (warren_table_next(&table, &term.field)) {
        if (!skip || !skip(term.field.name)) {
            term.name_hash = warren__hash(term.field.name, router->seed);
            headers_unify(&term.field.value, !skip);
            warren__buffer_append(router->host, buffer, &term, sizeof term);
        }
    }
    struct headers_term *terms = (void *)buffer->data;
    size_t count = buffer->size / sizeof term;
    warren__sort(terms, count, sizeof term, headers_term_precedes);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || terms[kept - 1].name_hash != terms[i].name_hash ||
            !warren__bytes_equal(terms[kept - 1].field.name, terms[i].field.name)) {
            terms[kept++] = terms[i];
        }
    }
    return kept;
}

/* ---- The trie ------------------------------------------------------------------------------ */

static uint64_t headers_edge_hash(const struct headers_vertex *parent,
                                  const struct headers_term *term)
{
    return warren__value_hash(&term->field.value, term->name_hash ^ (uintptr_t)parent);
}

static struct headers_vertex *headers_find(const struct headers_router *headers,
                                           const struct headers_vertex *parent,
                                           const struct headers_term *term)
{
    for (struct map_cell *link =
             warren__map_find(&headers->vertices, headers_edge_hash(parent, term));
         link; link = warren__map_find_next(link)) {
        struct headers_vertex *vertex = CONTAINER_OF(link, struct headers_vertex, link);
        if (vertex->parent == parent &&
            warren__bytes_equal(vertex->condition.name, term->field.name) &&
            warren__value_equal(&vertex->condition.value, &term->field.value)) {
            return vertex;
        }
    }
    return NULL;
}

static size_t *headers_edge_count(const struct headers_vertex *vertex)
{
    return vertex->condition.value.type == WARREN_TYPE_VOID ? &vertex->parent->presence_edges
                                                            : &vertex->parent->value_edges;
}

static struct headers_vertex *headers_attach(struct headers_router *headers,
                                             struct headers_vertex *parent,
                                             const struct headers_term *term)
{
    warren_table alone = {.fields = &term->field, .count = 1};
    size_t size = 0;
    (void)warren_table_encode(alone, NULL, 0, &size);
    struct headers_vertex *vertex =
        warren__allocate_zeroed(headers->router.host, sizeof *vertex + size);
    if (!vertex) {
        return NULL;
    }
    (void)warren_table_encode(alone, vertex->encoded, size, &size);
    warren_table copy = warren__table_view((warren_bytes){vertex->encoded, size});
    (void)warren_table_next(&copy, &vertex->condition);
    vertex->parent = parent;
    ++*headers_edge_count(vertex);
    warren__map_insert(headers->router.host, &headers->vertices, &vertex->link,
                       headers_edge_hash(parent, term));
    return vertex;
}

/* Frees the end of a path, as far back as nothing needs it. */
static void headers_prune(struct headers_router *headers, struct headers_vertex *vertex)
{
    while (vertex->parent && !vertex->value_edges && !vertex->presence_edges &&
           !vertex->all.first && !vertex->any.first) {
        struct headers_vertex *parent = vertex->parent;
        --*headers_edge_count(vertex);
        warren__map_remove(&headers->vertices, &vertex->link);
        warren__free(headers->router.host, vertex);
        vertex = parent;
    }
}

/* Adds a route to one of the two sets at the end of the path that the terms spell. */
static bool headers_place(struct headers_router *headers, const struct headers_term *terms,
                          size_t count, struct route *route, bool is_member)
{
    struct headers_vertex *vertex = headers->root;
    for (size_t i = 0; i < count; i++) {
        struct headers_vertex *child = headers_find(headers, vertex, &terms[i]);
        if (!child) {
            child = headers_attach(headers, vertex, &terms[i]);
        }
        if (!child) {
            headers_prune(headers, vertex);
            return false;
        }
        vertex = child;
    }
    route->place = vertex;
    return warren__route_set_add(headers->router.host, is_member ? &vertex->any : &vertex->all,
                                 route);
}

static void headers_displace(struct headers_router *headers, const struct route *route,
                             bool is_member)
{
    struct headers_vertex *vertex = route->place;
    warren__route_set_remove(headers->router.host, is_member ? &vertex->any : &vertex->all, route);
    headers_prune(headers, vertex);
}

/* ---- Bindings ------------------------------------------------------------------------------ */

static void headers_remove_choice(struct headers_router *headers, struct headers_choice *choice)
{
    for (size_t i = 0; i < choice->count; i++) {
        headers_displace(headers, &choice->members[i], true);
    }
    warren__map_remove(&headers->choices, &choice->link);
    warren__free(headers->router.host, choice);
}

static bool headers_add_choice(struct headers_router *headers, const struct headers_term *terms,
                               size_t count, struct route *route)
{
    const warren_host *host = headers->router.host;
    struct headers_choice *choice = warren__allocate(host, sizeof *choice + count * sizeof *route);
    if (!choice) {
        return false;
    }
    warren__map_insert(host, &headers->choices, &choice->link, warren__mix((uintptr_t)choice));
    for (choice->count = 0; choice->count < count; choice->count++) {
        struct route *member = &choice->members[choice->count];
        *member = (struct route){.destination = route};
        if (!headers_place(headers, &terms[choice->count], 1, member, true)) {
            headers_remove_choice(headers, choice);
            return false;
        }
    }
    route->place = choice;
    route->index = HEADERS_CHOICE;
    return true;
}

static bool headers_is_mode(warren_bytes name)
{
    return warren__bytes_are(name, "x-match");
}

static bool headers_is_extension(warren_bytes name)
{
    return warren__bytes_start_with(name, "x-");
}

static warren_status headers_add(struct router *router, struct route *route,
                                 const struct route_rule *rule, warren_error *error)
{
    warren_value mode = {.type = WARREN_TYPE_STRING, .bytes = WARREN_TEXT_INIT("all")};
    (void)warren_table_find(rule->arguments, "x-match", &mode);
    warren_bytes name = mode.type == WARREN_TYPE_STRING ? mode.bytes : (warren_bytes){0};
    bool with_x = warren__bytes_are(name, "all-with-x") || warren__bytes_are(name, "any-with-x");
    if (!with_x && !warren__bytes_are(name, "all") && !warren__bytes_are(name, "any")) {
        return FAIL(error, WARREN_ERR_INVALID,
                    "x-match is %s, and must be all, any, all-with-x or any-with-x",
                    warren__value_text(&mode).text);
    }

    struct headers_router *headers = (struct headers_router *)router;
    struct buffer buffer = {0};
    size_t count = headers_collect(router, rule->arguments,
                                   with_x ? headers_is_mode : headers_is_extension, &buffer);
    const struct headers_term *terms = (void *)buffer.data;
    bool added = !buffer.failed && (warren__bytes_start_with(name, "any") && count != 1
                                        ? headers_add_choice(headers, terms, count, route)
                                        : headers_place(headers, terms, count, route, false));
    warren__buffer_free(router->host, &buffer);
    return added ? WARREN_OK : FAIL_NO_MEMORY(error);
}

static void headers_remove(struct router *router, struct route *route, warren_bytes key)
{
    (void)key;
    struct headers_router *headers = (struct headers_router *)router;
    if (route->index == HEADERS_CHOICE) {
        headers_remove_choice(headers, route->place);
    } else {
        headers_displace(headers, route, false);
    }
}

/* ---- Matching ------------------------------------------------------------------------------ */

/* A vertex whose path the message satisfies. The scratch buffer holds the terms, then these. */
struct headers_visit {
    const struct headers_vertex *vertex;
    size_t next_term;
};

/* Queues the child that a term leads to, if there is one, and says whether there was. */
static bool headers_follow(const struct headers_router *headers,
                           const struct headers_vertex *vertex, const struct headers_term *term,
                           size_t next_term, struct buffer *scratch)
{
    struct headers_visit visit = {headers_find(headers, vertex, term), next_term};
    return visit.vertex &&
           warren__buffer_append(headers->router.host, scratch, &visit, sizeof visit);
}

static void headers_expand(const struct headers_router *headers, struct headers_visit visit,
                           size_t term_count, struct buffer *scratch)
{
    size_t values = visit.vertex->value_edges;
    size_t presences = visit.vertex->presence_edges;
    for (size_t i = visit.next_term; i < term_count && (values || presences); i++) {
        struct headers_term term;
        memcpy(&term, scratch->data + i * sizeof term, sizeof term);
        if (values && term.field.value.type != WARREN_TYPE_VOID) {
            values -= headers_follow(headers, visit.vertex, &term, i + 1, scratch);
        }
        if (presences) {
            term.field.value.type = WARREN_TYPE_VOID;
            presences -= headers_follow(headers, visit.vertex, &term, i + 1, scratch);
        }
    }
}

static bool headers_address_precedes(const void *a, const void *b)
{
    return (uintptr_t) * (void *const *)a < (uintptr_t) * (void *const *)b;
}

/* The matches from `first` on are any-bindings, perhaps repeated. Each gives one destination. */
static void headers_resolve_choices(struct matches *matches, size_t first)
{
    size_t end = matches->count;
    if (end == first) {
        return;
    }
    warren__sort(matches->destinations + first, end - first, sizeof(void *),
                 headers_address_precedes);
    const struct route *previous = NULL;
    matches->count = first;
    for (size_t i = first; i < end; i++) {
        const struct route *route = matches->destinations[i];
        if (route != previous) {
            matches->destinations[matches->count++] = route->destination;
        }
        previous = route;
    }
}

static bool headers_match(const struct router *router, const struct route_query *query,
                          struct matches *matches)
{
    const struct headers_router *headers = (const struct headers_router *)router;
    struct buffer *scratch = &matches->scratch;
    warren__buffer_clear(scratch);
    size_t term_count = headers_collect(router, query->headers, NULL, scratch);
    size_t start = scratch->size;
    struct headers_visit visit = {headers->root, 0};
    bool has_room = warren__buffer_append(router->host, scratch, &visit, sizeof visit);
    for (size_t at = start; has_room && at < scratch->size; at += sizeof visit) {
        memcpy(&visit, scratch->data + at, sizeof visit);
        headers_expand(headers, visit, term_count, scratch);
        has_room =
            !scratch->failed && warren__matches_add(router->host, matches, &visit.vertex->all);
    }
    size_t first_choice = matches->count;
    for (size_t at = start; has_room && at < scratch->size; at += sizeof visit) {
        memcpy(&visit, scratch->data + at, sizeof visit);
        has_room = warren__matches_add(router->host, matches, &visit.vertex->any);
    }
    headers_resolve_choices(matches, first_choice);
    return has_room;
}

static warren_status headers_configure(struct router *router, warren_table arguments,
                                       warren_error *error)
{
    (void)arguments;
    struct headers_router *headers = (struct headers_router *)router;
    router->reads_properties = true;
    headers->root = warren__allocate_zeroed(router->host, sizeof *headers->root);
    return headers->root ? WARREN_OK : FAIL_NO_MEMORY(error);
}

static void headers_free_vertex(const warren_host *host, struct headers_vertex *vertex)
{
    warren__route_set_free(host, &vertex->all);
    warren__route_set_free(host, &vertex->any);
    warren__free(host, vertex);
}

static void headers_clear(struct router *router)
{
    struct headers_router *headers = (struct headers_router *)router;
    MAP_EACH (link, &headers->vertices) {
        headers_free_vertex(router->host, CONTAINER_OF(link, struct headers_vertex, link));
    }
    MAP_EACH (link, &headers->choices) {
        warren__free(router->host, CONTAINER_OF(link, struct headers_choice, link));
    }
    warren__map_free(router->host, &headers->vertices);
    warren__map_free(router->host, &headers->choices);
    if (headers->root) {
        headers_free_vertex(router->host, headers->root);
    }
}

const struct router_kind warren__headers_kind = {.size = sizeof(struct headers_router),
                                                 .configure = headers_configure,
                                                 .add = headers_add,
                                                 .remove = headers_remove,
                                                 .match = headers_match,
                                                 .clear = headers_clear};
