/* The topic automaton against a matcher that is too simple to be wrong. */
#include "rig.h"

#include <stdio.h>
#include <string.h>

static const warren_table none = {0};

/* NULL stands for no words. */
static const char *after_word(const char *words)
{
    const char *dot = strchr(words, '.');
    return dot ? dot + 1 : NULL;
}

static bool naive_words_match(const char *pattern, const char *key)
{
    if (!pattern) {
        return !key;
    }
    size_t size = strcspn(pattern, ".");
    if (size == 1 && *pattern == '#') {
        return naive_words_match(after_word(pattern), key) ||
               (key && naive_words_match(pattern, after_word(key)));
    }
    return key &&
           ((size == 1 && *pattern == '*') ||
            (strcspn(key, ".") == size && memcmp(pattern, key, size) == 0)) &&
           naive_words_match(after_word(pattern), after_word(key));
}

static void check_hits(const struct rig *rig, const char *key)
{
    for (const struct rig_binding *binding = rig->bindings; binding < rig->bindings + rig->count;
         binding++) {
        unsigned wanted = binding->added &&
                          naive_words_match(*binding->key ? binding->key : NULL, *key ? key : NULL);
        if (binding->hits != wanted) {
            fail_msg("'%s' matched '%s' %u times", binding->key, key, binding->hits);
        }
    }
}

static void check_key(struct rig *rig, const char *key)
{
    assert_true(rig_match(rig, key, NULL));
    check_hits(rig, key);
}

struct phrase {
    char text[WARREN_NAME_MAX + 1];
    size_t size;
    size_t words;
};

static void phrase_add(struct phrase *phrase, const char *word)
{
    phrase->size +=
        (size_t)snprintf(phrase->text + phrase->size, sizeof phrase->text - phrase->size, "%s%s",
                         phrase->words++ ? "." : "", word);
}

/* Counts through every sequence of the words, shortest first. */
static struct phrase nth_phrase(size_t number, const char *const *words, size_t word_count)
{
    struct phrase phrase = {0};
    for (; number > 0; number = (number - 1) / word_count) {
        phrase_add(&phrase, words[(number - 1) % word_count]);
    }
    return phrase;
}

static const char *const short_words[] = {"a", "b", "", "*", "#"};

enum {
    PATTERNS_OF_FOUR = 1 + 5 + 25 + 125 + 625,
    PATTERNS_OF_FIVE = PATTERNS_OF_FOUR + 3125,
    KEYS_OF_FIVE = 1 + 3 + 9 + 27 + 81 + 243
};

static void check_short_keys(struct rig *rig)
{
    for (size_t i = 0; i < KEYS_OF_FIVE; i++) {
        check_key(rig, nth_phrase(i, short_words, 3).text);
    }
}

static void every_short_pattern_alone(void **state)
{
    (void)state;
    struct rig *rig = rig_open(WARREN_EXCHANGE_TOPIC, none, 1);
    for (size_t i = 0; i < PATTERNS_OF_FOUR; i++) {
        assert_ok(rig_add(rig, 0, nth_phrase(i, short_words, 5).text, none));
        check_short_keys(rig);
        rig_empty(rig);
    }
    rig_close(rig);
}

static void every_short_pattern_together(void **state)
{
    (void)state;
    struct rig *rig = rig_open(WARREN_EXCHANGE_TOPIC, none, PATTERNS_OF_FIVE);
    for (size_t i = PATTERNS_OF_FIVE; i-- > 0;) {
        assert_ok(rig_add(rig, i, nth_phrase(i, short_words, 5).text, none));
    }
    check_short_keys(rig);
    rig_close(rig);
}

/* Words on each side of the lengths at which their codes change form. */
static struct phrase random_phrase(struct generator *generator, size_t variety)
{
    static const char *const words[] = {
        "*",  "#",        "a",        "abcdefgh", "abcdefg",         "",
        "**", "abcdefgi", "\xae\xff", "/",        "abcdefghijklmno", "abcdefghijklmnop",
        "a#", "-/",       "b",        "c",        "abcdefghi",       "abcdefghijklmnopq"};
    struct phrase phrase = {0};
    for (size_t left = generator_below(generator, 7); left > 0; left--) {
        phrase_add(&phrase, words[generator_below(generator, MIN_OF(variety, COUNT_OF(words)))]);
    }
    return phrase;
}

