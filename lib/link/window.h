/* The messages that a link has taken from its source, and not yet acknowledged. */
#ifndef WARREN_LINK_WINDOW_H
#define WARREN_LINK_WINDOW_H

#include "link/link.h"

bool warren__link_window_open(struct link *link);
void warren__link_window_close(struct link *link);

/* Forgets every message, for a source that will count from 1 again. */
void warren__link_window_clear(struct link *link);

/* Has all that is not confirmed sent again. */
void warren__link_window_rewind(struct link *link);

/* Whether the source should hold back further deliveries. */
bool warren__link_window_is_full(const struct link *link);

/*
 * The window's size without its newest message. Only that one can take it past its share, and it
 * could never be published if it took up the room that it needs.
 */
size_t warren__link_window_counted_bytes(const struct link *link);

/* Takes over a delivery, whatever the result. False if the source has broken the rules. */
bool warren__link_take(struct link *link, uint64_t tag, struct link_slot slot);

void warren__link_confirm(struct link *link, uint64_t tag, bool accepted);

/* Explains that no queue took a message. It stays in the window. */
warren_status warren__link_returned(struct link *link, warren_bytes key, warren_error *error);

/* Offers the destination what it has not seen, and lowers `deadline_ns` to when it next could. */
warren_status warren__link_forward(struct link *link, uint64_t *deadline_ns);

/* Acknowledges at the source what the destination has confirmed. */
warren_status warren__link_settle(struct link *link);

#endif
