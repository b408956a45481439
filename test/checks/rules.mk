check: check/layers check/manual
