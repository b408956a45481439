/* The framing of HTTP/1.1. What two readers could understand differently is refused. */
#include "http_parser/parser.h"

#include "base/digits.h"

enum {
    HTTP_CHUNK_LINE_MAX = 4096
};

static warren_bytes http_take(warren_bytes *rest, size_t size)
{
    warren_bytes taken = {rest->data, size};
    if (size > 0) {
        *rest = (warren_bytes){(const uint8_t *)rest->data + size, rest->size - size};
    }
    return taken;
}

static warren_bytes http_trim(warren_bytes text)
{
    const char *at = text.data;
    size_t size = text.size;
    for (; size > 0 && (*at == ' ' || *at == '\t'); size--) {
        at++;
    }
    while (size > 0 && (at[size - 1] == ' ' || at[size - 1] == '\t')) {
        size--;
    }
    return (warren_bytes){at, size};
}

/* False, taking nothing, if the line has not ended yet. */
static bool http_take_line(warren_bytes *rest, warren_bytes *out_line)
{
    warren_bytes after = *rest;
    *out_line = warren__bytes_cut(&after, '\n');
    if (out_line->size == rest->size) {
        return false;
    }
    *rest = after;
    if (out_line->size > 0 && ((const char *)out_line->data)[out_line->size - 1] == '\r') {
        out_line->size--;
    }
    return true;
}

static bool http_is_token(warren_bytes word)
{
    const uint8_t *data = word.data;
    for (size_t i = 0; i < word.size; i++) {
        if (data[i] <= ' ' || data[i] > '~' || strchr("\"(),/:;<=>?@[\\]{}", data[i])) {
            return false;
        }
    }
    return word.size > 0;
}

static bool http_has_control(warren_bytes line)
{
    const uint8_t *data = line.data;
    for (size_t i = 0; i < line.size; i++) {
        if (data[i] < ' ' && data[i] != '\t') {
            return true;
        }
    }
    return false;
}

/* A target may be a whole URL, as a proxy sends it. */
static bool http_read_target(warren_bytes target, struct http_head *head)
{
    warren_bytes rest = target;
    warren_bytes scheme = warren__bytes_cut(&rest, ':');
    bool is_url = (warren__bytes_are_caseless(scheme, "http") ||
                   warren__bytes_are_caseless(scheme, "https")) &&
                  warren__bytes_start_with(rest, "//");
    head->target = target;
    if (is_url) {
        http_take(&rest, 2);
        warren_bytes ahead = rest;
        ahead = warren__bytes_cut(&ahead, '?');
        head->host = http_take(&rest, warren__bytes_cut(&ahead, '/').size);
        head->target = rest;
    }
    return is_url ? head->host.size > 0
                  : warren__bytes_start_with(target, "/") || warren__bytes_are(target, "*");
}

static bool http_read_start(warren_bytes line, bool is_response, struct http_head *head)
{
    warren_bytes first = warren__bytes_cut(&line, ' ');
    warren_bytes second = warren__bytes_cut(&line, ' ');
    warren_bytes version = is_response ? first : line;
    uint64_t minor = 0;
    if (!warren__bytes_are(warren__bytes_cut(&version, '.'), "HTTP/1") || version.size != 1 ||
        !warren__decimal_read(version, &minor)) {
        return false;
    }
    head->is_old = minor == 0;
    head->keep_alive = !head->is_old;
    if (is_response) {
        uint64_t code = 0;
        bool valid = second.size == 3 && warren__decimal_read(second, &code);
        head->code = (unsigned)code;
        return valid;
    }
    head->method = first;
    return http_is_token(first) && !http_has_control(second) && http_read_target(second, head);
}

/* Returns what is wrong with the field, or NULL. `framed` says that the body's size is known. */
static const char *http_read_field(warren_bytes line, struct http_head *head,
                                   struct http_body *body, bool *framed)
{
    warren_bytes value = line;
    warren_bytes name = warren__bytes_cut(&value, ':');
    if (name.size == line.size || !http_is_token(name) || http_has_control(value)) {
        return "a header is malformed";
    }
    value = http_trim(value);
    if (warren__bytes_are_caseless(name, "host")) {
        head->host = head->host.data ? head->host : value;
        head->host_fields++;
    }
    if (warren__bytes_are_caseless(name, "connection")) {
        while (value.size > 0) {
            head->keep_alive &=
                !warren__bytes_are_caseless(http_trim(warren__bytes_cut(&value, ',')), "close");
        }
        return NULL;
    }
    bool counted = warren__bytes_are_caseless(name, "content-length");
    if (!counted && !warren__bytes_are_caseless(name, "transfer-encoding")) {
        return NULL;
    }
    if (*framed) {
        return "the size of the body is given twice";
    }
    *framed = true;
    if (!counted && head->is_old) {
        return "HTTP/1.0 has no Transfer-Encoding";
    }
    if (!counted) {
        body->state = HTTP_BODY_CHUNK_SIZE;
        return warren__bytes_are_caseless(value, "chunked")
                   ? NULL
                   : "the only Transfer-Encoding is chunked";
    }
    bool valid = warren__decimal_read(value, &body->left);
    body->state = body->left ? HTTP_BODY_COUNTED : HTTP_BODY_DONE;
    return valid ? NULL : "Content-Length is not a number";
}

