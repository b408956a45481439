/*
 * Calls to etcd's JSON gateway, over one connection that moves to another member when it fails.
 *
 * In the gateway's JSON, bytes are base64, 64-bit integers are strings, and a field that is zero
 * or false is left out.
 */
#ifndef WARREN_ETCD_GATEWAY_H
#define WARREN_ETCD_GATEWAY_H

#include <stdatomic.h>

#include <warren/etcd.h>

#include "base/os.h"
#include "net/client.h"
#include "json/json.h"

enum {
    ETCD_MEMBERS_MAX = 16
};

/* How to reach etcd. Gateways on several threads share it. */
struct etcd_members {
    warren_host host;
    warren_wrapper wrapper;
    struct address_text addresses[ETCD_MEMBERS_MAX];
    size_t count;
    struct buffer login;      /* The request that logs in, or empty. */
    uint64_t attempt_ns;      /* How long a member gets to answer, at first. */
    atomic_size_t preferred;  /* The member that a call tries first. */
    atomic_bool gateway_seen; /* Some member has answered as the gateway does. */
};

/* Only `host` and `attempt_ns` are set beforehand. Free `members` whatever the status. */
warren_status warren__etcd_members_configure(struct etcd_members *members,
                                             const warren_etcd_options *options);
void warren__etcd_members_free(struct etcd_members *members);

/* Used by one thread at a time. */
struct gateway {
    struct etcd_members *members;
    const struct beacon *interrupt; /* While raised, calls fail. May be NULL. */
    struct net_client client;
    struct lookup lookups[ETCD_MEMBERS_MAX];
    size_t member;
    bool logged_in;
    char token[2048];
    struct json_writer request;
    struct buffer input;
    struct buffer body;
    unsigned http_code;
    struct json_document document;
    const struct json *reply; /* Of the latest call, until the next one. */
    warren_error error;
};

void warren__gateway_init(struct gateway *gateway, struct etcd_members *members,
                          const struct beacon *interrupt);
void warren__gateway_free(struct gateway *gateway);

/* Starts a request, as an open object to which the caller adds members. */
struct json_writer *warren__gateway_begin(struct gateway *gateway);

/*
 * Posts the request to /v3/`path` until a member answers or the deadline passes. An attempt that
 * got no answer may still take effect, even after later calls, so a request must be safe to repeat.
 *
 * Errors, with a sentence in `error`:
 *   WARREN_ERR_TIMEOUT      No answer: the outcome is unknown.
 *   WARREN_ERR_CANCELLED    Interrupted: the outcome is unknown.
 *   WARREN_ERR_FULL         etcd is over its quota. The request may have taken effect.
 *   WARREN_ERR_ACCESS       The login or the request is not permitted.
 *   WARREN_ERR_UNSUPPORTED  Every member has its gateway off, and none was ever seen with it on.
 *   WARREN_ERR_STORAGE      Any other refusal.
 *   WARREN_ERR_NO_MEMORY    The outcome is unknown.
 */
warren_status warren__gateway_call(struct gateway *gateway, const char *path, uint64_t deadline_ns);

/* The same with a single attempt, for a slow request or one that concerns one member. */
warren_status warren__gateway_call_member(struct gateway *gateway, size_t member, const char *path,
                                          uint64_t deadline_ns);

void warren__gateway_put_integer(struct json_writer *writer, const char *name, int64_t integer);

/* An integer member, which is 0 if it is left out. */
int64_t warren__gateway_integer(const struct json *object, const char *name);

/* Replaces `out_bytes` with a member that holds bytes. Errors: WARREN_ERR_STORAGE, _NO_MEMORY. */
warren_status warren__gateway_bytes(struct gateway *gateway, const struct json *object,
                                    const char *name, struct buffer *out_bytes);

/* The revision that etcd had reached when it gave the latest reply. */
int64_t warren__gateway_revision(const struct gateway *gateway);

#endif
