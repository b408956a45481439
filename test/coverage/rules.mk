# `make coverage` runs the suite in a build of its own, and counts the lines of lib/ that ran.

COVERAGE = $(BUILD)/coverage

.PHONY: coverage

coverage:
	@$(RM) $(COVERAGE)/objects/*/*.gcda $(COVERAGE)/objects/*/*/*.gcda
	+$(MAKE) CC=gcc CFLAGS='-O0 --coverage -fprofile-update=atomic' BUILD=$(COVERAGE) test
	@test/coverage/report $(COVERAGE)

# gcov's own library calls glibc's open, where these programs stand in only for open64.
ifneq ($(filter --coverage,$(CFLAGS)),)
$(BUILD)/test/faults/%_test: LDLIBS += -Wl,--defsym=__wrap_open=__wrap_open64
endif
