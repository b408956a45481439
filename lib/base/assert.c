#include "base/assert.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef WARREN_DEBUG
_Noreturn void warren__assertion_failed(const char *file, int line, const char *claim)
{
    (void)fprintf(stderr, "warren: %s:%d: assertion failed: %s\n", file, line, claim);
    abort();
}
#endif
