#include <regex.h>
#include <stdio.h>
#include <string.h>

#include "base/pattern.h"
#include "support/support.h"

static warren_error error;

static warren_status search(const char *source, const char *subject, bool *out_matches)
{
    warren_host host = warren__host_with_defaults(NULL);
    struct pattern *pattern;
    warren_status status = warren__pattern_compile(&host, warren_text(source), &pattern, &error);
    *out_matches = status == WARREN_OK && warren__pattern_matches(pattern, warren_text(subject));
    warren__pattern_free(&host, pattern);
    return status;
}

static void check_match(const char *source, const char *subject, bool expected)
{
    bool matches;
    assert_ok(search(source, subject, &matches));
    if (matches != expected) {
        fail_msg("'%s' should %smatch '%s'", source, expected ? "" : "not ", subject);
    }
}

static void tells_apart(const char *source, const char *matching, const char *other)
{
    check_match(source, matching, true);
    check_match(source, other, false);
}

static void refused(const char *source, warren_status status, const char *cause)
{
    bool matches;
    assert_status(search(source, "", &matches), status);
    assert_contains(error.text, cause);
}

static const char *repeated(const char *part, size_t count, const char *end)
{
    static char text[2 * PATTERN_SOURCE_MAX];
    char *at = text;
    for (size_t i = 0; i < count; i++) {
        at = stpcpy(at, part);
    }
    stpcpy(at, end);
    return text;
}

static void a_search_is_unanchored(void **state)
{
    (void)state;
    tells_apart("(red|green)[0-9]", "a-red1-b", "red");
    tells_apart("^a", "ab", "ba");
    tells_apart("a$", "ba\n", "ab");
    tells_apart("\\Aa\\z", "a", "a\n");
    tells_apart("^$", "", "a");
    check_match("", "a", true);
}

static void the_forms_of_real_permissions_work(void **state)
{
    (void)state;
    tells_apart("^(amq\\.gen.*|amq\\.default)$", "amq.gen-Jz", "amqxdefault");
    tells_apart("^(?!amq\\.).*", "orders", "amq.topic");
    tells_apart("^(?!(amq\\.)|(.*_fanout_)|(reply_)).*", "compute", "a_fanout_1");
    tells_apart("^((?!celeryev).)*$", "celery", "x.celeryev.1");
    tells_apart("^tenant-\\d+\\.[\\w-.]+$", "tenant-12.a-b.c", "tenant-.a");
    tells_apart("^[0-9a-f]{8}(?:-[0-9a-f]{4}){2}$", "0123abcd-00ff-1234", "0123abcd-00ff");
    tells_apart("^\\Qa.(b\\E$", "a.(b", "ax(b");
    tells_apart("^{tenant}-.*", "{tenant}-a", "tenant-a");
}

static void classes_and_escapes_pick_bytes(void **state)
{
    (void)state;
    tells_apart("^\\d\\w\\s\\D\\W\\S$", "1_\ta-b", "1_\ta-\n");
    tells_apart("^[^\\d\\s]$", "a", " ");
    tells_apart("^[]a-]+$", "]-a", "b");
    tells_apart("[[:upper:][:^alnum:]]", "-", "a1");
    tells_apart("\\x41\\x{42}\\t\\e\\040", "AB\t\033 ", "AB");
    tells_apart("^.$", "\377", "\n");
    tells_apart("^caf..$", "caf\303\251", "cafe");
    tells_apart("\\bcat\\b", "a.cat", "cats");
    tells_apart("\\Bcat", "bobcat", "cat");
}

static void repeats_count(void **state)
{
    (void)state;
    tells_apart("^a{2,3}$", "aaa", "aaaa");
    tells_apart("^a{2,}?$", "aaaaa", "a");
    tells_apart("^(ab){0}c+?$", "cc", "abc");
    tells_apart("^(a*)*(|b)+$", "aab", "ba");
    tells_apart("^(?<name>a)(?P<other>b)(?#why)?$", "a", "b");
}

