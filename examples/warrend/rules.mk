.PHONY: lint-man

lint: lint-man

lint-man:
	@mandoc -T lint -W warning examples/warrend/warrend.1
