/* A link's thread: connecting both ends, moving messages, and starting again after a failure. */
#include "link/link.h"
#include "link/window.h"

#include <limits.h>
#include <stdio.h>

enum {
    LINK_FIRST_RETRY_MS = 100
};

/* ---- Status -------------------------------------------------------------------------------- */

void warren__link_set_state(struct link *link, warren_link_state state, const char *reason)
{
    struct link_status *status = &link->status;
    if (state != status->state || strcmp(reason, status->reason.text) != 0) {
        bool failed = state == WARREN_LINK_FAILED;
        warren__log(link->host, failed ? WARREN_LOG_WARNING : WARREN_LOG_INFO,
                    "link '%s' in vhost '%s' %s%s", link->name, link->vhost,
                    failed ? "failed: " : "is running", reason);
    }
    uint64_t now_ms = warren__wall_ms(link->host);
    warren__mutex_lock(&link->lock);
    status->since_wall_ms = state == status->state ? status->since_wall_ms : now_ms;
    status->state = state;
    warren__explain(&status->reason, "%s", reason);
    warren__mutex_unlock(&link->lock);
}

static void link_show_progress(struct link *link)
{
    warren__mutex_lock(&link->lock);
    link->status.forwarded = link->forwarded;
    link->status.pending = link->window.end - link->window.first;
    link->status.blocked = link->destination.blocked || link->window.refusal_wait_ms;
    warren__mutex_unlock(&link->lock);
}

/* ---- Ends ---------------------------------------------------------------------------------- */

static bool link_end_check(struct link_end *end, warren_status status)
{
    end->failed |= status != WARREN_OK;
    return status == WARREN_OK;
}

static void link_end_on_end(void *context, const char *reason)
{
    struct link_end *end = context;
    (void)reason;
    atomic_store(&end->ended, true);
    warren__loop_post(end->link->loop, &end->link->wake);
}

warren_status warren__link_join(struct link_end *end, warren_connection_options options)
{
    struct link *link = end->link;
    char name[WARREN_NAME_MAX + 1];
    (void)snprintf(name, sizeof name, "link %.200s (%s)", link->name,
                   end == &link->source ? "source" : "destination");
    options.name = name;
    options.on_end = link_end_on_end;
    options.context = end;
    options.error = &end->error;
    warren_status status = warren_connection_open(link->broker, &options, &end->connection);
    warren__link_count(end, 0);
    return status;
}

size_t warren__link_count(struct link_end *end, size_t bytes)
{
    return end->share_bytes = warren_connection_buffer(end->connection, bytes);
}

static warren_status link_end_receive(struct link_end *end)
{
    warren_status status = end->calls->receive(end);
    if (atomic_load(&end->ended)) {
        return FAIL(&end->error, WARREN_ERR_CLOSED, "the broker ended the link's connection");
    }
    return status;
}

static void link_end_close(struct link_end *end)
{
    if (end->calls) {
        end->calls->close(end);
    }
    warren_connection_close(end->connection);
    end->connection = NULL;
    atomic_store(&end->ended, false);
    end->calls = NULL;
    end->state = NULL;
    end->consuming = end->blocked = end->failed = false;
}

static void link_close_destination(struct link *link)
{
    link_end_close(&link->destination);
    warren__link_window_rewind(link);
}

static void link_close_both(struct link *link)
{
    link_end_close(&link->destination);
    link_end_close(&link->source);
    warren__link_window_clear(link);
}

/* A queue that exists is used as it is, whatever its arguments. */
static warren_status link_end_declare(struct link_end *end)
{
    const struct link_side *side = end->side;
    bool is_source = end == &end->link->source;
    uint64_t ready = 0;
    if (!side->queue.is_set) {
        return WARREN_OK;
    }
    warren_status status = end->calls->declare_queue(end, true, &ready);
    if (status == WARREN_ERR_NOT_FOUND && (!side->predeclared || side->owns_queue)) {
        status = end->calls->declare_queue(end, false, &ready);
    }
    if (status == WARREN_OK && is_source && side->exchange.text[0]) {
        status = end->calls->set_binding(end, true);
    }
    if (status == WARREN_OK && is_source && end->link->remaining == DELETE_AFTER_QUEUE_LENGTH) {
        end->link->remaining = ready;
        warren__link_store_countdown(end->link);
    }
    return status;
}

