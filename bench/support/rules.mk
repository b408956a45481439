$(BUILD)/bench/growth $(BUILD)/bench/features: $(call objects,bench/support/measure.c)
$(BUILD)/bench/threads $(BUILD)/bench/zeromq: $(call objects,$(wildcard bench/support/*.c))
