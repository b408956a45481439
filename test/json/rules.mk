$(BUILD)/test/json/locale_test: | $(BUILD)/locales

# localedef complains of the categories that are left out. Without it, the test is skipped.
$(BUILD)/locales:
	@mkdir -p $@
	@printf '%s\n' LC_NUMERIC 'decimal_point ","' 'thousands_sep "."' 'grouping 3' 'END LC_NUMERIC' | \
	    localedef --force $@/comma > /dev/null 2>&1 || true
