/* Two bytes of marks for each message, all allocated at the start so that they do not grow. */
#include <string.h>

#include "base/bytes.h"
#include "soak.h"

/* Each but the first is shifted by a place, or by its copy: "dead" shares the work queue's. */
enum {
    MARK_CONFIRMED = 1,
    MARK_SEEN = 1 << 1,
    MARK_ACKNOWLEDGED = 1 << 4,
    MARK_GONE = 1 << 6,
    MARKS_PAID = MARK_ACKNOWLEDGED | MARK_ACKNOWLEDGED << 1
};

struct accounts {
    uint32_t capacity;
    _Atomic uint32_t issued;
    atomic_ulong confirmed;
    atomic_ulong paid;
    atomic_ulong dead_letters;
    atomic_ulong redeliveries;
    _Atomic uint16_t marks[];
};

struct accounts *accounts_open(uint32_t capacity)
{
    struct accounts *accounts = calloc(1, sizeof *accounts + capacity * sizeof *accounts->marks);
    assert_non_null(accounts);
    accounts->capacity = capacity;
    for (uint32_t i = 0; i < capacity; i++) {
        accounts->marks[i] = 0; /* Makes it resident. */
    }
    return accounts;
}

void accounts_close(struct accounts *accounts)
{
    free(accounts);
}

struct totals accounts_totals(struct accounts *accounts)
{
    unsigned long paid = accounts->paid;
    unsigned long confirmed = accounts->confirmed;
    return (struct totals){confirmed, confirmed - paid, accounts->dead_letters,
                           accounts->redeliveries};
}

/* Mostly small, with a few that take many frames and are stored on their own. */
static size_t body_size(uint32_t number)
{
    struct generator generator = {number};
    size_t kind = generator_below(&generator, 1000);
    size_t most = kind < 800 ? 300 : kind < 998 ? 8000 : BODY_BYTES_MAX - 4;
    return 4 + generator_below(&generator, most);
}

static uint8_t body_byte(uint32_t number, size_t offset)
{
    return (uint8_t)(number + offset + (offset >> 8));
}

uint32_t accounts_issue(struct accounts *accounts, uint8_t *body, size_t *out_size)
{
    uint32_t number = accounts->issued++;
    assert_true(number < accounts->capacity);
    size_t size = body_size(number);
    warren__store32(body, number);
    for (size_t i = 4; i < size; i++) {
        body[i] = body_byte(number, i);
    }
    *out_size = size;
    return number;
}

/* Returns the marks that the message had. */
static unsigned mark(struct accounts *accounts, uint32_t number, unsigned marks)
{
    const unsigned whole = MARK_CONFIRMED | MARKS_PAID;
    unsigned before = atomic_fetch_or(&accounts->marks[number], (uint16_t)marks);
    accounts->paid += (before & whole) != whole && ((before | marks) & whole) == whole;
    return before;
}

void accounts_confirmed(struct accounts *accounts, uint32_t number)
{
    accounts->confirmed++;
    mark(accounts, number, MARK_CONFIRMED);
}

uint32_t accounts_delivered(struct accounts *accounts, enum place place, warren_bytes body,
                            bool redelivered)
{
    const uint8_t *bytes = body.data;
    uint32_t number = body.size >= 4 ? warren__load32(bytes) : UINT32_MAX;
    bool intact = number < accounts->issued && body.size == body_size(number);
    for (size_t i = 4; i < body.size && intact; i++) {
        intact = bytes[i] == body_byte(number, i);
    }
    if (!intact) {
        give_up("message %u came damaged, with %zu bytes", number, body.size);
    }
    unsigned before = mark(accounts, number, (unsigned)MARK_SEEN << place);
    bool seen = before & (unsigned)MARK_SEEN << place;
    if (seen && !redelivered) {
        give_up("message %u came twice to place %d, not marked redelivered", number, place);
    }
    if (before & (unsigned)MARK_GONE << (place == PLACE_AUDIT)) {
        give_up("message %u came to place %d after it was acknowledged", number, place);
    }
    accounts->dead_letters += place == PLACE_DEAD && !seen;
    accounts->redeliveries += seen;
    return number;
}

void accounts_acknowledging(struct accounts *accounts, enum place place, uint32_t number,
                            bool certain)
{
    unsigned marks = MARK_ACKNOWLEDGED | (certain ? MARK_GONE : 0);
    mark(accounts, number, marks << (place == PLACE_AUDIT));
}
