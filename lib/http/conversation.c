/*
 * One connection: requests in and answers out, one at a time. A body is read only after the
 * request's login has passed, so a stranger can make the server hold no more than a head.
 */
#include <stdio.h>
#include <time.h>

#include "http/server.h"

enum {
    HTTP_PROGRESS_BYTES = 64 * 1024, /* What has to move in each period of the timeout. */
    HTTP_ROOM_RETRY_MS = 20,
    HTTP_SESSION_SHARE_BYTES = 32 * 1024 /* So that a waiting connection holds little input. */
};

struct conversation {
    struct http_job *job; /* NULL between requests. */
    struct http_body body;
    bool admitted;
    bool held; /* Its login is, until the deadline. */
    bool submitted;
    uint64_t crowded_until_ns; /* If not 0, its body waits for room, and gives up then. */
    uint64_t bytes_at_deadline_start;
};

static void conversation_restart_clock(struct session *session)
{
    const struct http_server *server = session->owner;
    struct conversation *conversation = session->state;
    conversation->bytes_at_deadline_start = session->bytes_received + session->bytes_sent;
    warren__session_set_deadline(session, session->loop->now_ns + server->timeout_ns);
}

/* ---- Answers ------------------------------------------------------------------------------- */

static const char *conversation_phrase(unsigned code)
{
    static const struct {
        unsigned code;
        const char *phrase;
    } phrases[] = {{200, "OK"},
                   {201, "Created"},
                   {204, "No Content"},
                   {400, "Bad Request"},
                   {401, "Unauthorized"},
                   {403, "Forbidden"},
                   {404, "Not Found"},
                   {405, "Method Not Allowed"},
                   {408, "Request Timeout"},
                   {413, "Content Too Large"},
                   {414, "URI Too Long"},
                   {431, "Request Header Fields Too Large"}};
    for (size_t i = 0; i < COUNT_OF(phrases); i++) {
        if (phrases[i].code == code) {
            return phrases[i].phrase;
        }
    }
    return "Service Unavailable";
}

static void conversation_send_text(struct session *session, const char *text)
{
    warren__session_send(session, text, strlen(text));
}

/* strftime would spell the names as the host's locale does. */
static void conversation_send_date(struct session *session)
{
    time_t now = (time_t)(warren__wall_ms(session->host) / 1000);
    struct tm parts;
    char line[96];
    if (gmtime_r(&now, &parts)) {
        (void)snprintf(line, sizeof line, "Date: %.3s, %02d %.3s %d %02d:%02d:%02d GMT\r\n",
                       &"SunMonTueWedThuFriSat"[3 * (size_t)parts.tm_wday], parts.tm_mday,
                       &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * (size_t)parts.tm_mon],
                       1900 + parts.tm_year, parts.tm_hour, parts.tm_min, parts.tm_sec);
        conversation_send_text(session, line);
    }
}

static void conversation_send_head(struct session *session, const struct http_answer *answer,
                                   bool keep_alive)
{
    char line[160];
    (void)snprintf(line, sizeof line, "HTTP/1.1 %u %s\r\n", answer->code,
                   conversation_phrase(answer->code));
    conversation_send_text(session, line);
    conversation_send_date(session);
    if (answer->code != 204 && answer->body.text.size == 0) {
        conversation_send_text(session, "Content-Length: 0\r\n"); /* Nothing is not JSON. */
    } else if (answer->code != 204) {
        (void)snprintf(line, sizeof line, "Content-Length: %zu\r\nContent-Type: %s\r\n",
                       answer->body.text.size,
                       answer->content_type ? answer->content_type : "application/json");
        conversation_send_text(session, line);
    }
    if (answer->code == 401) {
        conversation_send_text(session, "WWW-Authenticate: Basic realm=\"warren\"\r\n");
    }
    warren__session_send(session, answer->fields.data, answer->fields.size);
    conversation_send_text(session, keep_alive ? "" : "Connection: close\r\n");
    conversation_send_text(session, "Cache-Control: no-store\r\n"
                                    "Content-Security-Policy: default-src 'self'; base-uri 'none'; "
                                    "form-action 'none'; frame-ancestors 'none'\r\n"
                                    "Cross-Origin-Resource-Policy: same-origin\r\n"
                                    "X-Content-Type-Options: nosniff\r\n\r\n");
}

static void conversation_release_job(void *job)
{
    warren__http_job_free(job);
}

