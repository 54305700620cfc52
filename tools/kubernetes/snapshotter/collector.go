// SPDX-License-Identifier: Apache-2.0

// Releasing the layers of removed snapshots, in the background.

package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	firstRetry = 200 * time.Millisecond
	lastRetry  = time.Minute
)

// The collector releases loose holds. Each tenant has a goroutine, since its store may stall.
type collector struct {
	store   *store
	records *records

	lock     sync.Mutex
	reserved map[string]bool          // lock; loose holds that are about to be attached
	wakeups  map[string]chan struct{} // lock; by tenant
}

func newCollector(store *store, records *records) *collector {
	return &collector{
		store: store, records: records,
		reserved: map[string]bool{}, wakeups: map[string]chan struct{}{},
	}
}

// reserve records a hold before it is taken. After done it is released, unless it is attached.
func (c *collector) reserve(ctx context.Context, h hold) (done func(), err error) {
	c.lock.Lock()
	c.reserved[h.ID] = true
	c.lock.Unlock()
	done = func() {
		c.lock.Lock()
		delete(c.reserved, h.ID)
		c.lock.Unlock()
		c.wake(h.Tenant)
	}
	if err := c.records.write(ctx, func(t transaction) error { return t.loosen(h) }); err != nil {
		done()
		return nil, err
	}
	return done, nil
}

func (c *collector) wake(tenant string) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.wakeups[tenant] == nil {
		c.wakeups[tenant] = make(chan struct{}, 1)
		go c.run(tenant, c.wakeups[tenant])
	}
	select {
	case c.wakeups[tenant] <- struct{}{}:
	default:
	}
}

func (c *collector) wakeAll(ctx context.Context) error {
	loose, _, err := c.loose(ctx)
	for _, h := range loose {
		c.wake(h.Tenant)
	}
	return err
}

func (c *collector) run(tenant string, wakeup <-chan struct{}) {
	var retry <-chan time.Time
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		select {
		case <-wakeup:
			delay = firstRetry
		case <-retry:
		}
		finished, err := c.collect(context.Background(), tenant)
		if errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
			return
		} else if err != nil {
			log.Printf("cannot release layers of tenant %s yet: %v", tenant, err)
		}
		if retry = nil; !finished {
			retry = time.After(delay)
		}
	}
}

// loose returns the loose holds of all tenants, and which of them are reserved. The lock keeps a
// hold from being attached and unreserved between the two looks.
func (c *collector) loose(ctx context.Context) (loose []hold, reserved map[string]bool, err error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	err = c.records.read(ctx, func(t transaction) (err error) {
		loose, err = t.loose()
		return err
	})
	return loose, maps.Clone(c.reserved), err
}

// collect says whether it has left nothing to try again.
func (c *collector) collect(ctx context.Context, tenant string) (finished bool, err error) {
	loose, reserved, err := c.loose(ctx)
	if err != nil {
		return false, err
	}
	due := slices.DeleteFunc(slices.Clone(loose), func(h hold) bool {
		return h.Tenant != tenant || reserved[h.ID]
	})
	if len(due) == 0 {
		return true, nil
	}
	err = c.store.with(tenant, func(home *home) error {
		// containerd may remove a snapshot that is still mounted, as after a lazy unmount.
		mounted, err := mountedHolds(ctx, tenant)
		if err != nil {
			return err
		}
		free := childrenFirst(due, loose, mounted)
		finished = len(free) == len(due)
		return c.release(ctx, home, free)
	})
	return finished && err == nil, err
}

// childrenFirst orders the holds that can go now. A mounted one stays, and with it those below it.
func childrenFirst(due, loose []hold, mounted map[string]bool) (free []hold) {
	children := map[string]int{}
	for _, h := range loose {
		children[h.Parent]++
	}
	waiting := map[string]hold{}
	for _, h := range due {
		if !mounted[h.ID] {
			waiting[h.ID] = h
		}
	}
	for _, first := range due {
		for h, ok := waiting[first.ID]; ok && children[h.ID] == 0; h, ok = waiting[h.Parent] {
			free = append(free, h)
			delete(waiting, h.ID)
			children[h.Parent]--
		}
	}
	return free
}

func (c *collector) release(ctx context.Context, home *home, free []hold) (problems error) {
	var uppers []string
	for _, h := range free {
		if h.Layer != "" && !h.Shared {
			uppers = append(uppers, h.Layer)
		}
	}
	// The daemon may still be writing them back. A sync waits for that even if it fails.
	if len(uppers) > 0 {
		if err := c.store.awaitLayers(ctx, free[0].Tenant, uppers...); err != nil {
			log.Print(err)
		}
	}
	for _, h := range free {
		var err error
		if h.Layer != "" {
			err = home.explain(home.release(h.Layer, c.records.holder(h)))
		}
		if err == nil {
			err = c.records.write(ctx, func(t transaction) error { return t.forget(h) })
		}
		problems = errors.Join(problems, err)
	}
	return problems
}
