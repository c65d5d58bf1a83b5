package runtime

import "golang.org/x/sys/unix"

// BootID identifies the running kernel.
func BootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

func machineID() string { return "" }

func pidNamespace() (uint64, error) { return 0, nil }

func startTime(pid int) (uint64, error) {
	const zombie = 5
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return 0, err
	}
	if info.Proc.P_stat == zombie {
		return 0, errEnded
	}
	return uint64(info.Proc.P_starttime.Nano()), nil
}
