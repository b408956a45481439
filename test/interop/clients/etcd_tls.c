/* etcd_tls URL CERTIFICATE: stores an object in etcd over TLS, and reads it back. */
#include <openssl/ssl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <warren/etcd.h>

enum {
    OBJECT_BYTES = 1000000
};

struct program {
    SSL_CTX *tls;
    BIO_METHOD *method;
    sem_t finished;
};

static int inner_read(BIO *bio, char *buffer, size_t capacity, size_t *out_size)
{
    const warren_stream *inner = BIO_get_data(bio);
    warren_status status = inner->read(inner->context, buffer, capacity, out_size);
    BIO_clear_retry_flags(bio);
    if (status == WARREN_ERR_WOULD_BLOCK) {
        BIO_set_retry_read(bio);
    }
    return status == WARREN_OK;
}

static int inner_write(BIO *bio, const char *data, size_t size, size_t *out_size)
{
    const warren_stream *inner = BIO_get_data(bio);
    warren_status status = inner->write(inner->context, &(warren_bytes){data, size}, 1, out_size);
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

static warren_status outcome(const SSL *session, int result)
{
    int error = SSL_get_error(session, result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
        return WARREN_ERR_WOULD_BLOCK;
    }
    return error == SSL_ERROR_NONE ? WARREN_OK : WARREN_ERR_CLOSED;
}

static warren_status secure_read(void *session, void *buffer, size_t capacity, size_t *out_size)
{
    return outcome(session, SSL_read_ex(session, buffer, capacity, out_size));
}

static warren_status secure_write(void *session, const warren_bytes *parts, size_t count,
                                  size_t *out_size)
{
    (void)count;
    return outcome(session, SSL_write_ex(session, parts->data, parts->size, out_size));
}

static void secure_close(void *session)
{
    SSL_free(session);
}

static warren_status secure(void *context, const warren_stream *inner, warren_peer *peer,
                            warren_stream *out_stream)
{
    const struct program *program = context;
    SSL *session = SSL_new(program->tls);
    BIO *bio = BIO_new(program->method);
    BIO_set_data(bio, (void *)inner);
    SSL_set_bio(session, bio, bio);
    SSL_set1_host(session, peer->host);
    SSL_set_connect_state(session);
    *out_stream = (warren_stream){
        .read = secure_read, .write = secure_write, .close = secure_close, .context = session};
    return WARREN_OK;
}

static warren_status on_active(void *context, const warren_storage *storage)
{
    static char written[OBJECT_BYTES];
    static char read[OBJECT_BYTES];
    struct program *program = context;
    size_t size = 0;
    memset(written, 'w', sizeof written);
    if (storage->create(storage->context, "x", 0) == WARREN_OK &&
        storage->append(storage->context, "x", &(warren_bytes){written, OBJECT_BYTES}, 1) ==
            WARREN_OK &&
        storage->sync(storage->context, "x") == WARREN_OK &&
        storage->read(storage->context, "x", 0, read, OBJECT_BYTES, &size) == WARREN_OK &&
        memcmp(read, written, size) == 0) {
        printf("read back %zu bytes\n", size);
    }
    storage->close(storage->context);
    sem_post(&program->finished);
    return WARREN_OK;
}

static void on_standby(void *context, const char *reason)
{
    (void)context;
    (void)reason;
}

int main(int argc, char **argv)
{
    struct program program = {.tls = SSL_CTX_new(TLS_client_method()),
                              .method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "warren")};
    if (argc != 3 || !SSL_CTX_load_verify_file(program.tls, argv[2])) {
        return EXIT_FAILURE;
    }
    SSL_CTX_set_verify(program.tls, SSL_VERIFY_PEER, NULL);
    BIO_meth_set_read_ex(program.method, inner_read);
    BIO_meth_set_write_ex(program.method, inner_write);
    BIO_meth_set_ctrl(program.method, inner_control);
    sem_init(&program.finished, 0, 0);

    warren_etcd *node;
    warren_etcd_options options = {.endpoints = argv[1],
                                   .cluster = "test",
                                   .node = "a",
                                   .wrapper = {secure, &program},
                                   .on_active = on_active,
                                   .on_standby = on_standby,
                                   .context = &program};
    if (warren_etcd_open(&options, &node) != WARREN_OK) {
        return EXIT_FAILURE;
    }
    sem_wait(&program.finished);
    warren_etcd_close(node);
    BIO_meth_free(program.method);
    SSL_CTX_free(program.tls);
    return EXIT_SUCCESS;
}
