# `make coverage` runs the suite in a build of its own, and counts the lines of lib/ that ran.

COVERAGE = $(BUILD)/coverage

.PHONY: coverage

coverage:
	@$(RM) $(COVERAGE)/objects/*/*.gcda $(COVERAGE)/objects/*/*/*.gcda
	+$(MAKE) CC=gcc SMALL= CFLAGS='-O0 --coverage -fprofile-update=atomic' BUILD=$(COVERAGE) test
	@test/coverage/report $(COVERAGE)
