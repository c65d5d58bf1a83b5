//go:build linux

// Package testbed starts real engines, a far machine and a resolver, inside
// namespaces that have no route out and that end with the test process.
package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// dirVariable carries the testbed's folder into the namespaces.
const dirVariable = "SBX_TESTBED"

// Bed is the inside of the namespaces.
type Bed struct {
	Dir     string // for anything temporary; everyone can enter it
	Network runtimetest.Network
}

// Bin returns the path of a program built for the tests: sbx, probe or fixtures.
func (b *Bed) Bin(name string) string { return filepath.Join(b.Dir, name, name) }

// Main runs the calling program again in new pid, mount and network namespaces,
// calls run there, and returns its status. It needs root.
func Main(run func(*Bed) int) int {
	var status int
	var err error
	switch bed := (&Bed{Dir: os.Getenv(dirVariable)}); {
	case bed.Dir == "":
		status, err = enter()
	case os.Getpid() == 1:
		status, err = actAsInit(bed.Dir)
	default:
		if bed.Network, err = buildNetwork(); err == nil {
			status = run(bed)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		return 1
	}
	return status
}

func again() *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

func enter() (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("these tests start engines in namespaces of their own, which takes root; run `make test`")
	}
	dir, err := os.MkdirTemp("/tmp", "sbx") // short, for the engines' sockets
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if err := errors.Join(os.Chmod(dir, 0o755), build(&Bed{Dir: dir})); err != nil {
		return 0, err
	}
	cmd := again()
	cmd.Env = append(os.Environ(), dirVariable+"="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	goruntime.LockOSThread() // Pdeathsig follows the thread
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

// build makes sbx as a plain `go install` does, and the helpers static.
func build(bed *Bed) error {
	const module = "github.com/sbx/sbx/"
	for _, pkg := range []string{"cmd/sbx", "runtime/runtimetest/probe", "e2e/fixtures"} {
		cmd := exec.Command("go", "build", "-o", bed.Bin(filepath.Base(pkg)), module+pkg)
		if pkg != "cmd/sbx" {
			cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", pkg, err, out)
		}
	}
	return nil
}

// actAsInit keeps the machine's own /run and resolver out of reach, and reaps what engines leave.
func actAsInit(dir string) (int, error) {
	resolver := filepath.Join(dir, "resolv.conf")
	resolverPath, err := filepath.EvalSymlinks("/etc/resolv.conf") // often in /run
	if err != nil {
		return 0, err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return 0, err
	}
	err = errors.Join(
		unix.Mount("proc", "/proc", "proc", 0, ""),
		os.WriteFile(resolver, []byte("nameserver 127.0.0.1\n"), 0o644),
		unix.Mount(dir, dir, "", unix.MS_BIND, ""),
		unix.Mount("", dir, "", unix.MS_SHARED, ""), // as on a host, a later mount reaches a daemon's namespace
		keepExternalSocket(dir),
		unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
		bindFile(resolver, resolverPath),
	)
	if err != nil {
		return 0, err
	}
	cmd := again()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		if pid, _ := unix.Wait4(-1, &status, 0, nil); pid == cmd.Process.Pid {
			return status.ExitStatus() & 0xff, nil
		}
	}
}

// bindFile mounts source on target, which it creates if it is missing.
func bindFile(source, target string) error {
	if _, err := os.Stat(target); err != nil {
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644)); err != nil {
			return err
		}
	}
	return unix.Mount(source, target, "", unix.MS_BIND, "")
}
