// SPDX-License-Identifier: Apache-2.0

// The layers in a tenant's directory, which hosts share without a lock, so that a dead one holds
// nobody up. A layer lives for as long as its directory of holders does. Making an entry there
// fails once that is gone, and removing it fails while it has one: the store orders the two.

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/core/snapshots"
)

const (
	emptyDir  = "v1/empty"
	layersDir = "v1/layers"
	namesDir  = "v1/names"

	// In a layer's directory.
	treeDir    = "fs"
	workDir    = "work"
	holdersDir = "holders"

	formatXattr   = "trusted.overlay.tenantfs.format"
	formatWithLog = "2"
	nameLink      = "name"
)

var (
	idPattern    = regexp.MustCompile(`^[0-9a-f]{32}$`)
	chainPattern = regexp.MustCompile(`^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
	namePattern  = regexp.MustCompile(`^sha[0-9]+-[0-9a-f]+(\.[0-9a-f]{32})?$`)
)

// sharedName returns the name under which hosts share a layer of an image, or "" if they cannot.
//
// A layer borrows blocks and hard links from the very files below it, and two unpacks of one
// archive are not the same files. So the name includes the layer below, not only its chain ID.
func sharedName(chainID string, parents []hold) string {
	if !chainPattern.MatchString(chainID) || (len(parents) > 0 && !parents[0].Shared) {
		return ""
	}
	name := strings.Replace(chainID, ":", "-", 1)
	if len(parents) > 0 {
		name += "." + parents[0].Layer
	}
	return name
}

// isGone also knows the error for a directory that another host has removed under a lookup.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE)
}

func unlessGone(err error) error {
	if isGone(err) {
		return nil
	}
	return err
}

// syncDir makes the changes of a directory outlast this host.
func syncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

type rootAttributes struct {
	mode     uint32
	uid, gid int
}

var plainRoot = rootAttributes{mode: 0o755}

func (h *home) rootOf(layer string) (rootAttributes, error) {
	info, err := os.Lstat(h.at(layersDir, layer, treeDir))
	if err != nil {
		return rootAttributes{}, err
	}
	st := info.Sys().(*syscall.Stat_t)
	return rootAttributes{st.Mode & 0o7777, int(st.Uid), int(st.Gid)}, nil
}

func makeRoot(name string, root rootAttributes) error {
	if err := os.Mkdir(name, 0o755); err != nil {
		return err
	}
	if err := os.Lchown(name, root.uid, root.gid); err != nil {
		return err
	}
	if err := syscall.Chmod(name, root.mode); err != nil {
		return &fs.PathError{Op: "chmod", Path: name, Err: err}
	}
	return syncDir(name)
}

// makeEmpty provides the lower layer of a snapshot with no parent, since a mount needs one.
func (h *home) makeEmpty() error {
	if err := os.MkdirAll(h.at(path.Dir(emptyDir)), 0o700); err != nil {
		return err
	}
	if err := makeRoot(h.at(emptyDir), plainRoot); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (h *home) create(layer, holder string, root rootAttributes) error {
	if err := os.MkdirAll(h.at(layersDir, layer, holdersDir, holder), 0o700); err != nil {
		return err
	}
	if err := os.Mkdir(h.at(layersDir, layer, workDir), 0o700); err != nil {
		return err
	}
	if err := makeRoot(h.at(layersDir, layer, treeDir), root); err != nil {
		return err
	}
	return syncDir(h.at(layersDir, layer, holdersDir))
}

// find returns the layer that has the name, or "". Until it is held it may go at any moment.
func (h *home) find(name string) (string, error) {
	layer, err := os.Readlink(h.at(namesDir, name))
	if err == nil && !idPattern.MatchString(layer) {
		return "", fmt.Errorf("%s is damaged: it should be a link to a layer's ID",
			path.Join(h.dir, namesDir, name))
	}
	return layer, unlessGone(err)
}

// hold returns false if the layer is being deleted.
func (h *home) hold(layer, holder string) (bool, error) {
	if err := os.Mkdir(h.at(layersDir, layer, holdersDir, holder), 0o700); err != nil {
		return false, unlessGone(err)
	}
	return true, syncDir(h.at(layersDir, layer, holdersDir))
}

// publish gives the name to a layer that is complete and held. It returns false if it is taken.
func (h *home) publish(layer, name string) (bool, error) {
	// First, so that whoever deletes the layer finds its name.
	err := os.Symlink(name, h.at(layersDir, layer, nameLink))
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	if err := os.MkdirAll(h.at(namesDir), 0o700); err != nil {
		return false, err
	}
	if err := os.Symlink(layer, h.at(namesDir, name)); errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, syncDir(h.at(namesDir))
}

// unpublish frees the name of a layer that is being deleted. If two hosts do so while a third
// publishes, the third's name may go. That costs a later download, and no layer.
func (h *home) unpublish(layer, name string) error {
	if current, err := h.find(name); current != layer {
		return err
	}
	return unlessGone(os.Remove(h.at(namesDir, name)))
}

// release deletes the layer if this was its last holder. It can be repeated after a crash, and by
// several hosts at once.
func (h *home) release(layer, holder string) error {
	if err := unlessGone(os.Remove(h.at(layersDir, layer, holdersDir, holder))); err != nil {
		return err
	}
	return h.deleteUnlessHeld(layer)
}

// deleteUnlessHeld is only for a layer that has had a holder, since a new one has none for a moment.
func (h *home) deleteUnlessHeld(layer string) error {
	holders := h.at(layersDir, layer, holdersDir)
	if err := unlessGone(os.Remove(holders)); errors.Is(err, syscall.ENOTEMPTY) {
		return unlessGone(syncDir(holders))
	} else if err != nil {
		return err
	}
	// No crash may bring the holders back to a layer that has lost files.
	if err := unlessGone(syncDir(h.at(layersDir, layer))); err != nil {
		return err
	}
	name, err := os.Readlink(h.at(layersDir, layer, nameLink))
	if err == nil && namePattern.MatchString(name) {
		err = h.unpublish(layer, name)
	}
	if err := unlessGone(err); err != nil {
		return err
	}
	if err := os.RemoveAll(h.at(layersDir, layer)); err != nil {
		return err
	}
	return unlessGone(syncDir(h.at(layersDir)))
}

// holders returns the holders of each layer. One that is half made or half deleted has none.
func (h *home) holders() (map[string][]string, error) {
	layers, err := os.ReadDir(h.at(layersDir))
	if err != nil {
		return nil, unlessGone(err)
	}
	all := map[string][]string{}
	for _, layer := range layers {
		entries, err := os.ReadDir(h.at(layersDir, layer.Name(), holdersDir))
		if err := unlessGone(err); err != nil {
			return nil, err
		}
		for _, entry := range entries {
			all[layer.Name()] = append(all[layer.Name()], entry.Name())
		}
	}
	return all, nil
}

// abandoned returns the layers that a host has let go of and not yet deleted, as when it has died.
func (h *home) abandoned() (found []string, err error) {
	layers, err := os.ReadDir(h.at(layersDir))
	if err != nil {
		return nil, unlessGone(err)
	}
	for _, layer := range layers {
		// The first holder comes before all else, so this order finds no layer that is being made.
		parts, err := os.ReadDir(h.at(layersDir, layer.Name()))
		if err := unlessGone(err); err != nil {
			return nil, err
		}
		holders, err := os.ReadDir(h.at(layersDir, layer.Name(), holdersDir))
		if err := unlessGone(err); err != nil {
			return nil, err
		}
		wasHeld := slices.ContainsFunc(parts, func(part fs.DirEntry) bool { return part.Name() != holdersDir })
		if wasHeld && len(holders) == 0 {
			found = append(found, layer.Name())
		}
	}
	return found, nil
}

// usage counts a file's whole length, as CephFS does. The layer may be changing.
func (h *home) usage(ctx context.Context, layer string) (snapshots.Usage, error) {
	var usage snapshots.Usage
	linked := map[uint64]bool{}
	tree := h.at(layersDir, layer, treeDir)
	err := filepath.Walk(tree, func(name string, info fs.FileInfo, err error) error {
		if err != nil && name == tree {
			return err
		} else if err != nil {
			return unlessGone(err)
		}
		st := info.Sys().(*syscall.Stat_t)
		if !info.IsDir() && st.Nlink > 1 {
			if linked[st.Ino] {
				return nil
			}
			linked[st.Ino] = true
		}
		usage.Inodes++
		// The size of a directory in CephFS is that of all below it.
		if !info.IsDir() {
			usage.Size += info.Size()
		}
		return ctx.Err()
	})
	return usage, err
}

// hasLog says whether some of a layer's changes are still in its work directory.
func (h *home) hasLog(layer string) (bool, error) {
	tree, version := h.at(layersDir, layer, treeDir), make([]byte, 16)
	length, err := syscall.Getxattr(tree, formatXattr, version)
	if err == syscall.ENODATA {
		return false, nil
	} else if err != nil {
		return false, &fs.PathError{Op: "getxattr", Path: tree, Err: err}
	}
	return string(version[:length]) == formatWithLog, nil
}
