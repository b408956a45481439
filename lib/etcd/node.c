/*
 * A node's life: it stands by, serves a term, and stands by again, on a thread of its own.
 */
#include "etcd/node.h"
#include "etcd/term.h"

#include <stdarg.h>
#include <stdio.h>

#define DEFAULT_CAPACITY_BYTES (UINT64_C(1) << 30)

enum {
    DEFAULT_LEASE_S = 5,
    DEFAULT_SNAPSHOT_COUNT = 100000,
    LONGEST_LEASE_S = 24 * 60 * 60,
    VACANCY_CHECKS_PER_LEASE = 20,
    ATTEMPTS_PER_LEASE = 5
};

struct etcd_key warren__etcd_key(const warren_etcd *node, const char *format, ...)
{
    struct etcd_key key;
    size_t size = (size_t)snprintf(key.text, sizeof key.text, "warren/%s/", node->cluster);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(key.text + size, sizeof key.text - size, format, values);
    va_end(values);
    return key;
}

/* ---- The node's thread --------------------------------------------------------------------- */

/* Tidies etcd and waits, until the deadline passes, the node closes, or `term`, if any, ends. */
static void node_pass_time(warren_etcd *node, const struct term *term, uint64_t deadline_ns)
{
    warren__mutex_lock(&node->lock);
    while (!node->closing && !(term && term->ended) && warren__real_ns() < deadline_ns) {
        uint64_t due_ns = warren__etcd_tidy_due_locked(node);
        if (due_ns > warren__real_ns()) {
            warren__condition_wait(&node->changed, &node->lock, MIN_OF(due_ns, deadline_ns));
        } else {
            warren__mutex_unlock(&node->lock);
            warren__etcd_tidy(node);
            warren__mutex_lock(&node->lock);
        }
    }
    warren__mutex_unlock(&node->lock);
}

/* Clears the interrupt that a term's end leaves behind, unless the node is closing. */
static bool node_carries_on(warren_etcd *node)
{
    warren__mutex_lock(&node->lock);
    bool closing = node->closing;
    if (!closing) {
        warren__beacon_lower(&node->interrupt);
    }
    warren__mutex_unlock(&node->lock);
    return !closing;
}

static void node_announce_standby(warren_etcd *node, warren_log_level level, const char *reason)
{
    if (strcmp(node->latest_news.text, reason) != 0) {
        warren__explain(&node->latest_news, "%s", reason);
        warren__log(&node->members.host, level, "node '%s' stands by in cluster '%s': %s",
                    node->name, node->cluster, reason);
    }
}

static void node_serve(warren_etcd *node, struct term *term)
{
    warren_error reason;
    warren_storage storage;
    warren_status status = warren__etcd_storage_open(term, &storage, &reason);
    if (status == WARREN_OK) {
        node->latest_news.text[0] = '\0';
        warren__log(&node->members.host, WARREN_LOG_INFO, "node '%s' is active in cluster '%s'",
                    node->name, node->cluster);
        status = node->on_active(node->context, &storage);
        warren__explain(&reason, "the host could not start: %s", warren_status_text(status));
    }
    if (status != WARREN_OK) {
        node_announce_standby(node, WARREN_LOG_ERROR, reason.text);
        return;
    }
    node_pass_time(node, term, NEVER);

    warren__mutex_lock(&node->lock);
    bool lost = term->ended;
    warren__explain(&reason, "%s", lost ? term->reason.text : "it is closing");
    warren__mutex_unlock(&node->lock);
    node_announce_standby(node, lost ? WARREN_LOG_WARNING : WARREN_LOG_INFO, reason.text);
    node->on_standby(node->context, reason.text);
}

static void *node_run(void *context)
{
    warren_etcd *node = context;
    uint64_t check_gap_ns = node->lease_s * NS_PER_SECOND / VACANCY_CHECKS_PER_LEASE;
    while (node_carries_on(node)) {
        struct term *term = NULL;
        uint64_t rest_ns = check_gap_ns;
        warren_status status = warren__term_begin(node, &term);
        if (status == WARREN_OK || status == WARREN_ERR_LOCKED) {
            warren__etcd_note_activity(node);
        }
        if (status == WARREN_OK) {
            node_serve(node, term);
            warren__term_end(term, "the term is over");
            warren__term_finish(term);
            rest_ns = 4 * check_gap_ns; /* Healthier nodes get the first chance. */
        } else if (status != WARREN_ERR_CANCELLED) {
            node_announce_standby(
                node, status == WARREN_ERR_LOCKED ? WARREN_LOG_INFO : WARREN_LOG_WARNING,
                node->gateway.error.text);
        }
        if (status == WARREN_ERR_FULL) {
            warren__etcd_note_over_quota(node);
        }
        if (node_carries_on(node)) {
            node_pass_time(node, NULL, warren__real_ns() + rest_ns);
        }
    }
    return NULL;
}

/* ---- Opening and closing ------------------------------------------------------------------- */

