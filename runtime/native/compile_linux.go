package native

import (
	"strings"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/seccomp"
	"github.com/sbx/sbx/runtime"
)

var namespaceFlags = map[specs.LinuxNamespaceType]uint64{
	specs.MountNamespace:   unix.CLONE_NEWNS,
	specs.PIDNamespace:     unix.CLONE_NEWPID,
	specs.IPCNamespace:     unix.CLONE_NEWIPC,
	specs.UTSNamespace:     unix.CLONE_NEWUTS,
	specs.NetworkNamespace: unix.CLONE_NEWNET,
	// The cgroup namespace is entered later, once the child is in its cgroup.
}

func cloneFlags(spec *specs.Spec) uint64 {
	flags := uint64(unix.CLONE_NEWUSER)
	for _, namespace := range spec.Linux.Namespaces {
		flags |= namespaceFlags[namespace.Type]
	}
	return flags
}

// compile returns the script that turns a fresh child into the guest.
func compile(plan *runtime.Plan, spec *specs.Spec, groups []cgroup, asRoot bool) *script {
	s := new(script)
	s.add("close the caller's files", unix.SYS_CLOSE_RANGE, firstFree, ^uintptr(0), 0)
	s.add("mark the channel", unix.SYS_FCNTL, channelFD, unix.F_SETFD, unix.FD_CLOEXEC)
	s.add("leave the caller's terminal", unix.SYS_SETSID)
	s.add("set the umask", unix.SYS_UMASK, 0o022)
	for _, group := range groups {
		if !group.unified {
			// Moving just the calling thread spares the kernel a grace period of about 15 ms.
			s.open("join the cgroup", group.dir+"/tasks", unix.O_WRONLY).feedNext = true
			s.add("join the cgroup", unix.SYS_WRITE, 0, "0", 1)
		}
	}
	s.add("enter a cgroup namespace", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	s.add("set the host name", unix.SYS_SETHOSTNAME, spec.Hostname, len(spec.Hostname))
	s.raiseLoopback()
	for name, value := range spec.Linux.Sysctl {
		s.open("set "+name, "/proc/sys/"+strings.ReplaceAll(name, ".", "/"), unix.O_WRONLY).feedNext = true
		s.add("set "+name, unix.SYS_WRITE, 0, value, len(value))
	}
	s.add("wait for the id maps", unix.SYS_READ, channelFD, new(byte), 1)
	s.buildRoot(plan, spec, groups)
	s.becomeUser(spec.Process, asRoot)
	s.add("ask to die with sbx", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, int(unix.SIGKILL))
	s.loadFilter(spec.Linux.Seccomp)
	s.add("run the guest from the scratch folder", unix.SYS_EXECVE, spec.Process.Args[0], spec.Process.Args, spec.Process.Env)
	return s
}

// open leaves a descriptor that lasts until the guest starts.
func (s *script) open(purpose, path string, flags int) *call {
	return s.add(purpose, unix.SYS_OPENAT, unix.AT_FDCWD, path, flags|unix.O_CLOEXEC, 0)
}

func (s *script) raiseLoopback() {
	request, _ := unix.NewIfreq("lo")
	request.SetUint16(unix.IFF_UP)
	s.add("set up loopback", unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0).feedNext = true
	s.add("set up loopback", unix.SYS_IOCTL, 0, unix.SIOCSIFFLAGS, request)
}

func (s *script) becomeUser(process *specs.Process, asRoot bool) {
	// With an empty bounding set, exec leaves no capability even to uid 0. Numbers that the kernel lacks fail.
	for capability := range 64 {
		s.add("drop capabilities", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability).mayFail = capability > unix.CAP_AUDIT_READ
	}
	if asRoot {
		uid, gid := int(process.User.UID), int(process.User.GID)
		s.add("drop groups", unix.SYS_SETGROUPS, 0, 0)
		s.add("set the group", unix.SYS_SETRESGID, gid, gid, gid)
		s.add("set the user", unix.SYS_SETRESUID, uid, uid, uid)
	}
	s.add("set no-new-privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
}

func (s *script) loadFilter(profile *specs.LinuxSeccomp) {
	filter, err := seccomp.Assemble(profile)
	if err != nil {
		s.err = err
		return
	}
	s.pinned.Pin(&filter[0])
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0]))}
	s.add("load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, program)
}
