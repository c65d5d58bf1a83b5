package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sbx/sbx/sandbox"
)

func policyFlags(cmd *cobra.Command, p *sandbox.Policy) {
	f := cmd.Flags()
	f.StringVar(&p.Image, "image", "", "an image `REF`, or host for this machine's own tools (default host, where the engine can see it)")
	f.StringVar(&p.Runtime, "runtime", "", "the OCI runtime `NAME`, such as runsc (default the engine's own)")
	f.StringVarP(&p.Workspace, "workspace", "C", "", "the `DIR` to work in; relative paths start there (default the current folder)")
	f.StringVar((*string)(&p.WorkspaceMode), "workspace-mode", "", "`MODE` rw or ro (default rw)")

	// Not slices, which would split a path at its commas.
	f.StringArrayVar(&p.Write, "write", nil, "also show `PATH`, writable")
	f.StringArrayVar(&p.Read, "read", nil, "also show `PATH`, read-only")
	f.StringArrayVar(&p.Protect, "protect", nil, "keep `PATH` readable but unchangeable")
	f.StringArrayVar(&p.Hide, "hide", nil, "mask `PATH`")

	f.StringSliceVar(&p.Allow, "allow", nil, "let the command reach `RULE`: host, *.domain or host:port (default no network)")
	f.StringSliceVar(&p.Deny, "deny", nil, "refuse `RULE`, even if it is allowed")
	f.StringSliceVar(&p.Resolve, "resolve", nil, "pin a name to an address that you vouch for, as `NAME=ADDR`")
	f.StringSliceVar(&p.AllowCIDR, "allow-cidr", nil, "let allowed hosts resolve into the private range `CIDR`")
	f.StringVar((*string)(&p.Network), "network", "", "`MODE` open gives an unfiltered network (default filtered)")
	f.StringVar((*string)(&p.Egress), "egress", "", "the `TRANSPORT` to the proxy: auto, socket, relay or link (default auto)")

	f.StringArrayVarP(&p.Env, "env", "e", nil, "pass a variable, as `NAME[=VALUE]`")

	f.Var((*duration)(&p.Timeout), "timeout", "stop the command after this `TIME`, as in 90s or 10m")
	f.Var((*byteSize)(&p.Memory), "memory", "limit memory to `SIZE`, as in 512m or 2g")
	f.Float64Var(&p.CPUs, "cpus", 0, "limit CPU time to `N` cores")
	f.Int64Var(&p.Pids, "pids", 0, "limit processes and threads to `N` (default "+strconv.Itoa(sandbox.DefaultPids)+")")

	completeWith(cmd, "workspace-mode", "rw", "ro")
	completeWith(cmd, "network", "filtered", "open")
	completeWith(cmd, "egress", "auto", "socket", "relay", "link")
	_ = cmd.MarkFlagDirname("workspace")
}

// duration is a flag that also takes bare seconds, as timeout(1) does.
type duration time.Duration

func (d *duration) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	value, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("write a time such as 90s, 10m or 1h30m")
	}
	*d = duration(value)
	return nil
}

func (*duration) String() string { return "" }
func (*duration) Type() string   { return "time" }

// byteSize is a flag in binary units.
type byteSize int64

func (s *byteSize) Set(text string) error {
	// Kubernetes writes 512Mi, which the parser knows as 512MiB.
	if strings.HasSuffix(text, "i") {
		text += "B"
	}
	value, err := units.RAMInBytes(text)
	if err != nil {
		return errors.New("write a size such as 512m or 2g")
	}
	*s = byteSize(value)
	return nil
}

func (*byteSize) String() string { return "" }
func (*byteSize) Type() string   { return "size" }
