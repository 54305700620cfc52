// SPDX-License-Identifier: Apache-2.0

// tenantfs-snapshotter is a containerd proxy snapshotter whose layers are in CephFS, where every
// host finds them. docs/containerd.md is its manual.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
)

const usage = `usage: tenantfs-snapshotter --store DIR [OPTION...]
       tenantfs-snapshotter --store DIR [-o OPTIONS] hosts TENANT
       tenantfs-snapshotter --store DIR [-o OPTIONS] forget TENANT HOST

Serve containerd's snapshots as tenantfs mounts. Each namespace is a tenant, and an image that
one host has unpacked is there for the others with no download.

  --store DIR             holds a directory for each tenant: ceph@/path, or a local one
  -o OPTIONS              options of tenantfs for every mount; {tenant} stands for its name
  --address SOCKET        where containerd connects
                          (default: /run/tenantfs-snapshotter/snapshotter.sock)
  --root DIR              this host's list of snapshots (default: /var/lib/tenantfs-snapshotter)
  --label-namespace NAME  lets that namespace's containers name their tenant, with the label
                          containerd.io/snapshot/tenantfs.tenant; may be repeated
  --version               print the version

hosts lists the hosts that hold a tenant's layers. forget releases all that one of them holds,
and deletes what no other does. It is for a host that is gone for good.

Example:
  tenantfs-snapshotter --store ceph@/containerd -o 'ceph_id={tenant}'

and in /etc/containerd/config.toml:
  [proxy_plugins.tenantfs]
    type = "snapshot"
    address = "/run/tenantfs-snapshotter/snapshotter.sock"
`

// The Makefile sets it.
var version = "unknown"

type config struct {
	showVersion     bool
	store           string
	options         []string
	address         string
	root            string
	labelNamespaces []string
}

// parseArguments returns the words that are not options as well.
func parseArguments(arguments []string) (c config, words []string, err error) {
	appendTo := func(list *[]string) func(string) error {
		return func(value string) error {
			*list = append(*list, value)
			return nil
		}
	}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&c.showVersion, "version", false, "")
	flags.StringVar(&c.store, "store", "", "")
	flags.StringVar(&c.address, "address", "/run/tenantfs-snapshotter/snapshotter.sock", "")
	flags.StringVar(&c.root, "root", "/var/lib/tenantfs-snapshotter", "")
	flags.Func("o", "", appendTo(&c.options))
	flags.Func("label-namespace", "", appendTo(&c.labelNamespaces))
	for {
		if err := flags.Parse(arguments); err != nil {
			return c, nil, fmt.Errorf("%w; see tenantfs-snapshotter --help", err)
		}
		if flags.NArg() == 0 {
			return c, words, nil
		}
		words, arguments = append(words, flags.Arg(0)), flags.Args()[1:]
	}
}

func run(arguments []string) error {
	c, words, err := parseArguments(arguments)
	if errors.Is(err, flag.ErrHelp) {
		_, err = fmt.Print(usage)
		return err
	}
	if err != nil {
		return err
	}
	if c.showVersion {
		_, err = fmt.Println("tenantfs-snapshotter", version)
		return err
	}
	store, err := newStore(c.store, c.options)
	if err != nil {
		return err
	}
	switch {
	case len(words) == 0:
		return serve(c, store)
	case len(words) == 2 && words[0] == "hosts":
		return listHosts(store, words[1])
	case len(words) == 3 && words[0] == "forget":
		return forgetHost(store, words[1], words[2])
	}
	return errors.New("expected 'hosts TENANT', 'forget TENANT HOST' or only options; " +
		"see tenantfs-snapshotter --help")
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("tenantfs-snapshotter: ")
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
