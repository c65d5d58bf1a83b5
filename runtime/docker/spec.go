package docker

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// spec is the body of one create call.
type spec struct {
	resource   runtime.Resource
	image      runtime.Image
	volumes    []runtime.Resource
	Config     *container.Config
	HostConfig *container.HostConfig
}

// relayUser is nobody.
var relayUser = runtime.User{UID: 65534, GID: 65534}

// hardened is what the worker and the relay have in common.
func hardened(plan *runtime.Plan, found *daemon, role string, image runtime.Image, guest runtime.Process, user runtime.User, pids int64) spec {
	seccomp := string(seccompJSON(plan))
	if found.podman {
		seccomp = seccompFile(plan)
	}
	env := slices.Clone(guest.Env)
	for _, variable := range image.Env { // a bare name unsets it, so LD_PRELOAD and the like spare the guest
		name, _, _ := strings.Cut(variable, "=")
		if !slices.ContainsFunc(guest.Env, func(set string) bool { return strings.HasPrefix(set, name+"=") }) {
			env = append(env, name)
		}
	}
	s := spec{
		resource: plan.Resource(runtime.KindContainer, role),
		image:    image,
		Config: &container.Config{
			Image:       image.ID,
			Entrypoint:  guest.Args,
			Env:         env,
			User:        fmt.Sprintf("%d:%d", user.UID, user.GID),
			Hostname:    runtime.Hostname,
			WorkingDir:  "/",
			Labels:      plan.Labels(),
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
			StopSignal:  "SIGKILL", // the guest is deaf to all others
		},
		HostConfig: &container.HostConfig{
			AutoRemove:     true,
			ReadonlyRootfs: true,
			CapDrop:        []string{"ALL"},
			SecurityOpt:    []string{"no-new-privileges", "seccomp=" + seccomp},
			NetworkMode:    network.NetworkNone,
			IpcMode:        container.IPCModePrivate,
			CgroupnsMode:   container.CgroupnsModePrivate,
			UsernsMode:     "host", // a remapping daemon would make the workspace a stranger's
			Runtime:        plan.Runtime,
			Init:           new(false),
			LogConfig:      container.LogConfig{Type: "none"}, // or the link's traffic lands on the daemon's disk
		},
	}
	s.HostConfig.Tmpfs = map[string]string{}
	if found.podman { // which would add a writable tmpfs at each
		for _, path := range []string{"/run", "/tmp", "/var/tmp"} {
			s.HostConfig.Tmpfs[path] = "ro"
		}
	}
	if found.pidsCgroup {
		s.HostConfig.PidsLimit = &pids
	}
	return s
}

func seccompJSON(plan *runtime.Plan) []byte {
	encoded, _ := json.Marshal(plan.Seccomp)
	return encoded
}

// seccompFile is for Podman, which takes a path where Docker takes the profile itself.
func seccompFile(plan *runtime.Plan) string { return path.Join(plan.Scratch, "seccomp.json") }

// attachable makes stdin the guest's link, which closes when sbx lets go of it.
func (s spec) attachable() {
	s.Config.OpenStdin, s.Config.StdinOnce = true, true
	s.Config.AttachStdin, s.Config.AttachStdout, s.Config.AttachStderr = true, true, true
}

// isolateDNS points the daemon's resolver at the container's own loopback, so that no query leaves.
func (s spec) isolateDNS() {
	s.HostConfig.DNS, s.HostConfig.DNSSearch = []string{"127.0.0.1"}, []string{"."}
}

