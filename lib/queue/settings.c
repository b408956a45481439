#include "queue/settings.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/bytes.h"
#include "message/properties.h"

enum {
    DEFAULT_DELIVERY_LIMIT = 20,
    DELIVERY_LIMIT_NONE = 999999999, /* Clients give this much, or more, for "none". */
    DEFAULT_RETRY_MAX_DELAY_MS = 60 * 60 * 1000,
    DEFAULT_DEDUPLICATION_SIZE = 100000
};

enum argument {
    ARGUMENT_TTL,
    ARGUMENT_EXPIRES,
    ARGUMENT_MAX_LENGTH,
    ARGUMENT_MAX_BYTES,
    ARGUMENT_OVERFLOW,
    ARGUMENT_DEAD_EXCHANGE,
    ARGUMENT_DEAD_KEY,
    ARGUMENT_DEAD_STRATEGY,
    ARGUMENT_DELIVERY_LIMIT,
    ARGUMENT_RETRY_DELAY,
    ARGUMENT_RETRY_MAX_DELAY,
    ARGUMENT_ACK_TIMEOUT,
    ARGUMENT_MODE,
    ARGUMENT_MASTER_LOCATOR,
    ARGUMENT_LEADER_LOCATOR,
    ARGUMENT_VERSION,
    ARGUMENT_POLICY_COUNT, /* A policy may set those above. */
    ARGUMENT_MAX_PRIORITY = ARGUMENT_POLICY_COUNT,
    ARGUMENT_DEDUPLICATION,
    ARGUMENT_DEDUPLICATION_SIZE,
    ARGUMENT_SINGLE_ACTIVE,
    ARGUMENT_TYPE,
    ARGUMENT_HA_POLICY,
    ARGUMENT_HA_NODES,
    ARGUMENT_COUNT
};

#define LOCATOR_CHOICES "client-local, balanced, min-masters, least-leaders, random"

static const struct argument_rule {
    const char *name;
    warren_type type; /* WARREN_TYPE_INT64 stands for any integer. */
    int64_t least;
    uint64_t most;
    const char *choices; /* An absent argument means the first. */
} argument_rules[ARGUMENT_COUNT] = {
    [ARGUMENT_TTL] = {"x-message-ttl", WARREN_TYPE_INT64, 0, TTL_MAX_MS, NULL},
    [ARGUMENT_EXPIRES] = {"x-expires", WARREN_TYPE_INT64, 1, TTL_MAX_MS, NULL},
    [ARGUMENT_MAX_LENGTH] = {"x-max-length", WARREN_TYPE_INT64, 0, INT64_MAX, NULL},
    [ARGUMENT_MAX_BYTES] = {"x-max-length-bytes", WARREN_TYPE_INT64, 0, INT64_MAX, NULL},
    [ARGUMENT_OVERFLOW] = {"x-overflow", WARREN_TYPE_STRING, 0, 0,
                           "drop-head, reject-publish, reject-publish-dlx"},
    [ARGUMENT_DEAD_EXCHANGE] = {"x-dead-letter-exchange", WARREN_TYPE_STRING, 0, 0, NULL},
    [ARGUMENT_DEAD_KEY] = {"x-dead-letter-routing-key", WARREN_TYPE_STRING, 0, 0, NULL},
    [ARGUMENT_DEAD_STRATEGY] = {"x-dead-letter-strategy", WARREN_TYPE_STRING, 0, 0,
                                "at-most-once, at-least-once"},
    [ARGUMENT_DELIVERY_LIMIT] = {"x-delivery-limit", WARREN_TYPE_INT64, -1, INT64_MAX, NULL},
    [ARGUMENT_RETRY_DELAY] = {"x-retry-delay", WARREN_TYPE_INT64, 1, TTL_MAX_MS, NULL},
    [ARGUMENT_RETRY_MAX_DELAY] = {"x-retry-max-delay", WARREN_TYPE_INT64, 1, TTL_MAX_MS, NULL},
    [ARGUMENT_ACK_TIMEOUT] = {"x-consumer-timeout", WARREN_TYPE_INT64, 1, TTL_MAX_MS, NULL},
    [ARGUMENT_MODE] = {"x-queue-mode", WARREN_TYPE_STRING, 0, 0, "default, lazy"},
    [ARGUMENT_MASTER_LOCATOR] = {"x-queue-master-locator", WARREN_TYPE_STRING, 0, 0,
                                 LOCATOR_CHOICES},
    [ARGUMENT_LEADER_LOCATOR] = {"x-queue-leader-locator", WARREN_TYPE_STRING, 0, 0,
                                 LOCATOR_CHOICES},
    [ARGUMENT_VERSION] = {"x-queue-version", WARREN_TYPE_INT64, 1, 2, NULL},
    [ARGUMENT_MAX_PRIORITY] = {"x-max-priority", WARREN_TYPE_INT64, 0, UINT8_MAX, NULL},
    [ARGUMENT_DEDUPLICATION] = {"x-deduplication-window", WARREN_TYPE_INT64, 1, TTL_MAX_MS, NULL},
    [ARGUMENT_DEDUPLICATION_SIZE] = {"x-deduplication-size", WARREN_TYPE_INT64, 1, INT32_MAX, NULL},
    [ARGUMENT_SINGLE_ACTIVE] = {"x-single-active-consumer", WARREN_TYPE_BOOL, 0, 0, NULL},
    [ARGUMENT_TYPE] = {"x-queue-type", WARREN_TYPE_STRING, 0, 0, "classic, quorum"},
    [ARGUMENT_HA_POLICY] = {"x-ha-policy", WARREN_TYPE_STRING, 0, 0, "all, nodes, exactly"},
    [ARGUMENT_HA_NODES] = {"x-ha-nodes", WARREN_TYPE_ARRAY, 0, 0, NULL},
};

