/*
 * Checks for warren's own bugs, never for bad input. They exist only where WARREN_DEBUG is defined,
 * which `make DEBUG=1` and the sanitizer builds do. Elsewhere a condition is compiled, but not run.
 */
#ifndef WARREN_BASE_ASSERT_H
#define WARREN_BASE_ASSERT_H

#ifdef WARREN_DEBUG
/* Prints the place and the claim, and aborts. */
_Noreturn void warren__assertion_failed(const char *file, int line, const char *claim);

#define ASSERT(condition)                                                                          \
    ((condition) ? (void)0 : warren__assertion_failed(__FILE__, __LINE__, #condition))
#else
#define ASSERT(condition) ((void)(0 && (condition)))
#endif

#endif
