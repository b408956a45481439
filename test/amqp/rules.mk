$(BUILD)/test/amqp/warrend_test: | $(BUILD)/warrend
