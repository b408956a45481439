#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "warrend.h"

/* A client's socket could take the number of a closed standard stream, and get the log. */
static void fill_standard_streams(void)
{
    int descriptor;
    do {
        descriptor = open("/dev/null", O_RDWR);
    } while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0) {
        close(descriptor);
    }
}

/* Each connection takes a descriptor, and the usual soft limit is about a thousand. */
static void allow_all_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static bool open_directory(const struct settings *settings, warren_storage *out_storage)
{
    warren_error error;
    warren_file_storage_options options = {
        .directory = settings->data_directory ? settings->data_directory : "./warren-data",
        .host = logging_host(settings),
        .error = &error};
    if (warren_file_storage_open(&options, out_storage) != WARREN_OK) {
        log_line(settings, WARREN_LOG_ERROR, "%s", error.text);
        return false;
    }
    log_line(settings, WARREN_LOG_INFO, "storing under %s", options.directory);
    return true;
}

static int run_alone(const struct settings *settings, const sigset_t *stop_signals)
{
    warren_storage storage;
    struct service service = {0};
    if ((!settings->ephemeral && !open_directory(settings, &storage)) ||
        service_start(&service, settings, settings->ephemeral ? NULL : &storage) != WARREN_OK) {
        return EXIT_FAILURE;
    }
    int received = 0;
    sigwait(stop_signals, &received);
    log_line(settings, WARREN_LOG_INFO, "stopping");
    service_stop(&service);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    struct settings settings = settings_read(argc, argv);

    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGTERM);
    sigaddset(&stop_signals, SIGINT);
    sigprocmask(SIG_BLOCK, &stop_signals, NULL);

    /* A closed log pipe or a limit on file size is an error to handle, and no reason to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    fill_standard_streams();
    allow_all_descriptors();

    log_line(&settings, WARREN_LOG_INFO, "warrend %s is starting", warren_version());
    return (settings.etcd ? cluster_run : run_alone)(&settings, &stop_signals);
}
