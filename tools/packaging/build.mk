# SPDX-License-Identifier: Apache-2.0
#
# docs/internals/installation.md describes these targets and variables.

BINDIR ?= $(PREFIX)/bin
LIBEXECDIR ?= $(PREFIX)/libexec
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
DOCDIR ?= $(DATADIR)/doc/tenantfs
UNITDIR ?= $(PREFIX)/lib/systemd/system
BASHDIR ?= $(DATADIR)/bash-completion/completions
ZSHDIR ?= $(DATADIR)/zsh/site-functions
# mount(8) looks only in /sbin, which is /usr/sbin. A private prefix leaves the system alone.
HELPERDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),/usr,$(PREFIX))/sbin

MAN_PAGES := $(patsubst docs/reference/%.md,$(BUILD)/man/%,$(wildcard docs/reference/*.md))
SNAPSHOTTER_PAGE := $(BUILD)/man/tenantfs-snapshotter.8
MANUAL = README.md CHANGELOG.md kernel-patches/README.md kernel-patches/module/README.md \
	$(shell find docs -type f)

.PHONY: install install-manual install-snapshotter-page deb module-deb kernel-deb
all: $(MAN_PAGES)

# A man page has its title in the header, so the web page's title is cut.
$(MAN_PAGES): $(BUILD)/man/%: docs/reference/%.md | $(READY)
	$(call begin,MAN)
	sed '1,/^# /d' $< | lowdown -s -tman --nroff-nolinks --out-no-smarty -o $@ \
		-M shiftheadinglevelby=-1 -M title=$(basename $*) -M section=$(subst .,,$(suffix $*)) \
		-M source=tenantfs -M date=$$(date -ur $< +%F)

# The programs find each other in one directory. install(1) replaces a file and never writes into
# it, so running daemons are not disturbed.
install: all install-libfusebpf install-manual $(if $(WITH_SNAPSHOTTER),install-snapshotter)
	@$(call announce,INSTALL,tenantfs)
	$(if $(DESTDIR),,tools/packaging/debian/preinst make-install '$(BINDIR)' '$(LIBEXECDIR)/tenantfs/old')
	install -D -t '$(DESTDIR)$(BINDIR)' $(PROGRAMS)
	umask 022 && mkdir -p '$(DESTDIR)$(HELPERDIR)'
	ln -sfr '$(DESTDIR)$(BINDIR)/tenantfs' '$(DESTDIR)$(HELPERDIR)/mount.fuse.tenantfs'
	install -D -t '$(DESTDIR)$(LIBEXECDIR)/tenantfs' $(addprefix tools/packaging/,stop-at-shutdown release-controllers)
	for unit in tenantfs@.service tenantfs-shutdown.service; do \
		sed 's|@BINDIR@|$(BINDIR)|; s|@LIBEXECDIR@|$(LIBEXECDIR)|' tools/packaging/$$unit.in | \
			install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)'/$$unit || exit; \
	done
	umask 022 && mkdir -p '$(DESTDIR)$(UNITDIR)/multi-user.target.wants'
	ln -sf ../tenantfs-shutdown.service '$(DESTDIR)$(UNITDIR)/multi-user.target.wants/'
	install -D -m 644 tools/packaging/completion/bash.sh '$(DESTDIR)$(BASHDIR)/tenantctl'
	ln -sf tenantctl '$(DESTDIR)$(BASHDIR)/tenantfs'
	sed 's|@BASH_COMPLETION@|$(BASHDIR)/tenantctl|' tools/packaging/completion/zsh.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(ZSHDIR)/_tenantfs'
	$(if $(DESTDIR),,$(if $(filter /usr/%,$(LIBDIR)),-ldconfig))
	$(if $(DESTDIR),,$(if $(filter /usr/%,$(UNITDIR)),tools/packaging/debian/postinst configure))

# The sources are not installed, so a link to one of them becomes plain text.
install-manual: $(MAN_PAGES)
	@$(call announce,INSTALL,manual)
	for page in $(filter-out $(SNAPSHOTTER_PAGE),$^); do \
		install -D -m 644 -t '$(DESTDIR)$(MANDIR)'/man$${page##*.} $$page || exit; \
	done
	for name in tenantfsd tenantfs-keeper mount.fuse.tenantfs; do \
		ln -sf tenantfs.8 '$(DESTDIR)$(MANDIR)'/man8/$$name.8 || exit; \
	done
	ln -sf tenantctl.8 '$(DESTDIR)$(MANDIR)/man8/tenantfs-images.8'
	for file in $(MANUAL); do install -D -m 644 $$file '$(DESTDIR)$(DOCDIR)'/$$file || exit; done
	cd '$(DESTDIR)$(DOCDIR)' && sed -Ezi \
		's#\[([^][]*)\]\((\.\./)*(LICENSES|bench|bpf|daemon|tests|tools|userlib)(/[^)]*)?\)#\1#g' \
		$(filter %.md,$(MANUAL))

install-snapshotter: install-snapshotter-page
install-snapshotter-page: $(SNAPSHOTTER_PAGE)
	install -D -m 644 -t '$(DESTDIR)$(MANDIR)/man8' $<

deb: $(READY)
	VERSION='$(VERSION)' tools/packaging/deb $(BUILD)

module-deb:
	VERSION='$(VERSION)' tools/packaging/deb $(BUILD) dkms

kernel-deb:
	tools/dev/setup kernel
	tools/packaging/kernel-deb $(if $(KERNEL_CONFIG),--config '$(KERNEL_CONFIG)') $(BUILD)
