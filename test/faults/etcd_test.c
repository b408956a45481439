/* A node that wins the lease and stores an object, and its successor, which must find that. */
#include <pthread.h>
#include <string.h>
#include <warren/etcd.h>

#include "base/compiler.h"
#include "etcd/mock_gateway.h"
#include "faults.h"

static struct mock *mock;
static warren_etcd *node;
static atomic_bool stored;
static atomic_bool found;

/* Whoever fails gives up its term, and the node then tries for another. */
static warren_status store(void *context, const warren_storage *storage)
{
    void *hooks = storage->context;
    warren_status status = stored ? WARREN_OK : storage->remove(hooks, "x");
    if (!stored) {
        status = status == WARREN_OK ? storage->create(hooks, "x", 0) : status;
        status = status == WARREN_OK ? storage->append(hooks, "x", &(warren_bytes){"data", 4}, 1)
                                     : status;
        status = status == WARREN_OK ? storage->sync(hooks, "x") : status;
        stored = status == WARREN_OK;
    }
    char bytes[8];
    size_t size = 0;
    status =
        status == WARREN_OK ? storage->read(hooks, "x", 0, bytes, sizeof bytes, &size) : status;
    CHECK(status == WARREN_OK ? size == 4 && !memcmp(bytes, "data", 4) : faults_have_struck());
    storage->close(hooks);
    found |= status == WARREN_OK;
    (void)context;
    return status;
}

static void stand_by(void *context, const char *reason)
{
    (void)context;
    CHECK(reason[0]);
}

static void begin(void)
{
    stored = found = false;
    faults_spare(true);
    mock = mock_start();
    mock_require_login(mock);
    faults_spare(false);
}

static void serve(void)
{
    warren_etcd_options options = {.endpoints = mock_endpoints(mock),
                                   .cluster = "c",
                                   .node = "n",
                                   .user = "warren",
                                   .password = "p\"w",
                                   .lease_s = 20,
                                   .on_active = store,
                                   .on_standby = stand_by,
                                   .host = faults_host(),
                                   .error = faults_error()};
    DO(warren_etcd_open(&options, &node));

    /* The mock's leases do not run out, and one may not have been handed back. */
    for (unsigned naps = 1; !found; naps++) {
        if (faults_have_struck() && naps % 200 == 0) {
            mock_expire_lease(mock);
        }
        faults_wait("a term", __LINE__);
    }
}

static void stop(void)
{
    warren_etcd_close(node);
    node = NULL;
}

static void verify(void)
{
    if (stored) {
        found = false;
        mock_expire_lease(mock);
        serve();
        stop();
    }
    mock_stop(mock);
}

int main(void)
{
    static const struct story story = {"a term", SPARED_FILE_FAULTS, begin, serve, stop, verify};
    return faults_run("faults with etcd", &story, 1);
}
