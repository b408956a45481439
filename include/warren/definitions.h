/*
 * Definitions are a broker without its messages: vhosts, users, permissions, policies, parameters,
 * exchanges, queues and bindings, in the JSON that RabbitMQ imports and exports. These calls need
 * no listener, act as the host, and may be made from any thread.
 */
#ifndef WARREN_DEFINITIONS_H
#define WARREN_DEFINITIONS_H

#include <warren/warren.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct warren_definitions_options {
    /* Only what is in this vhost, which must exist: no users or permissions. NULL: everything. */
    const char *vhost;

    /* A callback for each thing that an import leaves out, with its line and the reason: a stream
     * queue, say, or a queue that exists with other options. NULL: these go to the log. */
    void (*on_warning)(void *context, const char *warning);

    void *context;
    warren_error *error;

    const char *actor; /* Whom the log names for an import's changes. NULL: "an import". */

    /* For a file that is imported at every start, so that it does not undo later changes: do
     * nothing if the text is the same as at the last import with this option. */
    bool only_if_changed;
} warren_definitions_options;

/**
 * Adds definitions to the broker, and waits until they are synced. Vhosts, users, permissions,
 * policies and parameters replace those of the same name. Nothing is deleted but a permission
 * that the text restricts in a way that warren cannot enforce.
 *
 * All of the text is checked first, so a bad one changes nothing, and its sentence gives the line.
 * An import that runs out of memory or storage part-way can be repeated.
 *
 * Errors:
 *   WARREN_ERR_INVALID    It is not JSON, or something in it is malformed or refers to nothing.
 *   WARREN_ERR_TOO_LARGE  Over 256 MiB or 8 million values, or nested more than 80 deep.
 *   WARREN_ERR_NOT_FOUND  The options name a vhost that does not exist.
 */
WARREN_API warren_status warren_definitions_import(warren_broker *broker,
                                                   const warren_definitions_options *options,
                                                   warren_bytes text);

/**
 * Calls `write(context, text)` once with the definitions, sorted by name. Exclusive queues and
 * built-in exchanges are left out. The text holds password hashes and the passwords of links.
 *
 * Ownership: `write` borrows the text.
 * Errors: WARREN_ERR_NOT_FOUND, as above.
 */
WARREN_API warren_status warren_definitions_export(warren_broker *broker,
                                                   const warren_definitions_options *options,
                                                   void (*write)(void *context, warren_bytes text),
                                                   void *context);

#ifdef __cplusplus
}
#endif

#endif