/* Sends the job's answer. The output then owns the job, so that a large body is not copied. */
static void conversation_answer(struct session *session)
{
    struct conversation *conversation = session->state;
    struct http_job *job = conversation->job;
    const struct http_answer *answer = &job->request.answer;
    if (answer->body.text.failed || answer->fields.failed) {
        warren__session_abort(session, "out of memory");
        return;
    }
    bool keep_alive = job->request.head.keep_alive && conversation->body.state == HTTP_BODY_DONE;
    *conversation = (struct conversation){0};
    conversation_send_head(session, answer, keep_alive);
    if (answer->body.text.size == 0 || warren__bytes_are(job->request.head.method, "HEAD")) {
        warren__http_job_free(job);
    } else {
        warren__output_lend(session->host, &session->output,
                            warren__buffer_bytes(&answer->body.text), conversation_release_job,
                            job);
    }
    conversation_restart_clock(session);
    warren__session_pause(session, warren__session_is_full(session));
    if (!keep_alive) {
        warren__session_finish(session);
    }
}

/* Answers a request that cannot be read to its end, and hangs up. */
static void conversation_refuse(struct session *session, unsigned code, const char *reason)
{
    struct http_request *request = &((struct conversation *)session->state)->job->request;
    warren__answer_error(&request->answer, code, code == 503 ? "unavailable" : "bad_request",
                         reason);
    request->head.keep_alive = false;
    conversation_answer(session);
}

/* ---- Requests ------------------------------------------------------------------------------ */

static struct http_job *conversation_begin_job(struct session *session, warren_bytes head)
{
    struct http_server *server = session->owner;
    struct http_job *job = warren__allocate_zeroed(session->host, sizeof *job + head.size);
    if (!job) {
        warren__session_abort(session, "out of memory");
        return NULL;
    }
    warren__store_bytes((uint8_t *)job->head, head);
    warren__list_init(&job->link);
    job->request.site = &server->site;
    job->request.peer = session->peer;
    job->request.answer.body.host = server->site.host;
    ((struct conversation *)session->state)->job = job;
    return job;
}

static bool conversation_is_within_limit(struct session *session, uint64_t more)
{
    struct http_server *server = session->owner;
    struct http_job *job = ((struct conversation *)session->state)->job;
    if (more > server->max_request_bytes - job->body.size) {
        warren__explain(&job->request.error, "the body is over the limit of %zu bytes",
                        server->max_request_bytes);
        conversation_refuse(session, 413, job->request.error.text);
        return false;
    }

    return true;
}

/* Answers a request that was not admitted, or gets ready for the body of one that was. */
static void conversation_heed_head(struct session *session)
{
    struct conversation *conversation = session->state;
    const struct http_head *head = &conversation->job->request.head;
    if (!conversation->admitted) {
        conversation_answer(session);
    } else if (conversation_is_within_limit(session, conversation->body.left)) {
        if (!head->is_old &&
            warren__bytes_are_caseless(warren__http_field(head, "expect"), "100-continue")) {
            conversation_send_text(session, "HTTP/1.1 100 Continue\r\n\r\n");
        }
        conversation_restart_clock(session);
    }
}

/* False if the head is not all here. */
static bool conversation_read_head(struct session *session, warren_bytes *input)
{
    struct conversation *conversation = session->state;
    struct http_head head;
    warren_error error;
    warren_status status =
        warren__http_read_head(*input, false, &head, &conversation->body, &error);
    struct http_job *job =
        status == WARREN_ERR_WOULD_BLOCK
            ? NULL
            : conversation_begin_job(session, (warren_bytes){input->data, head.size});
    if (!job) {
        return false;
    }
    if (status == WARREN_OK && head.host_fields != 1 && (head.host_fields || !head.is_old)) {
        status = FAIL(&error, WARREN_ERR_INVALID, "a request needs one Host header");
    }
    if (status != WARREN_OK) {
        unsigned too_large = memchr(input->data, '\n', input->size) ? 431 : 414;
        conversation_refuse(session, status == WARREN_ERR_TOO_LARGE ? too_large : 400, error.text);
        return false;
    }
    /* Read again, so that it points into the job's copy. */
    warren__http_read_head((warren_bytes){job->head, head.size}, false, &job->request.head,
                           &conversation->body, NULL);
    *input = (warren_bytes){(const uint8_t *)input->data + head.size, input->size - head.size};
    struct http_request *request = &job->request;
    conversation->admitted = warren__request_admit(request);
    conversation->held = request->login != LOGIN_NOT_TRIED &&
                         warren__brake_holds(&request->site->brake, session, request->user,
                                             request->login == LOGIN_PASSED);
    if (conversation->held) {
        warren__session_pause(session, true);
    } else {
        conversation_heed_head(session);
    }
    return true;
}

