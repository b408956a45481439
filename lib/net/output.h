/*
 * Bytes on their way to a peer. Most are copied into one buffer; a large run may be *lent*
 * instead, and is then written from where it lies.
 */
#ifndef WARREN_NET_OUTPUT_H
#define WARREN_NET_OUTPUT_H

#include <warren/transport.h>

#include "base/buffer.h"

struct output_loan {
    size_t position; /* How many copied bytes go before it. */
    warren_bytes bytes;
    void (*release)(void *context);
    void *context;
};

/* All zero is empty. */
struct output {
    struct buffer copied;
    size_t copied_sent;
    struct buffer loans; /* Of struct output_loan. */
    size_t loans_sent;
    size_t lent_bytes; /* Still to be written. */
};

static inline size_t warren__output_size(const struct output *output)
{
    return output->copied.size - output->copied_sent + output->lent_bytes;
}

/*
 * Adds bytes without copying them. `release`, which may be NULL, is called once they and all
 * before them are written or abandoned. Without memory that is at once, and `copied.failed` is set.
 */
void warren__output_lend(const warren_host *host, struct output *output, warren_bytes bytes,
                         void (*release)(void *context), void *context);

/* Writes until nothing is left, which is WARREN_OK, or the stream returns something else. */
warren_status warren__output_write(struct output *output, const warren_stream *stream,
                                   uint64_t *total_sent);

void warren__output_free(const warren_host *host, struct output *output);

#endif
