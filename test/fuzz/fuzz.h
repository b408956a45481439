/* What the libFuzzer targets share. Each input meets a broker of its own, with no socket. */
#ifndef WARREN_TEST_FUZZ_H
#define WARREN_TEST_FUZZ_H

#include <warren/transport.h>
#include <warren/warren.h>

#include "base/bytes.h"
#include "net/http_message.h"

/* NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chose the name. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define LITERAL(text) ((warren_bytes){text, sizeof(text) - 1})

/* Aborts, which libFuzzer reports as a finding. */
void require(bool condition);

struct stage {
    warren_broker *broker; /* It has the administrator guest, and the queue q. */
    warren_loop *loop;
    warren_feed *feed;
};

struct stage stage_open(void);
void stage_connect(struct stage *stage, warren_listener *listener);
void stage_close(struct stage *stage);

/* Runs the loop until it is idle, dropping the answers. Returns whether the connection is open. */
bool stage_settle(struct stage *stage, int timeout_ms);
void stage_send(struct stage *stage, warren_bytes bytes);

#endif
