package runtime

import (
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// plainSyscalls are allowed with any arguments. All are in Docker's default profile too.
const plainSyscalls = `
	read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range dup dup2 dup3
	pipe pipe2 fcntl ioctl flock sendfile splice tee vmsplice copy_file_range readahead fadvise64 fallocate cachestat
	sync syncfs fsync fdatasync sync_file_range truncate ftruncate
	stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 getdents getdents64 getcwd chdir fchdir
	mkdir mkdirat rmdir link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat renameat2
	chown fchown lchown fchownat umask utime utimes futimesat utimensat
	getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
	inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
	io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents

	poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2
	socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
	sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg

	brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall membarrier memfd_create
	pkey_alloc pkey_free pkey_mprotect

	fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid setsid getsid setpgid getpgid getpgrp
	prctl arch_prctl set_tid_address set_robust_list get_robust_list rseq futex futex_waitv restart_syscall
	ptrace process_vm_readv process_vm_writev pidfd_open pidfd_send_signal
	seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self
	getuid geteuid getresuid getgid getegid getresgid getgroups capget capset
	setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid setgroups
	getrlimit setrlimit prlimit64 getrusage getpriority setpriority ioprio_get ioprio_set getcpu
	sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getattr sched_setattr
	sched_getscheduler sched_setscheduler sched_get_priority_min sched_get_priority_max sched_rr_get_interval

	kill tkill tgkill pause sigaltstack signalfd signalfd4 rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending
	rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo

	time times gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep adjtimex clock_adjtime alarm getitimer setitimer
	timer_create timer_delete timer_gettime timer_settime timer_getoverrun timerfd_create timerfd_gettime timerfd_settime

	shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
	mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
	uname sysinfo getrandom`

// Linux's values on amd64 and arm64, spelled out because the host may be a Mac.
const (
	errNoSys          = 38
	errProtoNoSupport = 93

	afUnix, afInet, afInet6, afNetlink  = 1, 2, 10, 16
	sockStream, sockDgram, sockTypeMask = 1, 2, 0xf

	setIDBits      = 0o6000
	creatingFlags  = 0x40 | 0x400000 // O_CREAT, O_TMPFILE
	namespaceFlags = 0x7e020000      // CLONE_NEW*
)

// Seccomp returns the system call filter of a sandbox on network. It is an
// allowlist within Docker's default, for the engine's own architecture only,
// and it lets no call set a setuid or setgid bit.
func Seccomp(network Network) *specs.LinuxSeccomp {
	profile := &specs.LinuxSeccomp{DefaultAction: specs.ActErrno}
	allow := func(names string, args ...specs.LinuxSeccompArg) {
		profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{Names: strings.Fields(names), Action: specs.ActAllow, Args: args})
	}
	fail := func(names string, errno uint, args ...specs.LinuxSeccompArg) {
		profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{Names: strings.Fields(names), Action: specs.ActErrno, ErrnoRet: &errno, Args: args})
	}
	masked := func(index uint, mask, value uint64) specs.LinuxSeccompArg {
		return specs.LinuxSeccompArg{Index: index, Op: specs.OpMaskedEqual, Value: mask, ValueTwo: value}
	}
	equal := func(index uint, value uint64) specs.LinuxSeccompArg {
		return specs.LinuxSeccompArg{Index: index, Op: specs.OpEqualTo, Value: value}
	}

	allow(plainSyscalls)
	allow("clone", masked(0, namespaceFlags, 0))
	allow("chmod fchmod creat mknod", masked(1, setIDBits, 0))
	allow("fchmodat fchmodat2 mknodat open", masked(2, setIDBits, 0))
	allow("openat", masked(3, setIDBits, 0))
	allow("open", masked(1, creatingFlags, 0))
	allow("openat", masked(2, creatingFlags, 0))
	// A filter cannot read these two's arguments. On ENOSYS, callers use the older call.
	fail("clone3 openat2", errNoSys)
	for _, persona := range []uint64{0, 8, 0xffffffff} { // Linux, Linux32, a query
		allow("personality", equal(0, persona))
	}

	allow("socket", equal(0, afUnix))
	allow("socket", equal(0, afNetlink))
	for _, family := range []uint64{afInet, afInet6} {
		if network != RelayNetwork {
			allow("socket", equal(0, family))
			continue
		}
		// A bridge hands broadcast and multicast datagrams to the host, even if the host has no address on it.
		allow("socket", equal(0, family), masked(1, sockTypeMask, sockStream))
		fail("socket", errProtoNoSupport, equal(0, family), masked(1, sockTypeMask, sockDgram))
	}
	return profile
}
