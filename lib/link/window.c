#include "link/window.h"

enum {
    WINDOW_BYTES = 16 * 1024 * 1024,
    REFUSAL_FIRST_WAIT_MS = 10,
    REFUSAL_LONGEST_WAIT_MS = 1000
};

static struct link_slot *window_slot(const struct link_window *window, uint64_t tag)
{
    return &window->slots[tag & window->mask];
}

static uint64_t link_slot_bytes(const struct link_slot *slot)
{
    return (uint64_t)slot->content.body.size + slot->content.encoded_properties.size;
}

static void link_slot_free(const struct link *link, const struct link_slot *slot)
{
    warren_delivery_release(slot->delivery);
    warren__free(link->host, slot->memory);
}

static void window_drop_before(struct link *link, uint64_t tag)
{
    struct link_window *window = &link->window;
    for (; window->first < tag; window->first++) {
        const struct link_slot *slot = window_slot(window, window->first);
        window->bytes -= link_slot_bytes(slot);
        link_slot_free(link, slot);
    }
    window->next = MAX_OF(window->next, tag);
}

bool warren__link_window_open(struct link *link)
{
    size_t capacity = 1;
    while (capacity < link->definition.prefetch) {
        capacity *= 2;
    }
    link->window.slots = warren__allocate(link->host, capacity * sizeof(struct link_slot));
    link->window.mask = capacity - 1;
    warren__link_window_clear(link);
    return link->window.slots != NULL;
}

void warren__link_window_close(struct link *link)
{
    warren__link_window_clear(link);
    warren__free(link->host, link->window.slots);
    link->window = (struct link_window){0};
}

void warren__link_window_clear(struct link *link)
{
    struct link_window *window = &link->window;
    window_drop_before(link, window->end);
    *window = (struct link_window){
        .slots = window->slots, .mask = window->mask, .first = 1, .next = 1, .end = 1};
}

void warren__link_window_rewind(struct link *link)
{
    struct link_window *window = &link->window;
    for (uint64_t tag = window->first; tag < window->next; tag++) {
        struct link_slot *slot = window_slot(window, tag);
        slot->state = slot->state == SLOT_SENT ? SLOT_UNSENT : slot->state;
    }
    window->next = window->first;
    window->unconfirmed = 0;
    window->resume_ns = 0;
}

bool warren__link_window_is_full(const struct link *link)
{
    return link->window.bytes >= MIN_OF(link->source.share_bytes, (size_t)WINDOW_BYTES);
}

size_t warren__link_window_counted_bytes(const struct link *link)
{
    const struct link_window *window = &link->window;
    if (window->first == window->end) {
        return 0;
    }
    return (size_t)(window->bytes - link_slot_bytes(window_slot(window, window->end - 1)));
}

bool warren__link_take(struct link *link, uint64_t tag, struct link_slot slot)
{
    struct link_window *window = &link->window;
    uint64_t count = window->end - window->first;
    bool is_surplus = count >= link->remaining || link->winding_down;
    if (is_surplus || tag != window->end || count > window->mask) {
        link_slot_free(link, &slot);
        return is_surplus;
    }
    *window_slot(window, window->end++) = slot;
    window->bytes += link_slot_bytes(&slot);
    return true;
}

void warren__link_confirm(struct link *link, uint64_t tag, bool accepted)
{
    struct link_window *window = &link->window;
    struct link_slot *slot = window_slot(window, tag);
    if (tag < window->first || tag >= window->end || slot->state != SLOT_SENT) {
        return;
    }
    slot->state = accepted ? SLOT_CONFIRMED : SLOT_UNSENT;
    window->unconfirmed--;
    if (!accepted && !window->resume_ns) {
        uint64_t wait_ms = MAX_OF(2 * window->refusal_wait_ms, (uint64_t)REFUSAL_FIRST_WAIT_MS);
        window->refusal_wait_ms = MIN_OF(wait_ms, (uint64_t)REFUSAL_LONGEST_WAIT_MS);
        window->resume_ns = warren__real_ns() + window->refusal_wait_ms * NS_PER_MS;
    }
}

warren_status warren__link_returned(struct link *link, warren_bytes key, warren_error *error)
{
    link->window.singly_end = link->window.end;
    return FAIL(error, WARREN_ERR_UNROUTABLE, "no queue takes the routing key '%.*s'",
                BYTES_FORMAT(key));
}

static warren_status window_offer(struct link *link, uint64_t tag)
{
    struct link_end *destination = &link->destination;
    struct link_slot *slot = window_slot(&link->window, tag);
    warren_content content = slot->content;
    warren_status status = warren__link_rewrite(link, &content, &destination->error);
    if (status != WARREN_OK) {
        return status;
    }
    slot->state = SLOT_SENT;
    link->window.unconfirmed++;
    status = destination->calls->publish(destination, tag, &content);
    if (status != WARREN_OK) {
        slot->state = SLOT_UNSENT;
        link->window.unconfirmed--;
    }
    return status;
}

warren_status warren__link_forward(struct link *link, uint64_t *deadline_ns)
{
    struct link_window *window = &link->window;
    if (window->resume_ns && !window->unconfirmed && warren__real_ns() >= window->resume_ns) {
        warren__link_window_rewind(link);
    }
    for (; window->next < window->end && !window->resume_ns; window->next++) {
        if (window->unconfirmed && window->first < window->singly_end) {
            break;
        }
        if (window_slot(window, window->next)->state == SLOT_UNSENT) {
            warren_status status = window_offer(link, window->next);
            if (status != WARREN_OK) {
                return status == WARREN_ERR_WOULD_BLOCK ? WARREN_OK : status;
            }
        }
    }
    if (window->resume_ns && !window->unconfirmed) {
        *deadline_ns = MIN_OF(*deadline_ns, window->resume_ns);
    }
    return WARREN_OK;
}

warren_status warren__link_settle(struct link *link)
{
    struct link_window *window = &link->window;
    uint64_t tag = window->first;
    while (tag < window->end && window_slot(window, tag)->state == SLOT_CONFIRMED) {
        tag++;
    }
    uint64_t count = tag - window->first;
    if (count == 0) {
        return WARREN_OK;
    }
    link->forwarded += count;
    link->remaining -= link->remaining == DELETE_NEVER ? 0 : count;
    window->refusal_wait_ms = 0;
    warren__link_store_countdown(link); /* First, so that after a crash it takes none too many. */
    warren_status status = link->source.calls->acknowledge(&link->source, tag - 1);
    window_drop_before(link, tag);
    return status;
}
