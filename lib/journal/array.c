#include "journal/array.h"

struct array_sorting {
    size_t size;
    bool (*precedes)(const void *, const void *);
    struct buffer scratch;
};

void *warren__array_insert(struct buffer *array, const void *element, size_t size)
{
    size_t before = size * warren__array_search(array->data, array->size / size, size,
                                                warren__array_key(element));
    memmove(array->data + before + size, array->data + before, array->size - before);
    array->size += size;
    return memcpy(array->data + before, element, size);
}

static bool array_precedes(const struct array_sorting *sorting, const void *a, const void *b)
{
    return sorting->precedes ? sorting->precedes(a, b)
                             : warren__array_key(a) < warren__array_key(b);
}

/* Merges from the end, so that a few late arrivals move only what they overtake. */
static bool array_merge(const warren_host *host, struct array_sorting *sorting, uint8_t *start,
                        size_t left, size_t right)
{
    size_t size = sorting->size;
    sorting->scratch.size = 0;
    if (!warren__array_push(host, &sorting->scratch, start + left, right)) {
        return false;
    }
    while (right > 0) {
        uint8_t *to = start + left + right - size;
        const uint8_t *later = sorting->scratch.data + right - size;
        if (left > 0 && array_precedes(sorting, later, start + left - size)) {
            left -= size;
            memcpy(to, start + left, size);
        } else {
            right -= size;
            memcpy(to, later, size);
        }
    }
    return true;
}

bool warren__array_sort(const warren_host *host, struct buffer *array, size_t size,
                        bool (*precedes)(const void *, const void *))
{
    struct array_sorting sorting = {.size = size, .precedes = precedes};
    bool sorted = true;
    for (size_t width = size; sorted && width < array->size; width *= 2) {
        for (size_t start = 0; sorted && start + width < array->size; start += 2 * width) {
            const uint8_t *middle = array->data + start + width;
            if (array_precedes(&sorting, middle, middle - size)) {
                sorted = array_merge(host, &sorting, array->data + start, width,
                                     MIN_OF(width, array->size - start - width));
            }
        }
    }
    warren__buffer_free(host, &sorting.scratch);
    return sorted;
}

static bool array_resize(const warren_host *host, struct buffer *array, size_t capacity)
{
    uint8_t *data = warren__reallocate(host, array->data, capacity);
    if (data) {
        array->data = data;
        array->capacity = capacity;
    }
    return data != NULL;
}

bool warren__array_reserve_tightly(const warren_host *host, struct buffer *array, size_t more)
{
    return array->capacity - array->size >= more ||
           array_resize(host, array, array->size + MAX_OF(more, array->size / 8));
}

void warren__array_trim(const warren_host *host, struct buffer *array)
{
    if (array->size == 0) {
        warren__buffer_free(host, array);
    } else if (array->size < array->capacity / 4) {
        (void)array_resize(host, array, array->size);
    }
}

void warren__array_shrink(const warren_host *host, struct buffer *array, size_t kept)
{
    if (array->size == 0 && array->capacity > kept) {
        (void)array_resize(host, array, kept);
    }
}
