// SPDX-License-Identifier: Apache-2.0

// The commands that list the hosts that hold layers, and forget one.

package main

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

func hostOf(holder string) string {
	return strings.TrimSuffix(holder, path.Ext(holder))
}

// withHolders makes no directory for a tenant that has none, since the name may be mistyped.
func withHolders(s *store, tenant string, work func(*home, map[string][]string) error) error {
	if err := checkTenant(tenant); err != nil {
		return err
	}
	fd, err := s.mountVolume(tenant, s.spec(tenant))
	if err != nil {
		return err
	}
	h := &home{fd: fd, dir: path.Join(s.dir, tenant)}
	defer h.close()
	holders, err := h.holders()
	if err == nil {
		err = work(h, holders)
	}
	return h.explain(err)
}

func listHosts(s *store, tenant string) error {
	return withHolders(s, tenant, func(_ *home, holders map[string][]string) error {
		counts := map[string]int{}
		for _, ofLayer := range holders {
			for _, holder := range ofLayer {
				counts[hostOf(holder)]++
			}
		}
		table := fmt.Sprintf("%9s  %s\n", "SNAPSHOTS", "HOST")
		for _, host := range slices.Sorted(maps.Keys(counts)) {
			table += fmt.Sprintf("%9d  %s\n", counts[host], host)
		}
		_, err := fmt.Print(table)
		return err
	})
}

func forgetHost(s *store, tenant, host string) error {
	return withHolders(s, tenant, func(h *home, holders map[string][]string) error {
		count := 0
		for layer, ofLayer := range holders {
			for _, holder := range ofLayer {
				if hostOf(holder) != host {
					continue
				}
				if err := h.release(layer, holder); err != nil {
					return err
				}
				count++
			}
		}
		// Nothing in the store says whose these were.
		abandoned, err := h.abandoned()
		if err != nil {
			return err
		}
		for _, layer := range abandoned {
			if err := h.deleteUnlessHeld(layer); err != nil {
				return err
			}
		}
		if count+len(abandoned) == 0 {
			return fmt.Errorf("host %s holds no layer of tenant %s; see 'hosts %[2]s'", host, tenant)
		}
		_, err = fmt.Printf("snapshots released: %d\nhalf-deleted layers removed: %d\n", count, len(abandoned))
		return err
	})
}
