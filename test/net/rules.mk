$(BUILD)/test/net/dial_test: LDLIBS += $(call wraps_in,test/net/dial_test.c)
