BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
COMPILE = $(CC) -std=c11 -D_GNU_SOURCE -pthread -Iinclude -Ilib $(WARNINGS) $(CFLAGS) -MMD -MP
OBJECTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard lib/*/*.c))

$(BUILD)/libwarren.a: $(OBJECTS)
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/lib/%.o: lib/%.c
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -fvisibility=hidden -c $< -o $@

$(BUILD)/test/%: test/%.c $(BUILD)/libwarren.a
	@mkdir -p $(@D)
	$(COMPILE) -Itest $< $(BUILD)/libwarren.a -lcmocka -o $@

-include $(OBJECTS:.o=.d)