static warren_status node_check_options(const warren_etcd_options *options)
{
    static const char ALLOWED[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    warren_error *error = options->error;
    size_t cluster_size = warren_text(options->cluster).size;
    size_t name_size = warren_text(options->node).size;
    if (cluster_size == 0 || cluster_size > ETCD_NAME_MAX ||
        strspn(options->cluster, ALLOWED) != cluster_size) {
        return FAIL(error, WARREN_ERR_INVALID,
                    "a cluster needs a name of up to %d letters, digits, '-', '_' and '.'",
                    ETCD_NAME_MAX);
    }
    if (name_size == 0 || name_size > WARREN_NAME_MAX) {
        return FAIL(error, WARREN_ERR_INVALID, "a node needs a name of up to %d bytes",
                    WARREN_NAME_MAX);
    }
    if (IS_WARREN_ZERO(options->capacity_bytes) || IS_WARREN_ZERO(options->snapshot_count)) {
        return FAIL_ZERO(error, "capacity_bytes and snapshot_count");
    }
    if (options->lease_s > LONGEST_LEASE_S) {
        return FAIL(error, WARREN_ERR_INVALID, "a lease lasts a day at most");
    }
    if (!options->user != !options->password) {
        return FAIL(error, WARREN_ERR_INVALID, "a login to etcd needs both a user and a password");
    }
    if (!options->on_active || !options->on_standby) {
        return FAIL(error, WARREN_ERR_INVALID, "a node needs both on_active and on_standby");
    }
    return WARREN_OK;
}

static void node_destroy(struct counted *counted)
{
    warren_etcd *node = CONTAINER_OF(counted, warren_etcd, counted);
    warren_host host = node->members.host;
    warren__gateway_free(&node->gateway);
    warren__etcd_members_free(&node->members);
    warren__beacon_close(&node->interrupt);
    pthread_cond_destroy(&node->changed);
    warren__mutex_destroy(&node->lock);
    warren__free(&host, node);
}

static warren_status node_new(const warren_etcd_options *options, warren_etcd **out_node)
{
    warren_host host = warren__host_with_defaults(&options->host);
    warren_etcd *node = warren__allocate(&host, sizeof *node);
    if (!node) {
        return FAIL_NO_MEMORY(options->error);
    }
    *node = (warren_etcd){
        .members.host = host,
        .lease_s = options->lease_s ? options->lease_s : DEFAULT_LEASE_S,
        .capacity_bytes =
            options->capacity_bytes ? options->capacity_bytes : DEFAULT_CAPACITY_BYTES,
        .snapshot_count =
            options->snapshot_count ? options->snapshot_count : DEFAULT_SNAPSHOT_COUNT,
        .on_active = options->on_active,
        .on_standby = options->on_standby,
        .context = options->context,
        .worth_rescuing = true,
    };
    warren__counted_init(&node->counted, node_destroy);
    warren__mutex_init(&node->lock, &host, LOCK_LEAF);
    node->members.attempt_ns = node->lease_s * NS_PER_SECOND / ATTEMPTS_PER_LEASE;
    (void)snprintf(node->cluster, sizeof node->cluster, "%s", options->cluster);
    (void)snprintf(node->name, sizeof node->name, "%s", options->node);
    warren__gateway_init(&node->gateway, &node->members, &node->interrupt);
    if (warren__beacon_open(&node->interrupt)) {
        if (warren__condition_init(&node->changed)) {
            *out_node = node;
            return WARREN_OK;
        }
        warren__beacon_close(&node->interrupt);
    }
    warren__free(&host, node);
    return FAIL(options->error, WARREN_ERR_SYSTEM, "no descriptor is free");
}

/* Fails only for what waiting would not put right, such as a wrong password. */
static warren_status node_check_etcd(warren_etcd *node, warren_error *error)
{
    uint64_t timeout_ns = 2 * node->members.attempt_ns;
    warren_status status = warren__term_check_vacancy(node, timeout_ns);
    if (status == WARREN_OK || status == WARREN_ERR_LOCKED) {
        status = warren__etcd_check_compaction(node, timeout_ns);
    }
    return status == WARREN_ERR_ACCESS || status == WARREN_ERR_UNSUPPORTED
               ? FAIL(error, status, "%s", node->gateway.error.text)
               : WARREN_OK;
}

warren_status warren_etcd_open(const warren_etcd_options *options, warren_etcd **out_etcd)
{
    if (!out_etcd) {
        return FAIL(options ? options->error : NULL, WARREN_ERR_INVALID,
                    "there is nowhere to put the node");
    }
    warren_etcd *node = NULL;
    *out_etcd = NULL;
    warren_status status = options ? node_check_options(options) : WARREN_ERR_INVALID;
    if (status == WARREN_OK) {
        status = node_new(options, &node);
    }
    if (status != WARREN_OK) {
        return status;
    }
    status = warren__etcd_members_configure(&node->members, options);
    if (status == WARREN_OK) {
        status = node_check_etcd(node, options->error);
    }
    if (status == WARREN_OK &&
        !warren__thread_start(&node->members.host, "warren-etcd", &node->thread, node_run, node)) {
        status = FAIL(options->error, WARREN_ERR_SYSTEM, "cannot start a thread for the node");
    }
    if (status != WARREN_OK) {
        warren__release(&node->counted);
        return status;
    }
    *out_etcd = node;
    return WARREN_OK;
}

void warren_etcd_close(warren_etcd *etcd)
{
    if (!etcd) {
        return;
    }
    warren__mutex_lock(&etcd->lock);
    etcd->closing = true;
    warren__beacon_raise(&etcd->interrupt);
    pthread_cond_broadcast(&etcd->changed);
    warren__mutex_unlock(&etcd->lock);
    pthread_join(etcd->thread, NULL);
    warren__release(&etcd->counted);
}