func workerSpec(plan *runtime.Plan, found *daemon) (spec, error) {
	s := hardened(plan, found, "", plan.Image, plan.Guest, plan.User, plan.Limits.Pids)
	s.HostConfig.Memory, s.HostConfig.MemorySwap = plan.Limits.Memory, plan.Limits.Memory
	s.HostConfig.Sysctls = runtime.Sysctls()
	s.HostConfig.NanoCPUs = int64(plan.Limits.CPUs * 1e9)
	if !plan.LinkSocket {
		s.attachable()
	}
	switch plan.Network {
	case runtime.LoopbackOnly:
		s.Config.NetworkDisabled = true // skips the daemon's network set-up, which is half of a start
	case runtime.RelayNetwork:
		s.HostConfig.NetworkMode = container.NetworkMode(plan.Resource(runtime.KindNetwork, "").Name)
		s.isolateDNS()
	case runtime.OpenNetwork:
		s.HostConfig.NetworkMode = network.NetworkBridge
	}
	for _, m := range plan.Mounts {
		delete(s.HostConfig.Tmpfs, m.Target)
		if m.Source == "" {
			s.HostConfig.Tmpfs[m.Target] = strings.Join(runtime.MaskOptions(plan.User), ",")
			if found.podman { // which would copy the hidden files into the tmpfs, and has U for the owner
				s.HostConfig.Tmpfs[m.Target] = "ro,noexec,nosuid,nodev,notmpcopyup,U"
			}
			continue
		}
		if found.podman && strings.ContainsAny(m.Source+m.Target, ",:\"\n") {
			return s, runtime.Errorf(runtime.ErrUnsupported,
				"Podman would read part of %q as mount options; take the comma, colon, quote or newline out of the name, or use --backend native", m.Source)
		}
		if m.LayerDir != "" {
			s.overlay(plan, m, found.podman)
			continue
		}
		s.HostConfig.Mounts = append(s.HostConfig.Mounts, mount.Mount{Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly})
	}
	return s, s.sealVolumes(plan)
}

// overlay has the daemon mount one as a volume. With no name that goes with the container,
// which saves a call, but Docker refuses to make such a one read-only and Podman drops its options.
func (s *spec) overlay(plan *runtime.Plan, m mounts.Mount, podman bool) {
	options := map[string]string{"type": "overlay", "device": "overlay", "o": strings.Join(append(m.OverlayOptions(""), "nosuid", "nodev"), ",")}
	volume := mount.Mount{
		Type: mount.TypeVolume, Target: m.Target, ReadOnly: m.ReadOnly,
		VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: plan.Labels(), DriverConfig: &mount.Driver{Name: "local", Options: options}},
	}
	if m.ReadOnly || podman {
		named := plan.Resource(runtime.KindVolume, fmt.Sprint("layer", len(s.volumes)))
		s.volumes, volume.Source = append(s.volumes, named), named.Name
	}
	s.HostConfig.Mounts = append(s.HostConfig.Mounts, volume)
}

// sealVolumes replaces each of the image's volumes with a read-only one that has the same content.
func (s *spec) sealVolumes(plan *runtime.Plan) error {
	for i, target := range plan.Image.Volumes {
		target = path.Join("/", target)
		var above *mounts.Mount
		for _, m := range plan.Mounts {
			if mounts.Within(target, m.Target) {
				above = &m
			}
		}
		switch {
		case above == nil:
			volume := plan.Resource(runtime.KindVolume, strconv.Itoa(i))
			s.volumes = append(s.volumes, volume)
			s.HostConfig.Mounts = append(s.HostConfig.Mounts, mount.Mount{
				Type: mount.TypeVolume, Source: volume.Name, Target: target, ReadOnly: true,
				VolumeOptions: &mount.VolumeOptions{Labels: plan.Labels()},
			})
		case above.Target != target:
			return runtime.Errorf(runtime.ErrUnsupported,
				"the image declares a volume at %q, which Docker would create inside %q; make that folder and pass it to --write or --read, or use another image",
				target, above.Target)
		}
	}
	return nil
}

func relaySpec(plan *runtime.Plan, found *daemon) spec {
	s := hardened(plan, found, "relay", plan.RelayImage, plan.RelayGuest, relayUser, runtime.RelayPids)
	s.attachable()
	s.isolateDNS()
	s.HostConfig.NetworkMode = network.NetworkBridge
	s.HostConfig.Sysctls = map[string]string{"net.ipv4.ip_forward": "0"} // inherited from the host otherwise
	return s
}
