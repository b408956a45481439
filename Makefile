# make                 the libraries and warrend, which need only a C compiler
# make run             publish and subscribe between threads
# make test            the cmocka suite and the examples; ONLY=route picks by path
# make check           the library's layers and symbols, and its installed and distributed forms
# make platforms       the suite with musl, and on other processors under qemu; PLATFORMS= picks
# make examples        every example whose libraries are installed
# make fuzz            the parsers under libFuzzer, which needs clang; FUZZ_SECONDS (60) for each
# make soak            C threads and AMQP clients at once, for SOAK_SECONDS (600)
# make coverage        the suite under gcov; fails below 90% of the library's lines
# make interop         real clients and servers; QUICK=1 for the fast ones
# make bench           warren beside its peers; see bench/README.md
# make lint            formatting, linters and type checkers; `make format` mends the first
# make install         under PREFIX (/usr/local) and DESTDIR; `make uninstall` undoes it
# make dist            a source tarball, and the library as one C file
#
# BUILD=dir            where everything goes
# SANITIZE=address     with ASan and UBSan, or =thread with TSan; each has its own BUILD
# WERROR=1             warnings are errors
# PORTABLE=1           plain POSIX in place of Linux's own calls
# DEBUG=1              with assertions and checks of lock order, as SANITIZE builds have too
# V=1                  show each command in full

VERSION := $(shell sed -n 's/^.define WARREN_VERSION "\(.*\)"/\1/p' include/warren/base.h)

# The number goes up whenever a public struct grows.
SONAME = libwarren.so.1

BUILD ?= build$(if $(SANITIZE),/$(SANITIZE),$(if $(DEBUG),/debug))
CFLAGS ?= $(if $(SANITIZE),-O1,-O2) -g

WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes \
           -Wmissing-prototypes -Wvla -Wundef $(if $(WERROR),-Werror)
SANITIZE_address = -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZE_thread = -fsanitize=thread
LANGUAGE = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -D_TIME_BITS=64 \
           $(if $(PORTABLE),-DWARREN_PORTABLE) $(if $(DEBUG)$(SANITIZE),-DWARREN_DEBUG)
COMPILE = $(CC) $(LANGUAGE) -pthread -Iinclude $(WARNINGS) $(SANITIZE_$(SANITIZE)) \
          $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) -pthread $(SANITIZE_$(SANITIZE)) $(CFLAGS) $(LDFLAGS)

ifneq ($(filter-out address thread,$(SANITIZE)),)
$(error SANITIZE is address or thread)
endif

# These goals are safe in any order, so they use every core unless -j says otherwise.
ifeq ($(MAKELEVEL)$(filter-out all test check lint platforms,$(MAKECMDGOALS)),0)
MAKEFLAGS += -j$(shell getconf _NPROCESSORS_ONLN || echo 1) --output-sync=target
endif

ifeq ($(V),)
.SILENT:
endif

objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))

.PHONY: all clean
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

all: $(BUILD)/libwarren.a $(BUILD)/libwarren.so
	@echo 'The libraries and warrend are in $(BUILD)/.'

clean:
	$(RM) -r $(BUILD)

# ---- The library ----

LIBRARY_SOURCES := $(sort $(wildcard lib/*/*.c))
LIBRARY_FLAGS = -Ilib -I$(BUILD)/generated
CONSOLE_FILES := $(sort $(wildcard lib/http/console/*))

$(BUILD)/libwarren.a: $(call objects,$(LIBRARY_SOURCES))
	$(RM) $@
	$(AR) qcs $@ $^

# A stalled name lookup outlives its broker, so dlclose must leave the code in place.
$(BUILD)/$(SONAME): $(call objects,$(LIBRARY_SOURCES))
	$(LINK) -shared -Wl,-soname,$(SONAME) -Wl,-Bsymbolic-functions -Wl,-z,nodelete $^ -o $@

$(BUILD)/libwarren.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# Unwind tables let backtrace() and profilers see through the library on every processor. With a
# section for each function, a static link with --gc-sections drops those that are not used.
# Joining two words into one vector load stalls it behind the stores that wrote them.
LIBRARY_CODE_FLAGS = -fPIC -fvisibility=hidden -fno-semantic-interposition \
                     -fasynchronous-unwind-tables -ffunction-sections -fno-tree-slp-vectorize
$(BUILD)/objects/lib/%.o: FLAGS = $(LIBRARY_FLAGS) $(LIBRARY_CODE_FLAGS)
$(call objects,$(wildcard lib/http/*.c)): | $(BUILD)/generated/console_files.h

$(BUILD)/generated/console_files.h: .make/embed $(CONSOLE_FILES)
	@mkdir -p $(@D)
	.make/embed $(CONSOLE_FILES) > $@

$(BUILD)/objects/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS) -MMD -MP -c $< -o $@

# Changes when the compiler or its flags do, so that no stale object is linked.
ALL_FLAGS = $(COMPILE) $(LDFLAGS) $(LIBRARY_CODE_FLAGS)
$(BUILD)/flags: always
	@mkdir -p $(@D)
	@echo '$(ALL_FLAGS)' | cmp -s - $@ || \
	    { echo 'Compiling into $(BUILD)/; V=1 shows how.' >&2; echo '$(ALL_FLAGS)' > $@; }

.PHONY: always

include $(patsubst %,.make/%.mk,programs test platforms lint package)
-include $(wildcard $(addprefix $(BUILD)/objects/*/,*.d */*.d))
