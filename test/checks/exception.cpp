// An exception that leaves a callback passes through warren, and harms only that channel.
#include <warren/warren.h>

int main()
{
    warren_broker *broker;
    warren_channel *channel;
    warren_channel *other;
    warren_broker_open(nullptr, &broker);
    warren_channel_open(broker, nullptr, &channel);
    warren_channel_open(broker, nullptr, &other);

    warren_queue_options queue = {};
    queue.name = "q";
    warren_queue_declare(channel, &queue, nullptr);
    warren_consumer_options consumer = {};
    consumer.queue = "q";
    consumer.on_delivery = [](void *, warren_delivery *) { throw 1; };
    warren_consumer_open(channel, &consumer, nullptr);
    warren_message message = {};
    message.routing_key = "q";
    warren_publish(other, &message);

    try {
        warren_channel_dispatch(channel, 0, nullptr);
    } catch (int) {
        return warren_channel_dispatch(channel, 0, nullptr) != WARREN_ERR_STATE ||
               warren_publish(other, &message) != WARREN_OK;
    }
    return 1;
}
