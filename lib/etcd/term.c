/*
 * Winning, keeping and giving up the lease.
 *
 * Safety rests on the fence alone, which etcd checks. The renewer's clock only decides how soon a
 * node that has lost touch stops serving.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "etcd/term.h"

enum {
    RENEWALS_PER_LEASE = 5
};

static void put_owner_key(const warren_etcd *node, struct json_writer *writer)
{
    warren__json_put_base64(writer, "key", warren_text(warren__etcd_key(node, "owner").text));
}

void warren__term_put_owner(const struct term *term, struct json_writer *writer,
                            uint64_t write_number)
{
    char value[ETCD_NUMBER_DIGITS + 1 + sizeof term->node->name];
    (void)snprintf(value, sizeof value, "%016" PRIx64 " %s", write_number, term->node->name);
    warren__json_begin_object(writer, NULL);
    warren__json_begin_object(writer, "request_put");
    put_owner_key(term->node, writer);
    warren__json_put_base64(writer, "value", warren_text(value));
    warren__gateway_put_integer(writer, "lease", term->lease);
    warren__json_end_object(writer);
    warren__json_end_object(writer);
}

/* A key that is missing compares as having lease 0. */
static void put_owner_lease_test(const warren_etcd *node, struct json_writer *writer, int64_t lease)
{
    warren__json_begin_object(writer, NULL);
    put_owner_key(node, writer);
    warren__json_put_string(writer, "target", "LEASE");
    warren__gateway_put_integer(writer, "lease", lease);
    warren__json_end_object(writer);
}

struct json_writer *warren__term_fence(const struct term *term, struct gateway *gateway,
                                       uint64_t write_number)
{
    struct json_writer *writer = warren__gateway_begin(gateway);
    warren__json_begin_array(writer, "compare");
    put_owner_lease_test(term->node, writer, term->lease);

    /* An attempt that timed out may surface later, and must not undo the writes that followed. */
    char limit[ETCD_NUMBER_DIGITS + 1];
    (void)snprintf(limit, sizeof limit, "%016" PRIx64, write_number + 1);
    warren__json_begin_object(writer, NULL);
    put_owner_key(term->node, writer);
    warren__json_put_string(writer, "target", "VALUE");
    warren__json_put_string(writer, "result", "LESS");
    warren__json_put_base64(writer, "value", warren_text(limit));
    warren__json_end_object(writer);

    warren__json_end_array(writer);
    warren__json_begin_array(writer, "success");
    return writer;
}

/* ---- Keeping ------------------------------------------------------------------------------- */

void warren__term_end(struct term *term, const char *format, ...)
{
    warren_etcd *node = term->node;
    warren__mutex_lock(&node->lock);
    if (!term->ended) {
        va_list values;
        va_start(values, format);
        (void)vsnprintf(term->reason.text, sizeof term->reason.text, format, values);
        va_end(values);
        term->ended = true;
        warren__beacon_raise(&term->end);
        warren__beacon_raise(&node->interrupt);
        pthread_cond_broadcast(&node->changed);
    }
    warren__mutex_unlock(&node->lock);
}

/* False if the term has ended. */
static bool renewer_sleep(struct term *term)
{
    warren_etcd *node = term->node;
    uint64_t until_ns = warren__real_ns() + term->lease_ns / RENEWALS_PER_LEASE;
    warren__mutex_lock(&node->lock);
    while (!term->ended && warren__condition_wait(&node->changed, &node->lock, until_ns)) {
    }
    bool ended = term->ended;
    warren__mutex_unlock(&node->lock);
    return !ended;
}

static void renewer_renew(struct term *term, struct gateway *gateway)
{
    uint64_t sent_ns = warren__real_ns();
    uint64_t expiry_ns = term->renewed_ns + term->lease_ns;
    if (sent_ns >= expiry_ns) {
        warren__term_end(term, "the lease ran out before it was renewed");
        return;
    }
    warren__gateway_put_integer(warren__gateway_begin(gateway), "ID", term->lease);
    warren_status status = warren__gateway_call(gateway, "lease/keepalive", expiry_ns);
    if (status == WARREN_ERR_TIMEOUT) {
        warren__term_end(term, "the lease could not be renewed: %s", gateway->error.text);
    } else if (status != WARREN_OK) {
        return;
    } else if (warren__gateway_integer(gateway->reply, "TTL") > 0) {
        term->renewed_ns = sent_ns;
    } else {
        warren__term_end(term, "etcd has ended the lease");
    }
}

static void *renewer_run(void *context)
{
    struct term *term = context;
    struct gateway gateway;
    warren__gateway_init(&gateway, &term->node->members, &term->end);
    while (renewer_sleep(term)) {
        renewer_renew(term, &gateway);
    }
    warren__gateway_free(&gateway);
    return NULL;
}

/* ---- Winning ------------------------------------------------------------------------------- */

static uint64_t election_deadline(const warren_etcd *node)
{
    return warren__real_ns() + node->lease_s * NS_PER_SECOND;
}

