/* JSON, and the import of definitions. Whatever is imported must be exported as JSON. */
#include <warren/definitions.h>

#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    warren_bytes text = {data, size};
    if (is_json(text)) {
        struct stage stage = stage_open();
        warren_definitions_options options = {0};
        if (warren_definitions_import(stage.broker, &options, text) == WARREN_OK) {
            require_export(stage.broker);
        }
        stage_close(&stage);
    }
    return 0;
}
