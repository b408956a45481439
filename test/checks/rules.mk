check: check/manual
