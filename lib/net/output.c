#include "net/output.h"

#include <string.h>

#include "net/socket.h"

static struct output_loan *output_loans(const struct output *output)
{
    return (struct output_loan *)(void *)output->loans.data;
}

static size_t output_loan_count(const struct output *output)
{
    return output->loans.size / sizeof(struct output_loan);
}

static void output_repay(const struct output_loan *loan)
{
    if (loan->release) {
        loan->release(loan->context);
    }
}

void warren__output_lend(const warren_host *host, struct output *output, warren_bytes bytes,
                         void (*release)(void *context), void *context)
{
    struct output_loan loan = {output->copied.size, bytes, release, context};
    if (warren__buffer_append(host, &output->loans, &loan, sizeof loan)) {
        output->lent_bytes += bytes.size;
    } else {
        output->copied.failed = true;
        output_repay(&loan);
    }
}

static size_t output_gather(const struct output *output, warren_bytes parts[SOCKET_PARTS_MAX])
{
    size_t count = 0;
    size_t position = output->copied_sent;
    for (size_t i = output->loans_sent; count + 2 <= SOCKET_PARTS_MAX; i++) {
        bool last = i == output_loan_count(output);
        size_t end = last ? output->copied.size : output_loans(output)[i].position;
        if (end > position) {
            parts[count++] = (warren_bytes){output->copied.data + position, end - position};
            position = end;
        }
        if (last) {
            break;
        }
        parts[count++] = output_loans(output)[i].bytes;
    }
    return count;
}

static void output_advance(struct output *output, size_t size)
{
    for (; output->loans_sent < output_loan_count(output); output->loans_sent++) {
        struct output_loan *loan = &output_loans(output)[output->loans_sent];
        size_t before = loan->position - output->copied_sent;
        if (size < before) {
            break;
        }
        size_t taken = MIN_OF(size - before, loan->bytes.size);
        size -= before + taken;
        output->copied_sent = loan->position;
        output->lent_bytes -= taken;
        loan->bytes =
            (warren_bytes){(const uint8_t *)loan->bytes.data + taken, loan->bytes.size - taken};
        if (loan->bytes.size) {
            break;
        }
        output_repay(loan);
    }
    output->copied_sent += size;
}

/* Drops what is written, once that is at least half, so that each byte moves at most once. */
static void output_compact(struct output *output)
{
    size_t sent = output->copied_sent;
    size_t loans_left = output_loan_count(output) - output->loans_sent;
    if (sent < output->copied.size - sent) {
        return;
    }
    for (size_t i = 0; i < loans_left; i++) {
        output_loans(output)[i] = output_loans(output)[output->loans_sent + i];
        output_loans(output)[i].position -= sent;
    }
    output->copied.size -= sent;
    if (output->copied.size) {
        memmove(output->copied.data, output->copied.data + sent, output->copied.size);
    }
    output->loans.size = loans_left * sizeof(struct output_loan);
    output->copied_sent = output->loans_sent = 0;
}

warren_status warren__output_write(struct output *output, const warren_stream *stream,
                                   uint64_t *total_sent)
{
    warren_status status = WARREN_OK;
    while (status == WARREN_OK && warren__output_size(output) > 0) {
        warren_bytes parts[SOCKET_PARTS_MAX];
        size_t size = 0;
        status = stream->write(stream->context, parts, output_gather(output, parts), &size);
        if (status == WARREN_OK) {
            output_advance(output, size);
            *total_sent += size;
        }
    }
    output_compact(output);
    return status;
}

void warren__output_free(const warren_host *host, struct output *output)
{
    for (size_t i = output->loans_sent; i < output_loan_count(output); i++) {
        output_repay(&output_loans(output)[i]);
    }
    warren__buffer_free(host, &output->copied);
    warren__buffer_free(host, &output->loans);
    *output = (struct output){0};
}
