package native

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is a folder in one hierarchy.
type cgroup struct {
	dir         string
	controllers []string
	unified     bool // version 2
}

// findCgroups returns the cgroups below which the caller can make a sandbox's.
// membership is the text of /proc/self/cgroup.
func findCgroups(root, membership string) (parents []cgroup) {
	writable := func(path string) bool { return unix.Access(path, unix.W_OK) == nil }
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		for _, controller := range []string{"pids", "memory", "cpu"} {
			if dir := filepath.Join(root, controller, fields[2]); slices.Contains(strings.Split(fields[1], ","), controller) && writable(dir) {
				parents = append(parents, cgroup{dir: dir, controllers: []string{controller}})
			}
		}
		if fields[1] != "" {
			continue
		}
		// A version 2 cgroup with processes cannot hand controllers down, so a sandbox is usually sbx's sibling.
		for _, path := range []string{fields[2], filepath.Dir(fields[2])} {
			dir := filepath.Join(root, path)
			enabled, _ := os.ReadFile(dir + "/cgroup.subtree_control")
			if controllers := strings.Fields(string(enabled)); len(controllers) > 0 && writable(dir) && writable(dir+"/cgroup.procs") {
				return []cgroup{{dir: dir, controllers: controllers, unified: true}}
			}
		}
	}
	return parents
}

func hasController(groups []cgroup, controller string) bool {
	return slices.ContainsFunc(groups, func(g cgroup) bool { return slices.Contains(g.controllers, controller) })
}

// setting is one cgroup file to write.
type setting struct {
	file, value string
	optional    bool // absent on a kernel that does not account for swap
}

func (g cgroup) settings(r *specs.LinuxResources) (settings []setting) {
	set := func(controller, v1, v2 string, v1Value, v2Value any) {
		file, value := v1, v1Value
		if g.unified {
			file, value = v2, v2Value
		}
		if slices.Contains(g.controllers, controller) && file != "" {
			settings = append(settings, setting{controller + "." + file, fmt.Sprint(value), strings.Contains(file, "sw")})
		}
	}
	set("pids", "max", "max", *r.Pids.Limit, *r.Pids.Limit)
	if memory := r.Memory; memory != nil {
		set("memory", "limit_in_bytes", "max", *memory.Limit, *memory.Limit)
		set("memory", "memsw.limit_in_bytes", "swap.max", *memory.Swap, *memory.Swap-*memory.Limit)
	}
	if cpu := r.CPU; cpu != nil {
		set("cpu", "cfs_period_us", "", *cpu.Period, nil)
		set("cpu", "cfs_quota_us", "max", *cpu.Quota, fmt.Sprint(*cpu.Quota, " ", *cpu.Period))
	}
	return settings
}

// makeCgroups returns what it has made, even with an error.
func makeCgroups(parents []cgroup, name string, resources *specs.LinuxResources) (made []cgroup, err error) {
	for _, group := range parents {
		settings := group.settings(resources)
		if len(settings) == 0 {
			continue
		}
		group.dir = filepath.Join(group.dir, name)
		if err := os.Mkdir(group.dir, 0o755); err != nil {
			return made, err
		}
		made = append(made, group)
		for _, s := range settings {
			path := filepath.Join(group.dir, s.file)
			if s.optional && unix.Access(path, unix.F_OK) != nil {
				continue
			}
			if err := os.WriteFile(path, []byte(s.value), 0o644); err != nil {
				return made, err
			}
		}
	}
	return made, nil
}

// listCgroups searches every hierarchy whole, since a crashed sbx may have been in any cgroup.
func listCgroups(ctx context.Context, root string) (found []runtime.Resource, err error) {
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.HasPrefix(entry.Name(), "sbx-") {
			if resource, ours := runtime.RecognizeFolder(runtime.KindCgroup, path, entry); ours {
				members, _ := os.ReadFile(path + "/cgroup.procs")
				resource.Running = len(members) > 0
				found = append(found, resource)
			}
		}
		return ctx.Err()
	})
	return found, err
}

// removeCgroup waits for the processes in it, which die with their sbx.
func removeCgroup(ctx context.Context, dir string) error {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		err := os.Remove(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// sawOOM reports whether the kernel has killed anything in groups for memory.
func sawOOM(groups []cgroup) bool {
	for _, group := range groups {
		for _, file := range []string{"memory.events", "memory.oom_control"} {
			if text, _ := os.ReadFile(filepath.Join(group.dir, file)); bytes.Contains(text, []byte("oom_kill ")) && !bytes.Contains(text, []byte("oom_kill 0")) {
				return true
			}
		}
	}
	return false
}
