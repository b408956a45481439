/* What a link asks of another broker. A call that needs an answer runs the link's loop for it. */
#include "link/remote.h"

#include <stdio.h>
#include <unistd.h>

/* ---- Calls --------------------------------------------------------------------------------- */

static uint32_t remote_timeout_ms(const struct link_end *end)
{
    return end->link->winding_down ? LINK_STOP_WAIT_MS : end->uri.timeout_ms;
}

static bool remote_is_interrupted(const struct link *link)
{
    return atomic_load(&link->stopping) && !link->winding_down;
}

static warren_status remote_await(struct remote_end *remote, enum amqp_method answer)
{
    struct link *link = remote->end->link;
    uint32_t timeout_ms = remote_timeout_ms(remote->end);
    uint64_t deadline_ns = warren__deadline_after((int)timeout_ms);
    remote->awaited = answer;
    while (remote->awaited && remote->failure == WARREN_OK) {
        if (warren__real_ns() >= deadline_ns) {
            warren__link_remote_fail(remote, WARREN_ERR_TIMEOUT, "no answer in %u ms", timeout_ms);
            remote->is_open = false;
        } else if (remote_is_interrupted(link)) {
            warren__link_remote_fail(remote, WARREN_ERR_CANCELLED, "the link is stopping");
        } else {
            warren__link_wait(link, deadline_ns);
        }
    }
    return remote->failure;
}

static void remote_send(struct remote_end *remote, enum amqp_method method,
                        const struct amqp_field *fields, size_t count)
{
    if (remote->session) {
        uint16_t channel = method >> 16 == AMQP_CLASS_CONNECTION ? 0 : REMOTE_CHANNEL;
        warren__amqp_send_method(remote->session, channel, method, fields, count);
        warren__session_wake(remote->session);
    }
}

/* For a method whose answer has the next number, as most do. */
static warren_status remote_call(struct remote_end *remote, enum amqp_method method,
                                 const struct amqp_field *fields, size_t count)
{
    if (remote->failure != WARREN_OK) {
        return remote->failure;
    }
    warren__session_pause(remote->session, false); /* The answer comes behind any deliveries. */
    remote_send(remote, method, fields, count);
    return remote_await(remote, (enum amqp_method)(method + 1));
}

static struct amqp_field remote_text(const char *text)
{
    return amqp_short(warren_text(text));
}

/* ---- Opening and closing ------------------------------------------------------------------- */

static warren_status remote_log_in(struct remote_end *remote)
{
    const struct link_uri *uri = &remote->end->uri;
    char name[WARREN_NAME_MAX + 8];
    (void)snprintf(name, sizeof name, "link %s", remote->end->link->name);
    warren_table properties = WARREN_TABLE(
        warren_field_string("product", "warren"), warren_field_string("version", WARREN_VERSION),
        warren_field_string("connection_name", name),
        warren_field_table("capabilities",
                           WARREN_TABLE(warren_field_bool("authentication_failure_close", true),
                                        warren_field_bool("basic.nack", true),
                                        warren_field_bool("connection.blocked", true),
                                        warren_field_bool("consumer_cancel_notify", true),
                                        warren_field_bool("publisher_confirms", true))));
    uint8_t encoded[1024];
    warren_bytes table = {encoded, 0};
    (void)warren_table_encode(properties, encoded, sizeof encoded, &table.size);

    char plain[sizeof uri->user + sizeof uri->password + 1];
    int size = snprintf(plain, sizeof plain, "%c%s%c%s", 0, uri->user, 0, uri->password);
    warren_bytes response = {plain, uri->external_login ? 0 : (size_t)size};
    remote_send(remote, AMQP_CONNECTION_START_OK,
                AMQP_FIELDS(amqp_long(table),
                            remote_text(uri->external_login ? "EXTERNAL" : "PLAIN"),
                            amqp_long(response), remote_text("en_US")));
    return remote_await(remote, AMQP_CONNECTION_TUNE);
}

static warren_status remote_open_channel(struct remote_end *remote)
{
    warren_status status = remote_call(remote, AMQP_CHANNEL_OPEN, AMQP_FIELDS(remote_text("")));
    if (status == WARREN_OK && remote->tags) {
        status = remote_call(remote, AMQP_CONFIRM_SELECT, AMQP_FIELDS(amqp_u8(0)));
    }
    return status;
}

static warren_status remote_shake_hands(struct remote_end *remote)
{
    if (remote_await(remote, AMQP_CONNECTION_START) != WARREN_OK ||
        remote_log_in(remote) != WARREN_OK) {
        return remote->failure;
    }
    remote_send(remote, AMQP_CONNECTION_TUNE_OK,
                AMQP_FIELDS(amqp_u16(remote->channel_max), amqp_u32(remote->frame_max),
                            amqp_u16(remote->heartbeat_s)));
    warren__link_remote_schedule_beat(remote);
    remote->is_open = remote_call(remote, AMQP_CONNECTION_OPEN,
                                  AMQP_FIELDS(remote_text(remote->end->uri.vhost), remote_text(""),
                                              amqp_u8(0))) == WARREN_OK;
    return remote_open_channel(remote);
}

