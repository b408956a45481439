/* A connection with no socket: two bounded pipes in memory, between the host and a stream. */
#include <string.h>

#include "net/listener.h"

enum {
    FEED_DEFAULT_BYTES = 256 * 1024
};

struct feed_pipe {
    struct buffer bytes;
    size_t taken;
    bool ended; /* Its writer has finished. */
};

/* Whichever of the host and the listener closes last frees it. */
struct warren_feed {
    /* Constant once opened. */
    warren_host host;
    warren_feed_options options;

    /* Guarded by mutex. */
    struct mutex mutex;
    struct feed_pipe inward;
    struct feed_pipe outward;
    void (*wake)(void *waker);
    void *waker;
    bool host_closed;
    bool stream_closed;
};

static warren_status feed_put_locked(warren_feed *feed, struct feed_pipe *pipe, warren_bytes bytes,
                                     size_t *out_size)
{
    struct buffer *held = &pipe->bytes;
    if (feed->host_closed || feed->stream_closed) {
        return WARREN_ERR_CLOSED;
    }
    size_t size = MIN_OF(bytes.size, feed->options.buffer_bytes - (held->size - pipe->taken));
    if (size == 0) {
        return bytes.size ? WARREN_ERR_WOULD_BLOCK : WARREN_OK;
    }
    if (pipe->taken > held->size / 2) {
        held->size -= pipe->taken;
        memmove(held->data, held->data + pipe->taken, held->size);
        pipe->taken = 0;
    }
    if (!warren__buffer_append(&feed->host, held, bytes.data, size)) {
        held->failed = false;
        return WARREN_ERR_NO_MEMORY;
    }
    *out_size = size;
    return WARREN_OK;
}

static warren_status feed_take_locked(warren_feed *feed, struct feed_pipe *pipe, void *buffer,
                                      size_t capacity, size_t *out_size)
{
    if (pipe->bytes.size == 0) {
        return pipe->ended ? WARREN_ERR_CLOSED : WARREN_ERR_WOULD_BLOCK;
    }
    *out_size = MIN_OF(capacity, pipe->bytes.size - pipe->taken);
    memcpy(buffer, pipe->bytes.data + pipe->taken, *out_size);
    pipe->taken += *out_size;
    if (pipe->taken == pipe->bytes.size) {
        warren__buffer_free(&feed->host, &pipe->bytes);
        pipe->taken = 0;
    }
    return WARREN_OK;
}

/* Tells the other side of a change, and frees the feed if both have closed. */
static warren_status feed_unlock(warren_feed *feed, bool by_host, warren_status status)
{
    if (status == WARREN_OK && by_host && feed->wake && !feed->stream_closed) {
        feed->wake(feed->waker);
    }
    if (status == WARREN_OK && !by_host && feed->options.on_ready && !feed->host_closed) {
        feed->options.on_ready(feed->options.context);
    }
    bool abandoned = feed->host_closed && feed->stream_closed;
    warren__mutex_unlock(&feed->mutex);
    if (abandoned) {
        warren_host host = feed->host;
        warren__mutex_destroy(&feed->mutex);
        warren__buffer_free(&host, &feed->inward.bytes);
        warren__buffer_free(&host, &feed->outward.bytes);
        warren__free(&host, feed);
    }
    return status;
}

/* ---- The listener's side ------------------------------------------------------------------- */

static warren_status feed_stream_read(void *context, void *buffer, size_t capacity,
                                      size_t *out_size)
{
    warren_feed *feed = context;
    warren__mutex_lock(&feed->mutex);
    return feed_unlock(feed, false,
                       feed_take_locked(feed, &feed->inward, buffer, capacity, out_size));
}

static warren_status feed_stream_write(void *context, const warren_bytes *parts, size_t count,
                                       size_t *out_size)
{
    (void)count;
    warren_feed *feed = context;
    warren__mutex_lock(&feed->mutex);
    return feed_unlock(feed, false, feed_put_locked(feed, &feed->outward, parts[0], out_size));
}

static void feed_stream_start(void *context, void (*wake)(void *waker), void *waker)
{
    warren_feed *feed = context;
    warren__mutex_lock(&feed->mutex);
    feed->wake = wake;
    feed->waker = waker;
    warren__mutex_unlock(&feed->mutex);
}

static void feed_stream_close(void *context)
{
    warren_feed *feed = context;
    warren__mutex_lock(&feed->mutex);
    feed->stream_closed = feed->outward.ended = true;
    feed_unlock(feed, false, WARREN_OK);
}

/* ---- The host's side ----------------------------------------------------------------------- */

warren_status warren_feed_open(warren_listener *listener, const warren_feed_options *options,
                               warren_feed **out_feed)
{
    if (!listener || !out_feed || (options && IS_WARREN_ZERO(options->buffer_bytes))) {
        return WARREN_ERR_INVALID;
    }
    const warren_host *host = warren__listener_host(listener);
    warren_feed *feed = *out_feed = warren__allocate(host, sizeof *feed);
    if (!feed) {
        return WARREN_ERR_NO_MEMORY;
    }
    *feed = (warren_feed){.host = *host};
    warren__mutex_init(&feed->mutex, host, LOCK_FEED);
    if (options) {
        feed->options = *options;
    }
    if (!feed->options.buffer_bytes) {
        feed->options.buffer_bytes = FEED_DEFAULT_BYTES;
    }
    warren_stream stream = {.read = feed_stream_read,
                            .write = feed_stream_write,
                            .start = feed_stream_start,
                            .close = feed_stream_close,
                            .context = feed};
    warren_status status = warren_listener_adopt_stream(listener, &stream, &feed->options.peer);
    if (status != WARREN_OK) {
        warren_feed_close(feed);
        *out_feed = NULL;
    }
    return status;
}

warren_status warren_feed_write(warren_feed *feed, warren_bytes bytes, size_t *out_size)
{
    *out_size = 0;
    warren__mutex_lock(&feed->mutex);
    return feed_unlock(feed, true, feed_put_locked(feed, &feed->inward, bytes, out_size));
}

warren_status warren_feed_read(warren_feed *feed, void *buffer, size_t capacity, size_t *out_size)
{
    *out_size = 0;
    warren__mutex_lock(&feed->mutex);
    return feed_unlock(feed, true,
                       feed_take_locked(feed, &feed->outward, buffer, capacity, out_size));
}

void warren_feed_close(warren_feed *feed)
{
    if (feed) {
        warren__mutex_lock(&feed->mutex);
        feed->host_closed = feed->inward.ended = true;
        feed_unlock(feed, true, WARREN_OK);
    }
}
