# test/fuzz/NAME_fuzz.c is one libFuzzer target. `make fuzz` runs each for FUZZ_SECONDS, adding to
# its corpus; or, given FUZZ_RUNS, for that many inputs from its seeds alone and a fixed random seed.

FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= $(patsubst test/fuzz/%_fuzz.c,%,$(sort $(wildcard test/fuzz/*_fuzz.c)))
FUZZ_PROGRAMS = $(FUZZ_TARGETS:%=$(BUILD)/fuzz/%_fuzz)
FUZZ_CORPUS = $(BUILD)/fuzz/$(if $(FUZZ_RUNS),fresh,corpus)

# Compared values include addresses, which would steer each run differently.
FUZZ_FIXED = -seed=1 -runs=$(FUZZ_RUNS) -use_cmp=0 -reload=0
FUZZ_OPTIONS = $(if $(FUZZ_RUNS),$(FUZZ_FIXED),-max_total_time=$(FUZZ_SECONDS))

.PHONY: fuzz

fuzz:
	+$(MAKE) CC=clang SANITIZE=address CFLAGS='-O1 -g -fsanitize=fuzzer-no-link' \
	    BUILD=$(BUILD)/fuzz $(FUZZ_PROGRAMS)
	@$(RM) -r $(BUILD)/fuzz/fresh
	@for name in $(FUZZ_TARGETS); do \
	    test/fuzz/run $(BUILD)/fuzz/$${name}_fuzz $(FUZZ_CORPUS)/$$name $(FUZZ_OPTIONS) || exit; \
	done

# Compiled in one step, since the suite's objects wait for cmocka, which these do not need.
$(BUILD)/%_fuzz: test/fuzz/%_fuzz.c test/fuzz/stage.c test/fuzz/fuzz.h $(BUILD)/libwarren.a
	$(COMPILE) $(LIBRARY_FLAGS) -Itest -fsanitize=fuzzer $(LDFLAGS) $(filter-out %.h,$^) -o $@
