package doctor

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// InsideCommand is the hidden subcommand that calls Inside.
const InsideCommand = "__doctor"

const (
	secretDir   = "secrets"
	secretFile  = secretDir + "/key"
	allowedHost = "allowed.test"
	deniedHost  = "denied.test"
	pidsLimit   = 48
	memoryLimit = 64 << 20
)

// Inside does a task in a sandbox, and fails if the boundary lets too much or too little through.
func Inside(task string, args []string) error {
	if os.Getppid() != 1 {
		return errors.New("this is part of `sbx doctor`, and runs only in its sandboxes")
	}
	switch {
	case task == "nothing":
		return nil
	case task == "files":
		_, secretErr := os.Stat(secretFile)
		return errors.Join(os.WriteFile("new", nil, 0o644),
			mustFail("write to /usr", os.WriteFile("/usr/sbx-doctor", nil, 0o644)), mustFail("see a hidden file", secretErr))
	case task == "setuid":
		return errors.Join(os.WriteFile("new", nil, 0o644), mustFail("set a setuid bit", os.Chmod("new", os.ModeSetuid|0o755)))
	case task == "processes":
		return exhaustProcesses()
	case task == "memory":
		return exhaustMemory()
	case task == "isolation" && len(args) == 1:
		return checkIsolation(args[0])
	case task == "egress" && len(args) == 1:
		return errors.Join(fetch(allowedHost, args[0], http.StatusOK), fetch(deniedHost, args[0], http.StatusForbidden))
	}
	return fmt.Errorf("the task %q is unknown", task)
}

func mustFail(action string, err error) error {
	if err == nil {
		return errors.New("the command could " + action)
	}
	return nil
}

// exhaustProcesses starts children and never reaps them, so each keeps its place.
func exhaustProcesses() error {
	for range pidsLimit {
		_, err := syscall.ForkExec("/bin/true", []string{"true"}, nil)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return errors.New("the command could pass its process limit")
}

func exhaustMemory() error {
	memory := make([]byte, 2*memoryLimit)
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return errors.New("the command could pass its memory limit")
}

func checkIsolation(hostService string) error {
	_, dialErr := net.DialTimeout("tcp", hostService, time.Second)
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 && !boundToLoopback() {
			err = errors.New("the command has the network interface " + i.Name)
		}
	}
	return errors.Join(err, mustFail("reach a service on the host", dialErr))
}

// boundToLoopback reports whether a new socket is, as in a Pod.
func boundToLoopback() bool {
	const bindToDevice = 25 // Linux's SO_BINDTODEVICE
	fd, _ := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	defer unix.Close(fd)
	device, _ := unix.GetsockoptString(fd, unix.SOL_SOCKET, bindToDevice)
	return device == "lo"
}

func fetch(host, port string, want int) error {
	if os.Getenv("http_proxy") == "" {
		return errors.New("the command has no proxy")
	}
	resp, err := http.Get("http://" + net.JoinHostPort(host, port))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != want {
		return fmt.Errorf("%s answered %s", host, resp.Status)
	}
	return nil
}
