# Where SQLite is installed, its example backend must keep the contract, and hold a broker's data.

ifneq ($(and $(filter test,$(MAKECMDGOALS)),$(findstring $(or $(ONLY),/),test/storage/sqlite)),)
ifeq ($(call is_missing,sqlite3.h),)
TESTS += test/storage/sqlite
test: test/storage/sqlite
endif
endif

SQLITE_CHECK = $(BUILD)/test/storage/sqlite/check

$(SQLITE_CHECK): $(call objects,test/storage/sqlite/check.c test/storage/contract.c \
                                examples/sqlite_storage/sqlite_storage.c) $(BUILD)/libwarren.a
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBRARIES_sqlite3.h) $(LDLIBS) -o $@

-include $(BUILD)/objects/test/storage/sqlite/check.d

.PHONY: test/storage/sqlite

test/storage/sqlite: $(SQLITE_CHECK) $(BUILD)/examples/sqlite_storage
	$(RM) $<.db*
	$(RUN) $< $<.db
	$(RUN) $(word 2,$^) $<.db hello
	test "$$($(RUN) $(word 2,$^) $<.db again)" = 'notes: hello'
