# What keeps the library small. `make SMALL=` leaves it all to CFLAGS.

SMALL ?= $(if $(SANITIZE),,1)

# Code that no message passes through on an ordinary day, which is compiled for size.
COLD_SOURCES := $(wildcard \
    $(patsubst %,lib/base/%.c,base64 digest pattern pattern_parser status) \
    $(patsubst %,lib/queue/%.c,contents loading paging settings) lib/route/topic.c \
    $(patsubst %,lib/journal/%.c,backup handover journal objects salvage snapshot) \
    $(patsubst %,lib/broker/%*.c,access admin backup binding broker browse channel component \
        connection deletion exchange hosted_queue login node overdue parameter permission policy \
        pressure queue_declare recovery store subscription user vhost) \
    $(patsubst %,lib/net/%.c,address client http_message listener) \
    $(patsubst %,lib/amqp/%.c,handshake listen topology) \
    $(patsubst %,lib/link/%.c,definition link supervisor uri) \
    lib/storage/*.c lib/etcd/*.c) \
    $(filter-out $(patsubst %,lib/http/%.c,listing render rows),$(wildcard lib/http/*.c))

if_accepted = $(shell $(CC) -Werror $(1) -S -x c /dev/null -o /dev/null 2> /dev/null && echo $(1))

ifneq ($(SMALL),)
# With these, a linker's --gc-sections drops each function that a program does not use.
SIZE_FLAGS := -ffunction-sections -fdata-sections
SIZE_LINK_FLAGS = -Wl,--gc-sections

# Nothing may unwind through the library. Debuggers and profilers read .debug_frame instead.
ifeq ($(filter -f%unwind-tables -fexceptions,$(CFLAGS)),)
SIZE_FLAGS += -fno-asynchronous-unwind-tables -fno-unwind-tables
endif

# Any level but the usual one is taken as it is meant. The group of flags is for GCC, which then
# still inlines whatever is tiny, marked inline or called once; other compilers refuse it.
ifeq ($(lastword $(filter -O%,$(CFLAGS))),-O2)
HOT_FLAGS := $(call if_accepted,-fno-inline-functions -fno-align-jumps -fno-align-functions \
                              -fno-align-loops)
COLD_FLAGS := $(or $(call if_accepted,-Oz),-Os)
endif
endif

size_flags_for = $(SIZE_FLAGS) $(if $(filter $(1),$(COLD_SOURCES)),$(COLD_FLAGS),$(HOT_FLAGS))
