#include <stdio.h>

#include <warren/admin.h>

#include "warrend.h"

static bool note_user(void *context, const warren_user *user)
{
    (void)user;
    *(bool *)context = true;
    return false;
}

static warren_status add_guest(warren_channel *channel)
{
    warren_user guest = {
        .name = "guest", .password = "guest", .tags = "administrator", .loopback_only = true};
    warren_permission everything = {
        .user = "guest", .vhost = "/", .configure = ".*", .write = ".*", .read = ".*"};
    warren_status status = warren_user_set(channel, &guest);
    if (status == WARREN_OK) {
        status = warren_permission_set(channel, &everything);
    }
    return status == WARREN_ERR_NOT_FOUND ? WARREN_OK : status; /* "/" may have been deleted. */
}

static warren_status add_first_user(warren_broker *broker, const struct settings *settings,
                                    warren_error *error)
{
    warren_channel *channel = NULL;
    warren_channel_options options = {.no_vhost = true, .actor = "warrend", .error = error};
    warren_status status = warren_channel_open(broker, &options, &channel);
    if (status != WARREN_OK) {
        return status;
    }
    bool has_user = false;
    warren_broker_report report;
    status = warren_broker_inspect(channel, &report);
    if (status == WARREN_OK) {
        status = warren_user_list(channel, NULL, note_user, &has_user);
    }
    if (status == WARREN_OK && !report.has_had_users) {
        log_line(settings, WARREN_LOG_INFO,
                 "there are no users, so adding guest/guest, for logins from this machine only");
        status = add_guest(channel);
    } else if (status == WARREN_OK && !has_user) {
        log_line(settings, WARREN_LOG_WARNING,
                 "there are no users, so nobody can log in; add one with a new --definitions file");
    }
    if (status != WARREN_OK) {
        snprintf(error->text, sizeof error->text, "%s", warren_channel_error(channel));
    }
    warren_channel_close(channel);
    return status;
}

static warren_status serve_amqp(struct service *service, const struct settings *settings,
                                warren_error *error)
{
    warren_amqp_options options = {.listener = {.address = settings->amqp,
                                                .threads = settings->thread_count,
                                                .unpaced_loopback = true},
                                   .error = error};
    warren_status status = warren_amqp_listen(service->broker, &options, &service->amqp);
    if (status != WARREN_OK) {
        return status;
    }
    /* Scripts wait for this line, and learn the port from it. */
    printf("amqp %s\n", warren_listener_address(service->amqp));
    fflush(stdout);
    return WARREN_OK;
}

warren_status service_start(struct service *service, const struct settings *settings,
                            const warren_storage *storage)
{
    warren_error error;
    warren_broker_options options = {.storage = storage,
                                     .ephemeral = !storage,
                                     .memory_limit_bytes = settings->memory_limit_bytes,
                                     .host = logging_host(settings),
                                     .error = &error};
    options.host.allocator = trimming_allocator();
    warren_status status = warren_broker_open(&options, &service->broker);
    if (status == WARREN_OK) {
        status = warren_links_open(service->broker, &(warren_links_options){.error = &error},
                                   &service->links);
    }
    if (status == WARREN_OK) {
        status = import_definitions(service->broker, settings, &error);
    }
    if (status == WARREN_OK) {
        status = add_first_user(service->broker, settings, &error);
    }
    if (status == WARREN_OK) {
        status = serve_amqp(service, settings, &error);
    }
    if (status == WARREN_OK) {
        status = serve_http(service, settings, &error);
    }
    if (status != WARREN_OK) {
        log_line(settings, WARREN_LOG_ERROR, "%s", error.text);
        service_stop(service);
    }
    return status;
}

void service_stop(struct service *service)
{
    warren_broker_close(service->broker);
    *service = (struct service){0};
}