static void link_end_select_uri(struct link_end *end, size_t index)
{
    struct link *link = end->link;
    end->uri_index = index % end->side->uri_count;
    (void)warren__link_uri_parse(end->side->uris[end->uri_index], &end->uri, NULL);
    warren__mutex_lock(&link->lock);
    *(end == &link->source ? &link->status.source_uri : &link->status.destination_uri) =
        warren__link_uri_show(&end->uri);
    warren__mutex_unlock(&link->lock);
}

static warren_status link_end_open(struct link_end *end)
{
    end->calls = end->uri.address.text[0] ? &warren__link_remote_calls : &warren__link_local_calls;
    return end->calls->open(end);
}

/* Tries each URI once, starting with the one that was used last. */
static bool link_end_connect(struct link_end *end)
{
    for (size_t tried = 0; !end->calls && tried < end->side->uri_count; tried++) {
        link_end_select_uri(end, end->uri_index + (tried > 0));
        if (!link_end_check(end, link_end_open(end)) ||
            !link_end_check(end, link_end_declare(end))) {
            link_end_close(end);
        }
    }
    return end->calls != NULL;
}

/*
 * The source is declared first, so that its queue collects messages while the destination is out
 * of reach; but nothing is taken from it until they have somewhere to go. Returns the end that
 * failed, or NULL.
 */
static struct link_end *link_connect(struct link *link)
{
    struct link_end *source = &link->source;
    if (!link_end_connect(source)) {
        return source;
    }
    if (!link_end_connect(&link->destination)) {
        if (source->consuming) {
            link_close_both(link);
        }
        return &link->destination;
    }
    if (!source->consuming && link->remaining > 0) {
        uint16_t prefetch = (uint16_t)MIN_OF(link->remaining, link->definition.prefetch);
        source->consuming = link_end_check(source, source->calls->consume(source, prefetch));
    }
    return source->failed ? source : NULL;
}

/* ---- Turns --------------------------------------------------------------------------------- */

void warren__link_wait(struct link *link, uint64_t deadline_ns)
{
    uint64_t now_ns = warren__real_ns();
    uint64_t wait_ms = deadline_ns > now_ns ? (deadline_ns - now_ns) / NS_PER_MS + 1 : 0;
    (void)warren_loop_run(
        link->loop, deadline_ns == NEVER ? WARREN_FOREVER : (int)MIN_OF(wait_ms, INT_MAX), NULL);
}

static bool link_is_done(const struct link *link)
{
    return link->winding_down ? link->window.unconfirmed == 0 : link->remaining == 0;
}

/* Serves the ends that are open, then waits for more to do. Returns the end that failed, or NULL.
 */
static struct link_end *link_turn(struct link *link, uint64_t deadline_ns)
{
    struct link_end *ends[] = {&link->source, &link->destination};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        if (ends[i]->calls) {
            link_end_check(ends[i], link_end_receive(ends[i]));
        }
    }
    if (ends[1]->calls && !ends[1]->failed && !ends[0]->failed && !link->winding_down) {
        link_end_check(ends[1], warren__link_forward(link, &deadline_ns));
    }
    if (ends[0]->calls && !ends[0]->failed) {
        link_end_check(ends[0], warren__link_settle(link));
    }
    link_show_progress(link);
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        if (ends[i]->failed) {
            return ends[i];
        }
        if (ends[i]->calls) {
            ends[i]->calls->flush(ends[i]);
        }
    }
    if (!link_is_done(link) || !ends[1]->calls) {
        warren__link_wait(link, deadline_ns);
    }
    return NULL;
}

static bool link_is_stopping(const struct link *link)
{
    return atomic_load(&link->stopping);
}

/* Connects and moves messages until it is time to stop. Returns the end that failed, or NULL. */
static struct link_end *link_serve(struct link *link)
{
    struct link_end *failed = link_connect(link);
    if (!failed) {
        warren__link_set_state(link, WARREN_LINK_RUNNING, "");
    }
    while (!failed && !link_is_stopping(link) && !link_is_done(link)) {
        failed = link_turn(link, NEVER);
    }
    return failed;
}

