#include "topology.h"

#include <stdio.h>

#define SEVEN_WORDS "region.country.city.building.floor.room.device."
#define LONG_STEM SEVEN_WORDS SEVEN_WORDS SEVEN_WORDS SEVEN_WORDS

enum {
    TABLE_BYTES = 1024,
    CHAIN_LINKS = 10,
    HEADER_COUNT = 50,
    HAS_HEADERS = 0x2000,
    HAS_EVERY_PROPERTY = 0xfffc,
    QUEUE_EXCLUSIVE = 4,
    EXCHANGE_AUTO_DELETE = 4
};

struct name indexed_name(const char *before, unsigned index, const char *after)
{
    uint8_t letters[INDEX_LETTERS + 1] = {0};
    spell(letters, index, INDEX_LETTERS);
    struct name name;
    (void)snprintf(name.text, sizeof name.text, "%s%s%s", before, (const char *)letters, after);
    return name;
}

static warren_bytes bytes_between(const uint8_t *start, const uint8_t *end)
{
    return (warren_bytes){start, (size_t)(end - start)};
}

static uint8_t *store_text_field(uint8_t *at, const char *name, const char *text)
{
    return store_fields(at, "s1S", name, 'S', warren_text(text));
}

static void bind_key(const struct site *site, const char *key)
{
    client_call(site->client, QUEUE_BIND, "2sss14", 0, site->queue, site->exchange, key, 0, 0);
}

/* ---- By key -------------------------------------------------------------------------------- */

static void bind_everything(const struct site *site, unsigned index)
{
    (void)index;
    bind_key(site, "");
}

static void bind_wildcard(const struct site *site, unsigned index)
{
    bind_key(site, indexed_name(index % 4 ? "site." : "*.", index, index % 2 ? ".#" : ".*").text);
}

static void bind_long_key(const struct site *site, unsigned index)
{
    bind_key(site, indexed_name(LONG_STEM, index, ".*").text);
}

static void bind_hashes(const struct site *site, unsigned index)
{
    bind_key(site,
             indexed_name(index % 2 ? "#.city.#.room.#." : "#.*.#.floor.#.", index, ".#").text);
}

void topology_churn(const struct site *site, unsigned index)
{
    struct name key = indexed_name("site.*.", index, ".#");
    bind_key(site, key.text);
    client_call(site->client, QUEUE_UNBIND, "2sss4", 0, site->queue, site->exchange, key.text, 0);
}

const struct topology fanout = {"fanout", "", 1, bind_everything, NULL};
const struct topology topic = {"topic", "site." INDEX_MARK "." SERIAL_MARK, 1000, bind_wildcard,
                               NULL};
const struct topology long_keys = {"topic", LONG_STEM INDEX_MARK "." SERIAL_MARK, 100,
                                   bind_long_key, NULL};
const struct topology hashes = {"topic", SEVEN_WORDS SEVEN_WORDS INDEX_MARK "." SERIAL_MARK, 100,
                                bind_hashes, NULL};

/* ---- By headers ---------------------------------------------------------------------------- */

static void bind_headers(const struct site *site, unsigned index)
{
    uint8_t table[TABLE_BYTES];
    uint8_t *at = store_text_field(table, "x-match", index % 2 ? "any" : "all");
    at = store_text_field(at, "format", index % 2 ? "zip" : "pdf");
    at = store_text_field(at, "tenant", indexed_name("", index, "").text);
    client_call(site->client, QUEUE_BIND, "2sss1S", 0, site->queue, site->exchange, "", 0,
                bytes_between(table, at));
}

static uint8_t *store_routing_headers(uint8_t *start)
{
    uint8_t table[TABLE_BYTES];
    uint8_t *at = store_text_field(table, "format", "pdf");
    at = store_text_field(at, "tenant", INDEX_MARK);
    at = store_text_field(at, "trace", SERIAL_MARK);
    return store_fields(start, "2S", HAS_HEADERS, bytes_between(table, at));
}

static uint8_t *store_every_property(uint8_t *start)
{
    uint8_t table[2 * TABLE_BYTES];
    uint8_t *at = table;
    for (unsigned i = 0; i < HEADER_COUNT; i++) {
        struct name name = indexed_name("header-", i, "");
        at = i % 2 ? store_text_field(at, name.text, "some value")
                   : store_fields(at, "s18", name.text, 'l', i);
    }
    return store_fields(start, "2ssS11ssss8ssss", HAS_EVERY_PROPERTY, "application/json", "gzip",
                        bytes_between(table, at), 1, 3, SERIAL_MARK, "replies", "600000",
                        "message-id", 1700000000, "order.paid", "guest", "bench", "");
}

const struct topology few_headers = {"headers", "", 10, bind_headers, store_routing_headers};
const struct topology many_headers = {"headers", "", 2000, bind_headers, store_routing_headers};
const struct topology all_properties = {"fanout", "", 1, bind_everything, store_every_property};

/* ---- By way of other exchanges and queues -------------------------------------------------- */

static void bind_chain(const struct site *site, unsigned index)
{
    (void)index;
    struct name source;
    (void)snprintf(source.text, sizeof source.text, "%s", site->exchange);
    for (unsigned i = 1; i < CHAIN_LINKS; i++) {
        struct name next = indexed_name(site->exchange, i, ".link");
        client_call(site->client, EXCHANGE_DECLARE, "2ss14", 0, next.text,
                    i % 2 ? "fanout" : "topic", EXCHANGE_AUTO_DELETE, 0);
        client_call(site->client, EXCHANGE_BIND, "2sss14", 0, next.text, source.text, "site.*", 0,
                    0);
        source = next;
    }
    bind_key(&(struct site){site->client, source.text, site->queue}, "");
}

static void bind_delay(const struct site *site, unsigned index)
{
    uint8_t table[TABLE_BYTES];
    uint8_t *at = store_fields(table, "s14", "x-message-ttl", 'I', 1);
    at = store_text_field(at, "x-dead-letter-exchange", "");
    at = store_text_field(at, "x-dead-letter-routing-key", site->queue);
    struct name waiting = indexed_name(site->queue, index, ".waiting");
    client_call(site->client, QUEUE_DECLARE, "2s1S", 0, waiting.text, QUEUE_EXCLUSIVE,
                bytes_between(table, at));
    bind_key(&(struct site){site->client, site->exchange, waiting.text}, "");
}

const struct topology chain = {"topic", "site." SERIAL_MARK, 1, bind_chain, NULL};
const struct topology delay = {"fanout", "", 1, bind_delay, NULL};
