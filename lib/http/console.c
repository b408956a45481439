/* The console's files, which are compiled in. They hold no data, so they need no login. */
#include "console_files.h"
#include "http/request.h"

static const char *console_type_of(const char *name)
{
    static const char *const types[][2] = {{".js", "text/javascript; charset=utf-8"},
                                           {".css", "text/css; charset=utf-8"},
                                           {".svg", "image/svg+xml"}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(strrchr(name, '.'), types[i][0]) == 0) {
            return types[i][1];
        }
    }
    return "text/html; charset=utf-8";
}

/*
 * A packed byte below 128 stands for itself, and 128 for the byte after it. Any other, less 128, is
 * how many bytes to repeat, from as far back as the next two say. So unpacking starts at the first
 * file, and what precedes the wanted one is dropped afterwards.
 */
static void console_unpack(const warren_host *host, const struct console_file *file,
                           struct buffer *text)
{
    size_t end = file->start + file->size;
    uint8_t *out = warren__buffer_extend(host, text, end);
    if (!out) {
        return;
    }
    const uint8_t *packed = console_packed;
    for (size_t at = 0; at < end;) {
        uint8_t code = *packed++;
        if (code <= 128) {
            out[at++] = code < 128 ? code : *packed++;
            continue;
        }
        size_t back = warren__load16(packed);
        packed += 2;
        for (size_t stop = MIN_OF(at + code - 128, end); at < stop; at++) {
            out[at] = out[at - back];
        }
    }
    memmove(out, out + file->start, file->size);
    text->size -= file->start;
}

bool warren__console_serve(struct http_request *request)
{
    warren_bytes rest = request->head.target;
    warren_bytes name = warren__http_cut(&rest, '?');
    warren__http_cut(&name, '/');
    if (!warren__bytes_are(request->head.method, "GET") &&
        !warren__bytes_are(request->head.method, "HEAD")) {
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(console_files); i++) {
        const struct console_file *file = &console_files[i];
        if (warren__bytes_are(name.size ? name : warren_text("index.html"), file->name)) {
            struct http_answer *answer = &request->answer;
            answer->code = 200;
            answer->content_type = console_type_of(file->name);
            console_unpack(answer->body.host, file, &answer->body.text);
            return true;
        }
    }
    return false;
}
