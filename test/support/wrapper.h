/* Standing in for a function, in a program that is linked with `wraps_in` of rules.mk. */
#ifndef WARREN_TEST_WRAPPER_H
#define WARREN_TEST_WRAPPER_H

/* Begins the definition that other object files get when they call `name`. */
#define WRAPPER(type, name, ...)                                                                   \
    __typeof__(name) __wrap_##name, __real_##name;                                                 \
    type __wrap_##name(__VA_ARGS__)

/* The function itself. */
#define REAL(name) __real_##name

/* The same for a function that glibc has under a second name, for large files. */
#ifdef __GLIBC__
#define FILE_WRAPPER(type, name, ...) WRAPPER(type, name##64, __VA_ARGS__)
#define REAL_FILE(name) __real_##name##64
#else
#define FILE_WRAPPER WRAPPER
#define REAL_FILE REAL
#endif

#endif
