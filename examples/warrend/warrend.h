/*
 * warrend: the reference host application, a broker that does nothing but serve clients.
 *
 *   main.c      signals, and the choice of storage
 *   settings.c  the command line
 *   service.c   a broker with its listeners, which can be started and stopped repeatedly
 *   http.c      definitions, and the management listener
 *   cluster.c   standing by and serving in turn, with storage in etcd
 *   memory.c    giving memory back to the system
 *   log.c       log lines
 */
#ifndef WARREND_H
#define WARREND_H

#include <signal.h>

#include <warren/amqp.h>
#include <warren/link.h>
#include <warren/storage.h>

/* The flags, or NULL for those that were not given. */
struct settings {
    const char *amqp;
    const char *http;
    const char *http_names;
    const char *definitions;
    const char *data_directory;
    const char *memory_limit;
    const char *threads;
    const char *busy_poll;
    const char *log_level;
    const char *etcd;
    const char *cluster;
    const char *node;
    const char *etcd_user;
    const char *etcd_password_file;
    const char *etcd_snapshot_count;
    bool ephemeral;

    /* What some of them mean. */
    size_t memory_limit_bytes;
    unsigned thread_count;
    uint32_t busy_poll_us;
    uint32_t snapshot_count;
    warren_log_level least_level;
};

/* Exits after --help or --version, and with status 2 after explaining a mistake. */
struct settings settings_read(int argc, char **argv);

/* Hooks that log to standard error. They borrow `settings`. */
warren_host logging_host(const struct settings *settings);

#if defined(__GNUC__)
__attribute__((format(printf, 3, 4)))
#endif
void log_line(const struct settings *settings, warren_log_level level, const char *format, ...);

warren_allocator trimming_allocator(void);

/* All zero is stopped. */
struct service {
    warren_broker *broker;
    warren_listener *amqp;
    warren_links *links;
};

/* Takes over `storage`, which is NULL for --ephemeral. If it fails, it logs why. */
warren_status service_start(struct service *service, const struct settings *settings,
                            const warren_storage *storage);
void service_stop(struct service *service);

/* Steps of service_start, which do nothing without their flags. */
warren_status import_definitions(warren_broker *broker, const struct settings *settings,
                                 warren_error *error);
warren_status serve_http(const struct service *service, const struct settings *settings,
                         warren_error *error);

/* Runs as a node of a cluster until one of the signals comes, and returns the exit status. */
int cluster_run(const struct settings *settings, const sigset_t *stop_signals);

#endif
