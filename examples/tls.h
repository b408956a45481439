/* OpenSSL, put around each connection through the transport hooks, for a server or a client. */
#ifndef EXAMPLE_TLS_H
#define EXAMPLE_TLS_H

#include <stdlib.h>
#include <string.h>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <warren/transport.h>

struct tls_settings {
    SSL_CTX *context;
    BIO_METHOD *inner_method;
};

struct tls_stream {
    SSL *ssl;
    const warren_stream *inner;
    const char *error;
    bool inner_ended;
};

/* ---- OpenSSL reads and writes warren's inner stream ---------------------------------------- */

static int inner_read(BIO *bio, char *buffer, size_t capacity, size_t *out_size)
{
    struct tls_stream *tls = BIO_get_data(bio);
    warren_status status = tls->inner->read(tls->inner->context, buffer, capacity, out_size);
    tls->inner_ended = status == WARREN_ERR_CLOSED;
    BIO_clear_retry_flags(bio);
    if (status == WARREN_ERR_WOULD_BLOCK) {
        BIO_set_retry_read(bio);
    }
    return status == WARREN_OK;
}

static int inner_write(BIO *bio, const char *data, size_t size, size_t *out_size)
{
    const struct tls_stream *tls = BIO_get_data(bio);
    warren_status status =
        tls->inner->write(tls->inner->context, &(warren_bytes){data, size}, 1, out_size);
    BIO_clear_retry_flags(bio);
    if (status == WARREN_ERR_WOULD_BLOCK) {
        BIO_set_retry_write(bio);
    }
    return status == WARREN_OK;
}

static long inner_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* ---- warren reads and writes OpenSSL ------------------------------------------------------- */

static warren_status tls_status(struct tls_stream *tls, int result)
{
    int error = SSL_get_error(tls->ssl, result);
    tls->error = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    if (error == SSL_ERROR_NONE) {
        return WARREN_OK;
    }
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
        return WARREN_ERR_WOULD_BLOCK;
    }
    /* Each protocol marks its own end, so a stream that is cut short needs no error from TLS. */
    return error == SSL_ERROR_ZERO_RETURN || tls->inner_ended ? WARREN_ERR_CLOSED
                                                              : WARREN_ERR_SYSTEM;
}

static warren_status tls_read(void *context, void *buffer, size_t capacity, size_t *out_size)
{
    struct tls_stream *tls = context;
    return tls_status(tls, SSL_read_ex(tls->ssl, buffer, capacity, out_size));
}

/* Gathers a full record, as a part may be only a frame's head. */
static warren_status tls_write(void *context, const warren_bytes *parts, size_t count,
                               size_t *out_size)
{
    struct tls_stream *tls = context;
    char record[SSL3_RT_MAX_PLAIN_LENGTH];
    size_t size = 0;
    for (size_t i = 0; i < count && size < sizeof record; i++) {
        size_t taken = parts[i].size < sizeof record - size ? parts[i].size : sizeof record - size;
        memcpy(record + size, parts[i].data, taken);
        size += taken;
    }
    return tls_status(tls, SSL_write_ex(tls->ssl, record, size, out_size));
}

static void tls_finish(void *context)
{
    const struct tls_stream *tls = context;
    SSL_shutdown(tls->ssl);
    ERR_clear_error();
    if (tls->inner->finish) {
        tls->inner->finish(tls->inner->context);
    }
}

static const char *tls_error(void *context)
{
    const struct tls_stream *tls = context;
    return tls->error || !tls->inner->error ? tls->error : tls->inner->error(tls->inner->context);
}

static void tls_close(void *context)
{
    struct tls_stream *tls = context;
    SSL_free(tls->ssl);
    free(tls);
}

/* The transport's hook. Its context is a `struct tls_settings`. */
static warren_status tls_wrap(void *context, const warren_stream *inner, warren_peer *peer,
                              warren_stream *out_stream)
{
    const struct tls_settings *settings = context;
    struct tls_stream *tls = malloc(sizeof *tls);
    SSL *ssl = SSL_new(settings->context);
    BIO *bio = BIO_new(settings->inner_method);
    if (!tls || !ssl || !bio || !(SSL_is_server(ssl) || SSL_set1_host(ssl, peer->host))) {
        BIO_free(bio);
        SSL_free(ssl);
        free(tls);
        return WARREN_ERR_NO_MEMORY;
    }
    *tls = (struct tls_stream){.ssl = ssl, .inner = inner};
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    /* The first read or write does the handshake. */
    (SSL_is_server(ssl) ? SSL_set_accept_state : SSL_set_connect_state)(ssl);
    peer->secure = true;
    *out_stream = (warren_stream){.read = tls_read,
                                  .write = tls_write,
                                  .finish = tls_finish,
                                  .error = tls_error,
                                  .close = tls_close,
                                  .context = tls};
    return WARREN_OK;
}

/* A client's context should verify its peers, with SSL_CTX_set_verify. Exits on failure. */
static struct tls_settings tls_settings_for(SSL_CTX *context)
{
    BIO_METHOD *method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "warren");
    if (!context || !method || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION)) {
        ERR_print_errors_fp(stderr);
        exit(EXIT_FAILURE);
    }
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
    BIO_meth_set_read_ex(method, inner_read);
    BIO_meth_set_write_ex(method, inner_write);
    BIO_meth_set_ctrl(method, inner_control);
    return (struct tls_settings){context, method};
}

#endif
