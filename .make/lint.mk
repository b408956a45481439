# Linters. FILES= narrows `make format` and `make tidy` to some C files.

TREE := $(wildcard .ci .make include lib test examples bench)
find_files = $(sort $(shell find $(TREE) -name node_modules -prune -o -type f $(1) -print))
scripts_for = $(shell awk 'FNR == 1 && /^.!.*[ \/]$(1)/ { print FILENAME }' \
                          $(call find_files,! -name '*.*'))

FILES = $(call find_files,-name '*.[ch]')
PYTHON_FILES = $(call find_files,-name '*.py') $(call scripts_for,python)
SHELL_FILES = $(call find_files,-name '*.sh') $(call scripts_for,(ba)?sh)
JAVASCRIPT_FILES = $(call find_files,\( -name '*.js' -o -name '*.[cm]js' \))

# Debian's, which may not be the first Python on the path.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
NODE_TOOLS = $(BUILD)/node
NODE_PACKAGES = eslint@9.39.1 @eslint/js@9.39.1 globals@16.5.0 typescript@5.9.3

.PHONY: lint format tidy lint-format lint-python lint-shell lint-javascript

lint: lint-format lint-python lint-shell lint-javascript tidy

format:
	@clang-format -i $(FILES)

lint-format:
	@clang-format --dry-run --Werror $(FILES)

tidy: $(addprefix tidy/,$(filter %.c,$(FILES)))

tidy/%.c: $(BUILD)/generated/console_files.h $(CMOCKA)/ready
	@clang-tidy --quiet $*.c -- $(LANGUAGE) -Iinclude $(TEST_FLAGS) -fno-caret-diagnostics

lint-python:
	@$(PYTHON) -m flake8 $(PYTHON_FILES)
	@$(PYTHON) -m mypy --strict --scripts-are-modules --cache-dir $(BUILD)/mypy \
	    $(filter-out test/% examples/python_tests/%,$(PYTHON_FILES))

lint-shell:
	@shellcheck --external-sources $(SHELL_FILES)

$(NODE_TOOLS)/ready: .make/lint.mk
	npm install --prefix $(NODE_TOOLS) --no-save --no-audit --no-fund --ignore-scripts \
	    --loglevel error $(NODE_PACKAGES)
	@touch $@

lint-javascript: $(NODE_TOOLS)/ready
	@NODE_PATH=$(NODE_TOOLS)/node_modules $(NODE_TOOLS)/node_modules/.bin/eslint \
	    --config .make/eslint.config.cjs --max-warnings 0 $(JAVASCRIPT_FILES)
	@$(NODE_TOOLS)/node_modules/.bin/tsc --allowJs --checkJs --strict --noEmit --skipLibCheck \
	    --target es2022 --module es2022 $(filter lib/%,$(JAVASCRIPT_FILES))
