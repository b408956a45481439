# Linters. FILES= narrows `make format` and `make tidy` to some C files.

FILES = $(sort $(shell find $(wildcard include lib test examples bench) -name '*.[ch]' \
                       -not -path '*/node_modules/*'))
TIDY_TARGETS = $(addprefix tidy/,$(filter %.c,$(FILES)))

.PHONY: format tidy

format:
	clang-format -i $(FILES)

tidy: $(TIDY_TARGETS)

tidy/%.c: $(BUILD)/generated/console_files.h
	clang-tidy --quiet $*.c -- $(LANGUAGE) -Iinclude $(TEST_FLAGS) -fno-caret-diagnostics
