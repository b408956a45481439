/*
 * The threads that answer requests, so that an event loop never waits for a sync, the memory bound
 * or a long listing. One starts when a job finds the others busy.
 */
#ifndef WARREN_HTTP_WORKERS_H
#define WARREN_HTTP_WORKERS_H

#include "http/request.h"
#include "net/session.h"

enum {
    HTTP_WORKERS_MAX = 8
};

/* A request with the memory that it borrows. */
struct http_job {
    struct http_request request;
    struct buffer body;

    /* Guarded by the workers' mutex. */
    struct list link;        /* While it waits for a worker. */
    struct session *session; /* To wake when it is done. NULL if that has closed. */
    bool done;

    char head[];
};

struct http_workers {
    const warren_host *host;

    /* Guarded by mutex. */
    struct mutex mutex;
    pthread_cond_t changed;
    struct list waiting;
    size_t unfinished;
    bool stopping;
    size_t count;
    pthread_t threads[HTTP_WORKERS_MAX];
};

void warren__http_job_free(struct http_job *job);

void warren__workers_init(struct http_workers *workers, const warren_host *host);

/* False if there is no thread to do it. Otherwise the job is the workers' until it is done. */
bool warren__workers_submit(struct http_workers *workers, struct http_job *job,
                            struct session *session);
bool warren__workers_are_done(struct http_workers *workers, const struct http_job *job);

/* Has a submitted job freed, now or when it is done. */
void warren__workers_abandon(struct http_workers *workers, struct http_job *job);

/* Waits for the jobs that are running. All must have been abandoned. */
void warren__workers_stop(struct http_workers *workers);

#endif
