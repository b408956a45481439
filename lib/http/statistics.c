/* Counts and rates, in the shapes that RabbitMQ gives them. */
#include "http/api.h"

static void statistics_put_one(struct json_writer *json, const char *name, uint64_t total,
                               double rate)
{
    char details[48];
    memcpy(stpcpy(details, name), "_details", sizeof "_details");
    warren__json_put_count(json, name, total);
    if (rate > 0) {
        warren__json_begin_object(json, details);
        warren__json_put_real(json, "rate", rate);
        warren__json_end_object(json);
    } else {
        warren__json_put_raw(json, details, (warren_bytes)WARREN_TEXT_INIT("{\"rate\":0.0}"));
    }
}

void warren__statistics_put(struct http_request *request, struct json_writer *json,
                            struct statistics_subject subject, const char *const *names,
                            const uint64_t *totals, size_t count)
{
    double rates[RATES_PER_SUBJECT_MAX];
    uint64_t hash = warren__hash(warren_text(subject.kind), 0);
    hash = warren__hash(warren_text(subject.name), warren__hash(warren_text(subject.vhost), hash));
    warren__rates_measure(json->host, &request->site->rates, hash, request->now_ms, totals, count,
                          rates);
    for (size_t i = 0; i < count; i++) {
        statistics_put_one(json, names[i], totals[i], rates[i]);
    }
}

static uint64_t statistics_sum(const uint64_t by_reason[WARREN_REASON_COUNT])
{
    uint64_t sum = 0;
    for (size_t i = 0; i < WARREN_REASON_COUNT; i++) {
        sum += by_reason[i];
    }
    return sum;
}

void warren__statistics_put_messages(struct http_request *request, struct json_writer *json,
                                     struct statistics_subject subject,
                                     const warren_counters *counters)
{
    static const char *const names[RATES_PER_SUBJECT_MAX] = {
        "publish",   "deliver", "deliver_no_ack", "get",  "get_no_ack",        "deliver_get",
        "redeliver", "ack",     "dead_letter",    "drop", "return_unroutable", "drop_unroutable"};
    uint64_t totals[RATES_PER_SUBJECT_MAX] = {counters->published,
                                              counters->delivered,
                                              counters->delivered_auto_ack,
                                              counters->got,
                                              counters->got_auto_ack,
                                              counters->delivered + counters->delivered_auto_ack +
                                                  counters->got + counters->got_auto_ack,
                                              counters->redelivered,
                                              counters->acknowledged,
                                              statistics_sum(counters->dead_lettered),
                                              statistics_sum(counters->dropped),
                                              counters->returned,
                                              counters->dropped[WARREN_REASON_UNROUTABLE]};
    /* What is unroutable never comes to a queue. */
    size_t count = COUNT_OF(names) - (strcmp(subject.kind, "queue") == 0 ? 2 : 0);
    warren__json_begin_object(json, "message_stats");
    warren__statistics_put(request, json, subject, names, totals, count);
    warren__json_end_object(json);
}

void warren__statistics_put_depth(struct json_writer *json, uint64_t ready, uint64_t unacknowledged,
                                  uint64_t delayed)
{
    warren__json_put_count(json, "messages", ready + unacknowledged);
    warren__json_put_count(json, "messages_ready", ready);
    warren__json_put_count(json, "messages_unacknowledged", unacknowledged);
    warren__json_put_count(json, "messages_delayed", delayed);
}

void warren__statistics_add_vhost(warren_vhost_report *sum, const warren_vhost_report *vhost)
{
    sum->exchanges += vhost->exchanges;
    sum->queues += vhost->queues;
    sum->bindings += vhost->bindings;
    sum->connections += vhost->connections;
    sum->channels += vhost->channels;
    sum->consumers += vhost->consumers;
    sum->ready += vhost->ready;
    sum->unacknowledged += vhost->unacknowledged;
    sum->delayed += vhost->delayed;
    sum->counters.published += vhost->counters.published;
    sum->counters.returned += vhost->counters.returned;
    sum->counters.delivered += vhost->counters.delivered;
    sum->counters.delivered_auto_ack += vhost->counters.delivered_auto_ack;
    sum->counters.got += vhost->counters.got;
    sum->counters.got_auto_ack += vhost->counters.got_auto_ack;
    sum->counters.redelivered += vhost->counters.redelivered;
    sum->counters.acknowledged += vhost->counters.acknowledged;
    for (size_t i = 0; i < WARREN_REASON_COUNT; i++) {
        sum->counters.dead_lettered[i] += vhost->counters.dead_lettered[i];
        sum->counters.dropped[i] += vhost->counters.dropped[i];
    }
}
