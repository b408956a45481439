/* etcd_tls URL CERTIFICATE: stores an object in etcd over TLS, and reads it back. */
#include <openssl/ssl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <warren/etcd.h>

#include "../../../examples/tls.h"

enum {
    OBJECT_BYTES = 1000000
};

static warren_status on_active(void *context, const warren_storage *storage)
{
    static char written[OBJECT_BYTES];
    static char read[OBJECT_BYTES];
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
    sem_post(context);
    return WARREN_OK;
}

static void on_standby(void *context, const char *reason)
{
    (void)context;
    (void)reason;
}

int main(int argc, char **argv)
{
    struct tls_settings tls = tls_settings_for(SSL_CTX_new(TLS_client_method()));
    if (argc != 3 || !SSL_CTX_load_verify_file(tls.context, argv[2])) {
        return EXIT_FAILURE;
    }
    SSL_CTX_set_verify(tls.context, SSL_VERIFY_PEER, NULL);
    sem_t finished;
    sem_init(&finished, 0, 0);

    warren_etcd *node;
    warren_etcd_options options = {.endpoints = argv[1],
                                   .cluster = "test",
                                   .node = "a",
                                   .wrapper = {tls_wrap, &tls},
                                   .on_active = on_active,
                                   .on_standby = on_standby,
                                   .context = &finished};
    if (warren_etcd_open(&options, &node) != WARREN_OK) {
        return EXIT_FAILURE;
    }
    sem_wait(&finished);
    warren_etcd_close(node);
    BIO_meth_free(tls.inner_method);
    SSL_CTX_free(tls.context);
    return EXIT_SUCCESS;
}
