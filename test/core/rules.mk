$(BUILD)/test/core/suspend_test: LDLIBS += $(call wraps_in,test/core/suspend_test.c)
