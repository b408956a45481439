# The suite. test/AREA/NAME_test.c is one cmocka program, which is linked with test/support and with
# the other C files in its folder. test/examples/NAME.txt is what that example must print.
# Everything runs from the top of the source tree, under RUNNER if that names a program. Programs for
# another processor need EMULATOR, which a test that starts one finds in its environment.

RUN = $(RUNNER) $(EMULATOR)

TEST_SOURCES := $(sort $(wildcard test/*/*_test.c))
EXAMPLE_TESTS := $(basename $(sort $(wildcard test/examples/*.txt)))
TESTS = $(foreach test,$(TEST_SOURCES:.c=) $(EXAMPLE_TESTS), \
            $(if $(findstring $(or $(ONLY),/),$(test)),$(test)))

# This folder stays empty where cmocka is installed.
CMOCKA = $(BUILD)/cmocka
TEST_FLAGS = $(LIBRARY_FLAGS) -Itest -isystem $(CMOCKA)/include -DBUILD_DIRECTORY='"$(BUILD)"'
TEST_LIBRARIES = -L$(CMOCKA)/lib -Wl,-rpath,'$(abspath $(CMOCKA))/lib' -lcmocka

$(CMOCKA)/ready:
	@.make/get-cmocka $(CMOCKA) $(CC) $(CPPFLAGS) $(LDFLAGS)
	@touch $@

$(BUILD)/objects/test/%.o: FLAGS = $(TEST_FLAGS) -fasynchronous-unwind-tables
$(call objects,$(wildcard test/*/*.c)): | $(CMOCKA)/ready

helpers_of = $(filter-out %_test.c,$(sort $(wildcard test/support/*.c $(dir $(1))*.c)))

$(TEST_SOURCES:%.c=$(BUILD)/%): $(BUILD)/%: \
        $$(call objects,$$*.c $$(call helpers_of,$$*)) $(BUILD)/libwarren.a
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) $(BUILD)/libwarren.a $(TEST_LIBRARIES) $(LDLIBS) -o $@

.PHONY: test test-programs check exports $(TEST_SOURCES:.c=) $(EXAMPLE_TESTS)

test: $(TESTS)
	@$(if $(strip $(TESTS)),echo 'All $(words $(TESTS)) programs passed.', \
	    $(error No test has '$(ONLY)' in its path))

test-programs: $(addprefix $(BUILD)/,$(patsubst test/examples/%,examples/%,$(TESTS)))

$(TEST_SOURCES:.c=): %: $(BUILD)/%
	@echo '$@'
	$(RUN) $<

$(EXAMPLE_TESTS): test/%: $(BUILD)/%
	@echo '$@'
	$(RUN) $< > $<.txt
	diff $@.txt $<.txt

check: check/structure check/packaging

check/%: all dist
	+BUILD=$(BUILD) CC='$(CC)' CXX='$(CXX)' test/checks/$*

# Accepts what the shared library now exports as the list that `make check` holds it to.
exports: $(BUILD)/libwarren.so
	nm --dynamic --defined-only --format=just-symbols $< | LC_ALL=C sort > test/checks/exports.txt

# A folder's rules.mk adds what its programs need beyond all this.
-include $(wildcard test/*/rules.mk examples/*/rules.mk bench/*/rules.mk)
