/* The query parameters that every listing takes: filtering, sorting, paging and columns. */
#include "base/pattern.h"
#include "http/api.h"

enum {
    LISTING_PAGE_SIZE = 100,
    LISTING_PAGE_SIZE_MAX = 500,
    LISTING_COLUMNS_BYTES_MAX = 4096 /* Each field of each row is looked for in them. */
};

static bool listing_admits(const struct http_request *request, warren_bytes name)
{
    if (request->name_pattern) {
        return warren__pattern_matches(request->name_pattern, name);
    }
    warren_bytes part = request->name_part;
    for (size_t i = 0; part.size > 0 && i + part.size <= name.size; i++) {
        if (warren__bytes_equal_caseless((warren_bytes){(const char *)name.data + i, part.size},
                                         part)) {
            return true;
        }
    }
    return part.size == 0;
}

struct json_writer *warren__listing_begin_row(struct http_request *request, const char *vhost,
                                              const char *name)
{
    request->unfiltered_count++;
    if (!listing_admits(request, warren_text(name))) {
        return NULL;
    }
    struct json_writer *json = warren__rows_begin(&request->rows, vhost, name);
    if (vhost) {
        warren__json_put_string(json, "vhost", vhost);
    }
    return json;
}

struct json_writer *warren__listing_begin_guarded_row(struct http_request *request,
                                                      const char *vhost, const char *name)
{
    return warren__request_may_enter(request, vhost)
               ? warren__listing_begin_row(request, vhost, name)
               : NULL;
}

/* Names match whatever their case, as they do in RabbitMQ. */
static warren_status listing_set_filter(struct http_request *request)
{
    warren_bytes part = warren__request_parameter(request, "name");
    request->name_part = part;
    if (part.size == 0 || !warren__request_flag(request, "use_regex")) {
        return request->form.status;
    }
    char *source = warren__form_allocate(&request->form, part.size + sizeof "(?i)");
    if (!source) {
        return request->form.status;
    }
    memcpy(stpcpy(source, "(?i)"), part.data, part.size);
    return warren__pattern_compile(request->site->host, (warren_bytes){source, part.size + 4},
                                   &request->name_pattern, &request->error);
}

static void listing_put_range(struct http_request *request, const char *name, size_t first,
                              size_t count)
{
    warren_bytes columns = warren__request_parameter(request, "columns");
    if (columns.size > LISTING_COLUMNS_BYTES_MAX) {
        warren__form_refuse(&request->form, "columns", "is over 4,096 bytes");
        return;
    }
    struct json_writer *out = &request->answer.body;
    warren__json_begin_array(out, name);
    for (size_t i = 0; i < count; i++) {
        warren__rows_put(&request->rows, first + i, columns, out);
    }
    warren__json_end_array(out);
}

static void listing_put_page(struct http_request *request, warren_bytes page_text)
{
    warren_bytes size_text = warren__request_parameter(request, "page_size");
    uint64_t page = 0;
    uint64_t size = LISTING_PAGE_SIZE;
    if (!warren__decimal_read(page_text, &page) || page == 0 ||
        (size_text.data && !warren__decimal_read(size_text, &size)) || size == 0 ||
        size > LISTING_PAGE_SIZE_MAX) {
        warren__answer_error(&request->answer, 400, "invalid_pagination_parameters",
                             "page starts at 1, and page_size goes from 1 to 500");
        return;
    }
    size_t rows = request->rows.count;
    size_t pages = (size_t)((rows + size - 1) / size);
    if (page > 1 && page > pages) {
        warren__explain(&request->error, "Page out of range: there are %zu", pages);
        warren__answer_error(&request->answer, 400, "page_out_of_range", request->error.text);
        return;
    }
    size_t first = (size_t)((page - 1) * size);
    size_t count = MIN_OF(rows - first, (size_t)size);
    struct json_writer *out = &request->answer.body;
    warren__json_begin_object(out, NULL);
    warren__json_put_count(out, "total_count", request->unfiltered_count);
    warren__json_put_count(out, "filtered_count", rows);
    warren__json_put_count(out, "item_count", count);
    warren__json_put_count(out, "page", page);
    warren__json_put_count(out, "page_size", size);
    warren__json_put_count(out, "page_count", pages);
    listing_put_range(request, "items", first, count);
    warren__json_end_object(out);
}

warren_status warren__listing_answer(struct http_request *request, http_handler *list)
{
    warren_status status = listing_set_filter(request);
    if (status == WARREN_OK) {
        status = list(request);
    }
    warren__pattern_free(request->site->host, request->name_pattern);
    request->name_pattern = NULL;
    if (status != WARREN_OK) {
        return status;
    }
    warren__rows_sort(&request->rows, warren__request_parameter(request, "sort"),
                      warren__request_flag(request, "sort_reverse"));
    warren_bytes page = warren__request_parameter(request, "page");
    if (page.data) {
        listing_put_page(request, page);
    } else {
        listing_put_range(request, NULL, 0, request->rows.count);
    }
    return request->form.status;
}