static void run_random_steps(struct rig *rig, struct generator *generator, size_t variety,
                             size_t steps)
{
    while (steps-- > 0) {
        size_t number = generator_below(generator, rig->count);
        size_t failures = rig->allocator.failures;
        if (rig->bindings[number].added) {
            rig_remove(rig, number);
        } else if (rig_add(rig, number, random_phrase(generator, variety).text, none)) {
            assert_true(rig->allocator.failures > failures);
        }
        struct phrase key = random_phrase(generator, variety);
        if (rig_match(rig, key.text, NULL)) {
            check_hits(rig, key.text);
        } else {
            assert_true(rig->allocator.failures > failures);
        }
    }
}

static void random_binds_and_unbinds(void **state)
{
    (void)state;
    struct generator generator = generator_seeded(1);
    for (size_t variety = 3; variety <= 18; variety++) {
        struct rig *rig =
            rig_open(WARREN_EXCHANGE_TOPIC, none, (size_t)2 << generator_below(&generator, 8));
        run_random_steps(rig, &generator, variety, 2000);
        rig_empty(rig);
        rig_close(rig);
    }
}

static void a_failed_allocation_changes_nothing(void **state)
{
    (void)state;
    rig_fail_each_allocation(WARREN_EXCHANGE_TOPIC, 40, run_random_steps, 6, 100);
}

static void a_wide_node_grows_and_shrinks(void **state)
{
    (void)state;
    struct rig *rig = rig_open(WARREN_EXCHANGE_TOPIC, none, 600);
    char text[64];
    for (size_t i = 0; i < rig->count; i++) {
        (void)snprintf(text, sizeof text, "a.%0*zu.*", (int)(i % 12), i);
        assert_ok(rig_add(rig, i, text, none));
    }
    size_t full_bytes = rig->allocator.live_bytes;
    for (size_t i = 0; i < rig->count - 1; i++) {
        rig_remove(rig, i);
        check_key(rig, rig->bindings[i].key);
        check_key(rig, rig->bindings[(i + rig->count + 1) / 2].key);
    }
    assert_true(rig->allocator.live_bytes < full_bytes / 20);
    rig_close(rig);
}

/* A matcher that backtracks would not finish. */
static void many_hashes_cost_little(void **state)
{
    (void)state;
    struct rig *rig = rig_open(WARREN_EXCHANGE_TOPIC, none, 63);
    struct phrase pattern = {0};
    for (size_t i = 0; i < rig->count; i++) {
        phrase_add(&pattern, "#.a");
        assert_ok(rig_add(rig, i, pattern.text, none));
    }
    struct phrase key = {0};
    while (key.words < 128) {
        phrase_add(&key, "a");
        assert_true(rig_match(rig, key.text, NULL));
        assert_int_equal(rig->matches.count, MIN_OF(key.words, rig->count));
    }
    key.text[key.size - 1] = 'b';
    assert_true(rig_match(rig, key.text, NULL));
    assert_int_equal(rig->matches.count, 0);
    assert_true(rig->allocator.peak_bytes < 32768);
    rig_close(rig);
}

static void the_longest_patterns_and_keys(void **state)
{
    (void)state;
    struct rig *rig = rig_open(WARREN_EXCHANGE_TOPIC, none, 3);
    char text[1000] = {0};
    assert_ok(rig_add(rig, 0, memset(text, '.', WARREN_NAME_MAX), none));
    assert_ok(rig_add(rig, 1, memset(text, 'x', WARREN_NAME_MAX), none));
    assert_ok(rig_add(rig, 2, "#.*.*", none));
    for (size_t size = WARREN_NAME_MAX; size < sizeof text; size += 256) {
        check_key(rig, memset(text, '.', size));
        check_key(rig, memset(text, 'x', size));
    }
    struct route route = {.destination = rig};
    struct route_rule too_long = {.key = {text, WARREN_NAME_MAX + 1}};
    assert_status(warren__router_add(rig->router, &route, &too_long, NULL), WARREN_ERR_INVALID);
    rig_close(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_short_pattern_alone),
        cmocka_unit_test(every_short_pattern_together),
        cmocka_unit_test(random_binds_and_unbinds),
        cmocka_unit_test(a_failed_allocation_changes_nothing),
        cmocka_unit_test(a_wide_node_grows_and_shrinks),
        cmocka_unit_test(many_hashes_cost_little),
        cmocka_unit_test(the_longest_patterns_and_keys),
    };
    return cmocka_run_group_tests_name("topic", tests, NULL, NULL);
}
