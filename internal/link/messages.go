package link

import (
	"net/netip"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sbx/sbx/network"
)

// Request opens a conversation. Exactly one of the fields after Version is set.
type Request struct {
	Version    int
	Setup      *Setup      `json:",omitempty"`
	Relay      *Relay      `json:",omitempty"`
	Proxy      *Proxy      `json:",omitempty"`
	ProxyOrder *ProxyOrder `json:",omitempty"`
	Egress     *Egress     `json:",omitempty"`
	Exec       *Exec       `json:",omitempty"`
	Dial       uint16      `json:",omitempty"` // a port on the sandbox's loopback; the stream becomes a Tunnel to it
	Fetch      string      `json:",omitempty"` // a Tracked folder's Target; the answer is an archive of its changes
}

// Setup asks a worker to prove its boundary. No command starts before it has.
type Setup struct {
	BootID     string // the host kernel's; the guest compares inodes only if it has the same
	Mounts     []Mount
	Sentinel   Sentinel
	Interfaces Interfaces
	Pids       int64
	Tracked    []Tracked

	// In a Pod, the guest loads the filter itself, and reports the image's variables.
	Seccomp *specs.LinuxSeccomp `json:",omitempty"`
}

// Tracked is an uploaded folder whose changes the host will ask for.
type Tracked struct {
	Target string
	Skip   []string // other mounts inside it
}

// Mount says what the guest must find at Target.
type Mount struct {
	Target   string
	ReadOnly bool
	Mask     bool // an empty tmpfs, so nothing below applies
	Uploaded bool // a copy that sbx has just made there, so nothing below applies
	Overlay  bool // only Entries apply

	Device, Inode uint64

	// Across a VM, where inodes differ.
	Entries []string `json:",omitempty"` // some of a folder's names
	ModTime int64    // in seconds; compared when there are no Entries
}

// Sentinel proves the scratch folder both ways: the guest copies From to To.
type Sentinel struct{ From, To string }

// Interfaces says which network interfaces may be up beside loopback.
type Interfaces int

// The values of Interfaces.
const (
	NoInterface Interfaces = iota
	OneIPv4Interface
	AnyInterfaces
	UnusableInterfaces // any, but the guest keeps commands off them
)

// Egress opens a worker's ways to the proxy. Unless it says otherwise, they are Tunnels.
type Egress struct {
	Relay    netip.AddrPort // go through the relay
	RelayPod *RelayPod      `json:",omitempty"` // carry all but Forwards there
	HandOver bool           // give the host the listeners themselves
	Listen   bool           // for the clients that speak to a proxy too
	Forwards []uint16
	Names    []string // to give the first addresses to, in order
}

// Relay turns the guest into the relay.
type Relay struct {
	Listen netip.Prefix   // its address on the internal network, with that network's size
	Proxy  netip.AddrPort // if this is unset or does not answer, tunnels ride the link
	Secret string
	Pids   int64
}

// RelayPod is a worker's way to a Proxy.
type RelayPod struct {
	Proxy  netip.AddrPort
	Secret string
}

// Proxy turns the guest into a relay Pod, which has the proxy itself. After the Reply, its stream carries the run's record.
type Proxy struct {
	Config  network.Portable
	Seccomp *specs.LinuxSeccomp
	Pids    int64
}

// ProxyOrder steers that proxy. With nothing set, it only asks for the denials.
type ProxyOrder struct {
	Allow string
	Close bool
}

// Reply answers every Request but Exec, Dial and Fetch.
type Reply struct {
	Error  string         `json:",omitempty"`
	Unseen string         `json:",omitempty"` // the Target of a mount that is not the host's
	Proxy  netip.AddrPort // where commands find the proxy, if the guest listens for them
	Env    []string       `json:",omitempty"`

	Denied         []network.Denial `json:",omitempty"`
	DeniedUnlisted int              `json:",omitempty"`
	Learned        []string         `json:",omitempty"`
}

// Exec starts a command. Its text is bytes, which JSON carries unchanged.
type Exec struct {
	Args, Env   [][]byte
	Dir         string
	Terminal    *Size `json:",omitempty"` // nil for pipes
	MergeStderr bool  // one descriptor for both outputs, which keeps their order
}

// Size is a terminal's, in characters.
type Size struct{ Rows, Cols uint16 }

// Control steers a running command.
type Control struct {
	Signal      string `json:",omitempty"` // as in "SIGTERM", for the command's process group
	Resize      *Size  `json:",omitempty"`
	CloseOutput int    `json:",omitempty"` // 1 or 2: nobody reads that descriptor any more
}

// Event reports on a command: Exit when it has ended, then Drained when all its output is sent.
type Event struct {
	Exit    *Exit `json:",omitempty"`
	Drained bool  `json:",omitempty"`
}

// Exit says how a command ended.
type Exit struct {
	Code       uint8
	Signal     uint8  // Linux's number; 0 if it exited
	StartError string `json:",omitempty"` // why it never ran; Code is 126 or 127
	OOMKilled  bool   // the kernel killed a process for memory while it ran
	PidsHit    bool   // the kernel refused a process or thread while it ran
}

// Bytes converts texts for a message.
func Bytes(texts []string) [][]byte {
	list := make([][]byte, len(texts))
	for i, text := range texts {
		list[i] = []byte(text)
	}
	return list
}

// Texts is the reverse.
func Texts(list [][]byte) []string {
	texts := make([]string, len(list))
	for i, text := range list {
		texts[i] = string(text)
	}
	return texts
}
