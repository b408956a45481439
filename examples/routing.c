/* A direct exchange sends a message to every queue that is bound with exactly its routing key. */
#include "example.h"

static void subscribe(warren_channel *channel, const char *queue, const char *severity)
{
    check(channel, warren_queue_declare(channel, &(warren_queue_options){.name = queue}, NULL));
    warren_binding binding = {.exchange = "logs", .key = severity, .destination = queue};
    check(channel, warren_queue_bind(channel, &binding));
}

static void log_line(warren_channel *channel, const char *severity, const char *line)
{
    warren_message message = {
        .exchange = "logs", .routing_key = severity, .body = warren_text(line)};
    warren_status status = warren_publish(channel, &message);
    if (status == WARREN_ERR_UNROUTABLE) {
        printf("nobody wants: %s\n", line);
    } else {
        check(channel, status);
    }
}

int main(void)
{
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));

    warren_exchange_options logs = {.name = "logs", .type = WARREN_EXCHANGE_DIRECT};
    check(channel, warren_exchange_declare(channel, &logs));
    subscribe(channel, "console", "warning");
    subscribe(channel, "console", "error");
    subscribe(channel, "pager", "error");

    log_line(channel, "debug", "checking the disk");
    log_line(channel, "warning", "the disk is nearly full");
    log_line(channel, "error", "the disk is full");

    print_queue(channel, "console");
    print_queue(channel, "pager");
    warren_broker_close(broker);
}
