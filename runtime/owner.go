package runtime

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Owner names one process, among all that ever ran on any machine.
type Owner struct {
	Machine   uint64 // a hash of the machine's id and name
	Boot      uint64 // a hash of the kernel's boot id
	Namespace uint64 // the pid namespace
	PID       uint32
	Started   uint64 // tells a reused PID from its earlier holder
}

const ownerFormat = "v1-%x-%x-%d-%d-%d"

func (o Owner) String() string {
	return fmt.Sprintf(ownerFormat, o.Machine, o.Boot, o.Namespace, o.PID, o.Started)
}

// parseOwner reads exactly what String writes.
func parseOwner(text string) (o Owner, err error) {
	_, err = fmt.Sscanf(text, ownerFormat, &o.Machine, &o.Boot, &o.Namespace, &o.PID, &o.Started)
	if err != nil || o.String() != text || int32(o.PID) <= 0 {
		return Owner{}, fmt.Errorf("%.100q is not an owner", text)
	}
	return o, nil
}

// CurrentOwner returns the calling process.
func CurrentOwner() (Owner, error) {
	hostname, _ := os.Hostname()
	boot, bootErr := BootID()
	namespace, namespaceErr := pidNamespace()
	started, startErr := startTime(os.Getpid())
	if err := errors.Join(bootErr, namespaceErr, startErr); err != nil {
		return Owner{}, fmt.Errorf("identify this process: %w", err)
	}
	return Owner{hash(machineID() + hostname), hash(boot), namespace, uint32(os.Getpid()), started}, nil
}

// hash keeps the machine's id, which is confidential, out of labels.
func hash(text string) uint64 {
	sum := sha256.Sum256([]byte("sbx " + text))
	return binary.BigEndian.Uint64(sum[:])
}

// Liveness is what one process can tell about another.
type Liveness int

// The values of Liveness.
const (
	Unknown Liveness = iota // on another machine or in another pid namespace
	Alive
	Dead
	Rebooted // dead, unless a clone of this machine shares the engine
)

// errEnded is startTime's answer for a zombie.
var errEnded = errors.New("the process has ended")

// Check looks for other from o, the calling process.
func (o Owner) Check(other Owner) Liveness {
	switch {
	case o.Boot != other.Boot && o.Machine == other.Machine:
		return Rebooted
	case o.Boot != other.Boot || o.Namespace != other.Namespace:
		return Unknown
	case errors.Is(unix.Kill(int(other.PID), 0), unix.ESRCH):
		return Dead
	}
	started, err := startTime(int(other.PID))
	switch {
	case errors.Is(err, errEnded), err == nil && started != other.Started:
		return Dead
	case err != nil: // another user's, on a /proc that hides it
		return Unknown
	}
	return Alive
}
