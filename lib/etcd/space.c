/*
 * Getting space back from etcd.
 *
 * etcd keeps a deleted value until its history is compacted, and then reuses the room. Once its
 * file has reached the quota, though, it raises an alarm and refuses writes until that file has
 * been defragmented and the alarm cleared. A rescue does both.
 */
#include "etcd/node.h"

#define COMPACTION_GAP_NS NS_PER_SECOND
#define TIDY_STEP_NS (60 * NS_PER_SECOND)

/* A member serves nothing while it defragments, so rescues get a tenth of the time at most. */
enum {
    RESCUE_REST_FACTOR = 10
};

void warren__etcd_note_removal(warren_etcd *node, int64_t revision)
{
    warren__mutex_lock(&node->lock);
    node->removed_revision = revision;
    node->worth_rescuing = true;
    pthread_cond_broadcast(&node->changed);
    warren__mutex_unlock(&node->lock);
}

void warren__etcd_note_over_quota(warren_etcd *node)
{
    warren__mutex_lock(&node->lock);
    node->over_quota = true;
    pthread_cond_broadcast(&node->changed);
    warren__mutex_unlock(&node->lock);
}

void warren__etcd_note_activity(warren_etcd *node)
{
    warren__mutex_lock(&node->lock);
    node->over_quota = false;
    node->worth_rescuing = true;
    warren__mutex_unlock(&node->lock);
}

static uint64_t rescue_due_locked(const warren_etcd *node)
{
    return node->over_quota && node->worth_rescuing ? node->next_rescue_ns : NEVER;
}

uint64_t warren__etcd_tidy_due_locked(const warren_etcd *node)
{
    return MIN_OF(node->removed_revision ? node->next_compaction_ns : NEVER,
                  rescue_due_locked(node));
}

static uint64_t tidy_deadline(void)
{
    return warren__real_ns() + TIDY_STEP_NS;
}

/* A refusal is no failure: it means that someone has compacted this far already. */
static warren_status history_compact(struct gateway *gateway, int64_t revision, bool await_disk)
{
    struct json_writer *writer = warren__gateway_begin(gateway);
    warren__gateway_put_integer(writer, "revision", revision);
    warren__json_put_bool(writer, "physical", await_disk);
    warren_status status = warren__gateway_call_member(
        gateway, atomic_load(&gateway->members->preferred), "kv/compaction", tidy_deadline());
    return status == WARREN_ERR_STORAGE ? WARREN_OK : status;
}

/* etcd checks the permission first, and then refuses a revision that it has not reached. */
warren_status warren__etcd_check_compaction(warren_etcd *node, uint64_t timeout_ns)
{
    struct gateway *gateway = &node->gateway;
    warren__gateway_put_integer(warren__gateway_begin(gateway), "revision", INT64_MAX);
    warren_status status =
        warren__gateway_call(gateway, "kv/compaction", warren__real_ns() + timeout_ns);
    if (status == WARREN_ERR_ACCESS) {
        return FAIL(&gateway->error, status,
                    "the etcd user may not compact, so etcd would fill up with deleted messages: "
                    "grant it the role 'root'");
    }
    return status == WARREN_ERR_STORAGE ? WARREN_OK : status;
}

/* `out_member` gets a member that has the alarm raised, or "" if none has. */
static warren_status alarm_find(struct gateway *gateway, char *out_member, size_t capacity)
{
    out_member[0] = '\0';
    warren__json_put_string(warren__gateway_begin(gateway), "action", "GET");
    warren_status status = warren__gateway_call(gateway, "maintenance/alarm", tidy_deadline());
    JSON_EACH (alarm, warren__json_member(gateway->reply, "alarms")) {
        warren_bytes member = warren__json_bytes(warren__json_member(alarm, "memberID"));
        if (warren__bytes_are(warren__json_bytes(warren__json_member(alarm, "alarm")), "NOSPACE") &&
            member.size > 0 && member.size < capacity) {
            memcpy(out_member, member.data, member.size + 1);
        }
    }
    return status;
}

static warren_status alarms_clear(struct gateway *gateway)
{
    warren_status status = WARREN_OK;
    for (size_t i = 0; i < ETCD_MEMBERS_MAX && status == WARREN_OK; i++) {
        char member[32];
        status = alarm_find(gateway, member, sizeof member);
        if (status != WARREN_OK || !member[0]) {
            break;
        }
        struct json_writer *writer = warren__gateway_begin(gateway);
        warren__json_put_string(writer, "action", "DEACTIVATE");
        warren__json_put_string(writer, "memberID", member);
        warren__json_put_string(writer, "alarm", "NOSPACE");
        status = warren__gateway_call(gateway, "maintenance/alarm", tidy_deadline());
    }
    return status;
}

static warren_status quota_rescue(struct gateway *gateway)
{
    (void)warren__gateway_begin(gateway);
    warren_status status = warren__gateway_call(gateway, "maintenance/status", tidy_deadline());
    if (status == WARREN_OK) {
        status = history_compact(gateway, warren__gateway_revision(gateway), true);
    }
    for (size_t member = 0; member < gateway->members->count && status == WARREN_OK; member++) {
        (void)warren__gateway_begin(gateway);
        status =
            warren__gateway_call_member(gateway, member, "maintenance/defragment", tidy_deadline());
        /* A member that is down must not keep the others from serving. */
        status = status == WARREN_ERR_TIMEOUT ? WARREN_OK : status;
    }
    return status == WARREN_OK ? alarms_clear(gateway) : status;
}

static void tidy_by_rescue(warren_etcd *node)
{
    const warren_host *host = &node->members.host;
    warren__log(host, WARREN_LOG_WARNING, "etcd is over its quota: defragmenting it");
    uint64_t start_ns = warren__real_ns();
    warren_status status = quota_rescue(&node->gateway);
    uint64_t end_ns = warren__real_ns();
    node->next_rescue_ns = end_ns + COMPACTION_GAP_NS + RESCUE_REST_FACTOR * (end_ns - start_ns);
    if (status == WARREN_OK) {
        return;
    }
    warren__log(host, WARREN_LOG_ERROR, "cannot win back space from etcd: %s",
                node->gateway.error.text);
    warren__mutex_lock(&node->lock);
    node->worth_rescuing |= status != WARREN_ERR_ACCESS;
    warren__mutex_unlock(&node->lock);
}

void warren__etcd_tidy(warren_etcd *node)
{
    uint64_t now_ns = warren__real_ns();
    int64_t revision = 0;
    warren__mutex_lock(&node->lock);
    bool rescuing = rescue_due_locked(node) <= now_ns;
    if (rescuing) {
        node->over_quota = node->worth_rescuing = false;
        node->removed_revision = 0;
    } else if (node->next_compaction_ns <= now_ns) {
        revision = node->removed_revision;
        node->removed_revision = 0;
    }
    warren__mutex_unlock(&node->lock);

    if (rescuing) {
        tidy_by_rescue(node);
    } else if (revision) {
        /* The next removal's compaction makes up for one that fails. */
        if (history_compact(&node->gateway, revision, false) == WARREN_ERR_ACCESS) {
            warren__log(&node->members.host, WARREN_LOG_ERROR, "cannot compact etcd: %s",
                        node->gateway.error.text);
        }
        node->next_compaction_ns = warren__real_ns() + COMPACTION_GAP_NS;
    }
}
