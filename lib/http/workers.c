#include "http/workers.h"

void warren__http_job_free(struct http_job *job)
{
    if (job) {
        struct http_site *site = job->request.site;
        warren__room_release(&site->room, &job->request.claim);
        warren__buffer_free(site->host, &job->body);
        warren__buffer_free(site->host, &job->request.answer.fields);
        warren__buffer_free(site->host, &job->request.answer.body.text);
        warren__free(site->host, job);
    }
}

static void http_job_serve(struct http_job *job, warren_channel **admin)
{
    struct http_request *request = &job->request;
    warren__request_serve(request, admin);
    warren__room_claim(&request->site->room, &request->claim,
                       job->body.size + request->answer.body.text.size);
}

static void *http_worker_run(void *context)
{
    struct http_workers *workers = context;
    warren_channel *admin = NULL;
    warren__mutex_lock(&workers->mutex);
    while (!workers->stopping) {
        if (warren__list_is_empty(&workers->waiting)) {
            warren__condition_wait(&workers->changed, &workers->mutex, NEVER);
            continue;
        }
        struct http_job *job = CONTAINER_OF(workers->waiting.next, struct http_job, link);
        warren__list_remove(&job->link);
        warren__mutex_unlock(&workers->mutex);
        http_job_serve(job, &admin);
        warren__mutex_lock(&workers->mutex);
        workers->unfinished--;
        job->done = true;
        if (job->session) {
            warren__session_wake(job->session);
        } else {
            warren__http_job_free(job);
        }
    }
    warren__mutex_unlock(&workers->mutex);
    warren_channel_close(admin);
    return NULL;
}

void warren__workers_init(struct http_workers *workers, const warren_host *host)
{
    *workers = (struct http_workers){.host = host, .changed = PTHREAD_COND_INITIALIZER};
    warren__mutex_init(&workers->mutex, host, LOCK_HTTP_WORKERS);
    warren__list_init(&workers->waiting);
}

bool warren__workers_submit(struct http_workers *workers, struct http_job *job,
                            struct session *session)
{
    warren__mutex_lock(&workers->mutex);
    if (workers->unfinished >= workers->count && workers->count < HTTP_WORKERS_MAX &&
        warren__thread_start(workers->host, "warren-http", &workers->threads[workers->count],
                             http_worker_run, workers)) {
        workers->count++;
    }
    bool taken = workers->count > 0;
    if (taken) {
        job->session = session;
        workers->unfinished++;
        warren__list_append(&workers->waiting, &job->link);
    }
    warren__mutex_unlock(&workers->mutex);
    pthread_cond_signal(&workers->changed);
    return taken;
}

bool warren__workers_are_done(struct http_workers *workers, const struct http_job *job)
{
    warren__mutex_lock(&workers->mutex);
    bool done = job->done;
    warren__mutex_unlock(&workers->mutex);
    return done;
}

void warren__workers_abandon(struct http_workers *workers, struct http_job *job)
{
    warren__mutex_lock(&workers->mutex);
    bool waiting = !warren__list_is_empty(&job->link);
    bool running = !waiting && !job->done;
    workers->unfinished -= waiting;
    warren__list_remove(&job->link);
    job->session = NULL;
    warren__mutex_unlock(&workers->mutex);
    warren__http_job_free(running ? NULL : job);
}

void warren__workers_stop(struct http_workers *workers)
{
    warren__mutex_lock(&workers->mutex);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->changed);
    warren__mutex_unlock(&workers->mutex);
    for (size_t i = 0; i < workers->count; i++) {
        pthread_join(workers->threads[i], NULL);
    }
    pthread_cond_destroy(&workers->changed);
    warren__mutex_destroy(&workers->mutex);
}