warren_status warren__term_check_vacancy(warren_etcd *node, uint64_t timeout_ns)
{
    struct gateway *gateway = &node->gateway;
    put_owner_key(node, warren__gateway_begin(gateway));
    warren_status status =
        warren__gateway_call(gateway, "kv/range", warren__real_ns() + timeout_ns);
    const struct json *owner = warren__json_after(warren__json_member(gateway->reply, "kvs"), NULL);
    if (status != WARREN_OK || !owner) {
        return status;
    }
    struct buffer value = {0};
    status = warren__gateway_bytes(gateway, owner, "value", &value);
    if (status == WARREN_OK) {
        size_t skipped = MIN_OF(value.size, (size_t)ETCD_NUMBER_DIGITS + 1);
        warren_bytes name = {value.data + skipped, value.size - skipped};
        status =
            FAIL(&gateway->error, WARREN_ERR_LOCKED, "node '%.*s' is active", BYTES_FORMAT(name));
    }
    warren__buffer_free(&node->members.host, &value);
    return status;
}

static warren_status lease_grant(struct term *term)
{
    struct gateway *gateway = &term->node->gateway;
    term->renewed_ns = warren__real_ns();
    warren__gateway_put_integer(warren__gateway_begin(gateway), "TTL", term->node->lease_s);
    warren_status status =
        warren__gateway_call(gateway, "lease/grant", election_deadline(term->node));
    if (status != WARREN_OK) {
        return status;
    }
    /* etcd lengthens a lease that would not outlast one of its own elections. */
    int64_t seconds = warren__gateway_integer(gateway->reply, "TTL");
    term->lease = warren__gateway_integer(gateway->reply, "ID");
    term->lease_ns = (uint64_t)seconds * NS_PER_SECOND;
    if (term->lease == 0 || seconds <= 0 || seconds > UINT32_MAX) {
        return FAIL(&gateway->error, WARREN_ERR_STORAGE, "etcd granted no lease");
    }
    return WARREN_OK;
}

/* If this fails, the lease runs out by itself. */
static void lease_revoke(const struct term *term)
{
    struct gateway gateway;
    warren__gateway_init(&gateway, &term->node->members, NULL);
    warren__gateway_put_integer(warren__gateway_begin(&gateway), "ID", term->lease);
    (void)warren__gateway_call(&gateway, "lease/revoke",
                               warren__real_ns() + 2 * term->node->members.attempt_ns);
    warren__gateway_free(&gateway);
}

static warren_status owner_claim(const struct term *term)
{
    warren_etcd *node = term->node;
    struct gateway *gateway = &node->gateway;
    struct json_writer *writer = warren__gateway_begin(gateway);
    warren__json_begin_array(writer, "compare");
    put_owner_lease_test(node, writer, 0);
    warren__json_end_array(writer);
    warren__json_begin_array(writer, "success");
    warren__term_put_owner(term, writer, 0);
    warren__json_end_array(writer);

    /* The owner may prove to be this node, through an attempt whose answer was lost. */
    warren__json_begin_array(writer, "failure");
    warren__json_begin_object(writer, NULL);
    warren__json_begin_object(writer, "request_range");
    put_owner_key(node, writer);
    warren__json_end_object(writer);
    warren__json_end_object(writer);
    warren__json_end_array(writer);

    warren_status status = warren__gateway_call(gateway, "kv/txn", election_deadline(node));
    if (status != WARREN_OK ||
        warren__json_is(warren__json_member(gateway->reply, "succeeded"), JSON_TRUE)) {
        return status;
    }
    const struct json *response =
        warren__json_after(warren__json_member(gateway->reply, "responses"), NULL);
    const struct json *found =
        warren__json_member(warren__json_member(response, "response_range"), "kvs");
    if (warren__gateway_integer(warren__json_after(found, NULL), "lease") == term->lease) {
        return WARREN_OK;
    }
    return FAIL(&gateway->error, WARREN_ERR_LOCKED, "another node took the lease first");
}

static void term_destroy(struct counted *counted)
{
    struct term *term = CONTAINER_OF(counted, struct term, counted);
    warren_etcd *node = term->node;
    warren__beacon_close(&term->end);
    warren__free(&node->members.host, term);
    warren__release(&node->counted);
}

warren_status warren__term_begin(warren_etcd *node, struct term **out_term)
{
    warren_error *error = &node->gateway.error;
    warren_status status = warren__term_check_vacancy(node, node->lease_s * NS_PER_SECOND);
    if (status == WARREN_OK) {
        status = warren__etcd_check_compaction(node, node->lease_s * NS_PER_SECOND);
    }
    if (status != WARREN_OK) {
        return status;
    }
    struct term *term = warren__allocate(&node->members.host, sizeof *term);
    if (!term) {
        return FAIL_NO_MEMORY(error);
    }
    *term = (struct term){.node = node};
    if (!warren__beacon_open(&term->end)) {
        warren__free(&node->members.host, term);
        return FAIL(error, WARREN_ERR_SYSTEM, "no descriptor is free");
    }
    warren__counted_init(&term->counted, term_destroy);
    warren__retain(&node->counted);

    status = lease_grant(term);
    if (status == WARREN_OK) {
        status = owner_claim(term);
    }
    if (status == WARREN_OK && !warren__thread_start(&node->members.host, "warren-lease",
                                                     &term->renewer, renewer_run, term)) {
        status = FAIL(error, WARREN_ERR_SYSTEM, "cannot start a thread to keep the lease");
    }
    if (status == WARREN_OK) {
        *out_term = term;
        return WARREN_OK;
    }
    if (term->lease) {
        lease_revoke(term);
    }
    warren__release(&term->counted);
    return status;
}

/* ---- Giving up ----------------------------------------------------------------------------- */

void warren__term_finish(struct term *term)
{
    pthread_join(term->renewer, NULL);
    lease_revoke(term);
    warren__release(&term->counted);
}
