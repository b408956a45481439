/*
 * NATS's side of the rows of a broker's CPU time. As in amqp/, one thread drives a publishing and a
 * subscribing connection, sends each message when it is due, and checks that all arrive in order.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/measure.h"

#define PUBLISH_HEAD "PUB work 256\r\n"
#define DELIVERY_HEAD "MSG work 1 256\r\n"

enum {
    BODY_BYTES = 256,
    PUBLISH_BYTES = sizeof PUBLISH_HEAD - 1 + BODY_BYTES + 2,
    DELIVERY_BYTES = sizeof DELIVERY_HEAD - 1 + BODY_BYTES + 2,
    MOST_IN_FLIGHT = 200,
    CONNECT_ATTEMPTS = 1000
};

struct flow {
    int publisher;
    int subscriber;
    uint64_t sent;
    uint64_t received;
    size_t input_size;
    char input[MOST_IN_FLIGHT * DELIVERY_BYTES];
};

static void send_all(int peer, const void *bytes, size_t size)
{
    if (write(peer, bytes, size) != (ssize_t)size) {
        give_up("cannot write to NATS");
    }
}

/* Returns once the server has acted on the commands. It may still be starting. */
static int open_connection(uint16_t port, const char *commands)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    for (int attempt = 0; connect(peer, (struct sockaddr *)&address, sizeof address); attempt++) {
        if (attempt == CONNECT_ATTEMPTS) {
            give_up("NATS is not listening on port %d", port);
        }
        sleep_ns(NS_PER_SECOND / 100);
    }
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    dprintf(peer, "CONNECT {\"verbose\":false}\r\n%sPING\r\n", commands);
    for (char last[6] = {0}; memcmp(last, "PONG\r\n", sizeof last) != 0;) {
        memmove(last, last + 1, sizeof last - 1);
        if (read(peer, &last[sizeof last - 1], 1) != 1) {
            give_up("NATS closed the connection");
        }
    }
    return peer;
}

static void publish(struct flow *flow, uint64_t count)
{
    static char output[MOST_IN_FLIGHT * PUBLISH_BYTES];
    for (uint64_t i = 0; i < count; i++, flow->sent++) {
        char *body = mempcpy(output + i * PUBLISH_BYTES, PUBLISH_HEAD, sizeof PUBLISH_HEAD - 1);
        memcpy(body, &flow->sent, sizeof flow->sent);
        body[BODY_BYTES] = '\r';
        body[BODY_BYTES + 1] = '\n';
    }
    send_all(flow->publisher, output, (size_t)count * PUBLISH_BYTES);
}

/* Reads what arrives within the wait. The server's one other line, a ping, needs no answer yet. */
static void receive(struct flow *flow, uint64_t wait_ns)
{
    struct timespec wait = {(time_t)(wait_ns / NS_PER_SECOND), (long)(wait_ns % NS_PER_SECOND)};
    if (ppoll(&(struct pollfd){.fd = flow->subscriber, .events = POLLIN}, 1, &wait, NULL) <= 0) {
        return;
    }
    char *at = flow->input;
    ssize_t size =
        read(flow->subscriber, at + flow->input_size, sizeof flow->input - flow->input_size);
    if (size <= 0) {
        give_up("NATS closed the connection");
    }
    for (flow->input_size += (size_t)size; flow->input_size >= DELIVERY_BYTES;) {
        size_t taken = sizeof "PING\r\n" - 1;
        if (memcmp(at, "PING\r\n", taken) != 0) {
            if (memcmp(at + sizeof DELIVERY_HEAD - 1, &flow->received, sizeof flow->received) !=
                0) {
                give_up("a message is damaged, lost or out of order");
            }
            flow->received++;
            taken = DELIVERY_BYTES;
        }
        at += taken;
        flow->input_size -= taken;
    }
    memmove(flow->input, at, flow->input_size);
}

static void run(struct flow *flow, uint64_t count, uint64_t rate)
{
    uint64_t first = flow->sent;
    uint64_t start_ns = now_ns();
    while (flow->received < first + count) {
        uint64_t done = flow->sent - first;
        uint64_t elapsed_ns = now_ns() - start_ns;
        uint64_t due = elapsed_ns * rate / NS_PER_SECOND + 1;
        uint64_t room = MOST_IN_FLIGHT - (flow->sent - flow->received);
        uint64_t batch = (due < count ? due : count) - done;
        if (done == count || !room) {
            receive(flow, NS_PER_SECOND);
        } else if (batch) {
            publish(flow, batch < room ? batch : room);
            receive(flow, 0);
        } else {
            receive(flow, done * NS_PER_SECOND / rate - elapsed_ns);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        give_up("usage: %s PORT PID RATE SECONDS", argv[0]);
    }
    uint16_t port = (uint16_t)strtoul(argv[1], NULL, 10);
    pid_t pid = (pid_t)strtol(argv[2], NULL, 10);
    uint64_t rate = strtoull(argv[3], NULL, 10);
    uint64_t count = (uint64_t)((double)rate * strtod(argv[4], NULL));
    if (!count) {
        give_up("the rate and the time must be positive");
    }
    static struct flow flow;
    flow.subscriber = open_connection(port, "SUB work 1\r\n");
    flow.publisher = open_connection(port, "");
    prctl(PR_SET_TIMERSLACK, 1UL);

    run(&flow, rate / 10 + 1, rate); /* To warm up. */
    uint64_t before_ns = cpu_ns_of(pid);
    run(&flow, count, rate);
    printf("{\"cpu_s\": %.4g}\n", (double)(cpu_ns_of(pid) - before_ns) / 1e9 / (double)count);
    return EXIT_SUCCESS;
}
