package runtime

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// Labels on everything that sbx creates in an engine.
const (
	LabelRun   = "sbx.run"
	LabelOwner = "sbx.owner" // an Owner's text, which starts with its format's version
)

const runIDLength = 10

// NewRunID returns a random name for a run.
func NewRunID() string { return strings.ToLower(rand.Text()[:runIDLength]) }

// isRunID reports whether NewRunID could have returned text.
func isRunID(text string) bool {
	return len(text) == runIDLength && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// Labels returns the labels for the plan's resources, to go in their create calls.
func (p *Plan) Labels() map[string]string {
	return map[string]string{LabelRun: p.RunID, LabelOwner: p.Owner.String()}
}

// Kind is a kind of Resource.
type Kind string

// The kinds of Resource.
const (
	KindContainer     Kind = "container"
	KindNetwork       Kind = "network"
	KindVolume        Kind = "volume"
	KindLease         Kind = "lease" // containerd's hold on a snapshot
	KindPod           Kind = "pod"
	KindNetworkPolicy Kind = "networkpolicy"
	KindCgroup        Kind = "cgroup"
	KindScratch       Kind = "scratch" // a folder on the host, which no backend deals with
)

// LeavingTime is how long a container that is Leaving may take before it is killed.
const LeavingTime = 500 * time.Millisecond

// Resource is something that a run created.
type Resource struct {
	Kind    Kind      `json:"kind"`
	Name    string    `json:"name"`
	RunID   string    `json:"run_id"`
	Owner   Owner     `json:"-"`
	Running bool      `json:"-"`
	Idle    bool      `json:"-"` // a container that is never started
	Leaving bool      `json:"-"` // its link was closed, so it should be going by itself
	Active  time.Time `json:"-"` // the last known sign of life
}

// Resource names one of the plan's resources; role tells those of one kind apart.
func (p *Plan) Resource(kind Kind, role string) Resource {
	return Resource{Kind: kind, Name: strings.TrimSuffix("sbx-"+p.RunID+"-"+role, "-"), RunID: p.RunID, Owner: p.Owner}
}

// Recognize reports whether sbx created an engine's object. The name must agree
// with the labels, which a container can also inherit from its image.
func Recognize(kind Kind, name string, labels map[string]string) (Resource, bool) {
	id := labels[LabelRun]
	owner, err := parseOwner(labels[LabelOwner])
	ours := err == nil && isRunID(id) && strings.HasPrefix(name+"-", "sbx-"+id+"-")
	return Resource{Kind: kind, Name: name, RunID: id, Owner: owner}, ours
}

// FolderName carries the plan's labels in a name, for a folder to have them from its first instant.
func (p *Plan) FolderName() string { return "sbx-" + p.RunID + "." + p.Owner.String() }

// RecognizeFolder reports whether the entry at path is a folder with such a name, which the caller could remove.
func RecognizeFolder(kind Kind, path string, entry fs.DirEntry) (Resource, bool) {
	name, owner, _ := strings.Cut(entry.Name(), ".")
	resource, ours := Recognize(kind, name, map[string]string{LabelRun: strings.TrimPrefix(name, "sbx-"), LabelOwner: owner})
	if !ours || !entry.IsDir() {
		return resource, false
	}
	info, err := entry.Info()
	if err != nil {
		return resource, false
	}
	resource.Name, resource.Active = path, info.ModTime()
	return resource, os.Geteuid() == 0 || int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// RemoveAll removes containers, then what they used. It tries every resource and returns those that remain.
func RemoveAll(ctx context.Context, backend Backend, resources []Resource) (remaining []Resource, err error) {
	errs := make([]error, len(resources))
	for _, containers := range []bool{true, false} {
		var group errgroup.Group
		group.SetLimit(8)
		for i, resource := range resources {
			if (resource.Kind == KindContainer || resource.Kind == KindPod) == containers {
				group.Go(func() error {
					errs[i] = backend.Remove(ctx, resource)
					return nil
				})
			}
		}
		_ = group.Wait()
	}
	for i, resource := range resources {
		if errs[i] != nil {
			remaining = append(remaining, resource)
		}
	}
	return remaining, errors.Join(errs...)
}
