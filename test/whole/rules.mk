$(BUILD)/test/whole/guest_test: $(call objects,test/amqp/peer.c)
