// SPDX-License-Identifier: Apache-2.0

// Reaching each tenant's directory in the store.

package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const cephPrefix = "ceph@"

var (
	// The snapshotter sets these itself.
	reservedOptions = []string{"lowerdir", "upperdir", "workdir", "volume", "consistency", "image",
		"tenant", "ro", "rw"}
	// These fix a tenant's daemon, so its first mount needs them, of whatever kind.
	daemonOptions = []string{"ceph_conf", "ceph_id", "ceph_keyring", "ceph_fs", "cgroup"}
	optionEscaper = strings.NewReplacer(`\`, `\\`, ":", `\:`)
)

// A store is the directory that holds one for each tenant. Each of those is reached through a
// volume mount of its tenant, and so with that tenant's Ceph key and under its limits.
type store struct {
	dir     string // as a layer is written, not yet escaped
	options []string

	lock    sync.Mutex
	volumes map[string]*volume // lock
}

type volume struct {
	lock sync.Mutex
	fd   int // lock; or -1
	// The epoch changes whenever the tenant may have lost something that was written: with its
	// daemon, or as a sync has reported. Only the first sync after a loss does.
	epoch   string // lock
	losses  uint64 // lock; the daemon's count before the last sync that awaitLayers ran
	syncing sync.Mutex
}

func newID() string {
	var id [16]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func optionKey(option string) string {
	key, _, _ := strings.Cut(option, "=")
	return key
}

func newStore(dir string, optionLists []string) (*store, error) {
	s := &store{volumes: map[string]*volume{}}
	inCeph, isCeph := strings.CutPrefix(dir, cephPrefix)
	switch {
	case dir == "":
		return nil, errors.New("--store is missing; see tenantfs-snapshotter --help")
	case !path.IsAbs(inCeph):
		return nil, fmt.Errorf("--store %s: expected an absolute path, or ceph@/path", dir)
	case strings.Contains(dir, ","):
		// mount.fuse3 splits at every comma, and takes some of the pieces for itself.
		return nil, fmt.Errorf("--store %s: containerd cannot mount a path with a comma", dir)
	case isCeph:
		s.dir = cephPrefix + path.Clean(inCeph)
	default:
		s.dir = path.Clean(dir)
	}
	for option := range strings.SplitSeq(strings.Join(optionLists, ","), ",") {
		if slices.Contains(reservedOptions, optionKey(option)) {
			return nil, fmt.Errorf("option '%s' is set by the snapshotter itself", optionKey(option))
		}
		if option != "" {
			s.options = append(s.options, option)
		}
	}
	return s, nil
}

// spec names a directory of the store in a mount option.
func (s *store) spec(names ...string) string {
	return optionEscaper.Replace(path.Join(append([]string{s.dir}, names...)...))
}

func (s *store) unionOptions(tenant string) []string {
	options := []string{"tenant=" + tenant}
	for _, option := range s.options {
		options = append(options, strings.ReplaceAll(option, "{tenant}", tenant))
	}
	return options
}

func (s *store) mountVolume(tenant, spec string) (int, error) {
	options := slices.DeleteFunc(s.unionOptions(tenant), func(option string) bool {
		return optionKey(option) != "tenant" && !slices.Contains(daemonOptions, optionKey(option))
	})
	// A tenant that holds its own key can put anything here, such as a link to the host's files.
	return mountDetached(append(options, "volume="+spec, "nosymfollow", "nodev", "nosuid", "noexec"))
}

// mountHome makes the tenant's directory if it is missing. A key that is restricted to that
// directory cannot see the store itself, so the store is not tried first.
func (s *store) mountHome(tenant string) (int, error) {
	fd, err := s.mountVolume(tenant, s.spec(tenant))
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), unix.ENOENT.Error()) {
		return fd, err
	}
	top, err := s.mountVolume(tenant, s.spec())
	if err != nil {
		return -1, err
	}
	defer unix.Close(top)
	if err := unix.Mkdirat(top, tenant, 0o700); err != nil && err != unix.EEXIST {
		return -1, fmt.Errorf("cannot make %s: %w", path.Join(s.dir, tenant), err)
	}
	return s.mountVolume(tenant, s.spec(tenant))
}

func (s *store) volume(tenant string) *volume {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.volumes[tenant] == nil {
		s.volumes[tenant] = &volume{fd: -1}
	}
	return s.volumes[tenant]
}

// isServed asks the daemon, since a strict volume caches no attributes.
func isServed(fd int) bool {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	for err == unix.EINTR {
		err = unix.Fstat(fd, &st)
	}
	return err == nil
}

// open starts the tenant's daemon if need be. The caller closes the result.
func (s *store) open(tenant string) (*home, error) {
	v := s.volume(tenant)
	v.lock.Lock()
	defer v.lock.Unlock()
	if v.fd >= 0 && !isServed(v.fd) {
		unix.Close(v.fd)
		v.fd = -1
	}
	if v.fd < 0 {
		fd, err := s.mountHome(tenant)
		if err != nil {
			return nil, err
		}
		v.fd, v.epoch, v.losses = fd, newID(), 0
	}
	fd, err := unix.FcntlInt(uintptr(v.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open the directory of tenant %s: %w", tenant, err)
	}
	return &home{fd: fd, dir: path.Join(s.dir, tenant), epoch: v.epoch}, nil
}

// sync returns once the tenant's unmounted layers are written back, which umount does not wait for.
func (s *store) sync(tenant string) error {
	v := s.volume(tenant)
	v.syncing.Lock()
	defer v.syncing.Unlock()
	// Not the caller's context: the report of a loss would go with a killed command.
	_, err := runProgram(context.Background(), "tenantctl", "sync", tenant)
	if err != nil {
		v.lock.Lock()
		defer v.lock.Unlock()
		v.epoch = newID()
	}
	return err
}

const (
	firstReleasePoll = 5 * time.Millisecond
	lastReleasePoll  = 250 * time.Millisecond
)

// awaitLayers is a sync for unmounted layers, which does not wait for the backlogs of others.
// It does not report a log that could not be applied.
func (s *store) awaitLayers(ctx context.Context, tenant string, layers ...string) error {
	// The status does not list local layers, which have no backlogs to wait for either.
	if !strings.HasPrefix(s.dir, cephPrefix) {
		return s.sync(tenant)
	}
	for delay := firstReleasePoll; ; delay = min(2*delay, lastReleasePoll) {
		status, err := statusOf(ctx, tenant)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(status.Backlog.Mounts, func(backlog backlogStatus) bool {
			return slices.Contains(layers, path.Base(path.Dir(backlog.Upperdir)))
		})
		if i < 0 {
			return s.syncAfterLoss(tenant, status.Losses)
		}
		// It has been mounted again, and may never be released.
		if !status.Backlog.Mounts[i].Unmounted {
			return s.sync(tenant)
		}
		time.Sleep(delay)
	}
}

// syncAfterLoss syncs if the daemon has counted a new loss, since only a sync says what that was.
func (s *store) syncAfterLoss(tenant string, losses uint64) error {
	v := s.volume(tenant)
	v.lock.Lock()
	isNew := losses != v.losses
	v.losses = losses
	v.lock.Unlock()
	if !isNew {
		return nil
	}
	return s.sync(tenant)
}

// A home is a tenant's directory, open for one piece of work.
type home struct {
	fd    int
	dir   string
	epoch string
}

func (h *home) close() {
	unix.Close(h.fd)
}

func (h *home) top() string {
	return fmt.Sprintf("/proc/self/fd/%d", h.fd)
}

// at returns a path that holds until close. nosymfollow does not bind the link in /proc.
func (h *home) at(names ...string) string {
	return filepath.Join(append([]string{h.top()}, names...)...)
}

// explain puts the store's path in an error about one from at.
func (h *home) explain(err error) error {
	if ofPath, ok := errors.AsType[*fs.PathError](err); ok {
		ofPath.Path = strings.Replace(ofPath.Path, h.top(), h.dir, 1)
	} else if ofLink, ok := errors.AsType[*os.LinkError](err); ok {
		ofLink.New = strings.Replace(ofLink.New, h.top(), h.dir, 1)
	}
	return err
}

// with runs work in the tenant's directory.
func (s *store) with(tenant string, work func(*home) error) error {
	h, err := s.open(tenant)
	if err != nil {
		return err
	}
	defer h.close()
	return h.explain(work(h))
}
