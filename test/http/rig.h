/*
 * A broker with the module mounted, and a client that feeds it bytes. In the JSON that these
 * functions take and compare, ' stands for ".
 */
#ifndef WARREN_TEST_HTTP_RIG_H
#define WARREN_TEST_HTTP_RIG_H

#include "support/support.h"

#include <warren/admin.h>
#include <warren/http.h>

#include "base/buffer.h"

#define ADMIN_LOGIN "Authorization: Basic YWRtaW46cHc=\r\n"

struct rig {
    struct fake_clock clock;
    struct counting_allocator allocator;
    warren_broker *broker;
    warren_channel *channel;
    warren_loop *loop;
    warren_listener *listener;
    warren_feed *feed;

    const char *user; /* Whom requests log in as, with the password "pw". At first "admin". */
    struct buffer received;
    char head[2048]; /* Of the latest answer. */
    char *body;
};

/* NULL options are all zero. The rig sets the loop and the address, unless there is no socket. */
struct rig *rig_open(const warren_broker_options *broker, const warren_http_options *http);

/* Fails the test if memory is left allocated. */
void rig_close(struct rig *rig);

/* For cmocka: the state is a rig with default options. */
int rig_set_up(void **state);
int rig_tear_down(void **state);
#define rig_test(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

/* With no tags but these, and every right in "/" to the names that match `pattern`, if any. */
void rig_add_user(struct rig *rig, const char *name, const char *tags, const char *pattern);

/* Sends bytes as they are, on a new connection if the last has ended. */
void rig_send(struct rig *rig, const char *text);

/* Waits for an answer and gives its code; or 0, once the server has hung up. */
unsigned rig_receive(struct rig *rig);

/* `line` is the method and the path, such as "GET /api/queues". `json` may be NULL. */
unsigned rig_call(struct rig *rig, const char *line, const char *json);

/* Free the result. */
char *with_double_quotes(const char *json);

/* Makes a call, and checks its code and that its body has `part` in it. */
#define assert_answer(rig, line, json, code, part)                                                 \
    check_answer(rig, rig_call(rig, line, json), code, part, __FILE__, __LINE__)
void check_answer(const struct rig *rig, unsigned code, unsigned expected, const char *part,
                  const char *file, int line);

#endif
