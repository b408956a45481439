#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <warren/etcd.h>

#include "warrend.h"

#define PASSWORD_VARIABLE "WARREN_ETCD_PASSWORD"

struct cluster {
    const struct settings *settings;
    struct service service;
    bool cannot_start;
    char password_line[1024];
};

/* Trouble with etcd may pass, but a busy port or a bad file needs the operator. */
static bool is_worth_retrying(warren_status status)
{
    return status == WARREN_ERR_STORAGE || status == WARREN_ERR_FULL ||
           status == WARREN_ERR_UNKNOWN;
}

static warren_status become_active(void *context, const warren_storage *storage)
{
    struct cluster *cluster = context;
    warren_status status = service_start(&cluster->service, cluster->settings, storage);
    if (status != WARREN_OK && !is_worth_retrying(status)) {
        cluster->cannot_start = true;
        kill(getpid(), SIGTERM); /* Ends the wait in cluster_run. */
    }
    return status;
}

static void stand_by(void *context, const char *reason)
{
    struct cluster *cluster = context;
    (void)reason; /* The node has logged it. */
    service_stop(&cluster->service);
}

/* The file's first line, without what an editor puts around it; or NULL, after logging why. */
static const char *read_password_file(struct cluster *cluster, const char *path)
{
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    char *line = cluster->password_line;
    FILE *file = fopen(path, "r");
    if (!file) {
        log_line(cluster->settings, WARREN_LOG_ERROR, "cannot open '%s': %s", path,
                 strerror(errno));
        return NULL;
    }
    bool has_line = fgets(line, sizeof cluster->password_line, file) != NULL;
    (void)fclose(file);
    line += strncmp(line, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    line[strcspn(line, "\r\n")] = '\0';
    if (!has_line || !*line) {
        log_line(cluster->settings, WARREN_LOG_ERROR, "'%s' has no password on its first line",
                 path);
        return NULL;
    }
    return line;
}

/* Never from the command line, which other users of the machine can read. */
static const char *find_password(struct cluster *cluster)
{
    if (cluster->settings->etcd_password_file) {
        return read_password_file(cluster, cluster->settings->etcd_password_file);
    }
    const char *password = getenv(PASSWORD_VARIABLE);
    if (!password) {
        log_line(cluster->settings, WARREN_LOG_ERROR,
                 "--etcd-user needs --etcd-password-file, or " PASSWORD_VARIABLE " to be set");
    }
    return password;
}

int cluster_run(const struct settings *settings, const sigset_t *stop_signals)
{
    struct cluster cluster = {.settings = settings};
    warren_error error;
    warren_etcd_options options = {.endpoints = settings->etcd,
                                   .cluster = settings->cluster,
                                   .node = settings->node,
                                   .user = settings->etcd_user,
                                   .password = settings->etcd_user ? find_password(&cluster) : NULL,
                                   .snapshot_count = settings->snapshot_count,
                                   .on_active = become_active,
                                   .on_standby = stand_by,
                                   .context = &cluster,
                                   .host = logging_host(settings),
                                   .error = &error};
    warren_etcd *node = NULL;
    if (options.user && !options.password) {
        return EXIT_FAILURE;
    }
    if (warren_etcd_open(&options, &node) != WARREN_OK) {
        log_line(settings, WARREN_LOG_ERROR, "%s", error.text);
        return EXIT_FAILURE;
    }
    int received = 0;
    sigwait(stop_signals, &received);
    log_line(settings, WARREN_LOG_INFO, "stopping");
    warren_etcd_close(node);
    return cluster.cannot_start ? EXIT_FAILURE : EXIT_SUCCESS;
}
