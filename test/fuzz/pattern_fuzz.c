/* Regular expressions. An input is a pattern, a line feed, and a subject. */
#include "base/pattern.h"
#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    warren_host host = warren__host_with_defaults(&(warren_host){0});
    warren_bytes subject = {data, size};
    warren_bytes source = warren__bytes_cut(&subject, '\n');
    struct pattern *pattern = NULL;
    warren_error error = {0};
    if (warren__pattern_compile(&host, source, &pattern, &error) == WARREN_OK) {
        (void)warren__pattern_matches(pattern, subject);
        warren__pattern_free(&host, pattern);
    }
    return 0;
}
