/*
 * AMQP over TLS: a listener whose transport is the OpenSSL wrapper of tls.h.
 *
 *     amqps CERTIFICATE.pem KEY.pem [ADDRESS]
 */
#include <signal.h>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <warren/admin.h>
#include <warren/amqp.h>

#include "example.h"
#include "tls.h"

static struct tls_settings tls_settings_load(const char *certificate, const char *key)
{
    struct tls_settings settings = tls_settings_for(SSL_CTX_new(TLS_server_method()));
    if (!SSL_CTX_use_certificate_chain_file(settings.context, certificate) ||
        !SSL_CTX_use_PrivateKey_file(settings.context, key, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(settings.context)) {
        ERR_print_errors_fp(stderr);
        exit(EXIT_FAILURE);
    }
    return settings;
}

static void print_line(void *context, warren_log_level level, const char *line)
{
    (void)context;
    (void)level;
    fprintf(stderr, "%s\n", line);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("Usage: amqps CERTIFICATE.pem KEY.pem [ADDRESS]\n", stderr);
        return EXIT_FAILURE;
    }
    struct tls_settings settings = tls_settings_load(argv[1], argv[2]);
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);

    warren_broker *broker;
    warren_channel *channel;
    warren_user guest = {.name = "guest", .password = "guest"}; /* From this machine only. */
    warren_permission rights = {"guest", "/", .configure = ".*", .write = ".*", .read = ".*"};
    check(NULL,
          warren_broker_open(&(warren_broker_options){.host.log = {.write = print_line}}, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));
    check(channel, warren_user_set(channel, &guest));
    check(channel, warren_permission_set(channel, &rights));

    warren_listener_options listener = {.address = argc > 3 ? argv[3] : "127.0.0.1:5671",
                                        .wrapper = {tls_wrap, &settings}};
    check(NULL, warren_amqp_listen(broker, &(warren_amqp_options){.listener = listener}, NULL));

    int received;
    sigwait(&stop, &received);
    warren_broker_close(broker);
    SSL_CTX_free(settings.context);
    BIO_meth_free(settings.inner_method);
}
