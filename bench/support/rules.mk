$(BUILD)/bench/growth $(BUILD)/bench/features $(BUILD)/bench/nats: \
        $(call objects,bench/support/measure.c)
$(BUILD)/bench/threads $(BUILD)/bench/zeromq: $(call objects,$(wildcard bench/support/*.c))

$(BUILD)/bench/moodycamel: bench/moodycamel.cpp $(wildcard bench/support/*.h) \
        $(call objects,$(wildcard bench/support/*.c)) $(BUILD)/libwarren.a
	@mkdir -p $(@D)
	$(CXX) -std=c++23 -pthread -Iinclude $(CFLAGS) $(filter-out %.h,$^) -o $@
