/*
 * The one stored definition that is about the broker itself: how broker time stands to the date,
 * how far it has come, whether there has ever been a user, and which definitions were imported.
 */
#ifndef WARREN_CATALOG_HISTORY_H
#define WARREN_CATALOG_HISTORY_H

#include "instance/instance.h"

struct history {
    /* Constant once the broker is open. */
    bool opened_without_date;

    /* As last stored. Changed under the journal's lock. */
    _Atomic int64_t skew_ms; /* The wall clock less broker time. */
    _Atomic uint64_t time_ms;

    /* Changed under admin and, if there is a journal, its lock. Read under either. */
    bool has_had_users;
    uint8_t imported[WARREN_DIGEST_SIZE];

    atomic_bool unstored; /* One of those two has changed, and the journal has yet to take it. */
};

/* Sets broker time to the wall clock less the skew. */
void warren__history_set_time(warren_broker *broker, int64_t skew_ms);

/* Takes on a stored history, and sets broker time from it. */
void warren__history_restore(warren_broker *broker, warren_table value);

/* Ends recovery: stores what has changed, and watches the date from now on. */
void warren__history_begin(warren_broker *broker, bool is_new);

/* Stores how far broker time has come, before the journal closes. */
void warren__history_end(warren_broker *broker);

/* Hold admin for both. The second returns false if it has to wait for memory. */
void warren__history_note_user(warren_broker *broker, bool store);
bool warren__history_note_import(warren_broker *broker, const uint8_t *digest);

/* Stores the history, if the date or broker time has moved. The journal is open. */
void warren__store_clock(warren_broker *broker, bool force);

#endif
