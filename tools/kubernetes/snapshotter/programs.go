// SPDX-License-Identifier: Apache-2.0

// Running tenantfs and tenantctl.

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// An option without effect, by which a snapshot's mounts are found in their tenant's status.
const holdOption = "x-tenantfs.snapshot="

// runProgram returns the output of tenantfs or tenantctl, or the line that says why it failed.
func runProgram(ctx context.Context, name string, arguments ...string) ([]byte, error) {
	output, err := exec.CommandContext(ctx, name, arguments...).Output()
	var exit *exec.ExitError
	if errors.As(err, &exit) && len(exit.Stderr) > 0 {
		return nil, errors.New(string(bytes.TrimSpace(exit.Stderr)))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return output, nil
}

// mountDetached returns a descriptor of a new mount that is in no namespace. It ends with the last
// copy of the descriptor, so a snapshotter that dies leaves nothing mounted. And once the mount has
// died calls fail, where a path would quietly lead to the directory beneath it.
func mountDetached(options []string) (int, error) {
	point, err := os.MkdirTemp("", "tenantfs-snapshotter-")
	if err != nil {
		return -1, err
	}
	defer os.Remove(point)
	// It gives up by itself within 30 seconds, and cleans up only if it is left to.
	_, err = runProgram(context.Background(), "tenantfs", point, "-o", strings.Join(options, ","))
	if err != nil {
		return -1, err
	}
	defer unix.Unmount(point, unix.MNT_DETACH)

	fd, err := unix.Open(point, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("cannot open the new mount: %w", err)
	}
	var st unix.Statfs_t
	if err := unix.Fstatfs(fd, &st); err != nil || st.Type != unix.FUSE_SUPER_MAGIC {
		unix.Close(fd)
		return -1, errors.New("the new mount has ended already")
	}
	return fd, nil
}

type tenantStatus struct {
	Losses  uint64
	Mounts  []struct{ Options string }
	Backlog struct{ Mounts []backlogStatus }
}

// A backlogStatus is about an upper layer in CephFS that the daemon has not released.
type backlogStatus struct {
	Upperdir  string
	Unmounted bool
}

func statusOf(ctx context.Context, tenant string) (status tenantStatus, err error) {
	output, err := runProgram(ctx, "tenantctl", "status", "--json", tenant)
	if err != nil {
		return status, err
	}
	if err := json.Unmarshal(output, &status); err != nil {
		return status, fmt.Errorf("status of tenant %s: %w", tenant, err)
	}
	return status, nil
}

// mountedHolds returns the IDs of the tenant's holds that are mounted, in any namespace.
func mountedHolds(ctx context.Context, tenant string) (map[string]bool, error) {
	status, err := statusOf(ctx, tenant)
	if err != nil {
		return nil, err
	}
	mounted := map[string]bool{}
	for _, mount := range status.Mounts {
		for option := range strings.SplitSeq(mount.Options, ",") {
			if id, ok := strings.CutPrefix(option, holdOption); ok {
				mounted[id] = true
			}
		}
	}
	return mounted, nil
}