/* Finds the start line and the fields, passing over empty lines before them. */
static bool http_find_head(warren_bytes input, warren_bytes *out_start, struct http_head *head)
{
    warren_bytes rest = input;
    warren_bytes line = {0};
    do {
        if (!http_take_line(&rest, out_start)) {
            return false;
        }
    } while (out_start->size == 0);
    head->fields = rest;
    do {
        if (!http_take_line(&rest, &line)) {
            return false;
        }
    } while (line.size > 0);
    head->fields.size -= rest.size;
    head->size = input.size - rest.size;
    return true;
}

warren_status warren__http_read_head(warren_bytes input, bool is_response,
                                     struct http_head *out_head, struct http_body *out_body,
                                     warren_error *error)
{
    *out_head = (struct http_head){0};
    *out_body = (struct http_body){0};
    warren_bytes line;
    input.size = MIN_OF(input.size, (size_t)HTTP_HEAD_MAX);
    if (!http_find_head(input, &line, out_head)) {
        return input.size < HTTP_HEAD_MAX ? WARREN_ERR_WOULD_BLOCK
                                          : FAIL(error, WARREN_ERR_TOO_LARGE,
                                                 "the headers are over %d bytes", HTTP_HEAD_MAX);
    }
    if (!http_read_start(line, is_response, out_head)) {
        return FAIL(error, WARREN_ERR_INVALID, "the first line is not HTTP/1.1");
    }
    bool framed = false;
    for (warren_bytes rest = out_head->fields; http_take_line(&rest, &line) && line.size > 0;) {
        const char *fault = http_read_field(line, out_head, out_body, &framed);
        if (fault) {
            return FAIL(error, WARREN_ERR_INVALID, "%s", fault);
        }
    }
    unsigned code = out_head->code;
    if (is_response && (code < 200 || code == 204 || code == 304)) {
        *out_body = (struct http_body){0};
    } else if (is_response && !framed) {
        out_body->state = HTTP_BODY_UNTIL_CLOSE;
        out_head->keep_alive = false;
    }
    return WARREN_OK;
}

warren_bytes warren__http_field(const struct http_head *head, const char *name)
{
    warren_bytes line;
    for (warren_bytes rest = head->fields; http_take_line(&rest, &line);) {
        if (warren__bytes_are_caseless(warren__bytes_cut(&line, ':'), name)) {
            return http_trim(line);
        }
    }
    return (warren_bytes){NULL, 0};
}

static warren_status http_read_chunk_line(struct http_body *body, warren_bytes *input,
                                          warren_error *error)
{
    warren_bytes line;
    size_t size_before = input->size;
    bool complete = http_take_line(input, &line);
    bool valid = line.size <= HTTP_CHUNK_LINE_MAX;
    if (valid && !complete) {
        return WARREN_ERR_WOULD_BLOCK;
    }
    /* Unlike a field, a chunk's line has to end in CRLF, and hold no other CR. */
    if (body->state != HTTP_BODY_TRAILERS) {
        valid = valid && size_before - input->size == line.size + 2 && !http_has_control(line);
    }
    if (body->state == HTTP_BODY_CHUNK_SIZE) {
        valid = valid && warren__hex_read(http_trim(warren__bytes_cut(&line, ';')), &body->left);
        body->state = body->left ? HTTP_BODY_CHUNK_DATA : HTTP_BODY_TRAILERS;
    } else if (body->state == HTTP_BODY_CHUNK_END) {
        valid = valid && line.size == 0;
        body->state = HTTP_BODY_CHUNK_SIZE;
    } else if (line.size == 0) {
        body->state = HTTP_BODY_DONE;
    }
    return valid ? WARREN_OK : FAIL(error, WARREN_ERR_INVALID, "a chunk is malformed");
}

warren_status warren__http_read_body(struct http_body *body, warren_bytes *input,
                                     warren_bytes *out_piece, warren_error *error)
{
    *out_piece = (warren_bytes){NULL, 0};
    if (body->state == HTTP_BODY_DONE) {
        return WARREN_OK;
    }
    if (input->size == 0) {
        return WARREN_ERR_WOULD_BLOCK;
    }
    if (body->state == HTTP_BODY_UNTIL_CLOSE) {
        *out_piece = http_take(input, input->size);
        return WARREN_OK;
    }
    if (body->state != HTTP_BODY_COUNTED && body->state != HTTP_BODY_CHUNK_DATA) {
        return http_read_chunk_line(body, input, error);
    }
    *out_piece = http_take(input, (size_t)MIN_OF((uint64_t)input->size, body->left));
    body->left -= out_piece->size;
    if (body->left == 0) {
        body->state = body->state == HTTP_BODY_COUNTED ? HTTP_BODY_DONE : HTTP_BODY_CHUNK_END;
    }
    return WARREN_OK;
}
