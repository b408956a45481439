# Examples and benchmarks. NAME.c is one program, and so is a folder NAME/ of C files.

programs_in = $(sort $(basename $(wildcard $(1)/*.c)) \
                     $(patsubst %/,%,$(dir $(wildcard $(1)/*/*.c))))
sources_of = $(wildcard $(1).c $(1)/*.c)

# A program is linked with the optional libraries whose headers it includes.
OPTIONAL_HEADERS = openssl/ssl.h sqlite3.h zmq.h
LIBRARIES_openssl/ssl.h = -lssl -lcrypto
LIBRARIES_sqlite3.h = -lsqlite3
LIBRARIES_zmq.h = -lzmq

headers_in = $(filter $(OPTIONAL_HEADERS),$(shell sed -n 's/^.include <\(.*\)>/\1/p' $(1) /dev/null))
libraries_for = $(foreach header,$(sort $(call headers_in,$(1))),$(LIBRARIES_$(header)))
# It links too, since a cross compiler sees the headers of this machine's own libraries.
is_missing = $(shell $(CC) $(CPPFLAGS) $(LDFLAGS) -shared -w -include $(1) -x c /dev/null \
                     $(LIBRARIES_$(1)) -o /dev/null > /dev/null 2>&1 || echo $(1))
missing_for = $(strip $(foreach header,$(sort $(call headers_in,$(1))),$(call is_missing,$(header))))

# Those of the programs that can be built here, with a note about each of the others.
unless_missing = $(if $(2),$(info Skipping $(1), which needs <$(2)>.),$(1))
buildable = $(foreach program,$(1), \
    $(call unless_missing,$(program),$(call missing_for,$(call sources_of,$(program)))))

EXAMPLES := $(call programs_in,examples)
BENCH_PROGRAMS := $(filter-out bench/support,$(call programs_in,bench))

$(addprefix $(BUILD)/,$(EXAMPLES) $(BENCH_PROGRAMS)): $(BUILD)/%: \
        $$(call objects,$$(call sources_of,$$*)) $(BUILD)/libwarren.a
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) $(BUILD)/libwarren.a $(call libraries_for,$(call sources_of,$*)) \
	    $(LDLIBS) -o $@

WARREND = $(if $(filter examples/warrend,$(EXAMPLES)),$(BUILD)/warrend)
all: $(WARREND)

$(BUILD)/warrend: $(BUILD)/examples/warrend
	cp -f $< $@

.PHONY: examples bench-programs run bench interop

# Libraries are looked for only when these goals are asked for.
when_goal = $(if $(filter $(1),$(MAKECMDGOALS)),$(addprefix $(BUILD)/,$(call buildable,$(2))))
examples: $(call when_goal,examples interop,$(EXAMPLES))
bench-programs: $(call when_goal,bench-programs,$(BENCH_PROGRAMS))

run: $(BUILD)/examples/publish_subscribe
	$<

bench: all
	@BUILD=$(BUILD) bench/run '$(value ROW)' $(RUNS:%=--runs %) $(DURATION:%=--seconds %) \
	    $(THREADS:%=--threads %) $(TABLE:%=--table %) $(CHART:%=--chart %)

interop: all examples
	BUILD=$(BUILD) test/interop/run $(if $(QUICK),--quick)
