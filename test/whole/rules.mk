$(BUILD)/test/whole/guest_test: $(call objects,test/amqp/peer.c)
$(BUILD)/test/whole/zero_test: $(call objects,test/core/scene.c)
