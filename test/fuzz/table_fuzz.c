/* Field tables and properties. What is accepted must survive being encoded or edited. */
#include "fuzz/fuzz.h"
#include "message/properties.h"

static void try_table(const warren_host *host, warren_table table)
{
    struct buffer sorted = {0};
    if (warren__table_append_sorted(host, &sorted, table, "table", NULL) == WARREN_OK) {
        warren_field field;
        while (warren_table_next(&table, &field)) {
            (void)warren__value_text(&field.value);
            (void)warren__value_hash(&field.value, 0);
            (void)warren__value_equal(&field.value, &field.value);
        }
    }
    warren__buffer_free(host, &sorted);
}

static void try_properties(const warren_host *host, warren_bytes encoded)
{
    struct property_summary summary;
    warren_properties properties;
    warren_status decoded = warren_properties_decode(encoded, &properties);
    if (warren__properties_summarize(encoded, &summary, NULL) != WARREN_OK) {
        return;
    }
    require(decoded == WARREN_OK);
    struct buffer edited = {0};
    require(warren__properties_set_header(host, &edited, encoded, warren_field_bool("a", true)));
    require(warren__properties_summarize(warren__buffer_bytes(&edited), &summary, NULL) ==
            WARREN_OK);
    warren__buffer_free(host, &edited);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    warren_host host = warren__host_with_defaults(&(warren_host){0});
    try_table(&host, warren__table_view((warren_bytes){data, size}));
    try_properties(&host, (warren_bytes){data, size});
    return 0;
}
