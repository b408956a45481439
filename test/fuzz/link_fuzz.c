/*
 * A link: its definition and URIs, and what other brokers send it. It runs on this thread, and
 * whatever it dials is a stream in memory. An input is the definition in JSON, a line feed, and
 * pieces with '|' between them. One is played each time the link waits, and is led by a letter:
 *
 *     s, d        A frame from the source or the destination: a type, a channel and a payload.
 *     S, D        Bytes from it. With none, it hangs up.
 *     h, H        Its part of the handshake, up to an open channel.
 *     p           A message is published to the queue q.
 *     any other   A second passes.
 */
#include "admin_json/form.h"
#include "fuzz/fuzz.h"
#include "link/window.h"
#include "message/table.h"
#include "net/session.h"

#define HANDSHAKE                                                                                  \
    LITERAL("?\1\0\0\12\0\12\0\11\0\0\0\0\0\0\0\5PLAIN\0\0\0\0|" /* connection.start */            \
            "?\1\0\0\12\0\36\0\10\0\0\20\0\0\1|"                 /* connection.tune */             \
            "?\1\0\0\12\0\51\0|"                                 /* connection.open-ok */          \
            "?\1\1\0\24\0\13\0\0\0\0")                           /* channel.open-ok */

enum {
    TURNS_MAX = 400 /* A link from a queue to itself never waits. */
};

struct peer {
    struct buffer sent;
    size_t taken;
    bool hung_up;
    void (*wake)(void *waker); /* NULL unless it is connected. */
    void *waker;
};

static struct scene {
    struct stage stage;
    struct link *link;
    warren_bytes script;
    warren_bytes handshake;
    struct peer *greeter;
    struct peer *dialled;
    struct peer peers[2];
    unsigned turns;
} scene;

/* ---- The other brokers --------------------------------------------------------------------- */

static warren_status peer_read(void *context, void *buffer, size_t capacity, size_t *out_size)
{
    struct peer *peer = context;
    if (peer->taken == peer->sent.size) {
        return peer->hung_up ? WARREN_ERR_CLOSED : WARREN_ERR_WOULD_BLOCK;
    }
    warren_bytes unread = {peer->sent.data + peer->taken, peer->sent.size - peer->taken};
    *out_size = bytes_take(&unread, buffer, capacity);
    peer->taken += *out_size;
    return WARREN_OK;
}

static warren_status peer_write(void *context, const warren_bytes *parts, size_t count,
                                size_t *out_size)
{
    (void)context;
    *out_size = 0;
    for (size_t i = 0; i < count; i++) {
        require_readable(parts[i]);
        *out_size += parts[i].size;
    }
    return WARREN_OK;
}

static void peer_start(void *context, void (*wake)(void *waker), void *waker)
{
    struct peer *peer = context;
    peer->wake = wake;
    peer->waker = waker;
}

static void peer_close(void *context)
{
    struct peer *peer = context;
    warren__buffer_free(scene.link->host, &peer->sent);
    *peer = (struct peer){0};
}

static void peer_send(void *context, warren_bytes bytes)
{
    struct peer *peer = context;
    if (peer->wake) {
        warren__buffer_append(scene.link->host, &peer->sent, bytes.data, bytes.size);
        peer->wake(peer->waker);
    }
}

WRAPPER(warren_status, warren__dial, const struct dial *dial, int *out_descriptor,
        warren_peer *out_peer, warren_error *error)
{
    (void)error;
    const struct link_end *source = &scene.link->source;
    scene.dialled = &scene.peers[dial->lookup != &source->lookups[source->uri_index]];
    *out_descriptor = -1;
    *out_peer = (warren_peer){0};
    return WARREN_OK;
}

