# Installing, and the forms in which warren is distributed.

PREFIX ?= /usr/local
# The package files need it whole, and not every shell expands a ~ in an argument.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
override PREFIX := $(if $(filter-out /%,$(firstword $(PREFIX))),$(CURDIR)/)$(PREFIX)
BINDIR ?= $(PREFIX)/bin
INCLUDEDIR ?= $(PREFIX)/include
LIBDIR ?= $(PREFIX)/lib
MANDIR ?= $(PREFIX)/share/man

PUBLIC_HEADERS := $(wildcard include/warren/*.h)
FILL_IN = sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' \
              -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@VERSION@|$(VERSION)|' -e 's|@SONAME@|$(SONAME)|'
PACKAGE_FILES = pkgconfig/warren.pc cmake/warren/warren-config.cmake \
                cmake/warren/warren-config-version.cmake

.PHONY: install uninstall dist

install: all
	install -d '$(DESTDIR)$(BINDIR)' '$(DESTDIR)$(INCLUDEDIR)/warren' '$(DESTDIR)$(MANDIR)/man1' \
	    '$(DESTDIR)$(LIBDIR)/pkgconfig' '$(DESTDIR)$(LIBDIR)/cmake/warren'
	install -m 644 $(PUBLIC_HEADERS) '$(DESTDIR)$(INCLUDEDIR)/warren'
	install -m 644 $(BUILD)/libwarren.a $(BUILD)/$(SONAME) '$(DESTDIR)$(LIBDIR)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libwarren.so'
	install $(BUILD)/warrend '$(DESTDIR)$(BINDIR)'
	install -m 644 examples/warrend/warrend.1 '$(DESTDIR)$(MANDIR)/man1'
	umask 022 && for file in $(PACKAGE_FILES); do \
	    $(FILL_IN) .make/$$(basename $$file).in > '$(DESTDIR)$(LIBDIR)'/$$file || exit; \
	done
	@echo 'If programs cannot find $(SONAME), run ldconfig or add $(LIBDIR) to LD_LIBRARY_PATH.'

uninstall:
	$(RM) -r '$(DESTDIR)$(INCLUDEDIR)/warren' '$(DESTDIR)$(LIBDIR)/cmake/warren'
	$(RM) '$(DESTDIR)$(BINDIR)/warrend' '$(DESTDIR)$(MANDIR)/man1/warrend.1'
	$(RM) $(foreach file,libwarren.a libwarren.so $(SONAME) \
	    pkgconfig/warren.pc,'$(DESTDIR)$(LIBDIR)/$(file)')

DIST = $(BUILD)/dist
RELEASE = warren-$(VERSION)

# What git tracks and is still there; or, in an unpacked tarball, what it came with.
DISTRIBUTED = $(wildcard $(shell test -e .git && git ls-files || find $(DISTRIBUTED_TREE)))
DISTRIBUTED_TREE = $(wildcard Makefile *.md LICENSE* docs .clang-* .flake8 .gitignore) $(TREE) \
                   \( -name __pycache__ -o -name node_modules \) -prune -o -type f -print

dist: $(BUILD)/generated/console_files.h
	$(RM) -r $(DIST)
	mkdir -p $(DIST)/warren $(DIST)/$(RELEASE)/single-file
	cp $(PUBLIC_HEADERS) $(DIST)/warren
	@awk -v version=$(VERSION) -v generated=$(BUILD)/generated \
	    -f .make/amalgamate.awk $(LIBRARY_SOURCES) > $(DIST)/warren.c
	cp -R $(DIST)/warren.c $(DIST)/warren $(DIST)/$(RELEASE)/single-file
	@cp --parents $(DISTRIBUTED) $(DIST)/$(RELEASE)
	tar -C $(DIST) --sort=name --owner=0 --group=0 --mode=go=rX \
	    -czf $(DIST)/$(RELEASE).tar.gz $(RELEASE)
	$(RM) -r $(DIST)/$(RELEASE)
	@echo 'The tarball and warren.c are in $(DIST)/.'
