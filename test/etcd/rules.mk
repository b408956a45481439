$(BUILD)/test/etcd/contract_test: $(call objects,test/storage/contract.c)
