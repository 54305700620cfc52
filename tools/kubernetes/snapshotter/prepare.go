// SPDX-License-Identifier: Apache-2.0

// Making a snapshot, from a new layer or from one that some host has unpacked.

package main

import (
	"context"
	"fmt"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/core/snapshots/storage"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
)

// tenantfs's limit.
const maxLowers = 500

// A request is a call of Prepare or View.
type request struct {
	kind        snapshots.Kind
	namespace   string
	key, parent string
	labels      map[string]string
	unpacks     bool
}

func (s *snapshotter) Prepare(ctx context.Context, key, parent string, opts ...snapshots.Opt) ([]mount.Mount, error) {
	return s.create(ctx, request{kind: snapshots.KindActive, key: key, parent: parent}, opts)
}

func (s *snapshotter) View(ctx context.Context, key, parent string, opts ...snapshots.Opt) ([]mount.Mount, error) {
	return s.create(ctx, request{kind: snapshots.KindView, key: key, parent: parent}, opts)
}

func (r *request) complete(ctx context.Context, opts []snapshots.Opt) (err error) {
	var info snapshots.Info
	for _, opt := range opts {
		if err := opt(&info); err != nil {
			return err
		}
	}
	r.labels = info.Labels
	r.unpacks = r.kind == snapshots.KindActive && isUnpack(r.key)
	r.namespace, err = namespaceOf(ctx, r.key)
	return err
}

// admit refuses what can be refused before the store is touched. It returns the new snapshot's
// hold, as yet with no layer, and those of its parents.
func (s *snapshotter) admit(ctx context.Context, r request) (h hold, parents []hold, err error) {
	err = s.records.read(ctx, func(t transaction) (err error) {
		if _, err := t.lookUp(r.key); err == nil {
			return fmt.Errorf("snapshot %s: %w", r.key, errdefs.ErrAlreadyExists)
		}
		parents, err = t.chain(r.parent)
		return err
	})
	if err != nil {
		return h, nil, err
	}
	if len(parents) > maxLowers {
		return h, nil, fmt.Errorf("parent %s has %d layers; the limit is %d: %w",
			r.parent, len(parents), maxLowers, errdefs.ErrInvalidArgument)
	}
	h = hold{ID: newID(), Namespace: r.namespace, Unpacks: r.unpacks}
	if len(parents) > 0 {
		h.Parent = parents[0].ID
	}
	h.Tenant, err = chooseTenant(r, parents, s.labelNamespaces)
	return h, parents, err
}

func (s *snapshotter) create(ctx context.Context, r request, opts []snapshots.Opt) ([]mount.Mount, error) {
	if err := r.complete(ctx, opts); err != nil {
		return nil, err
	}
	h, parents, err := s.admit(ctx, r)
	if err != nil {
		return nil, err
	}
	if name := sharedName(r.labels[refLabel], parents); name != "" && r.unpacks {
		if adopted, err := s.adopt(ctx, r, h, name); err != nil {
			return nil, err
		} else if adopted {
			return nil, fmt.Errorf("layer %s is in the store: %w", r.labels[refLabel], errdefs.ErrAlreadyExists)
		}
	}
	if r.kind == snapshots.KindActive {
		h.Layer = newID()
	}
	done, err := s.collector.reserve(ctx, h)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := s.makeLayer(ctx, &h, parents); err != nil {
		return nil, err
	}
	err = s.records.write(ctx, func(t transaction) error {
		made, err := t.createSnapshot(r, r.key, h)
		if err != nil {
			return err
		}
		return t.attach(made.ID, h)
	})
	if err != nil {
		return nil, err
	}
	return s.mounts(h, parents), nil
}

// createSnapshot checks that the parent is still the one that admit saw.
func (t transaction) createSnapshot(r request, key string, h hold) (storage.Snapshot, error) {
	if r.parent != "" {
		if parent, err := t.lookUp(r.parent); err != nil {
			return storage.Snapshot{}, err
		} else if parent.hold.ID != h.Parent {
			return storage.Snapshot{}, fmt.Errorf("parent %s has been removed: %w", r.parent, errdefs.ErrNotFound)
		}
	}
	return storage.CreateSnapshot(t, r.kind, key, r.parent, snapshots.WithLabels(r.labels))
}

func (t transaction) createCommitted(r request, h hold) error {
	// Only an active snapshot can be made, and it must have another key.
	made, err := t.createSnapshot(r, h.ID, h)
	if err != nil {
		return err
	}
	_, err = storage.CommitActive(t, h.ID, r.key, snapshots.Usage{}, snapshots.WithLabels(r.labels))
	if err != nil {
		return err
	}
	return t.attach(made.ID, h)
}

func (s *snapshotter) makeLayer(ctx context.Context, h *hold, parents []hold) error {
	// A mount's root is its upper layer's, so that takes after the parent's.
	root := plainRoot
	if len(parents) > 0 && h.Layer != "" {
		err := s.store.with(parents[0].Tenant, func(home *home) (err error) {
			root, err = home.rootOf(parents[0].Layer)
			return err
		})
		if err != nil {
			return err
		}
	}
	return s.store.with(h.Tenant, func(home *home) error {
		h.Epoch = home.epoch
		if h.Unpacks {
			status, err := statusOf(ctx, h.Tenant)
			if err != nil {
				return err
			}
			h.Losses = status.Losses
		}
		if len(parents) == 0 {
			if err := home.makeEmpty(); err != nil {
				return err
			}
		}
		if h.Layer == "" {
			return nil
		}
		return home.create(h.Layer, s.records.holder(*h), root)
	})
}

// holdNamed takes a hold like the model on the layer that has the name, if one does. Unless that
// is attached by the time that use returns, it is released again.
func (s *snapshotter) holdNamed(ctx context.Context, home *home, name string, model hold, use func(hold) error) (bool, error) {
	layer, err := home.find(name)
	if layer == "" {
		return false, err
	}
	h := hold{
		ID: newID(), Namespace: model.Namespace, Tenant: model.Tenant, Parent: model.Parent,
		Layer: layer, Shared: true,
	}
	done, err := s.collector.reserve(ctx, h)
	if err != nil {
		return false, err
	}
	defer done()
	held, err := home.hold(layer, s.records.holder(h))
	if err != nil {
		return false, err
	}
	if !held {
		// The host that is deleting it may have died.
		return false, home.unpublish(layer, name)
	}
	return true, use(h)
}

// adopt makes a committed snapshot of a layer that some host has unpacked already. containerd finds
// it by its label and its parent, and gives it the name in that label.
func (s *snapshotter) adopt(ctx context.Context, r request, model hold, name string) (adopted bool, err error) {
	commit := func(h hold) error {
		return s.records.write(ctx, func(t transaction) error { return t.createCommitted(r, h) })
	}
	err = s.store.with(model.Tenant, func(home *home) (err error) {
		adopted, err = s.holdNamed(ctx, home, name, model, commit)
		return err
	})
	if _, ok := namespaces.Namespace(ctx); !ok && r.parent == "" && adopted && err == nil {
		err = s.handover.offer(ctx, r.key)
	}
	return adopted, err
}
