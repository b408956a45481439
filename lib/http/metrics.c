/*
 * Prometheus's text format. What RabbitMQ also measures has RabbitMQ's name; the rest starts with
 * "warren_". /metrics sums the queues, and /metrics/per-object and /metrics/detailed list them.
 */
#include "http/api.h"

struct metrics_page {
    struct http_request *request;
    struct json_writer *out; /* Only its buffer and its numbers are used. */
    const char *prefix;
    const char *family;
    warren_vhost_report sum;
    bool per_queue;
    struct buffer queues; /* Of struct metrics_queue. */
    struct buffer labels;
};

static const struct {
    const char *name;
    const char *help;
} metrics_of_queues[] = {{"queue_messages", "Messages that are ready or unacknowledged"},
                         {"queue_messages_ready", "Messages that wait for a consumer"},
                         {"queue_messages_unacked", "Messages delivered and not yet settled"},
                         {"queue_messages_ready_bytes", "Bytes in the bodies of ready messages"},
                         {"queue_messages_paged_out", "Messages that are in storage only"},
                         {"queue_consumers", "Consumers of queues"},
                         {"queue_messages_published_total", "Messages put into queues"},
                         {"queue_messages_delivered_ack_total", "Deliveries to be acknowledged"},
                         {"queue_messages_delivered_total", "Deliveries acknowledged at once"},
                         {"queue_messages_redelivered_total", "Repeated deliveries"},
                         {"queue_messages_acked_total", "Messages acknowledged"}};

/* A family's lines must stand together, so the queues are gathered first. */
struct metrics_queue {
    size_t labels_start;
    size_t labels_size;
    uint64_t values[COUNT_OF(metrics_of_queues)];
};

static void metrics_append(const struct metrics_page *page, struct buffer *buffer, const char *text)
{
    warren__buffer_append(page->out->host, buffer, text, strlen(text));
}

/* Adds to `labels`, within which nothing but a backslash, a quote or a newline is special. */
static void metrics_add_label(struct metrics_page *page, const char *lead, const char *value)
{
    struct buffer *labels = &page->labels;
    metrics_append(page, labels, lead);
    metrics_append(page, labels, "=\"");
    for (size_t left = strlen(value), size = 0; left > 0; left -= size, value += size) {
        size = warren__utf8_character((const uint8_t *)value, left);
        if (size == 0) { /* Not U+FFFD, which could give two queues the same labels. */
            size = 1;
            warren__percent_encode(page->out->host, labels, (warren_bytes){value, 1}, false);
        } else if (strchr("\\\"\n", *value)) {
            metrics_append(page, labels, (char[]){'\\', *value == '\n' ? (char)'n' : *value, '\0'});
        } else {
            warren__buffer_append(page->out->host, labels, value, size);
        }
    }
    metrics_append(page, labels, "\"");
}

static void metrics_begin_family(struct metrics_page *page, const char *name, const char *help)
{
    size_t size = strlen(name);
    bool is_counter = size > 6 && strcmp(name + size - 6, "_total") == 0;
    const char *parts[] = {"# HELP ",    page->prefix, name,
                           " ",          help,         "\n# TYPE ",
                           page->prefix, name,         is_counter ? " counter\n" : " gauge\n"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        metrics_append(page, &page->out->text, parts[i]);
    }
    page->family = name;
}

static void metrics_put_sample(struct metrics_page *page, warren_bytes labels, uint64_t value)
{
    struct json_writer *out = page->out;
    metrics_append(page, &out->text, page->prefix);
    metrics_append(page, &out->text, page->family);
    metrics_append(page, &out->text, labels.size ? "{" : "");
    warren__buffer_append(out->host, &out->text, labels.data, labels.size);
    metrics_append(page, &out->text, labels.size ? "} " : " ");
    out->needs_comma = false;
    warren__json_put_count(out, NULL, value);
    metrics_append(page, &out->text, "\n");
}

/* Writes a sample with the labels that were added, and forgets them. */
static void metrics_put_labelled(struct metrics_page *page, uint64_t value)
{
    metrics_put_sample(page, warren__buffer_bytes(&page->labels), value);
    page->labels.size = 0;
}

static void metrics_put(struct metrics_page *page, const char *name, const char *help,
                        uint64_t value)
{
    metrics_begin_family(page, name, help);
    metrics_put_labelled(page, value);
}

