$(BUILD)/test/faults/%_test: LDLIBS += $(call wraps_in,test/faults/system.c)
$(BUILD)/test/faults/etcd_test: $(call objects,test/etcd/mock_gateway.c)
