/* JSON, and the import of definitions. Whatever is imported must be exported as JSON. */
#include <warren/definitions.h>

#include "fuzz/fuzz.h"
#include "json/json.h"

static bool is_json(warren_bytes text)
{
    warren_host host = warren__host_with_defaults(&(warren_host){0});
    struct json_document document = {0};
    warren_status status = warren__json_read(&host, text, &document, NULL);
    warren__json_free(&host, &document);
    return status == WARREN_OK;
}

static void require_json(void *context, warren_bytes text)
{
    (void)context;
    require(is_json(text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    warren_bytes text = {data, size};
    if (is_json(text)) {
        struct stage stage = stage_open();
        warren_definitions_options options = {0};
        if (warren_definitions_import(stage.broker, &options, text) == WARREN_OK) {
            require(warren_definitions_export(stage.broker, &options, require_json, NULL) ==
                    WARREN_OK);
        }
        stage_close(&stage);
    }
    return 0;
}
