# `make soak` runs for SOAK_SECONDS, and then for as long as the backlog takes to drain.

SOAK_SECONDS ?= 600
SOAK = $(BUILD)/test/soak/soak

$(SOAK): $(call objects,$(call helpers_of,test/soak/) test/amqp/peer.c) $(BUILD)/libwarren.a
	@mkdir -p $(@D)
	$(LINK) $^ $(TEST_LIBRARIES) $(LDLIBS) -o $@

# A sanitizer holds on to freed memory.
$(call objects,test/soak/soak.c): FLAGS += $(if $(SANITIZE),-DRESIDENT_SLACK_KIB=2000000)

.PHONY: soak

soak: $(SOAK)
	$< $(SOAK_SECONDS)