struct remote_watch {
    struct loop_watch watch;
    bool is_ready;
};

static void remote_on_ready(struct loop_watch *watch, unsigned events)
{
    (void)events;
    CONTAINER_OF(watch, struct remote_watch, watch)->is_ready = true;
}

/* The loop runs meanwhile, so that the link's other end keeps up its heartbeats. */
static warren_status remote_wait_to_dial(void *context, int descriptor, unsigned event,
                                         uint64_t deadline_ns)
{
    struct link *link = context;
    struct remote_watch waiter = {
        .watch = {.entry.descriptor = descriptor, .ready = remote_on_ready}};
    if (!warren__loop_watch(link->loop, &waiter.watch, event)) {
        return WARREN_ERR_NO_MEMORY;
    }
    while (!waiter.is_ready && !remote_is_interrupted(link) && warren__real_ns() < deadline_ns) {
        warren__link_wait(link, deadline_ns);
    }
    warren__loop_watch(link->loop, &waiter.watch, 0);
    if (remote_is_interrupted(link)) {
        return WARREN_ERR_CANCELLED;
    }
    return waiter.is_ready ? WARREN_OK : WARREN_ERR_TIMEOUT;
}

static warren_status remote_dial(struct remote_end *remote)
{
    struct link_end *end = remote->end;
    struct link *link = end->link;
    struct dial dial = {.host = link->host,
                        .address = end->uri.address.text,
                        .lookup = &end->lookups[end->uri_index],
                        .wait = {remote_wait_to_dial, link},
                        .deadline_ns = warren__deadline_after((int)remote_timeout_ms(end))};
    int descriptor;
    warren_peer peer;
    warren_status status = warren__dial(&dial, &descriptor, &peer, &end->error);
    if (status != WARREN_OK) {
        return status;
    }
    remote->session =
        warren__session_create(link->loop, &warren__link_remote_protocol, NULL, descriptor);
    if (!remote->session) {
        close(descriptor);
        return FAIL_NO_MEMORY(&end->error);
    }
    remote->session->state = remote;
    remote->session->peer = peer;
    remote->session->wrapper = end->uri.secure ? link->wrapper : (warren_wrapper){0};
    warren__session_start(remote->session);
    return WARREN_OK;
}

static warren_status remote_open(struct link_end *end)
{
    struct link *link = end->link;
    struct remote_end *remote = end->state = warren__allocate(link->host, sizeof *remote);
    if (!remote) {
        return FAIL_NO_MEMORY(&end->error);
    }
    *remote = (struct remote_end){
        .end = end, .frame_max = REMOTE_FRAME_BYTES, .oldest_publish = 1, .next_publish = 1};
    if (end == &link->destination) {
        remote->tags = warren__allocate(link->host, (link->window.mask + 1) * sizeof(uint64_t));
        if (!remote->tags) {
            return FAIL_NO_MEMORY(&end->error);
        }
    }
    warren_status status =
        warren__link_join(end, (warren_connection_options){.vhost = link->vhost});
    if (status == WARREN_OK) {
        status = remote_dial(remote);
    }
    return status == WARREN_OK ? remote_shake_hands(remote) : status;
}

static void remote_close(struct link_end *end)
{
    struct link *link = end->link;
    struct remote_end *remote = end->state;
    if (!remote) {
        return;
    }
    if (remote->failure == WARREN_OK) {
        remote->failure = WARREN_ERR_CLOSED;
    }
    if (remote->is_open) {
        uint64_t deadline_ns = warren__deadline_after(LINK_STOP_WAIT_MS);
        warren__session_pause(remote->session, false);
        warren__amqp_send_close(remote->session, 0, AMQP_REPLY_SUCCESS, "the link is closing", 0);
        warren__session_wake(remote->session);
        while (remote->session && warren__real_ns() < deadline_ns) {
            warren__link_wait(link, deadline_ns);
        }
    }
    if (remote->session) {
        warren__session_stop(remote->session);
    }
    warren__buffer_free(link->host, &remote->delivery.bytes);
    warren__free(link->host, remote->tags);
    warren__free(link->host, remote);
}

/* ---- Declaring ----------------------------------------------------------------------------- */

static warren_status remote_declare_queue(struct link_end *end, bool passive, uint64_t *out_ready)
{
    enum {
        PASSIVE_BIT = 1,
        DURABLE_BIT = 2
    };
    struct remote_end *remote = end->state;
    remote->not_found = false;
    remote->may_be_missing = passive;
    warren_status status = remote_call(remote, AMQP_QUEUE_DECLARE,
                                       AMQP_FIELDS(amqp_u16(0), remote_text(end->side->queue.text),
                                                   amqp_u8(passive ? PASSIVE_BIT : DURABLE_BIT),
                                                   amqp_long(end->side->queue_arguments.encoded)));
    remote->may_be_missing = false;
    *out_ready = remote->ready_count;
    if (status == WARREN_OK && remote->not_found && remote_open_channel(remote) == WARREN_OK) {
        return WARREN_ERR_NOT_FOUND;
    }
    return remote->failure;
}

