// SPDX-License-Identifier: Apache-2.0

// Making containerd's walk find the very snapshot that Prepare has adopted.

package main

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
)

// containerd's walk follows at once, unless its client has gone in between.
const handoverTime = 30 * time.Second

// Once Prepare has found a layer in the store, containerd walks the snapshots for one with its label
// and parent, and takes the first. Bottom layers have no parent, so every tenant's would fit, and
// the walk may not say which namespace it is for. Such layers are handed over one at a time.
type handover struct {
	// Holds a token while a snapshot is on offer.
	turn chan struct{}

	lock sync.Mutex
	key  string // lock
}

func newHandover() *handover {
	return &handover{turn: make(chan struct{}, 1)}
}

// offer waits until the previous offer has ended.
func (h *handover) offer(ctx context.Context, key string) error {
	select {
	case h.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	h.lock.Lock()
	defer h.lock.Unlock()
	h.key = key
	time.AfterFunc(handoverTime, func() { h.take(key) })
	return nil
}

// take ends the offer if it is of this snapshot.
func (h *handover) take(key string) bool {
	h.lock.Lock()
	defer h.lock.Unlock()
	if h.key != key {
		return false
	}
	h.key = ""
	<-h.turn
	return true
}

func seeksBottomLayer(filters []string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool {
		return strings.Contains(filter, refLabel) && strings.Contains(filter, `parent==""`)
	})
}
