/*
 * moodycamel's side of the rows between threads: one BlockingConcurrentQueue, with tokens, and
 * one malloc for each message. It is C++23, which can read the driver's <stdatomic.h>.
 */
#include <cstdlib>
#include <stdatomic.h>

#include <concurrentqueue/blockingconcurrentqueue.h>

#define _Noreturn [[noreturn]]
extern "C" {
#include "support/traffic.h"
}

namespace
{

struct Rig {
    workload load;
    moodycamel::BlockingConcurrentQueue<void *> queue; /* A null message stops a consumer. */
};

void *open_rig(const workload *load)
{
    if (load->shape != SHAPE_DIRECT) {
        give_up("moodycamel's queue has no such feature");
    }
    return new Rig{*load, moodycamel::BlockingConcurrentQueue<void *>()};
}

void publish(void *context, sender *from)
{
    Rig &rig = *static_cast<Rig *>(context);
    moodycamel::ProducerToken token(rig.queue);
    void *payload = must_allocate(1, rig.load.size);
    while (sender_next(from, payload)) {
        void *message = malloc(rig.load.size);
        if (!message || !rig.queue.enqueue(token, memcpy(message, payload, rig.load.size))) {
            give_up("out of memory");
        }
    }
    free(payload);
}

void consume(void *context, size_t, const receiver *to)
{
    Rig &rig = *static_cast<Rig *>(context);
    moodycamel::ConsumerToken token(rig.queue);
    for (void *message; rig.queue.wait_dequeue(token, message), message; free(message)) {
        receiver_take(to, message, rig.load.size);
    }
}

void interrupt(void *context)
{
    Rig &rig = *static_cast<Rig *>(context);
    for (size_t i = 0; i < rig.load.threads; i++) {
        rig.queue.enqueue(nullptr);
    }
}

void close_rig(void *context)
{
    delete static_cast<Rig *>(context);
}

} // namespace

int main(int argc, char **argv)
{
    side moodycamel = {open_rig, publish, consume, interrupt, close_rig};
    return traffic_main(argc, argv, &moodycamel);
}