/* The known arguments of one table. An absent one has the type 0. */
struct argument_values {
    warren_value of[ARGUMENT_COUNT];
};

/* ARGUMENT_COUNT if it is unknown. A policy spells names without their "x-". */
static enum argument argument_named(warren_bytes name, bool in_policy)
{
    for (int which = 0; which < (in_policy ? ARGUMENT_POLICY_COUNT : ARGUMENT_COUNT); which++) {
        if (warren__bytes_are(name, argument_rules[which].name + (in_policy ? 2 : 0))) {
            return (enum argument)which;
        }
    }
    return ARGUMENT_COUNT;
}

static struct argument_values arguments_gather(warren_table table, bool in_policy)
{
    struct argument_values values = {0};
    for (warren_field field; warren_table_next(&table, &field);) {
        enum argument which = argument_named(field.name, in_policy);
        if (which != ARGUMENT_COUNT && !values.of[which].type) {
            values.of[which] = field.value;
        }
    }
    return values;
}

/* The position of a word among the choices, or -1. */
static int argument_choice(const char *choices, warren_bytes word)
{
    for (int position = 0;; position++) {
        size_t size = strcspn(choices, ",");
        if (warren__bytes_equal((warren_bytes){choices, size}, word)) {
            return position;
        }
        if (!choices[size]) {
            return -1;
        }
        choices += size + sizeof ", " - 1;
    }
}

static bool argument_is_valid(enum argument which, const warren_value *value)
{
    const struct argument_rule *rule = &argument_rules[which];
    if (rule->type == WARREN_TYPE_INT64) {
        return warren_value_is_integer(value) && value->integer >= rule->least &&
               value->integer <= (int64_t)rule->most;
    }
    if (value->type != rule->type) {
        return false;
    }
    return rule->choices ? argument_choice(rule->choices, value->bytes) >= 0
                         : rule->type != WARREN_TYPE_STRING || value->bytes.size <= WARREN_NAME_MAX;
}

/* A limit that a message could reach, but its count could not, would silently be none. */
static warren_status delivery_limit_check(const warren_field *field, warren_error *error)
{
    int64_t limit = field->value.integer;
    if (limit <= (int64_t)DELIVERY_LIMIT_MAX || limit >= DELIVERY_LIMIT_NONE) {
        return WARREN_OK;
    }
    return FAIL(error, WARREN_ERR_INVALID,
                "invalid arg '%.*s': deliveries are counted up to %" PRIu64 ", not %" PRId64
                "; for no limit, give -1",
                BYTES_FORMAT(field->name), DELIVERY_LIMIT_MAX, limit);
}