static bool metrics_add_vhost(void *context, const warren_vhost_report *vhost)
{
    warren__statistics_add_vhost(&((struct metrics_page *)context)->sum, vhost);
    return true;
}

static bool metrics_add_queue(void *context, const warren_queue_report *queue)
{
    struct metrics_page *page = context;
    struct metrics_queue entry = {page->labels.size,
                                  0,
                                  {queue->ready + queue->unacknowledged, queue->ready,
                                   queue->unacknowledged, queue->ready_bytes, queue->paged,
                                   queue->consumers, queue->counters.published,
                                   queue->counters.delivered, queue->counters.delivered_auto_ack,
                                   queue->counters.redelivered, queue->counters.acknowledged}};
    if (!page->per_queue) {
        struct metrics_queue *sum = (void *)page->queues.data;
        for (size_t i = 0; i < COUNT_OF(entry.values); i++) {
            sum->values[i] += entry.values[i];
        }
        return true;
    }
    metrics_add_label(page, "vhost", queue->vhost);
    metrics_add_label(page, ",queue", queue->name);
    entry.labels_size = page->labels.size - entry.labels_start;
    return warren__buffer_append(page->out->host, &page->queues, &entry, sizeof entry);
}

static warren_status metrics_put_queues(struct metrics_page *page)
{
    if (!page->per_queue &&
        !warren__buffer_append(page->out->host, &page->queues, &(struct metrics_queue){0},
                               sizeof(struct metrics_queue))) {
        return WARREN_OK;
    }
    warren_filter filter = {.vhost = warren__request_parameter(page->request, "vhost").data};
    warren_status status =
        warren_queue_list(page->request->admin, &filter, metrics_add_queue, page);
    const struct metrics_queue *queues = (void *)page->queues.data;
    size_t count = page->labels.failed ? 0 : page->queues.size / sizeof *queues;
    for (size_t i = 0; i < COUNT_OF(metrics_of_queues); i++) {
        /* A sum of counters would fall when a queue goes. The global ones serve for that. */
        if (!page->per_queue && strstr(metrics_of_queues[i].name, "_total")) {
            break;
        }
        metrics_begin_family(page, metrics_of_queues[i].name, metrics_of_queues[i].help);
        for (const struct metrics_queue *at = queues; count > 0 && at < queues + count; at++) {
            warren_bytes labels = {at->labels_size ? page->labels.data + at->labels_start : NULL,
                                   at->labels_size};
            metrics_put_sample(page, labels, at->values[i]);
        }
    }
    return status;
}

static void metrics_put_identity(struct metrics_page *page)
{
    const char *node = page->request->site->node_name;
    const char *endpoint = page->request->extra;
    metrics_add_label(page, "rabbitmq_node", node);
    metrics_add_label(page, ",rabbitmq_cluster", node);
    metrics_add_label(page, ",rabbitmq_cluster_permanent_id", node);
    metrics_add_label(page, ",rabbitmq_endpoint", endpoint ? endpoint : "aggregated");
    metrics_put(page, "identity_info", "The names of this broker", 1);
    metrics_add_label(page, "rabbitmq_version", RABBITMQ_DIALECT);
    metrics_add_label(page, ",product_name", "warren");
    metrics_add_label(page, ",product_version", warren_version());
    metrics_put(page, "build_info", "The version of this broker, and of its dialect", 1);
}

