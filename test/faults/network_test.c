/* The core's own threads and descriptors, the AMQP listener, and links. */
#include <stdio.h>
#include <warren/amqp.h>
#include <warren/link.h>

#include "base/compiler.h"
#include "letters.h"

static void furnish(void)
{
    letters = (struct letters){0};
    CHECK(warren_user_set(channel, &(warren_user){.name = "u", .password = "p"}) == WARREN_OK);
    CHECK(warren_permission_set(channel, &(warren_permission){"u", "/", ".*", ".*", ".*"}) ==
          WARREN_OK);
    DECLARE(.name = "from");
}

static void begin(void)
{
    CHECK(letters_open(NULL) == WARREN_OK);
    furnish();
}

static void begin_on_files(void)
{
    directory = temporary_directory_create();
    CHECK(letters_open_on("data") == WARREN_OK);
    furnish();
}

/* What the link took from its source must have been stored at its destination. */
static void verify_files(void)
{
    CHECK(letters_open_on("data") == WARREN_OK);
    letters_receive("from");
    CHECK(letters_have_arrived("to"));
    letters_close();
    temporary_directory_remove(&directory);
}

static void timers_and_descriptors(void)
{
    int descriptor = -1;
    warren_properties brief = {.expiration_ms = 1};
    DO_ON(channel, warren_channel_descriptor(channel, &descriptor));
    DECLARE(.name = "brief", .dead_letter_exchange = "", .dead_letter_routing_key = "from");
    DO_ON(channel, warren_publish(channel, &(warren_message){.routing_key = "brief",
                                                             .properties = &brief,
                                                             .body = {"a", 1}}));
    AWAIT((letters_receive("from"), letters.received));
}

/* The link's one remote end is this broker's own listener. */
static void link_through_listener(bool outward)
{
    warren_listener *listener = NULL;
    warren_links *links = NULL;
    warren_amqp_options options = {.listener = {.address = "127.0.0.1:0", .threads = 2},
                                   .error = faults_error()};
    DO(warren_amqp_listen(broker, &options, &listener));
    DO(warren_links_open(broker, &(warren_links_options){.error = faults_error()}, &links));
    char uri[80];
    (void)snprintf(uri, sizeof uri, "amqp://u:p@%s", warren_listener_address(listener));
    warren_link link = {.name = "l",
                        .source = {.uri = outward ? NULL : uri, .queue = "from"},
                        .destination = {.uri = outward ? uri : NULL, .queue = "to"},
                        .prefetch = 2,
                        .add_forward_headers = true};
    letters_send("from", "abc");
    DO_ON(channel, warren_link_set(channel, &link));
    AWAIT(letters_have_arrived("to"));
}

static void outward(void)
{
    link_through_listener(true);
}

static void inward(void)
{
    link_through_listener(false);
}

int main(void)
{
    static const struct story stories[] = {
        {"timers", SPARED_FILE_FAULTS, begin, timers_and_descriptors, letters_close, NULL},
        {"an outward link", SPARED_FILE_FAULTS, begin, outward, letters_close, NULL},
        {"an inward link", SPARED_FILE_FAULTS, begin, inward, letters_close, NULL},
        {"a link on files", 1U << FAULT_THREAD, begin_on_files, outward, letters_close,
         verify_files},
    };
    return faults_run("faults in the network", stories, COUNT_OF(stories));
}
