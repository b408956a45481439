/* Time in suspend, on the system's own clocks: the one that counts it jumps, and the other does
 * not. */
#include "base/os.h"
#include "support/support.h"
#include "support/wrapper.h"

#include <warren/warren.h>

#define HOUR_MS UINT64_C(3600000)

static _Atomic uint64_t suspended_ns;

WRAPPER(uint64_t, warren__boot_ns, void)
{
    return REAL(warren__boot_ns)() + suspended_ns;
}

WRAPPER(uint64_t, warren__tick, void)
{
    return REAL(warren__tick)() + suspended_ns;
}

static void publish(warren_channel *channel, const char *body, uint64_t ttl_ms, uint64_t delay_ms)
{
    assert_ok(warren_publish(
        channel, &(warren_message){.routing_key = "q",
                                   .body = warren_text(body),
                                   .delay_ms = delay_ms,
                                   .properties = &(warren_properties){.expiration_ms = ttl_ms}}));
}

static void a_suspend_ends_older_deadlines_and_shortens_no_later_one(void **state)
{
    (void)state;
    warren_broker *broker;
    warren_channel *channel;
    assert_ok(warren_broker_open(&(warren_broker_options){.manual_timers = true}, &broker));
    assert_ok(warren_channel_open(broker, NULL, &channel));
    assert_ok(warren_queue_declare(channel, &(warren_queue_options){.name = "q"}, NULL));
    publish(channel, "stale", HOUR_MS, 0);
    publish(channel, "delayed", 0, HOUR_MS);
    suspended_ns += 2 * HOUR_MS * 1000000;
    publish(channel, "fresh", HOUR_MS, 0);
    warren_broker_run_timers(broker);

    size_t body_bytes = 0;
    for (warren_delivery *delivery; !warren_queue_get(channel, "q", true, &delivery, NULL);) {
        assert_int_not_equal(*(const char *)warren_delivery_body(delivery).data, 's');
        body_bytes += warren_delivery_body(delivery).size;
        warren_delivery_release(delivery);
    }
    assert_int_equal(body_bytes, sizeof "freshdelayed" - 1);
    warren_broker_close(broker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_suspend_ends_older_deadlines_and_shortens_no_later_one)};
    return cmocka_run_group_tests_name("suspend", tests, NULL, NULL);
}
