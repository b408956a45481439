/* What the libFuzzer targets share. None of them may open a socket or look up a name. */
#ifndef WARREN_TEST_FUZZ_H
#define WARREN_TEST_FUZZ_H

#include <warren/transport.h>
#include <warren/warren.h>

#include "base/bytes.h"
#include "http_parser/parser.h"
#include "support/wrapper.h"

/* NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chose the name. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define LITERAL(text) ((warren_bytes){text, sizeof(text) - 1})

/* ---- Checks, which abort; libFuzzer reports that as a finding ------------------------------ */

void require(bool condition);
void require_readable(warren_bytes bytes);

/* The broker's definitions can be exported, as JSON. */
void require_export(warren_broker *broker);

/* A log that requires each line to be one line. */
warren_log checked_log(void);

bool is_json(warren_bytes text);

/* ---- Inputs -------------------------------------------------------------------------------- */

struct piece {
    char letter;
    warren_bytes bytes;
};

/* Takes what comes before the next '|' off `rest`. False if nothing is left. */
bool piece_next(warren_bytes *rest, struct piece *out_piece);

/* Moves what fits from the front of `rest` to `buffer`, and returns its size. */
size_t bytes_take(warren_bytes *rest, void *buffer, size_t capacity);

/* Sends a type, a channel and a payload as an AMQP frame. */
void send_frame(void (*send)(void *context, warren_bytes bytes), void *context, warren_bytes frame);

/* ---- Time, for the targets that rules.mk links with virtual_time.c ------------------------- */

void time_begin(void);
void time_pass_until(uint64_t deadline_ns);

/* ---- A broker ------------------------------------------------------------------------------ */

struct stage {
    warren_broker *broker; /* It has the administrator guest, and the queue q. */
    warren_channel *channel;
    warren_loop *loop;
    warren_feed *feed;
};

struct stage stage_open(void);
void stage_close(struct stage *stage);

/* Hangs up any earlier connection. */
void stage_connect(struct stage *stage, warren_listener *listener);

/* Runs the loop until it is idle, dropping the answers. Returns whether the connection is open. */
bool stage_settle(struct stage *stage, int timeout_ms);
void stage_send(void *stage, warren_bytes bytes);

#endif
