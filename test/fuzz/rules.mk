# test/fuzz/NAME_fuzz.c is one libFuzzer target. `make fuzz` runs each for FUZZ_SECONDS, guided by
# coverage, and adds to its corpus.
#
# Given FUZZ_RUNS, it tries that many mutations of each seed instead, and the same ones every time.
# Coverage varies with threads and hash salts, so that leaves it out, and uses the ASan build as is.

FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= $(patsubst test/fuzz/%_fuzz.c,%,$(sort $(wildcard test/fuzz/*_fuzz.c)))
FUZZ_BUILD = $(BUILD)/$(if $(FUZZ_RUNS),address,fuzz)

.PHONY: fuzz

fuzz:
	+$(MAKE) CC=clang SANITIZE=address BUILD=$(FUZZ_BUILD) \
	    $(if $(FUZZ_RUNS),,CFLAGS='-O1 -g -fsanitize=fuzzer-no-link') \
	    $(FUZZ_TARGETS:%=$(FUZZ_BUILD)/%_fuzz)
	@for name in $(FUZZ_TARGETS); do \
	    test/fuzz/run $(FUZZ_BUILD)/$${name}_fuzz \
	        $(if $(FUZZ_RUNS),--fixed $(FUZZ_RUNS),-max_total_time=$(FUZZ_SECONDS)) || exit; \
	done

$(patsubst %,$(BUILD)/%_fuzz,amqp etcd link): $(call objects,test/fuzz/virtual_time.c)

$(BUILD)/%_fuzz: $(call objects,$(patsubst %,test/fuzz/%.c,%_fuzz checks inputs stage)) \
        $(BUILD)/libwarren.a
	$(LINK) -fsanitize=fuzzer $(filter %.o,$^) $(BUILD)/libwarren.a \
	    $(call wraps_in,$(patsubst $(BUILD)/objects/%.o,%.c,$(filter %.o,$^))) -o $@
