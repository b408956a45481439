# The cmocka suite. test/AREA/NAME_test.c is one program, which is linked with test/support and
# with the other C files in its folder. Tests run from the top of the source tree.

TEST_SOURCES := $(sort $(wildcard test/*/*_test.c))
TESTS = $(foreach test,$(TEST_SOURCES:.c=),$(if $(findstring $(or $(ONLY),/),$(test)),$(test)))
TEST_FLAGS = $(LIBRARY_FLAGS) -Itest -DBUILD_DIRECTORY='"$(BUILD)"'
helpers_of = $(filter-out %_test.c,$(sort $(wildcard test/support/*.c $(dir $(1))*.c)))

$(BUILD)/objects/test/%.o: FLAGS = $(TEST_FLAGS)

$(TEST_SOURCES:%.c=$(BUILD)/%): $(BUILD)/%: \
        $$(call objects,$$*.c $$(call helpers_of,$$*)) $(BUILD)/libwarren.a
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) $(BUILD)/libwarren.a -lcmocka $(LDLIBS) -o $@

.PHONY: test $(TEST_SOURCES:.c=)

test: $(TESTS)
	@$(if $(strip $(TESTS)),echo 'All $(words $(TESTS)) test programs passed.', \
	    $(error No test program has '$(ONLY)' in its path))

$(TEST_SOURCES:.c=): %: $(BUILD)/%
	$<

# A folder's rules.mk adds what its programs need beyond that.
-include $(wildcard test/*/rules.mk examples/*/rules.mk bench/*/rules.mk)