static warren_status argument_check(enum argument which, const warren_field *field,
                                    warren_error *error)
{
    const struct argument_rule *rule = &argument_rules[which];
    const warren_value *value = &field->value;
    if (argument_is_valid(which, value)) {
        return which == ARGUMENT_DELIVERY_LIMIT ? delivery_limit_check(field, error) : WARREN_OK;
    }
    char wanted[96];
    if (rule->type == WARREN_TYPE_INT64) {
        (void)snprintf(wanted, sizeof wanted, "an integer from %" PRId64 " to %" PRIu64,
                       rule->least, rule->most);
    } else if (rule->choices) {
        (void)snprintf(wanted, sizeof wanted, "one of %s", rule->choices);
    } else if (rule->type == WARREN_TYPE_STRING) {
        (void)snprintf(wanted, sizeof wanted, "a string of at most %d bytes", WARREN_NAME_MAX);
    } else {
        (void)snprintf(wanted, sizeof wanted,
                       rule->type == WARREN_TYPE_BOOL ? "a boolean" : "an array");
    }
    bool is_stream = which == ARGUMENT_TYPE && value->type == WARREN_TYPE_STRING &&
                     warren__bytes_are(value->bytes, "stream");
    return FAIL(error, is_stream ? WARREN_ERR_UNSUPPORTED : WARREN_ERR_INVALID,
                "invalid arg '%.*s': expected %s, but got %s", BYTES_FORMAT(field->name), wanted,
                warren__value_text(value).text);
}

warren_status warren__settings_check_policy(const warren_field *field, warren_error *error)
{
    enum argument which = argument_named(field->name, true);
    return which == ARGUMENT_COUNT ? WARREN_ERR_NOT_FOUND : argument_check(which, field, error);
}

static warren_value typed_number(uint64_t number)
{
    if (!number) {
        return (warren_value){0};
    }
    int64_t integer = number == WARREN_ZERO ? 0 : (int64_t)MIN_OF(number, (uint64_t)INT64_MAX);
    return (warren_value){.type = WARREN_TYPE_INT64, .integer = integer};
}

static warren_value typed_string(const char *string)
{
    return string ? warren_field_string("", string).value : (warren_value){0};
}

static struct argument_values arguments_from_typed(const warren_queue_options *options)
{
    static const char *const overflows[] = {NULL, "drop-head", "reject-publish",
                                            "reject-publish-dlx", "unknown"};
    struct argument_values values = {{
        [ARGUMENT_TTL] = typed_number(options->message_ttl_ms),
        [ARGUMENT_EXPIRES] = typed_number(options->expires_ms),
        [ARGUMENT_MAX_LENGTH] = typed_number(options->max_length),
        [ARGUMENT_MAX_BYTES] = typed_number(options->max_bytes),
        [ARGUMENT_OVERFLOW] =
            typed_string(overflows[MIN_OF((size_t)options->overflow, COUNT_OF(overflows) - 1)]),
        [ARGUMENT_DEAD_EXCHANGE] = typed_string(options->dead_letter_exchange),
        [ARGUMENT_DEAD_KEY] = typed_string(options->dead_letter_routing_key),
        [ARGUMENT_DEAD_STRATEGY] =
            typed_string(options->dead_letter_at_least_once ? "at-least-once" : NULL),
        [ARGUMENT_DELIVERY_LIMIT] = typed_number(options->delivery_limit),
        [ARGUMENT_RETRY_DELAY] = typed_number(options->retry_delay_ms),
        [ARGUMENT_RETRY_MAX_DELAY] = typed_number(options->retry_max_delay_ms),
        [ARGUMENT_ACK_TIMEOUT] = typed_number(options->ack_timeout_ms),
        [ARGUMENT_MODE] = typed_string(options->lazy ? "lazy" : NULL),
        [ARGUMENT_MASTER_LOCATOR] = typed_string(options->master_locator),
        [ARGUMENT_MAX_PRIORITY] = typed_number(options->max_priority),
        [ARGUMENT_DEDUPLICATION] = typed_number(options->deduplication_ms),
        [ARGUMENT_DEDUPLICATION_SIZE] = typed_number(options->deduplication_size),
        [ARGUMENT_TYPE] = typed_string(options->quorum ? "quorum" : NULL),
        [ARGUMENT_HA_POLICY] = typed_string(options->ha_policy),
    }};
    if (options->single_active_consumer) {
        values.of[ARGUMENT_SINGLE_ACTIVE] = warren_field_bool("", true).value;
    }
    if (options->ha_nodes.values || options->ha_nodes.encoded.data) {
        values.of[ARGUMENT_HA_NODES] = warren_field_array("", options->ha_nodes).value;
    }
    return values;
}

