# ./configure appends this to PHP's own Makefile, which installs whatever is in modules/.

BATON_SOURCES := $(shell cd '$(top_srcdir)' && find Cargo.toml Cargo.lock build.rs src crates -type f)

all build-modules: modules/baton.so
install: install-command
clean: clean-cargo

# Cargo runs only after a change, since `sudo make install` has no Rust to run.
modules/baton.so: Makefile $(addprefix $(top_srcdir)/,$(BATON_SOURCES))
	MAKEFLAGS= PHP='$(PHP_EXECUTABLE)' PHP_CONFIG='$(BATON_PHP_CONFIG)' '$(CARGO)' build --release --locked \
		--workspace --manifest-path '$(top_srcdir)/Cargo.toml' --target-dir '$(BATON_TARGET)'
	$(mkinstalldirs) modules
	$(INSTALL) '$(BATON_TARGET)/release/baton' build/baton
	$(INSTALL) '$(BATON_TARGET)/release/libbaton.so' $@

# $(INSTALL) renames a copy into place, so a running process keeps the file it has.
install-command: install-modules
	@echo "Installing the command:           $(INSTALL_ROOT)$(BATON_BINDIR)/baton"
	@$(mkinstalldirs) '$(INSTALL_ROOT)$(BATON_BINDIR)'
	@$(INSTALL) -m 755 build/baton '$(INSTALL_ROOT)$(BATON_BINDIR)/baton'
	@echo "In PHP's settings, add extension=baton and set baton.group to FPM's group."

# PHP's rule deletes every *.a below here, and Cargo would not notice that its own are gone.
clean-cargo:
	rm -rf '$(top_builddir)/target' build/baton

.PHONY: install-command clean-cargo
