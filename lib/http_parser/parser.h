/*
 * Reading HTTP/1.1 requests and responses as their bytes arrive. Nothing here allocates or does
 * I/O, and every result borrows the input.
 */
#ifndef WARREN_HTTP_PARSER_PARSER_H
#define WARREN_HTTP_PARSER_PARSER_H

#include "base/bytes.h"
#include "base/host.h"

enum {
    HTTP_HEAD_MAX = 32 * 1024
};

struct http_head {
    warren_bytes method; /* Of a request. */
    warren_bytes target; /* Of a request: its path and query. */
    warren_bytes host;   /* Of a request: from its target, or else its Host field. */
    unsigned code;       /* Of a response. */
    warren_bytes fields; /* For warren__http_field. */
    unsigned host_fields;
    bool is_old; /* HTTP/1.0. */
    bool keep_alive;
    size_t size; /* The body starts after this many bytes. */
};

/* How far a body has been read. */
struct http_body {
    enum http_body_state {
        HTTP_BODY_DONE,
        HTTP_BODY_COUNTED,
        HTTP_BODY_UNTIL_CLOSE, /* Never done: the end of the stream ends it. */
        HTTP_BODY_CHUNK_SIZE,
        HTTP_BODY_CHUNK_DATA,
        HTTP_BODY_CHUNK_END,
        HTTP_BODY_TRAILERS
    } state;
    uint64_t left; /* Of a counted body, or of this chunk. */
};

/*
 * Reads the head that starts `input`, and sets `out_body` up to read what follows it.
 *
 * Errors:
 *   WARREN_ERR_WOULD_BLOCK  It is not all here: call again with the same bytes and more.
 *   WARREN_ERR_TOO_LARGE    It is over HTTP_HEAD_MAX.
 *   WARREN_ERR_INVALID      It is malformed, or leaves the size of the body in doubt.
 */
warren_status warren__http_read_head(warren_bytes input, bool is_response,
                                     struct http_head *out_head, struct http_body *out_body,
                                     warren_error *error);

/* The first field with this name, which is given in lower case; or {NULL, 0}. */
warren_bytes warren__http_field(const struct http_head *head, const char *name);

/*
 * Takes framing and the next piece of the body, which may be empty, off the front of `input`.
 * Repeat it while it succeeds and the state is not HTTP_BODY_DONE.
 *
 * Errors:
 *   WARREN_ERR_WOULD_BLOCK  It needs more: keep what is left of `input`, and add to it.
 *   WARREN_ERR_INVALID      A malformed chunk.
 */
warren_status warren__http_read_body(struct http_body *body, warren_bytes *input,
                                     warren_bytes *out_piece, warren_error *error);

#endif
