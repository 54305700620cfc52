// SPDX-License-Identifier: Apache-2.0

// The calls of containerd's snapshotter interface, other than Prepare, View and Commit.

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/core/snapshots/storage"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
)

// snapshotter implements containerd's snapshots.Snapshotter and snapshots.Cleaner.
type snapshotter struct {
	store           *store
	records         *records
	collector       *collector
	handover        *handover
	labelNamespaces []string
}

func newSnapshotter(c config, store *store) (*snapshotter, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("it mounts filesystems, so it must run as root")
	}
	for _, program := range []string{"tenantfs", "tenantctl"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, fmt.Errorf("%s is not on the PATH", program)
		}
	}
	records, err := openRecords(c.root, store.dir)
	if err != nil {
		return nil, err
	}
	return &snapshotter{store, records, newCollector(store, records), newHandover(), c.labelNamespaces}, nil
}

func (s *snapshotter) mountOptions(h hold, parents []hold) []string {
	var lowers []string
	for _, parent := range parents {
		lowers = append(lowers, s.store.spec(parent.Tenant, layersDir, parent.Layer, treeDir))
	}
	if lowers == nil {
		lowers = []string{s.store.spec(h.Tenant, emptyDir)}
	}
	// mount.fuse3 adds dev unless it is told otherwise. The administrator's options follow, and win.
	options := append([]string{"nodev"}, s.store.unionOptions(h.Tenant)...)
	options = append(options, holdOption+h.ID,
		"lowerdir="+strings.Join(lowers, ":"))
	if h.Layer == "" {
		return append(options, "ro")
	}
	return append(options,
		"upperdir="+s.store.spec(h.Tenant, layersDir, h.Layer, treeDir),
		"workdir="+s.store.spec(h.Tenant, layersDir, h.Layer, workDir))
}

func (s *snapshotter) mounts(h hold, parents []hold) []mount.Mount {
	return []mount.Mount{
		{Type: "fuse3.tenantfs", Source: "tenantfs", Options: s.mountOptions(h, parents)},
	}
}

func (s *snapshotter) Mounts(ctx context.Context, key string) ([]mount.Mount, error) {
	found, parents, err := s.records.load(ctx, key)
	if err != nil {
		return nil, err
	}
	if found.info.Kind == snapshots.KindCommitted {
		return nil, fmt.Errorf("snapshot %s is committed, so only a view of it can be mounted: %w",
			key, errdefs.ErrFailedPrecondition)
	}
	if found.hold.Sealed {
		return nil, fmt.Errorf("snapshot %s is half committed, and other hosts may use it; "+
			"commit it again or remove it: %w", key, errdefs.ErrFailedPrecondition)
	}
	return s.mounts(found.hold, parents), nil
}

func (s *snapshotter) Stat(ctx context.Context, key string) (info snapshots.Info, err error) {
	err = s.records.read(ctx, func(t transaction) error {
		found, err := t.lookUp(key)
		info = found.info
		return err
	})
	return info, err
}

func (s *snapshotter) Update(ctx context.Context, info snapshots.Info, fields ...string) (snapshots.Info, error) {
	err := s.records.write(ctx, func(t transaction) (err error) {
		if _, err = t.lookUp(info.Name); err == nil {
			info, err = storage.UpdateInfo(t, info, fields...)
		}
		return err
	})
	return info, err
}

// Walk must not give another tenant's snapshot to a containerd that seeks what Prepare has found.
func (s *snapshotter) Walk(ctx context.Context, visit snapshots.WalkFunc, filters ...string) error {
	var infos []snapshots.Info
	err := s.records.read(ctx, func(t transaction) error {
		return storage.WalkInfo(t, func(_ context.Context, info snapshots.Info) error {
			_, err := t.lookUp(info.Name)
			if err == nil {
				infos = append(infos, info)
			} else if errdefs.IsNotFound(err) {
				return nil
			}
			return err
		}, filters...)
	})
	// A database that has never had a snapshot lacks their bucket.
	if err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	if _, ok := namespaces.Namespace(ctx); !ok && seeksBottomLayer(filters) {
		offered := slices.IndexFunc(infos, func(info snapshots.Info) bool { return s.handover.take(info.Name) })
		if offered < 0 {
			return nil
		}
		return visit(ctx, infos[offered])
	}
	for _, info := range infos {
		if err := visit(ctx, info); err != nil {
			return err
		}
	}
	return nil
}

// Usage walks a committed layer once. Commit does not, since containerd is locked meanwhile.
func (s *snapshotter) Usage(ctx context.Context, key string) (usage snapshots.Usage, err error) {
	found, _, err := s.records.load(ctx, key)
	if err != nil || found.hold.Layer == "" {
		return usage, err
	}
	if found.hold.Usage != nil {
		return *found.hold.Usage, nil
	}
	err = s.store.with(found.hold.Tenant, func(home *home) (err error) {
		usage, err = home.usage(ctx, found.hold.Layer)
		return err
	})
	if err != nil || found.info.Kind != snapshots.KindCommitted {
		return usage, err
	}
	return usage, s.records.write(ctx, func(t transaction) error {
		now, err := t.lookUpAgain(found)
		if err != nil {
			return err
		}
		now.hold.Usage = &usage
		return t.attach(now.id, now.hold)
	})
}

// Remove leaves the layer to the collector, since containerd is locked meanwhile.
func (s *snapshotter) Remove(ctx context.Context, key string) error {
	var found snapshot
	err := s.records.write(ctx, func(t transaction) (err error) {
		if found, err = t.lookUp(key); err != nil {
			return err
		}
		if _, _, err := storage.Remove(t, key); err != nil {
			return err
		}
		return t.detach(found.id, found.hold)
	})
	if err == nil {
		s.collector.wake(found.hold.Tenant)
	}
	return err
}

func (s *snapshotter) Cleanup(ctx context.Context) error {
	return s.collector.wakeAll(ctx)
}

func (s *snapshotter) Close() error {
	return s.records.meta.Close()
}