static warren_status remote_set_binding(struct link_end *end, bool bound)
{
    const struct link_side *side = end->side;
    struct amqp_field no_wait = {.width = bound}; /* Unbinding has no such field. */
    return remote_call(end->state, bound ? AMQP_QUEUE_BIND : AMQP_QUEUE_UNBIND,
                       AMQP_FIELDS(amqp_u16(0), remote_text(side->queue.text),
                                   remote_text(side->exchange.text), remote_text(side->key.text),
                                   no_wait, amqp_u32(0)));
}

static warren_status remote_delete_queue(struct link_end *end)
{
    enum {
        IF_UNUSED_BIT = 1,
        IF_EMPTY_BIT = 2
    };
    return remote_call(end->state, AMQP_QUEUE_DELETE,
                       AMQP_FIELDS(amqp_u16(0), remote_text(end->side->queue.text),
                                   amqp_u8(IF_UNUSED_BIT | IF_EMPTY_BIT)));
}

static warren_status remote_consume(struct link_end *end, uint16_t prefetch)
{
    enum {
        EXCLUSIVE_BIT = 4
    };
    const struct link_definition *definition = &end->link->definition;
    (void)remote_call(end->state, AMQP_BASIC_QOS,
                      AMQP_FIELDS(amqp_u32(0), amqp_u16(prefetch), amqp_u8(0)));
    return remote_call(end->state, AMQP_BASIC_CONSUME,
                       AMQP_FIELDS(amqp_u16(0), remote_text(end->side->queue.text),
                                   remote_text(definition->consumer_tag.text),
                                   amqp_u8(end->side->owns_queue ? EXCLUSIVE_BIT : 0),
                                   amqp_long(definition->consumer_arguments.encoded)));
}

/* ---- Moving messages ----------------------------------------------------------------------- */

struct remote_body {
    const warren_host *host;
    uint8_t bytes[];
};

static void remote_body_release(void *context)
{
    struct remote_body *body = context;
    warren__free(body->host, body);
}

/*
 * A session that holds a large copy stops reading, and would miss heartbeats. The window's own
 * bytes cannot be lent, since a confirm frees them, and a faulty peer may send that early.
 */
static bool remote_lend_body(const warren_host *host, struct amqp_content *content)
{
    struct remote_body *body = warren__allocate(host, sizeof *body + content->body.size);
    if (body) {
        body->host = host;
        content->body.data = memcpy(body->bytes, content->body.data, content->body.size);
        content->release = remote_body_release;
        content->context = body;
    }
    return body != NULL;
}

static warren_status remote_publish(struct link_end *end, uint64_t tag,
                                    const warren_content *message)
{
    struct remote_end *remote = end->state;
    struct session *session = remote->session;
    if (end->blocked || warren__session_is_full(session)) {
        return WARREN_ERR_WOULD_BLOCK;
    }
    struct amqp_content content = {.channel = REMOTE_CHANNEL,
                                   .frame_max = remote->frame_max,
                                   .properties = message->encoded_properties,
                                   .body = message->body};
    if (!amqp_content_fits(&content)) {
        return FAIL(&end->error, WARREN_ERR_TOO_LARGE,
                    "a message's properties do not fit the peer's frames of %u bytes",
                    remote->frame_max);
    }
    uint8_t *frame = warren__session_reserve(session, amqp_content_room(&content));
    if (!frame ||
        (!amqp_content_is_small(&content) && !remote_lend_body(end->link->host, &content))) {
        return FAIL_NO_MEMORY(&end->error);
    }
    uint8_t *at = warren__store16(amqp_put_method(frame, REMOTE_CHANNEL, AMQP_BASIC_PUBLISH), 0);
    at = amqp_put_short(amqp_put_short(at, message->exchange), message->routing_key);
    *at++ = !end->link->definition.drop_unroutable; /* The flag "mandatory". */
    amqp_send_content(session, amqp_end_frame(frame, at), &content);
    remote->tags[remote->next_publish++ & end->link->window.mask] = tag;
    remote->has_output = true;
    return WARREN_OK;
}

static warren_status remote_acknowledge(struct link_end *end, uint64_t up_to_tag)
{
    remote_send(end->state, AMQP_BASIC_ACK, AMQP_FIELDS(amqp_u64(up_to_tag), amqp_u8(1)));
    return WARREN_OK;
}

static warren_status remote_receive(struct link_end *end)
{
    const struct remote_end *remote = end->state;
    return remote->failure;
}

static void remote_flush(struct link_end *end)
{
    struct remote_end *remote = end->state;
    if (remote->has_output) {
        remote->has_output = false;
        warren__session_wake(remote->session);
    }
    if (!warren__link_window_is_full(end->link)) {
        warren__session_pause(remote->session, false);
    }
}

const struct link_end_calls warren__link_remote_calls = {.open = remote_open,
                                                         .declare_queue = remote_declare_queue,
                                                         .set_binding = remote_set_binding,
                                                         .delete_queue = remote_delete_queue,
                                                         .consume = remote_consume,
                                                         .publish = remote_publish,
                                                         .acknowledge = remote_acknowledge,
                                                         .receive = remote_receive,
                                                         .flush = remote_flush,
                                                         .close = remote_close};
