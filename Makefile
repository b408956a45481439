# make                 the libraries and warrend, which need only a C compiler
# make run             publish and subscribe between threads
# make test            the cmocka suite; ONLY=route runs the programs with that in their path
# make examples        every example whose libraries are installed
#
# BUILD=dir            where everything goes
# SANITIZE=address     with ASan and UBSan, or =thread with TSan; each has its own BUILD
# WERROR=1             warnings are errors
# PORTABLE=1           plain POSIX in place of Linux's own calls

BUILD ?= build$(SANITIZE:%=/%)
CFLAGS ?= $(if $(SANITIZE),-O1,-O2) -g

WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes \
           -Wmissing-prototypes -Wvla -Wundef $(if $(WERROR),-Werror)
SANITIZE_address = -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZE_thread = -fsanitize=thread
LANGUAGE = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 $(if $(PORTABLE),-DWARREN_PORTABLE)
COMPILE = $(CC) $(LANGUAGE) -pthread -Iinclude $(WARNINGS) $(SANITIZE_$(SANITIZE)) \
          $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) -pthread $(SANITIZE_$(SANITIZE)) $(CFLAGS) $(LDFLAGS)

objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))

.PHONY: all clean
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

all: $(BUILD)/libwarren.a

clean:
	$(RM) -r $(BUILD)

# ---- The library ----

LIBRARY_SOURCES := $(sort $(wildcard lib/*/*.c))
LIBRARY_FLAGS = -Ilib -I$(BUILD)/generated
CONSOLE_FILES := $(sort $(wildcard lib/http/console/*))

$(BUILD)/libwarren.a: $(call objects,$(LIBRARY_SOURCES))
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/objects/lib/%.o: FLAGS = $(LIBRARY_FLAGS) -fPIC -fvisibility=hidden \
                                  -fno-semantic-interposition
$(call objects,$(wildcard lib/http/*.c)): | $(BUILD)/generated/console_files.h

$(BUILD)/generated/console_files.h: .make/embed $(CONSOLE_FILES)
	@mkdir -p $(@D)
	.make/embed $(CONSOLE_FILES) > $@

$(BUILD)/objects/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS) -MMD -MP -c $< -o $@

# Changes when the compiler or its flags do, so that no stale object is linked.
$(BUILD)/flags: always
	@mkdir -p $(@D)
	@echo '$(COMPILE) $(LDFLAGS)' | cmp -s - $@ || echo '$(COMPILE) $(LDFLAGS)' > $@

.PHONY: always

include .make/programs.mk .make/test.mk .make/lint.mk
-include $(wildcard $(addprefix $(BUILD)/objects/*/,*.d */*.d))