/* Claims room for as much of the body as the input can hold. If there is none, it pauses. */
static bool conversation_find_room(struct session *session, size_t input_size)
{
    struct http_server *server = session->owner;
    struct conversation *conversation = session->state;
    struct http_job *job = conversation->job;
    uint64_t now_ns = session->loop->now_ns;
    if (warren__room_try_claim(&server->site.room, &job->request.claim,
                               job->body.size + input_size)) {
        if (conversation->crowded_until_ns) {
            conversation->crowded_until_ns = 0;
            conversation_restart_clock(session);
        }
        return true;
    }
    if (!conversation->crowded_until_ns) {
        conversation->crowded_until_ns = now_ns + server->timeout_ns;
    }
    if (now_ns >= conversation->crowded_until_ns) {
        conversation_refuse(session, 503, ROOM_REFUSAL);
    } else {
        warren__session_pause(session, true);
        warren__session_set_deadline(session, now_ns + HTTP_ROOM_RETRY_MS * NS_PER_MS);
    }
    return false;
}

/* False if it needs more input or room, or has refused the request. */
static bool conversation_read_body(struct session *session, warren_bytes *input)
{
    struct conversation *conversation = session->state;
    struct http_job *job = conversation->job;
    if (!conversation_find_room(session, input->size)) {
        return false;
    }
    warren_bytes piece;
    warren_status status =
        warren__http_read_body(&conversation->body, input, &piece, &job->request.error);
    if (status == WARREN_ERR_INVALID) {
        conversation_refuse(session, 400, job->request.error.text);
    }
    if (status != WARREN_OK || !conversation_is_within_limit(session, piece.size)) {
        return false;
    }
    if (piece.size > 0 &&
        !warren__buffer_append(session->host, &job->body, piece.data, piece.size)) {
        conversation_refuse(session, 503, "out of memory");
        return false;
    }
    return true;
}

static void conversation_submit(struct session *session)
{
    struct http_server *server = session->owner;
    struct conversation *conversation = session->state;
    conversation->job->request.body = warren__buffer_bytes(&conversation->job->body);
    conversation->submitted = warren__workers_submit(&server->workers, conversation->job, session);
    if (!conversation->submitted) {
        conversation_refuse(session, 503, "cannot start a thread");
        return;
    }
    warren__session_pause(session, true);
    warren__session_set_deadline(session, NEVER);
}

/* ---- The protocol -------------------------------------------------------------------------- */

static bool conversation_open(struct session *session)
{
    session->state = warren__allocate_zeroed(session->host, sizeof(struct conversation));
    if (session->state) {
        conversation_restart_clock(session);
    }
    return session->state != NULL;
}

static size_t conversation_receive(struct session *session, const uint8_t *data, size_t size)
{
    struct conversation *conversation = session->state;
    warren_bytes input = {data, size};
    for (bool more = true; more && session->phase == SESSION_OPEN && !session->paused;) {
        if (!conversation->job) {
            more = conversation_read_head(session, &input);
        } else if (conversation->body.state != HTTP_BODY_DONE) {
            more = conversation_read_body(session, &input);
        } else {
            conversation_submit(session);
        }
    }
    return size - input.size;
}

static void conversation_service(struct session *session)
{
    struct http_server *server = session->owner;
    struct conversation *conversation = session->state;
    if (!conversation->submitted) {
        warren__session_pause(session, conversation->held || conversation->crowded_until_ns ||
                                           warren__session_is_full(session));
    } else if (warren__workers_are_done(&server->workers, conversation->job)) {
        conversation_answer(session);
    }
}

static void conversation_expire(struct session *session)
{
    struct conversation *conversation = session->state;
    uint64_t moved =
        session->bytes_received + session->bytes_sent - conversation->bytes_at_deadline_start;
    if (conversation->held) {
        conversation->held = false;
        warren__session_pause(session, false);
        conversation_heed_head(session);
        /* A request with no body leaves no input to be offered again. */
        if (conversation->job && conversation->body.state == HTTP_BODY_DONE) {
            conversation_submit(session);
        }
    } else if (conversation->crowded_until_ns) {
        warren__session_pause(session, false);
    } else if (moved >= HTTP_PROGRESS_BYTES) {
        conversation_restart_clock(session);
    } else if (conversation->job) {
        conversation_refuse(session, 408, "the body came too slowly");
    } else {
        warren__session_abort(session, "timed out");
    }
}

static size_t conversation_count_buffers(struct session *session, size_t bytes)
{
    (void)session;
    (void)bytes;
    return HTTP_SESSION_SHARE_BYTES;
}

static void conversation_close(struct session *session, const char *failure)
{
    struct http_server *server = session->owner;
    struct conversation *conversation = session->state;
    (void)failure;
    if (conversation && conversation->submitted) {
        warren__workers_abandon(&server->workers, conversation->job);
    } else if (conversation) {
        warren__http_job_free(conversation->job);
    }
    warren__free(session->host, conversation);
}

const struct protocol warren__http_protocol = {.open = conversation_open,
                                               .receive = conversation_receive,
                                               .service = conversation_service,
                                               .expire = conversation_expire,
                                               .count_buffers = conversation_count_buffers,
                                               .close = conversation_close};