WRAPPER(struct session *, warren__session_create, warren_loop *loop,
        const struct protocol *protocol, const warren_stream *stream, int descriptor)
{
    warren_stream dialled = {.read = peer_read,
                             .write = peer_write,
                             .start = peer_start,
                             .close = peer_close,
                             .context = scene.dialled};
    return REAL(warren__session_create)(loop, protocol, stream ? stream : &dialled, descriptor);
}

/* ---- Playing the input --------------------------------------------------------------------- */

static void play(struct piece piece)
{
    struct peer *peer = &scene.peers[piece.letter == 'd' || piece.letter == 'D'];
    if (piece.letter == 's' || piece.letter == 'd') {
        send_frame(peer_send, peer, piece.bytes);
    } else if (piece.letter == 'S' || piece.letter == 'D') {
        peer->hung_up |= piece.bytes.size == 0;
        peer_send(peer, piece.bytes);
    } else if (piece.letter == 'h' || piece.letter == 'H') {
        scene.greeter = &scene.peers[piece.letter == 'H'];
        scene.handshake = HANDSHAKE;
    } else if (piece.letter == 'p') {
        (void)warren_publish(scene.stage.channel,
                             &(warren_message){.routing_key = "q", .body = piece.bytes});
    } else {
        time_pass_until(warren__deadline_after(1000));
    }
}

WRAPPER(warren_status, warren_loop_run, warren_loop *loop, int timeout_ms, bool *out_worked)
{
    (void)timeout_ms;
    (void)out_worked;
    bool worked = false;
    require(REAL(warren_loop_run)(loop, 0, &worked) == WARREN_OK);
    bool goes_on = ++scene.turns < TURNS_MAX;
    struct piece piece;
    if (worked && goes_on) {
        return WARREN_OK;
    }
    if (goes_on && piece_next(&scene.handshake, &piece)) {
        send_frame(peer_send, scene.greeter, piece.bytes);
    } else if (goes_on && piece_next(&scene.script, &piece)) {
        play(piece);
    } else {
        scene.link->stopping = true;
        time_pass_until(warren__deadline_after(LINK_STOP_WAIT_MS));
    }
    return WARREN_OK;
}

static void do_nothing(void *context)
{
    (void)context;
}

static void on_wake(struct loop_task *task)
{
    (void)task;
}

static void run(struct link *link)
{
    scene.stage = stage_open();
    scene.link = link;
    link->broker = scene.stage.broker;
    link->loop = scene.stage.loop;
    link->component = &(warren_component){.on_change = do_nothing};
    link->retiring = scene.script.size % 2;
    warren__loop_task_init(&link->wake, on_wake);
    require(warren__link_window_open(link));
    warren__link_run(link);
    stage_close(&scene.stage);
    warren__link_window_close(link);
    warren__buffer_free(link->host, &link->header_fields);
    warren__buffer_free(link->host, &link->properties);
    warren__buffer_free(link->host, &link->rewritten);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    scene = (struct scene){.script = {data, size}};
    time_begin();
    warren_host host = warren__host_with_defaults(&(warren_host){.log = checked_log()});
    struct json_document document = {0};
    if (warren__json_read(&host, warren__bytes_cut(&scene.script, '\n'), &document, NULL) ==
        WARREN_OK) {
        struct form form = {.host = &host, .object = document.root};
        struct link link = {.host = &host, .vhost = "/", .name = "l"};
        warren__mutex_init(&link.lock, &host, LOCK_LEAF);
        warren_table value = warren__form_table(&form, "value");
        warren_parameter parameter = {"/", WARREN_LINK_COMPONENT, "l", {0}};
        if (warren__table_append(&host, &link.value, value, "link", NULL) == WARREN_OK) {
            parameter.value.encoded = warren__buffer_bytes(&link.value);
        }
        if (warren__link_definition_read(&parameter, &link.definition, NULL) == WARREN_OK) {
            run(&link);
        }
        warren__buffer_free(&host, &link.value);
        warren__form_close(&form);
    }
    warren__json_free(&host, &document);
    return 0;
}