static warren_status arguments_check(warren_table arguments, warren_error *error)
{
    static const enum argument needs[][2] = {{ARGUMENT_DEAD_KEY, ARGUMENT_DEAD_EXCHANGE},
                                             {ARGUMENT_RETRY_MAX_DELAY, ARGUMENT_RETRY_DELAY},
                                             {ARGUMENT_DEDUPLICATION_SIZE, ARGUMENT_DEDUPLICATION}};
    struct argument_values values = arguments_gather(arguments, false);
    for (int which = 0; which < ARGUMENT_COUNT; which++) {
        warren_field field = {warren_text(argument_rules[which].name), values.of[which]};
        warren_status status =
            field.value.type ? argument_check((enum argument)which, &field, error) : WARREN_OK;
        if (status != WARREN_OK) {
            return status;
        }
    }
    for (size_t at = 0; at < COUNT_OF(needs); at++) {
        if (values.of[needs[at][0]].type && !values.of[needs[at][1]].type) {
            return FAIL(error, WARREN_ERR_INVALID, "invalid arg '%s': it needs '%s'",
                        argument_rules[needs[at][0]].name, argument_rules[needs[at][1]].name);
        }
    }
    return WARREN_OK;
}

warren_status warren__settings_encode(const warren_host *host, const warren_queue_options *options,
                                      struct buffer *buffer, warren_error *error)
{
    warren_status status =
        warren__table_append(host, buffer, options->arguments, "arguments", error);
    struct argument_values typed = arguments_from_typed(options);
    for (int which = 0; which < ARGUMENT_COUNT && status == WARREN_OK; which++) {
        const char *name = argument_rules[which].name;
        warren_field field = {warren_text(name), typed.of[which]};
        warren_value given;
        if (!field.value.type) {
            continue;
        }
        if (!warren_table_find(options->arguments, name, &given)) {
            status = warren__table_append(
                host, buffer, (warren_table){.fields = &field, .count = 1}, name, error);
        } else if (!warren__value_equal(&given, &field.value)) {
            status = FAIL(error, WARREN_ERR_INVALID,
                          "invalid arg '%s': the options and the arguments disagree", name);
        }
    }
    return status == WARREN_OK
               ? arguments_check(warren__table_view(warren__buffer_bytes(buffer)), error)
               : status;
}

/* A negative number, which only a delivery limit may be, also means none. */
static uint64_t argument_number(const warren_value *value, uint64_t otherwise)
{
    if (!value->type) {
        return otherwise;
    }
    return value->integer < 0 ? NEVER : (uint64_t)value->integer;
}

static int argument_position(const struct argument_values *values, enum argument which)
{
    const warren_value *value = &values->of[which];
    return value->type ? argument_choice(argument_rules[which].choices, value->bytes) : 0;
}

bool warren__settings_are_storable(warren_table arguments)
{
    struct argument_values values = arguments_gather(arguments, false);
    for (int which = 0; which < ARGUMENT_COUNT; which++) {
        if (values.of[which].type && which != ARGUMENT_DEAD_STRATEGY &&
            !argument_is_valid((enum argument)which, &values.of[which])) {
            return false;
        }
    }
    return true;
}

/* What an earlier version stored may not pass today's checks. Such a value has no effect. */
static struct argument_values arguments_in_effect(warren_table table, bool in_policy)
{
    struct argument_values values = arguments_gather(table, in_policy);
    for (int which = 0; which < ARGUMENT_COUNT; which++) {
        if (!argument_is_valid((enum argument)which, &values.of[which])) {
            values.of[which] = (warren_value){0};
        }
    }
    warren_value *limit = &values.of[ARGUMENT_DELIVERY_LIMIT];
    if (limit->type && limit->integer > (int64_t)DELIVERY_LIMIT_MAX) {
        limit->integer = -1;
    }
    return values;
}

static struct argument_values arguments_merge(warren_table arguments, warren_table policy)
{
    struct argument_values values = arguments_in_effect(arguments, false);
    struct argument_values defaults = arguments_in_effect(policy, true);
    for (int which = 0; which < ARGUMENT_POLICY_COUNT; which++) {
        bool is_lower =
            argument_rules[which].type == WARREN_TYPE_INT64 &&
            argument_number(&defaults.of[which], NEVER) < argument_number(&values.of[which], NEVER);
        if (!values.of[which].type || is_lower) {
            values.of[which] = defaults.of[which];
        }
    }
    return values;
}

void warren__settings_read(warren_table arguments, warren_table policy, struct settings *settings,
                           struct traits *traits)
{
    struct argument_values values = arguments_merge(arguments, policy);
    const warren_value *of = values.of;

