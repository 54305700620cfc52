# SPDX-License-Identifier: Apache-2.0
#
# "make test-systemd" runs the package under systemd. It takes a guest of its own.

SYSTEMD_BUILD := $(BUILD)/systemd
# With what the package depends on, since the guest has no mirror.
SYSTEMD_PACKAGES := systemd,systemd-sysv,dbus,needrestart,podman,crun,fuse3,libcephfs2,libjansson4
SYSTEMD_PACKAGES := $(SYSTEMD_PACKAGES),liburing2,libxxhash0,libarchive13,libelf1,iproute2,procps

next_sources := $(shell grep -lw STATE_VERSION $(daemon_sources))
next_objects := $(patsubst %.c,$(SYSTEMD_BUILD)/%.o,$(next_sources))

.PHONY: test-systemd systemd-packages

$(next_objects): $(SYSTEMD_BUILD)/%.o: %.c $(BUILD)/obj/%.o tests/systemd/next_version.h
	$(call begin,CC)
	$(CC) $(ALL_CFLAGS) $(DAEMON_INCLUDES) -include tests/systemd/next_version.h -c $< -o $@

$(SYSTEMD_BUILD)/tenantfsd: $(next_objects) \
		$(filter-out $(call objects_of,$(next_sources)),$(daemon_objects)) $(LIBBASE) $(LIBFUSEBPF)
	$(call begin,LD)
	$(CC) $(ALL_LDFLAGS) $^ $(DAEMON_LIBS) -o $@

# The package, and a later one whose daemon has another state version.
systemd-packages: all $(SYSTEMD_BUILD)/tenantfsd
	mv "$$(VERSION=1 DPKG_DEB_COMPRESSOR_TYPE=none tools/packaging/deb $(BUILD))" \
		$(SYSTEMD_BUILD)/this.deb
	rm -rf $(SYSTEMD_BUILD)/next
	dpkg-deb --raw-extract $(SYSTEMD_BUILD)/this.deb $(SYSTEMD_BUILD)/next
	install --strip -t $(SYSTEMD_BUILD)/next/usr/bin $(SYSTEMD_BUILD)/tenantfsd
	sed -i 's/^Version: .*/Version: 2/' $(SYSTEMD_BUILD)/next/DEBIAN/control
	dpkg-deb --root-owner-group -Znone --build $(SYSTEMD_BUILD)/next $(SYSTEMD_BUILD)/next.deb

test-systemd: systemd-packages test-setup guest-kernel
	. /etc/os-release && root=$$(tools/dev/debian-root $$VERSION_CODENAME $(SYSTEMD_PACKAGES)) && \
		tools/with-ceph tools/vm-run env TENANTFS_BUILD=$(BUILD) TENANTFS_SYSTEMD_ROOT=$$root \
		$(PYTEST) --require-ceph $(PYTEST_ARGS) tests/systemd
