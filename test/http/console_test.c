/* The console's files are compiled into the library, and must come out as they went in. */
#include "rig.h"

#include <dirent.h>
#include <stdio.h>

static void each_file_is_served_as_it_was_written(void **state)
{
    struct rig *rig = *state;
    size_t served = 0;
    DIR *folder = opendir("lib/http/console");
    assert_non_null(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.') {
            continue;
        }
        char line[400];
        char written[64 * 1024];
        (void)snprintf(line, sizeof line, "lib/http/console/%s", entry->d_name);
        FILE *file = fopen(line, "rb");
        assert_non_null(file);
        written[fread(written, 1, sizeof written - 1, file)] = '\0';
        assert_int_equal(fclose(file), 0);

        (void)snprintf(line, sizeof line, "GET /%s HTTP/1.1\r\nHost: localhost\r\n\r\n",
                       entry->d_name);
        rig_send(rig, line);
        assert_int_equal(rig_receive(rig), 200);
        assert_string_equal(rig->body, written);
        served++;
    }
    closedir(folder);
    assert_true(served > 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {rig_test(each_file_is_served_as_it_was_written)};
    return cmocka_run_group_tests_name("console", tests, NULL, NULL);
}
