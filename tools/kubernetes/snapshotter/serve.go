// SPDX-License-Identifier: Apache-2.0

// The gRPC server that containerd connects to.

package main

import (
	"context"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	api "github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/v2/contrib/snapshotservice"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

// How long calls may go on after SIGTERM. One that waits for Ceph may never return.
const stopTime = 30 * time.Second

func listen(address string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(address), 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(address); err == nil && info.Mode().Type() == fs.ModeSocket {
		if peer, err := net.Dial("unix", address); err == nil {
			peer.Close()
			return nil, fmt.Errorf("another program listens on %s", address)
		}
		os.Remove(address)
	}
	// Whoever can connect can claim to be any namespace.
	defer unix.Umask(unix.Umask(0o177))
	return net.Listen("unix", address)
}

// notifyReady lets systemd start containerd.
func notifyReady() {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return
	}
	os.Unsetenv("NOTIFY_SOCKET")
	manager, err := net.Dial("unixgram", address)
	if err == nil {
		defer manager.Close()
		_, err = manager.Write([]byte("READY=1"))
	}
	if err != nil {
		log.Printf("cannot tell the service manager: %v", err)
	}
}

func serve(c config, store *store) error {
	stopping, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	s, err := newSnapshotter(c, store)
	if err != nil {
		return err
	}
	defer s.Close()
	listener, err := listen(c.address)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	api.RegisterSnapshotsServer(server, snapshotservice.FromSnapshotter(s))
	notifyReady()
	log.Printf("serving %s on %s as host %s", store.dir, c.address, s.records.host)
	if err := s.Cleanup(stopping); err != nil {
		return err
	}

	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	select {
	case err := <-ended:
		return err
	case <-stopping.Done():
	}
	go server.GracefulStop()
	select {
	case <-ended:
		return nil
	case <-time.After(stopTime):
		return fmt.Errorf("stopping with calls that still wait for %s", store.dir)
	}
}
