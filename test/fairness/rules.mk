$(patsubst %.c,$(BUILD)/%,$(wildcard test/fairness/*_test.c)): \
        $(call objects,test/amqp/peer.c test/storage/simulated_disk.c)
