/* The core and the journal, on files. */
#include <stdio.h>

#include "base/compiler.h"
#include "letters.h"

static bool user_deleted;
static bool queue_deleted;
static bool backed_up;
static unsigned attempts;
static char copy[16]; /* The latest backup's directory. */

static void begin_empty(void)
{
    directory = temporary_directory_create();
    letters = (struct letters){0};
    user_deleted = queue_deleted = backed_up = false;
}

static void fill(void)
{
    DO(letters_open_on("data"));
    DECLARE(.name = "dead");
    DECLARE(.name = "q", .lazy = true, .dead_letter_exchange = "",
            .dead_letter_routing_key = "dead", .message_ttl_ms = 3600000);
    DO_ON(channel, warren_user_set(channel, &(warren_user){.name = "u", .password = "p"}));
    letters_send("q", "abc");
}

static void begin_filled(void)
{
    begin_empty();
    fill();
    DECLARE(.name = "old");
    letters_close();
}

static warren_status delete_user(void)
{
    warren_status status = warren_user_delete(channel, "u");
    return status == WARREN_ERR_NOT_FOUND && faults_have_struck() ? warren_channel_sync(channel)
                                                                  : status;
}

static void recover_and_work(void)
{
    warren_delivery *delivery = NULL;
    DO(letters_open_on("data"));
    DO_ON(channel, warren_queue_get(channel, "q", false, &delivery, NULL));
    CHECK(warren_delivery_reject(delivery) == WARREN_OK);
    letters_send("q", "d");
    DO_ON(channel, delete_user());
    user_deleted = true;
    DO_ON(channel, warren_queue_delete(channel, "old", 0, NULL));
    DO_ON(channel, warren_channel_sync(channel));
    queue_deleted = true;
    AWAIT((letters_receive("dead"), letters.received & 1));
    letters_send("q", "e");
}

static warren_status back_up(void)
{
    warren_storage storage;
    (void)snprintf(copy, sizeof copy, "copy-%u", ++attempts);
    warren_status status = letters_open_files(copy, &storage);
    if (status == WARREN_OK) {
        status = warren_broker_backup(channel, &storage);
        (void)snprintf(faults_error()->text, sizeof faults_error()->text, "%s",
                       warren_channel_error(channel));
    }
    return status;
}

static void begin_open(void)
{
    begin_empty();
    fill();
}

static void make_a_backup(void)
{
    DO(back_up());
    backed_up = true;
}

static void verify(void)
{
    CHECK(letters_open_on(backed_up ? copy : "data") == WARREN_OK);
    letters_receive("dead");
    CHECK(letters_have_arrived("q"));
    unsigned tags;
    CHECK(!user_deleted ||
          warren_user_authenticate(broker, "u", warren_text("p"), true, &tags) != WARREN_OK);
    warren_queue_options old = {.name = "old", .passive = true};
    CHECK(!queue_deleted || warren_queue_declare(channel, &old, NULL) == WARREN_ERR_NOT_FOUND);
    DECLARE(.name = "new");
    CHECK(letters_try_send("new", 'z') == WARREN_OK);
    letters_close();
    temporary_directory_remove(&directory);
}

int main(void)
{
    static const struct story stories[] = {
        {"a new directory", 0, begin_empty, fill, letters_close, verify},
        {"recovery and work", 0, begin_filled, recover_and_work, letters_close, verify},
        {"a backup", 1U << FAULT_THREAD, begin_open, make_a_backup, letters_close, verify},
    };
    return faults_run("faults in storage", stories, COUNT_OF(stories));
}
