// Package guest is PID 1 of every sandbox. It proves the boundary, starts
// commands, reaps orphans and carries stdio, signals and exit status over the
// link. When the link closes it exits, and the kernel ends all the rest.
package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"time"
)

// marker is the first argument of a guest.
const marker = "__guest"

// FilesDir is where a Pod's init container has the volume that it fills.
const FilesDir = "/files"

// Options tells a guest how to reach the host. With neither Socket nor Port, that is over stdin and stdout.
type Options struct {
	Socket string `json:",omitempty"` // the link's path in the sandbox
	Remote bool   `json:",omitempty"` // give up a silent link

	// In a Pod, the host connects to Port with the key that has Digest, and may stay away for Patience.
	Port     uint16        `json:",omitempty"`
	Digest   string        `json:",omitempty"`
	Patience time.Duration `json:",omitempty"`
	Install  string        `json:",omitempty"` // only take an upload, and put the guest in this folder of it
}

// Args returns the arguments that start a guest with these options.
func (o Options) Args() []string {
	encoded, _ := json.Marshal(o)
	return []string{marker, string(encoded)}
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
		var options Options
		if err = json.Unmarshal([]byte(args[2]), &options); err == nil {
			err = run(options)
		}
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(125)
	}
	os.Exit(0)
}
