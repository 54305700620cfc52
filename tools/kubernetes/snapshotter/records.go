// SPDX-License-Identifier: Apache-2.0

// This host's database of snapshots, and of their holds on layers.

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/core/snapshots/storage"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const recordsVersion = "1"

// These buckets are beside containerd's own, so that one transaction changes both.
var (
	settingsBucket = []byte("tenantfs.settings")
	// The hold of each snapshot, by the snapshot's ID.
	attachedBucket = []byte("tenantfs.attached")
	// Holds with no snapshot, by their own ID. A hold is loose before the store hears of it, and
	// until the store has forgotten it, so a crash leaks nothing.
	looseBucket = []byte("tenantfs.loose")
)

// A hold is this host's claim to the layer of one snapshot.
type hold struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Tenant    string `json:"tenant"`
	// A view has none.
	Layer string `json:"layer,omitempty"`
	// The ID of the hold of the parent snapshot.
	Parent string `json:"parent,omitempty"`
	// Other hosts can find the layer, and so those above it.
	Shared  bool `json:"shared,omitempty"`
	Unpacks bool `json:"unpacks,omitempty"`
	// A commit has got as far as publishing, so the layer may be in use on other hosts.
	Sealed bool `json:"sealed,omitempty"`
	// The tenant's epoch when the layer was made.
	Epoch string `json:"era,omitempty"`
	// Of an unpack, the tenant's count of losses then. Anyone's sync may take the report of one.
	Losses uint64 `json:"losses,omitempty"`
	// Of a committed snapshot, once somebody has asked.
	Usage *snapshots.Usage `json:"usage,omitempty"`
}

// records is this host's database. No transaction waits for the store, or one tenant could stall all.
type records struct {
	meta *storage.MetaStore
	// Unique to the database, since machines may share a name.
	host string
}

// A transaction is also the context that containerd's storage functions take.
type transaction struct {
	context.Context
	tx *bolt.Tx
}

func openRecords(root, storeDir string) (*records, error) {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	file := filepath.Join(root, "metadata.db")
	meta, err := storage.NewMetaStore(file, func(options *bolt.Options) error {
		options.Timeout = time.Second
		return nil
	})
	if err != nil {
		return nil, err
	}
	r := &records{meta: meta}
	err = r.write(context.Background(), func(t transaction) error { return r.setUp(t, storeDir) })
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = errors.New("another snapshotter is using it")
	}
	if err != nil {
		meta.Close()
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return r, nil
}

func (r *records) setUp(t transaction, storeDir string) error {
	for _, name := range [][]byte{settingsBucket, attachedBucket, looseBucket} {
		if _, err := t.tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	settings := t.tx.Bucket(settingsBucket)
	get := func(key string) string { return string(settings.Get([]byte(key))) }
	if get("version") == "" {
		first := map[string]string{
			"version": recordsVersion, "store": storeDir, "host": hostname + "-" + newID()[:8],
		}
		for key, value := range first {
			if err := settings.Put([]byte(key), []byte(value)); err != nil {
				return err
			}
		}
	}
	if get("version") != recordsVersion {
		return fmt.Errorf("it has version %s, and this program knows %s", get("version"), recordsVersion)
	}
	if get("store") != storeDir {
		return fmt.Errorf("it belongs to the store %s; give another store another --root", get("store"))
	}
	r.host = get("host")
	return nil
}

// holder is the hold's entry among the holders of its layer.
func (r *records) holder(h hold) string {
	return r.host + "." + h.ID
}

func (r *records) transact(ctx context.Context, writes bool, work func(transaction) error) error {
	ctx, transactor, err := r.meta.TransactionContext(ctx, writes)
	if err != nil {
		return err
	}
	defer transactor.Rollback()
	if err := work(transaction{ctx, transactor.(*bolt.Tx)}); err != nil || !writes {
		return err
	}
	return transactor.Commit()
}

func (r *records) read(ctx context.Context, work func(transaction) error) error {
	return r.transact(ctx, false, work)
}

func (r *records) write(ctx context.Context, work func(transaction) error) error {
	return r.transact(ctx, true, work)
}

func (t transaction) put(bucket []byte, key string, h hold) error {
	value, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return t.tx.Bucket(bucket).Put([]byte(key), value)
}

func (t transaction) loosen(h hold) error {
	return t.put(looseBucket, h.ID, h)
}

func (t transaction) forget(h hold) error {
	return t.tx.Bucket(looseBucket).Delete([]byte(h.ID))
}

func (t transaction) attach(id string, h hold) error {
	return errors.Join(t.forget(h), t.put(attachedBucket, id, h))
}

func (t transaction) detach(id string, h hold) error {
	return errors.Join(t.tx.Bucket(attachedBucket).Delete([]byte(id)), t.loosen(h))
}

func (t transaction) loose() (holds []hold, err error) {
	err = t.tx.Bucket(looseBucket).ForEach(func(_, value []byte) error {
		holds = append(holds, hold{})
		return json.Unmarshal(value, &holds[len(holds)-1])
	})
	return holds, err
}

type snapshot struct {
	id   string
	info snapshots.Info
	hold hold
}

// lookUp finds no snapshot of another namespace than the call's, if it has one. Those of
// containerd's garbage collector never do.
func (t transaction) lookUp(key string) (s snapshot, err error) {
	if s.id, s.info, _, err = storage.GetInfo(t, key); err != nil {
		return s, fmt.Errorf("snapshot %s: %w", key, err)
	}
	if err := json.Unmarshal(t.tx.Bucket(attachedBucket).Get([]byte(s.id)), &s.hold); err != nil {
		return s, fmt.Errorf("the record of snapshot %s is damaged: %w", key, err)
	}
	if namespace, ok := namespaces.Namespace(t); ok && namespace != s.hold.Namespace {
		return s, fmt.Errorf("snapshot %s: %w", key, errdefs.ErrNotFound)
	}
	return s, nil
}

// lookUpAgain does not take a later snapshot with the same key for an earlier one.
func (t transaction) lookUpAgain(earlier snapshot) (snapshot, error) {
	now, err := t.lookUp(earlier.info.Name)
	if err == nil && now.id != earlier.id {
		err = fmt.Errorf("snapshot %s has been removed: %w", earlier.info.Name, errdefs.ErrNotFound)
	}
	return now, err
}

// chain returns the holds of a committed snapshot and of those below it, topmost first.
func (t transaction) chain(key string) (holds []hold, err error) {
	for key != "" {
		s, err := t.lookUp(key)
		if err != nil {
			return nil, err
		}
		if s.info.Kind != snapshots.KindCommitted {
			return nil, fmt.Errorf("parent %s is not committed: %w", key, errdefs.ErrInvalidArgument)
		}
		holds, key = append(holds, s.hold), s.info.Parent
	}
	return holds, nil
}

// load returns a snapshot, and the chain of its parent.
func (r *records) load(ctx context.Context, key string) (s snapshot, parents []hold, err error) {
	err = r.read(ctx, func(t transaction) error {
		if s, err = t.lookUp(key); err == nil {
			parents, err = t.chain(s.info.Parent)
		}
		return err
	})
	return s, parents, err
}