static void flags_last_until_their_group_ends(void **state)
{
    (void)state;
    tells_apart("(?i)^ab[c-d]$", "AbD", "AbE");
    tells_apart("(?i)[^a]", "b", "A");
    tells_apart("(?i)@", "@", "`");
    tells_apart("(a(?i)b|c)d", "Cd", "aBD");
    tells_apart("(?i:a)b", "Ab", "AB");
    tells_apart("(?i)a(?-i)b", "Ab", "AB");
    tells_apart("(?s)a.b", "a\nb", "ab");
    tells_apart("(?m)^b$", "a\nb\nc", "abc");
}

static void lookarounds_nest_and_repeat(void **state)
{
    (void)state;
    tells_apart("^(?=.*\\d)(?=.*[a-z]).{3}$", "a-1", "abc");
    tells_apart("a(?=(bc|d)+e$)", "abcde", "acbde");
    tells_apart("(?<!\\.dlq)$", "jobs", "jobs.dlq");
    tells_apart("(?<=ab)c", "abc", "bac");
    tells_apart("^(?=ab(?!cd)(?<=ab))", "abdc", "abcd");
    tells_apart("^(?:(?!ab).){3}$", "bba", "bab");
    tells_apart("^(?!a){0}a", "a", "b");
}

static void bad_patterns_are_refused_with_the_cause(void **state)
{
    (void)state;
    refused("a(b", WARREN_ERR_INVALID, "pattern 'a(b' has a ( that is never closed, at offset 3");
    refused("a)", WARREN_ERR_INVALID, "closes nothing");
    refused("*", WARREN_ERR_INVALID, "nothing to repeat");
    refused("a**", WARREN_ERR_INVALID, "nothing to repeat");
    refused("[a", WARREN_ERR_INVALID, "never closed");
    refused("(?#a", WARREN_ERR_INVALID, "never closed");
    refused("[z-a]", WARREN_ERR_INVALID, "out of order");
    refused("a{3,2}", WARREN_ERR_INVALID, "out of order");
    refused("a{,2}", WARREN_ERR_UNSUPPORTED, "no minimum");
    refused("a\\", WARREN_ERR_INVALID, "backslash");
    refused("\\x{100}", WARREN_ERR_INVALID, "hex");
    refused("[:alpha:]", WARREN_ERR_INVALID, "outside a class");
    refused("[[:bogus:]]", WARREN_ERR_INVALID, "unknown class");
    refused("(?<>a)", WARREN_ERR_INVALID, "group name");
    refused("(a)\\1", WARREN_ERR_UNSUPPORTED, "back-reference");
    refused("a++", WARREN_ERR_UNSUPPORTED, "possessive");
    refused("(?>a)", WARREN_ERR_UNSUPPORTED, "atomic");
    refused("\\p{L}", WARREN_ERR_UNSUPPORTED, "Unicode");
    refused("\\K", WARREN_ERR_UNSUPPORTED, "escaped letter");
}

static void limits_are_exact(void **state)
{
    (void)state;
    check_match(repeated("a", PATTERN_SOURCE_MAX, ""), "a", false);
    refused(repeated("a", PATTERN_SOURCE_MAX + 1, ""), WARREN_ERR_TOO_LARGE, "bytes long");
    refused("((a{999}){999}){99999999999}", WARREN_ERR_TOO_LARGE, "steps");
    refused(repeated("(", PATTERN_DEPTH_MAX, ""), WARREN_ERR_INVALID, "never closed");
    refused(repeated("(", PATTERN_DEPTH_MAX + 1, ""), WARREN_ERR_TOO_LARGE, "nested");
    tells_apart(repeated("(?!a)", PATTERN_LOOKAROUNDS_MAX, "."), "b", "a");
    refused(repeated("(?!a)", PATTERN_LOOKAROUNDS_MAX + 1, ""), WARREN_ERR_TOO_LARGE, "lookahead");
    check_match("a$", repeated("a", PATTERN_SUBJECT_MAX, ""), true);
    check_match("a$", repeated("a", PATTERN_SUBJECT_MAX + 1, ""), false);
    tells_apart(repeated("queue-name|", 1400, "last"), "last", "queue");
}

