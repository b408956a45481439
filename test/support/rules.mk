# The linker's options for the functions that some sources stand in for; see wrapper.h.
wraps_in = $(shell sed -n -e 's/^WRAPPER.[^,]*, *\([a-z0-9_]*\).*/-Wl,--wrap=\1/p' \
               -e 's/^FILE_WRAPPER.[^,]*, *\([a-z]*\).*/-Wl,--wrap=\1,--wrap=\164/p' $(1))
