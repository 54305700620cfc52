// SPDX-License-Identifier: Apache-2.0

// Committing a snapshot: writing its layer back, and publishing it for other hosts.

package main

import (
	"context"
	"fmt"
	"log"
	"path"
	"time"

	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/core/snapshots/storage"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
)

const (
	// A container that is starting has a copy of every mount for a moment, even of one that
	// containerd has unmounted.
	lingerTime = 5 * time.Second
	lingerPoll = 50 * time.Millisecond
	// Each try but the last has met a layer that was being deleted.
	publishTries = 8
)

func (s *snapshotter) Commit(ctx context.Context, name, key string, opts ...snapshots.Opt) error {
	active, parents, err := s.records.load(ctx, key)
	if err != nil {
		return err
	}
	if active.info.Kind != snapshots.KindActive {
		return fmt.Errorf("snapshot %s is not active: %w", key, errdefs.ErrFailedPrecondition)
	}
	if _, err := s.Stat(ctx, name); err == nil {
		return fmt.Errorf("snapshot %s: %w", name, errdefs.ErrAlreadyExists)
	}
	h := active.hold
	mounted, err := s.quiesce(ctx, h, parents)
	if err != nil {
		return fmt.Errorf("cannot commit %s: %w", key, err)
	}
	commit := func(final hold) error {
		return s.records.write(ctx, func(t transaction) error {
			return t.commit(active, name, final, opts)
		})
	}
	// containerd commits under the chain ID only once it has checked the digest of what it
	// unpacked. The label, which came before that, proves nothing.
	shared := sharedName(path.Base(name), parents)
	if !h.Unpacks || shared == "" {
		return commit(h)
	}
	if mounted {
		log.Printf("other hosts do not get %s, since it is still mounted", name)
		return commit(h)
	}
	if err := s.records.write(ctx, func(t transaction) error { return t.seal(active) }); err != nil {
		return err
	}
	defer s.collector.wake(h.Tenant)
	return s.store.with(h.Tenant, func(home *home) error {
		return s.share(ctx, home, shared, h, commit)
	})
}

// seal comes before publishing. A commit that fails after that leaves the snapshot active, and a
// write to it would change a layer that other hosts trust.
func (t transaction) seal(active snapshot) error {
	now, err := t.lookUpAgain(active)
	if err != nil {
		return err
	}
	now.hold.Sealed = true
	return t.attach(now.id, now.hold)
}

// commit gives up the snapshot's own layer if final holds another.
func (t transaction) commit(active snapshot, name string, final hold, opts []snapshots.Opt) error {
	if _, err := t.lookUpAgain(active); err != nil {
		return err
	}
	id, err := storage.CommitActive(t, active.info.Name, name, snapshots.Usage{}, opts...)
	if err != nil {
		return err
	}
	if final.ID != active.hold.ID {
		if err := t.loosen(active.hold); err != nil {
			return err
		}
	}
	return t.attach(id, final)
}

// share publishes the layer. If another host was faster it takes that one's instead, so that what
// is unpacked next has the same layers below it everywhere.
func (s *snapshotter) share(ctx context.Context, home *home, name string, h hold, commit func(hold) error) error {
	for range publishTries {
		published, err := home.publish(h.Layer, name)
		if err != nil {
			return err
		}
		if published {
			h.Shared = true
			return commit(h)
		}
		if held, err := s.holdNamed(ctx, home, name, h, commit); held || err != nil {
			return err
		}
	}
	return commit(h)
}

func isMounted(ctx context.Context, h hold, timeout time.Duration) (bool, error) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(lingerPoll) {
		mounted, err := mountedHolds(ctx, h.Tenant)
		if err != nil || !mounted[h.ID] || !time.Now().Before(deadline) {
			return mounted[h.ID], err
		}
	}
}

func (s *snapshotter) epoch(tenant string) (epoch string, err error) {
	err = s.store.with(tenant, func(home *home) error {
		epoch = home.epoch
		return nil
	})
	return epoch, err
}

func (s *snapshotter) mountOnce(h hold, parents []hold) error {
	fd, err := mountDetached(s.mountOptions(h, parents))
	if err == nil {
		unix.Close(fd)
	}
	return err
}

// awaitLayer waits until the daemon has released an unmounted layer, and says whether it has a log.
func (s *snapshotter) awaitLayer(ctx context.Context, h hold) (hasLog bool, err error) {
	if err := s.store.awaitLayers(ctx, h.Tenant, h.Layer); err != nil {
		return false, err
	}
	err = s.store.with(h.Tenant, func(home *home) (err error) {
		hasLog, err = home.hasLog(h.Layer)
		return err
	})
	return hasLog, err
}

// applyLog leaves an unmounted layer without a log, which no lower layer may have.
func (s *snapshotter) applyLog(ctx context.Context, h hold, parents []hold) error {
	if hasLog, err := s.awaitLayer(ctx, h); err != nil || !hasLog {
		return err
	}
	// Its last mount could not apply the log, as for want of room, but another one may.
	if err := s.mountOnce(h, parents); err != nil {
		return err
	}
	if hasLog, err := s.awaitLayer(ctx, h); err != nil || !hasLog {
		return err
	}
	return fmt.Errorf("some of its changes are in a log that cannot be applied; see the log of tenant %s: %w",
		h.Tenant, errdefs.ErrUnavailable)
}

// quiesce makes a layer fit to be a lower one, and says whether it is still mounted.
func (s *snapshotter) quiesce(ctx context.Context, h hold, parents []hold) (mounted bool, err error) {
	epoch, err := s.epoch(h.Tenant)
	if err != nil {
		return false, err
	}
	var timeout time.Duration
	if h.Unpacks {
		timeout = lingerTime
	}
	// Before the sync, or a mount that ended between the two would pass for written back.
	if mounted, err = isMounted(ctx, h, timeout); err != nil {
		return false, err
	}
	if epoch != h.Epoch && !mounted && !h.Unpacks {
		// Only a mount with the work directory undoes a change that a crash left half made.
		if err := s.mountOnce(h, parents); err != nil {
			return false, err
		}
	}
	if mounted {
		err = s.store.sync(h.Tenant)
	} else {
		err = s.applyLog(ctx, h, parents)
	}
	if err != nil || !h.Unpacks {
		return mounted, err
	}
	// Files that a crash has cut short would otherwise reach every host under the image's name.
	status, err := statusOf(ctx, h.Tenant)
	if err != nil {
		return mounted, err
	}
	if epoch, err = s.epoch(h.Tenant); err == nil && (epoch != h.Epoch || status.Losses != h.Losses) {
		err = fmt.Errorf("tenant %s may have lost a part of it, so it must be unpacked again: %w",
			h.Tenant, errdefs.ErrFailedPrecondition)
	}
	return mounted, err
}
