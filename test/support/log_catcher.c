#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "support/support.h"

/* One for all catchers, so that a catcher needs no setting up. */
static pthread_mutex_t catcher_lock = PTHREAD_MUTEX_INITIALIZER;

static void catch_line(void *context, warren_log_level level, const char *line)
{
    struct log_catcher *catcher = context;
    pthread_mutex_lock(&catcher_lock);
    size_t room = sizeof catcher->text - catcher->size;
    if (strlen(line) + 1 < room) {
        catcher->size += (size_t)snprintf(catcher->text + catcher->size, room, "%s\n", line);
    }
    catcher->lines_at[level]++;
    pthread_mutex_unlock(&catcher_lock);
}

warren_log log_catcher_hooks(struct log_catcher *catcher)
{
    return (warren_log){catch_line, catcher};
}

bool log_catcher_saw(struct log_catcher *catcher, const char *part)
{
    pthread_mutex_lock(&catcher_lock);
    bool seen = strstr(catcher->text, part) != NULL;
    pthread_mutex_unlock(&catcher_lock);
    return seen;
}
