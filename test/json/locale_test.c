/* A host may have chosen a locale that writes one and a half as 1,5. */
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "support/support.h"
#include "json/json.h"

static void numbers_ignore_the_locale(void **state)
{
    (void)state;
    setenv("LOCPATH", BUILD_DIRECTORY "/locales", 1);
    if (!setlocale(LC_NUMERIC, "comma") || strcmp(localeconv()->decimal_point, ",") != 0) {
        skip(); /* This libc has no such locale. */
    }
    warren_host host = warren__host_with_defaults(NULL);
    struct json_writer writer = {.host = &host};
    warren__json_put_real(&writer, NULL, -1234.5);
    assert_int_equal(writer.text.size, strlen("-1234.5"));
    assert_memory_equal(writer.text.data, "-1234.5", writer.text.size);
    warren__buffer_free(&host, &writer.text);

    struct json_document document;
    double real = 0;
    assert_ok(warren__json_read(&host, warren_text("1.25e2"), &document, NULL));
    assert_true(warren__json_as_real(document.root, &real) && real == 125);
    warren__json_free(&host, &document);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(numbers_ignore_the_locale)};
    return cmocka_run_group_tests_name("locale", tests, NULL, NULL);
}
