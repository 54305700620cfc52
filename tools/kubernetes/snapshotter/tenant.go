// SPDX-License-Identifier: Apache-2.0

// Choosing the tenant of a snapshot.

package main

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/pkg/identifiers"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
)

const (
	// containerd passes on only the labels with this prefix, and the next.
	tenantLabel = "containerd.io/snapshot/tenantfs.tenant"
	// The chain ID of the image layer that a client is about to unpack.
	refLabel = "containerd.io/snapshot.ref"
)

var (
	tenantPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)
	// containerd puts the namespace and a number before its client's key.
	keyPattern = regexp.MustCompile(`^([^/]+)/[0-9]+/`)
)

func checkTenant(name string) error {
	if tenantPattern.MatchString(name) {
		return nil
	}
	return fmt.Errorf("bad tenant name %.200q: use up to 64 letters, digits, '_' and '-', "+
		"starting with a letter or digit: %w", name, errdefs.ErrInvalidArgument)
}

// namespaceOf falls back on the key, since some builds of containerd, Debian 13's among them, do
// not pass a call's namespace on.
func namespaceOf(ctx context.Context, key string) (string, error) {
	if _, ok := namespaces.Namespace(ctx); !ok {
		if match := keyPattern.FindStringSubmatch(key); match != nil {
			return match[1], nil
		}
	}
	return namespaces.NamespaceRequired(ctx)
}

// namespaceTenant gives no two namespaces the same tenant, since none has two separators in a row.
func namespaceTenant(namespace string) (string, error) {
	if err := identifiers.Validate(namespace); err != nil {
		return "", fmt.Errorf("namespace: %w", err)
	}
	name := strings.ReplaceAll(namespace, ".", "--")
	return name, checkTenant(name)
}

// isUnpack tells a snapshot that is to take a layer of an image from a container's. It goes by the
// space in snapshots.UnpackKeyFormat, which no container's name has. Labels cannot tell, since a
// pod's annotations become labels.
func isUnpack(key string) bool {
	start, _, hasSpace := strings.Cut(path.Base(key), " ")
	return hasSpace && strings.HasPrefix(start, snapshots.UnpackKeyPrefix+"-")
}

// chooseTenant says who stores and serves a new snapshot, and checks that it may use its parents.
func chooseTenant(r request, parents []hold, labelNamespaces []string) (string, error) {
	own, err := namespaceTenant(r.namespace)
	if err != nil {
		return "", err
	}
	tenant := own
	// While unpacking, containerd turns the image's annotations into labels. Were those obeyed,
	// an image could read or replace any tenant's layers.
	if named, ok := r.labels[tenantLabel]; ok && !r.unpacks && named != own {
		if !slices.Contains(labelNamespaces, r.namespace) {
			return "", fmt.Errorf("namespace %s may not name a tenant with the label %s; "+
				"see --label-namespace: %w", r.namespace, tenantLabel, errdefs.ErrFailedPrecondition)
		}
		if err := checkTenant(named); err != nil {
			return "", err
		}
		tenant = named
	}
	for _, parent := range parents {
		if parent.Namespace != r.namespace {
			return "", fmt.Errorf("parent %s is in another namespace: %w", r.parent, errdefs.ErrNotFound)
		}
		if parent.Tenant != own && parent.Tenant != tenant {
			return "", fmt.Errorf("parent %s has a layer of tenant %s, which tenant %s cannot use: %w",
				r.parent, parent.Tenant, tenant, errdefs.ErrFailedPrecondition)
		}
	}
	return tenant, nil
}
