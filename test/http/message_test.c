#include "support/support.h"

#include <stdio.h>

#include "http_parser/parser.h"

#define POST "POST / HTTP/1.1\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

/* `result` is the body, a bar and what is left over; or the sentence. */
static struct framing {
    const char *rule, *text, *result;
} framings[] = {
    {"a request may have no body", "GET / HTTP/1.1\r\n\r\nnext", "|next"},
    {"lines may end in LF alone", "\r\nGET / HTTP/1.1\nA: b\n\n", "|"},
    {"a body is counted", POST "content-LENGTH:  3 \r\n\r\nabcnext", "abc|next"},
    {"chunks are joined", CHUNKED "1;x=y\r\na\r\nA\r\n0123456789\r\n0\r\nT: v\r\n\r\nnext",
     "a0123456789|next"},
    {"a response may run to the end", "HTTP/1.1 200 OK\r\n\r\nabc", "abc|"},
    {"a 204 has no body", "HTTP/1.1 204\r\n\r\nnext", "|next"},
    {"two lengths", POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
     "the size of the body is given twice"},
    {"a length and chunks", POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
     "the size of the body is given twice"},
    {"a signed length", POST "Content-Length: +1\r\n\r\n", "Content-Length is not a number"},
    {"another encoding", POST "Transfer-Encoding: gzip\r\n\r\n",
     "the only Transfer-Encoding is chunked"},
    {"space before a colon", POST "Content-Length : 1\r\n\r\n", "a header is malformed"},
    {"a folded header", POST "A: b\r\n c\r\n\r\n", "a header is malformed"},
    {"a bare CR", POST "A: b\rC: d\r\n\r\n", "a header is malformed"},
    {"another version", "GET / HTTP/2.0\r\n\r\n", "the first line is not HTTP/1.1"},
    {"a later minor version", "GET / HTTP/1.2\r\n\r\n", "|"},
    {"a target that is no path", "GET x/api HTTP/1.1\r\n\r\n", "the first line is not HTTP/1.1"},
    {"chunks in HTTP/1.0", "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
     "HTTP/1.0 has no Transfer-Encoding"},
    {"a chunk size that ends in LF alone", CHUNKED "1;x\na\r\n0\r\n\r\n", "a chunk is malformed"},
    {"a chunk that ends in LF alone", CHUNKED "1\r\na\n0\r\n\r\n", "a chunk is malformed"},
    {"a bare CR in a chunk's extension", CHUNKED "1;\rx\r\na\r\n", "a chunk is malformed"},
    {"a chunk size that overflows", CHUNKED "10000000000000001\r\n", "a chunk is malformed"},
    {"a chunk that runs over", CHUNKED "1\r\nab\r\n", "a chunk is malformed"},
};

/* Reads the text as if it came `step` bytes at a time. */
static warren_error read_in_steps(const char *text, size_t step)
{
    warren_error result = {""};
    struct http_head head;
    struct http_body body;
    size_t size = strlen(text);
    size_t arrived = 0;
    warren_status status = WARREN_ERR_WOULD_BLOCK;
    while (status == WARREN_ERR_WOULD_BLOCK && arrived < size) {
        arrived = MIN_OF(arrived + step, size);
        status = warren__http_read_head((warren_bytes){text, arrived}, *text == 'H', &head, &body,
                                        &result);
    }
    if (status != WARREN_OK) {
        return result;
    }
    warren_bytes input = {text + head.size, arrived - head.size};
    char joined[64] = "";
    while (body.state != HTTP_BODY_DONE && status != WARREN_ERR_INVALID) {
        warren_bytes piece;
        status = warren__http_read_body(&body, &input, &piece, &result);
        strncat(joined, piece.size ? piece.data : "", piece.size);
        if (status == WARREN_ERR_WOULD_BLOCK) {
            size_t more = MIN_OF(step, size - arrived);
            if (more == 0) {
                break;
            }
            arrived += more;
            input.size += more;
        }
    }
    if (status != WARREN_ERR_INVALID) {
        (void)snprintf(result.text, sizeof result.text, "%s|%s", joined, (const char *)input.data);
    }
    return result;
}

static void check_framing(void **state)
{
    const struct framing *row = *state;
    for (size_t step = 1; step <= strlen(row->text); step++) {
        assert_string_equal(read_in_steps(row->text, step).text, row->result);
    }
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(framings)];
    for (size_t i = 0; i < COUNT_OF(framings); i++) {
        tests[i] = (struct CMUnitTest){
            .name = framings[i].rule, .test_func = check_framing, .initial_state = &framings[i]};
    }
    return cmocka_run_group_tests_name("HTTP framing", tests, NULL, NULL);
}
