// SPDX-License-Identifier: Apache-2.0

package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	api "github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/core/snapshots/proxy"
	"github.com/containerd/containerd/v2/core/snapshots/testsuite"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// tests/containerd runs this with these flags, inside a cluster and a mount namespace of its own.
var (
	testStore  = flag.String("store", "", "as the snapshotter takes it")
	testTenant = flag.String("tenant", "", "the namespace of every call")
	testPeer   = flag.String("peer", "", "another tenant")
)

func needStore(t *testing.T) {
	if *testStore == "" || *testTenant == "" {
		t.Skip("it needs -store and -tenant; tests/containerd gives them")
	}
}

// The suite always uses one namespace, and so runs of it would share a tenant's cgroup.
func connect(address string) (*grpc.ClientConn, error) {
	unary := func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn,
		next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		return next(namespaces.WithNamespace(context.Background(), *testTenant), method, in, out, conn, opts...)
	}
	stream := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
		next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		return next(namespaces.WithNamespace(context.Background(), *testTenant), desc, conn, method, opts...)
	}
	return grpc.NewClient("unix://"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(unary), grpc.WithStreamInterceptor(stream))
}

// start runs the program itself, so that the suite goes through its socket as containerd does.
func start(_ context.Context, root string) (snapshots.Snapshotter, func() error, error) {
	address := filepath.Join(root, "s")
	server := exec.Command("tenantfs-snapshotter", "--store", *testStore, "--root", root, "--address", address)
	output, err := server.StderrPipe()
	if err != nil {
		return nil, nil, err
	}
	if err := server.Start(); err != nil {
		return nil, nil, err
	}
	lines := bufio.NewReader(output)
	stop := func() error {
		server.Process.Signal(syscall.SIGTERM)
		io.Copy(os.Stderr, lines)
		return server.Wait()
	}
	if line, _ := lines.ReadString('\n'); !strings.Contains(line, "serving") {
		return nil, nil, errors.Join(fmt.Errorf("it did not start: %s", line), stop())
	}
	conn, err := connect(address)
	if err != nil {
		return nil, nil, errors.Join(err, stop())
	}
	client := proxy.NewSnapshotter(api.NewSnapshotsClient(conn), "tenantfs")
	return client, func() error { return errors.Join(conn.Close(), stop()) }, nil
}

func TestSuite(t *testing.T) {
	needStore(t)
	testsuite.SnapshotterSuite(t, "tenantfs", start)
}

func TestAPublishedLayerIsNeverMountedForWriting(t *testing.T) {
	needStore(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := newStore(*testStore, nil)
	check(err)
	s, err := newSnapshotter(config{root: t.TempDir()}, store)
	check(err)
	defer s.Close()
	ctx := namespaces.WithNamespace(context.Background(), *testTenant)
	chainID := "sha256:" + strings.Repeat("0", 64)
	key := fmt.Sprintf(snapshots.UnpackKeyFormat, "1", chainID)
	_, err = s.Prepare(ctx, key, "")
	check(err)

	// Options are applied in the last step of a commit.
	failure := errors.New("the last step fails")
	if err := s.Commit(ctx, chainID, key, func(*snapshots.Info) error { return failure }); !errors.Is(err, failure) {
		t.Fatalf("the commit gave %v", err)
	}
	var published string
	check(store.with(*testTenant, func(h *home) (err error) {
		published, err = h.find(sharedName(chainID, nil))
		return err
	}))
	if _, err := s.Mounts(ctx, key); published == "" || !errdefs.IsFailedPrecondition(err) {
		t.Fatalf("layer %q is published, and asking for its mounts gave %v", published, err)
	}

	check(s.Commit(ctx, chainID, key))
	mounts, err := s.View(ctx, "view", chainID)
	check(err)
	if options := strings.Join(mounts[0].Options, ","); !strings.Contains(options, published) {
		t.Fatalf("layer %s is published, and a view has %s", published, options)
	}
}

// Each store has a Ceph client of its own, as two hosts do. One releases a layer while the other
// takes hold of it, and the layer must then be whole and held, or gone.
func TestALayerIsHeldOrDeletedButNeverBoth(t *testing.T) {
	needStore(t)
	var homes [2]*home
	for i := range homes {
		s, err := newStore(*testStore, nil)
		if err != nil {
			t.Fatal(err)
		}
		fd, err := s.mountVolume([]string{*testTenant, *testPeer}[i], s.spec())
		if err != nil {
			t.Fatal(err)
		}
		homes[i] = &home{fd: fd}
		defer homes[i].close()
	}
	// Each round moves the hold towards the moment at which the two calls meet.
	var lead time.Duration
	wins := map[bool]int{}
	for range 40 {
		held := raceOnce(t, homes[0], homes[1], lead)
		wins[held]++
		if held {
			lead += time.Millisecond
		} else {
			lead -= time.Millisecond
		}
	}
	t.Logf("held %d times, deleted %d times", wins[true], wins[false])
}

func raceOnce(t *testing.T, leaver, comer *home, lead time.Duration) bool {
	layer := newID()
	if err := leaver.create(layer, "leaver", plainRoot); err != nil {
		t.Fatal(err)
	}
	released := make(chan error)
	go func() {
		time.Sleep(-lead)
		released <- leaver.release(layer, "leaver")
	}()
	time.Sleep(lead)
	held, err := comer.hold(layer, "comer")
	if err := errors.Join(err, <-released); err != nil {
		t.Fatal(err)
	}
	if _, err := leaver.rootOf(layer); held == isGone(err) {
		t.Fatalf("held is %v, and the layer's root gives %v", held, err)
	}
	if err := comer.release(layer, "comer"); err != nil {
		t.Fatal(err)
	}
	return held
}
