$(BUILD)/bench/amqp $(BUILD)/bench/persistent: $(call objects,bench/support/measure.c)
