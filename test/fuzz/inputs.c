#include "fuzz/fuzz.h"

bool piece_next(warren_bytes *rest, struct piece *out_piece)
{
    while (rest->size > 0) {
        warren_bytes whole = warren__bytes_cut(rest, '|');
        if (bytes_take(&whole, &out_piece->letter, 1)) {
            out_piece->bytes = whole;
            return true;
        }
    }
    return false;
}

size_t bytes_take(warren_bytes *rest, void *buffer, size_t capacity)
{
    size_t size = MIN_OF(rest->size, capacity);
    if (size > 0) {
        memcpy(buffer, rest->data, size);
        *rest = (warren_bytes){(const char *)rest->data + size, rest->size - size};
    }
    return size;
}

void send_frame(void (*send)(void *context, warren_bytes bytes), void *context, warren_bytes frame)
{
    uint8_t head[7] = {0};
    if (bytes_take(&frame, &head[0], 1) && bytes_take(&frame, &head[2], 1)) {
        warren__store32(head + 3, (uint32_t)frame.size);
        send(context, (warren_bytes){head, sizeof head});
        send(context, frame);
        send(context, LITERAL("\xce"));
    }
}