static void metrics_put_traffic(struct metrics_page *page)
{
    const warren_counters *sum = &page->sum.counters;
    uint64_t unroutable = sum->returned + sum->dropped[WARREN_REASON_UNROUTABLE];
    const struct {
        const char *name;
        const char *help;
        uint64_t value;
    } totals[] = {
        {"received_total", "Messages from publishers", sum->published},
        {"routed_total", "Messages that reached a queue",
         sum->published - MIN_OF(unroutable, sum->published)},
        {"unroutable_returned_total", "Unroutable messages given back", sum->returned},
        {"unroutable_dropped_total", "Unroutable messages dropped", unroutable - sum->returned},
        {"delivered_total", "Deliveries of every kind",
         sum->delivered + sum->delivered_auto_ack + sum->got + sum->got_auto_ack},
        {"delivered_consume_manual_ack_total", "Deliveries to be acknowledged", sum->delivered},
        {"delivered_consume_auto_ack_total", "Deliveries acknowledged at once",
         sum->delivered_auto_ack},
        {"delivered_get_manual_ack_total", "Gets to be acknowledged", sum->got},
        {"delivered_get_auto_ack_total", "Gets acknowledged at once", sum->got_auto_ack},
        {"redelivered_total", "Repeated deliveries", sum->redelivered},
        {"acknowledged_total", "Messages acknowledged", sum->acknowledged},
        {"dead_lettered_expired_total", "Messages dead-lettered on expiry",
         sum->dead_lettered[WARREN_REASON_EXPIRED]},
        {"dead_lettered_rejected_total", "Messages dead-lettered on rejection",
         sum->dead_lettered[WARREN_REASON_REJECTED]},
        {"dead_lettered_maxlen_total", "Messages dead-lettered at a length limit",
         sum->dead_lettered[WARREN_REASON_OVERFLOW]},
        {"dead_lettered_delivery_limit_total", "Messages dead-lettered at a delivery limit",
         sum->dead_lettered[WARREN_REASON_DELIVERY_LIMIT]}};
    page->prefix = "rabbitmq_global_messages_";
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        metrics_put(page, totals[i].name, totals[i].help, totals[i].value);
    }
    page->prefix = "warren_";
    metrics_begin_family(page, "messages_dropped_total", "Messages discarded, by reason");
    for (int reason = WARREN_REASON_NONE + 1; reason < WARREN_REASON_COUNT; reason++) {
        metrics_add_label(page, "reason", warren_reason_text((warren_reason)reason));
        metrics_put_labelled(page, sum->dropped[reason]);
    }
}

static void metrics_put_broker(struct metrics_page *page, const warren_broker_report *broker)
{
    const warren_vhost_report *sum = &page->sum;
    metrics_put(page, "connections", "Open connections", sum->connections);
    metrics_put(page, "channels", "Open channels", sum->channels);
    metrics_put(page, "consumers", "Consumers", sum->consumers);
    metrics_put(page, "queues", "Queues", sum->queues);
    metrics_put(page, "connections_opened_total", "Connections opened", broker->connections_opened);
    metrics_put(page, "channels_opened_total", "Channels opened", broker->channels_opened);
    metrics_put(page, "resident_memory_limit_bytes", "The bound on memory for messages",
                broker->memory_limit_bytes);
    metrics_put(page, "process_resident_memory_bytes", "Memory that counts against the bound",
                broker->memory_bytes);
    metrics_put(page, "alarms_memory_used_watermark", "1 while publishers wait at the bound",
                warren__api_has_memory_alarm(page->request));
    metrics_put(page, "alarms_free_disk_space_watermark", "1 while storage is full or failing",
                broker->storage_failing);
    metrics_put(page, "erlang_uptime_seconds", "Time since the broker opened",
                broker->uptime_ms / 1000);
    page->prefix = "warren_";
    metrics_put(page, "exchanges", "Exchanges", sum->exchanges);
    metrics_put(page, "bindings", "Bindings", sum->bindings);
    metrics_put(page, "messages_delayed", "Messages that wait for a delay to end", sum->delayed);
    metrics_put(page, "storage_bytes", "Bytes in storage", broker->storage_bytes);
}

warren_status warren__api_metrics(struct http_request *request)
{
    bool detailed = request->extra && strcmp(request->extra, "detailed") == 0;
    if (request->extra && !detailed && strcmp(request->extra, "per-object") != 0) {
        return WARREN_ERR_NOT_FOUND;
    }
    struct metrics_page page = {.request = request,
                                .out = &request->answer.body,
                                .prefix = "rabbitmq_",
                                .per_queue = request->extra != NULL};
    warren_broker_report broker;
    warren_status status = warren_broker_inspect(request->admin, &broker);
    if (status == WARREN_OK) {
        status = warren_vhost_list(request->admin, NULL, metrics_add_vhost, &page);
    }
    if (status == WARREN_OK) {
        metrics_put_identity(&page);
        if (!detailed) {
            metrics_put_broker(&page, &broker);
            metrics_put_traffic(&page);
        }
        page.prefix = detailed ? "rabbitmq_detailed_" : "rabbitmq_";
        status = metrics_put_queues(&page);
    }
    request->answer.content_type = "text/plain; version=0.0.4; charset=utf-8";
    page.out->text.failed |= page.labels.failed || page.queues.failed;
    warren__buffer_free(page.out->host, &page.labels);
    warren__buffer_free(page.out->host, &page.queues);
    return warren__admin_outcome(request, status);
}