static void link_note_failure(struct link *link, const struct link_end *end)
{
    bool is_source = end == &link->source;
    warren_error reason;
    warren__explain(&reason, "%s %s: %s", is_source ? "source" : "destination",
                    is_source ? link->status.source_uri.text : link->status.destination_uri.text,
                    end->error.text);
    if (is_source) {
        link_close_both(link);
    } else {
        link_close_destination(link);
    }
    link_show_progress(link);
    if (!link_is_stopping(link)) {
        warren__link_set_state(link, WARREN_LINK_FAILED, reason.text);
    }
}

/* Waits between half of the delay and all of it, so that a fleet does not return all at once. */
static void link_back_off(struct link *link, uint64_t delay_ms)
{
    uint64_t now_ns = warren__real_ns();
    uint64_t half_ns = delay_ms * NS_PER_MS / 2;
    uint64_t until_ns = now_ns + half_ns + warren__mix(now_ns) % half_ns;
    while (!link_is_stopping(link) && warren__real_ns() < until_ns) {
        if (link_turn(link, until_ns)) {
            link_close_both(link);
        }
    }
}

/*
 * Stops the link's own queue from filling, and deletes it if it is empty. That takes a new
 * connection: once the old one has closed, all that was not forwarded is back in the queue.
 */
static void link_retire_queue(struct link *link)
{
    struct link_end *source = &link->source;
    if (link_end_open(source) != WARREN_OK ||
        source->calls->set_binding(source, false) != WARREN_OK ||
        source->calls->delete_queue(source) != WARREN_OK) {
        warren__log(link->host, WARREN_LOG_WARNING,
                    "link '%s' leaves its queue '%s' behind at %s: %s", link->name,
                    source->side->queue.text, link->status.source_uri.text, source->error.text);
    }
    link_end_close(source);
}

/* Collects the confirms that are on their way, so that a clean stop repeats no message. */
static void link_wind_down(struct link *link)
{
    uint64_t until_ns = warren__deadline_after(LINK_STOP_WAIT_MS);
    link->winding_down = true;
    while (!link_is_done(link) && warren__real_ns() < until_ns && !link_turn(link, until_ns)) {
    }
    if (link->source.calls && !link->source.failed) {
        /* The last confirms came in the wait that ended the last turn. */
        link_end_check(&link->source, warren__link_settle(link));
    }
    link_close_both(link);
    if (link->source.side->owns_queue && (link->remaining == 0 || atomic_load(&link->retiring))) {
        link_retire_queue(link);
    }
    link_show_progress(link);
}

static void link_delete_itself(struct link *link)
{
    warren_channel *channel = NULL;
    warren_status status =
        warren_channel_open(link->broker, &(warren_channel_options){.no_vhost = true}, &channel);
    if (status == WARREN_OK) {
        status = warren_link_delete(channel, link->vhost, link->name);
    }
    if (status == WARREN_OK || status == WARREN_ERR_NOT_FOUND) {
        atomic_store(&link->lost_parameter, true);
        link->component->on_change(link->component->context);
    } else {
        warren__link_set_state(link, WARREN_LINK_FAILED, "it has finished, but cannot be deleted");
    }
    warren_channel_close(channel);
}

void *warren__link_run(void *context)
{
    struct link *link = context;
    uint64_t longest_delay_ms = link->definition.reconnect_delay_ms;
    uint64_t delay_ms = 0;
    link->source = (struct link_end){.link = link, .side = &link->definition.source};
    link->destination = (struct link_end){.link = link, .side = &link->definition.destination};
    link->remaining = link->definition.delete_after;
    link_end_select_uri(&link->source, 0);
    link_end_select_uri(&link->destination, 0);
    while (!link_is_stopping(link)) {
        uint64_t forwarded = link->forwarded;
        const struct link_end *failed = link_serve(link);
        if (!failed) {
            break;
        }
        link_note_failure(link, failed);
        if (longest_delay_ms == 0) {
            break;
        }
        delay_ms = link->forwarded > forwarded || !delay_ms ? LINK_FIRST_RETRY_MS : 2 * delay_ms;
        delay_ms = MIN_OF(delay_ms, longest_delay_ms);
        link_back_off(link, delay_ms);
    }
    link_wind_down(link);
    for (size_t i = 0; i < LINK_URIS_MAX; i++) {
        warren__lookup_abandon(&link->source.lookups[i]);
        warren__lookup_abandon(&link->destination.lookups[i]);
    }
    if (link->remaining == 0 && !link_is_stopping(link) && !atomic_load(&link->lost_parameter)) {
        link_delete_itself(link);
    }
    return NULL;
}