/* A matcher that backtracks would never finish these. */
static void nested_repeats_finish(void **state)
{
    (void)state;
    const char *subject = repeated("a", 254, "!");
    check_match("^(a+)+$", subject, false);
    check_match("^(a|a|aa)*b", subject, false);
    check_match("(.*){60}b", subject, false);
    check_match("(?=(a*(?=(a*(?=(a*)*b))*))*c)", subject, false);
}

static void random_patterns_agree_with_regcomp(void **state)
{
    (void)state;
    static const char *const atoms[] = {"a", "b", ".", "[ab]", "[^a]", "(a|bc)", "(a*b|c+)"};
    static const char *const repeats[] = {"", "", "*", "+", "?", "{2}", "{1,3}", "{2,}"};
    struct generator generator = generator_seeded(2);
    for (int round = 0; round < 1000; round++) {
        char source[128] = "^";
        char *at = source + round % 2;
        for (size_t items = 1 + generator_below(&generator, 4); items > 0; items--) {
            at = stpcpy(at, atoms[generator_below(&generator, COUNT_OF(atoms))]);
            at = stpcpy(at, repeats[generator_below(&generator, COUNT_OF(repeats))]);
        }
        stpcpy(at, round % 3 ? "$" : "|cab");
        char as_lookahead[sizeof source + 8];
        snprintf(as_lookahead, sizeof as_lookahead, "(?=%s)", source);
        regex_t reference;
        assert_int_equal(regcomp(&reference, source, REG_EXTENDED | REG_NOSUB), 0);
        for (size_t size = 0; size < 8; size++) {
            char subject[8] = "";
            for (size_t i = 0; i < size; i++) {
                subject[i] = "abc"[generator_below(&generator, 3)];
            }
            bool expected = regexec(&reference, subject, 0, NULL, 0) == 0;
            check_match(source, subject, expected);
            check_match(as_lookahead, subject, expected);
        }
        regfree(&reference);
    }
}

static void noise_compiles_or_is_explained(void **state)
{
    (void)state;
    static const char alphabet[] = "a1(())[]{},|*+?^$.\\\\-:=!<#QEix";
    struct generator generator = generator_seeded(3);
    for (int round = 0; round < 30000; round++) {
        char source[12] = "";
        bool matches;
        for (size_t i = generator_below(&generator, sizeof source); i > 0; i--) {
            source[i - 1] = alphabet[generator_below(&generator, sizeof alphabet - 1)];
        }
        error.text[0] = '\0';
        if (search(source, "a1-a", &matches) != WARREN_OK) {
            assert_contains(error.text, "at offset");
        }
    }
}

static void a_failed_allocation_leaks_nothing(void **state)
{
    (void)state;
    struct counting_allocator allocator = {0};
    warren_host host = {.allocator = counting_allocator_hooks(&allocator)};
    warren_bytes source = WARREN_TEXT_INIT("^(?!amq\\.|[ab][cd][ef]{40})(x|\\d{1,90})$");
    struct pattern *pattern = NULL;
    for (size_t nth = 1; !pattern; nth++) {
        assert_int_equal(allocator.live_blocks, 0);
        counting_allocator_fail(&allocator, nth, false);
        warren_status status = warren__pattern_compile(&host, source, &pattern, NULL);
        assert_status(status, allocator.failures ? WARREN_ERR_NO_MEMORY : WARREN_OK);
    }
    warren__pattern_free(&host, pattern);
    assert_int_equal(allocator.live_blocks, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_search_is_unanchored),
        cmocka_unit_test(the_forms_of_real_permissions_work),
        cmocka_unit_test(classes_and_escapes_pick_bytes),
        cmocka_unit_test(repeats_count),
        cmocka_unit_test(flags_last_until_their_group_ends),
        cmocka_unit_test(lookarounds_nest_and_repeat),
        cmocka_unit_test(bad_patterns_are_refused_with_the_cause),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(nested_repeats_finish),
        cmocka_unit_test(random_patterns_agree_with_regcomp),
        cmocka_unit_test(noise_compiles_or_is_explained),
        cmocka_unit_test(a_failed_allocation_leaks_nothing),
    };
    return cmocka_run_group_tests_name("pattern", tests, NULL, NULL);
}
