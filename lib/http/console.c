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

bool warren__console_serve(struct http_request *request)
{
    warren_bytes rest = request->head.target;
    warren_bytes name = warren__bytes_cut(&rest, '?');
    warren__bytes_cut(&name, '/');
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
            warren__buffer_append(answer->body.host, &answer->body.text,
                                  console_bytes + file->start, file->size);
            return true;
        }
    }
    return false;
}
