/*
 * etcd's replies, through a node's whole life. The node's threads run in turn on this one, and its
 * connections are stood in for. An input is replies with '|' between them, each led by a letter:
 *
 *     j           The body of a 200.
 *     e           The body of a 400.
 *     any other   Bytes of the connection. With none, it fails.
 */
#include <poll.h>
#include <stdio.h>

#include "etcd/node.h"
#include "fuzz/fuzz.h"

static struct scene {
    warren_bytes script;
    char head[80];
    warren_bytes unread[2];
    warren_etcd *node;
    void *(*run)(void *); /* Of the latest thread. */
    void *context;
} scene;

/* ---- In place of threads, waits and sockets ------------------------------------------------ */

WRAPPER(bool, warren__thread_start, const warren_host *host, const char *name,
        pthread_t *out_thread, void *(*run)(void *), void *context)
{
    (void)host;
    (void)name;
    *out_thread = pthread_self();
    scene.run = run;
    scene.context = context;
    return true;
}

WRAPPER(int, pthread_join, pthread_t thread, void **out_result)
{
    (void)thread;
    (void)out_result;
    return 0;
}

WRAPPER(bool, warren__condition_wait, pthread_cond_t *condition, struct mutex *mutex,
        uint64_t deadline_ns)
{
    (void)condition;
    (void)mutex;
    require(deadline_ns != NEVER);
    time_pass_until(deadline_ns);
    return false;
}

WRAPPER(int, poll, struct pollfd *waits, nfds_t count, int timeout_ms)
{
    (void)waits;
    (void)count;
    time_pass_until(warren__deadline_after(timeout_ms));
    return 0;
}

WRAPPER(warren_status, warren__client_open, struct net_client *client,
        const struct net_client_options *options, uint64_t deadline_ns, warren_error *error)
{
    (void)options;
    (void)deadline_ns;
    (void)error;
    *client = (struct net_client){.open = true};
    return WARREN_OK;
}

WRAPPER(warren_status, warren__client_write, struct net_client *client, const warren_bytes *parts,
        size_t count, uint64_t deadline_ns, warren_error *error)
{
    (void)deadline_ns;
    (void)error;
    require(client->open && count == 2 && is_json(parts[1]));
    return WARREN_OK;
}

WRAPPER(warren_status, warren__client_read, struct net_client *client, void *buffer,
        size_t capacity, size_t *out_size, uint64_t deadline_ns, warren_error *error)
{
    require(client->open);
    *out_size = 0;
    if (scene.unread[0].size + scene.unread[1].size == 0) {
        struct piece piece;
        if (!piece_next(&scene.script, &piece)) {
            if (scene.node) {
                scene.node->closing = true;
            }
            time_pass_until(deadline_ns);
            return FAIL(error, WARREN_ERR_CANCELLED, "the input is over");
        }
        (void)snprintf(scene.head, sizeof scene.head, "HTTP/1.1 %d \r\nContent-Length: %zu\r\n\r\n",
                       piece.letter == 'j' ? 200 : 400, piece.bytes.size);
        scene.unread[0] = warren_text(piece.letter == 'j' || piece.letter == 'e' ? scene.head : "");
        scene.unread[1] = piece.bytes;
    }
    *out_size = bytes_take(&scene.unread[scene.unread[0].size == 0], buffer, capacity);
    return *out_size ? WARREN_OK : FAIL(error, WARREN_ERR_CLOSED, "etcd hung up");
}

WRAPPER(void, warren__client_close, struct net_client *client)
{
    client->open = false;
}

/* ---- The host ------------------------------------------------------------------------------ */

static void note_object(void *context, const char *name, uint64_t size)
{
    (void)size;
    require(strlen(name) <= ETCD_NAME_MAX);
    memcpy(context, name, strlen(name) + 1);
}

static warren_status on_active(void *context, const warren_storage *storage)
{
    void *hooks = storage->context;
    char name[ETCD_NAME_MAX + 1] = "";
    uint8_t bytes[8];
    size_t size = 0;
    (void)context;
    require(storage->list(hooks, note_object, name) == WARREN_OK);
    if (storage->read(hooks, name, 1, bytes, sizeof bytes, &size) == WARREN_OK) {
        require(size <= sizeof bytes);
    }
    if (storage->create(hooks, "new", 0) == WARREN_OK &&
        storage->append(hooks, "new", &LITERAL("abc"), 1) == WARREN_OK) {
        (void)storage->sync(hooks, "new");
        (void)storage->read(hooks, "new", 0, bytes, sizeof bytes, &size);
    }
    (void)storage->remove(hooks, name);
    warren__etcd_tidy(scene.node);
    scene.run(scene.context); /* Renews the lease until the term ends. */
    storage->close(hooks);
    return WARREN_OK;
}

static void on_standby(void *context, const char *reason)
{
    (void)context;
    require(reason[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    scene = (struct scene){.script = {data, size}};
    time_begin();
    const char *login = size > 0 && data[0] == 'j' ? NULL : "guest";
    warren_etcd_options options = {.endpoints = "unix:a,unix:b",
                                   .cluster = "c",
                                   .node = "n",
                                   .user = login,
                                   .password = login,
                                   .on_active = on_active,
                                   .on_standby = on_standby,
                                   .host.log = checked_log()};
    if (warren_etcd_open(&options, &scene.node) == WARREN_OK) {
        scene.run(scene.context);
        warren_etcd_close(scene.node);
    }
    return 0;
}
