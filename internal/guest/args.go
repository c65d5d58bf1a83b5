// Package guest is PID 1 of every sandbox. It proves the boundary, starts
// commands, reaps orphans and carries stdio, signals and exit status over the
// link. When the link closes it exits, and the kernel ends all the rest.
package guest

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// marker is the first argument of a guest.
const marker = "__guest"

// Options tells a guest how to reach the host.
type Options struct {
	Socket string // the link's path in the sandbox; "" for stdin and stdout
	Remote bool   // give up a silent link
}

// Args returns the arguments that start a guest with these options.
func (o Options) Args() []string {
	args := []string{marker, "socket=" + o.Socket}
	if o.Remote {
		args = append(args, "remote")
	}
	return args
}

// Env is the guest's whole environment. One running thread keeps its share of the process limit small.
func Env() []string { return []string{"GOMAXPROCS=1"} }

// Main runs the guest and exits if args, a program's arguments, came from this package. Otherwise it returns.
func Main(args []string) {
	var err error
	switch {
	case len(args) >= 4 && args[1] == filesMarker:
		err = moveFiles(args[2:])
	case len(args) >= 3 && args[1] == marker:
		err = run(Options{Socket: strings.TrimPrefix(args[2], "socket="), Remote: slices.Contains(args[3:], "remote")})
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(125)
	}
	os.Exit(0)
}