    /* In RabbitMQ, a queue that asks for priorities has at least two. */
    const warren_value *priority = &of[ARGUMENT_MAX_PRIORITY];
    bool quorum = argument_position(&values, ARGUMENT_TYPE) == 1;
    int64_t max_priority = priority->type ? MAX_OF(priority->integer, 1) : quorum;
    *traits = (struct traits){.deduplication_ms = argument_number(&of[ARGUMENT_DEDUPLICATION], 0),
                              .deduplication_size = (uint32_t)argument_number(
                                  &of[ARGUMENT_DEDUPLICATION_SIZE], DEFAULT_DEDUPLICATION_SIZE),
                              .max_priority = (uint8_t)max_priority,
                              .single_active_consumer = of[ARGUMENT_SINGLE_ACTIVE].type &&
                                                        of[ARGUMENT_SINGLE_ACTIVE].boolean,
                              .quorum = quorum,
                              .two_priorities = quorum && !priority->type};

    /* A default limit must not be what loses a message. */
    bool dead_letters = of[ARGUMENT_DEAD_EXCHANGE].type;
    bool is_limited = dead_letters && (traits->quorum || of[ARGUMENT_RETRY_DELAY].type);
    uint64_t retry_delay_ms = argument_number(&of[ARGUMENT_RETRY_DELAY], NEVER);
    warren_value mirroring;
    *settings = (struct settings){
        .message_ttl_ms = argument_number(&of[ARGUMENT_TTL], NEVER),
        .expires_ms = argument_number(&of[ARGUMENT_EXPIRES], NEVER),
        .max_length = argument_number(&of[ARGUMENT_MAX_LENGTH], NEVER),
        .max_bytes = argument_number(&of[ARGUMENT_MAX_BYTES], NEVER),
        .delivery_limit = argument_number(&of[ARGUMENT_DELIVERY_LIMIT],
                                          is_limited ? DEFAULT_DELIVERY_LIMIT : NEVER),
        .retry_delay_ms = retry_delay_ms,
        .retry_max_delay_ms =
            argument_number(&of[ARGUMENT_RETRY_MAX_DELAY],
                            MAX_OF(retry_delay_ms, (uint64_t)DEFAULT_RETRY_MAX_DELAY_MS)),
        .ack_timeout_ms = argument_number(&of[ARGUMENT_ACK_TIMEOUT], NEVER),
        .overflow = (warren_overflow)(WARREN_OVERFLOW_DROP_HEAD +
                                      argument_position(&values, ARGUMENT_OVERFLOW)),
        .keeps_dead_letters = argument_position(&values, ARGUMENT_DEAD_STRATEGY) == 1,
        .lazy = argument_position(&values, ARGUMENT_MODE) == 1,
        .wants_replication = traits->quorum || of[ARGUMENT_HA_POLICY].type ||
                             of[ARGUMENT_HA_NODES].type ||
                             warren_table_find(policy, "ha-mode", &mirroring)};
    if (dead_letters) {
        settings->dead_letter_exchange = of[ARGUMENT_DEAD_EXCHANGE].bytes;
        if (of[ARGUMENT_DEAD_KEY].type) {
            settings->dead_letter_key = of[ARGUMENT_DEAD_KEY].bytes;
        }
    }
}

warren_status warren__inequivalent(warren_error *error, const char *kind, const char *object,
                                   const char *name, const warren_value *current,
                                   const warren_value *received)
{
    if (current->type && received->type ? warren__value_equal(current, received)
                                        : current->type == received->type) {
        return WARREN_OK;
    }
    struct value_text none = {"none"};
    return FAIL(error, WARREN_ERR_MISMATCH,
                "inequivalent arg '%s': %s '%s' exists with %s=%s, but %s was asked for", name,
                kind, object, name, (current->type ? warren__value_text(current) : none).text,
                (received->type ? warren__value_text(received) : none).text);
}

warren_status warren__settings_compare(const char *queue, warren_table current,
                                       warren_table received, warren_error *error)
{
    struct argument_values sides[] = {arguments_in_effect(current, false),
                                      arguments_in_effect(received, false)};
    for (size_t side = 0; side < COUNT_OF(sides); side++) {
        if (!sides[side].of[ARGUMENT_TYPE].type) {
            sides[side].of[ARGUMENT_TYPE] = typed_string("classic");
        }
    }
    warren_status status = WARREN_OK;
    /* RabbitMQ no longer knows the mirroring arguments, so clients may differ in them. */
    for (int which = 0; which < ARGUMENT_HA_POLICY && status == WARREN_OK; which++) {
        if (which != ARGUMENT_MASTER_LOCATOR) {
            status = warren__inequivalent(error, "queue", queue, argument_rules[which].name,
                                          &sides[0].of[which], &sides[1].of[which]);
        }
    }
    return status;
}
