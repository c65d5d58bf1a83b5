// Package grants decides where an agent's command runs: in a sandbox, or once on the
// host because the operator has approved exactly that command.
package grants

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// Lifetime is how long a grant lasts from its approval.
	Lifetime = 120 * time.Second
	// requestLifetime is how long a request waits for that.
	requestLifetime = 15 * time.Minute
	// maxPending bounds the requests that wait.
	maxPending = 20
	// maxShown bounds a command and its own variables to what a person can read.
	maxShown = 2000
)

// Principal is a caller as its transport knows it. No part of it may come from a request.
type Principal struct {
	ID      string
	Trusted bool // it may ask for grants
}

// Command is all that decides what a command on the host does.
type Command struct {
	Line  string   // for Shell -c
	Root  string   // the project's folder
	Dir   string   // a real path
	Shell string   // an absolute path
	Env   []string // the whole environment
	Own   []string // the part of Env that the caller chose, which the operator is shown
}

// Broker keeps requests and grants as files that no sandbox can reach, so any of the user's processes can approve. A nil Broker grants nothing.
type Broker struct {
	Dir     string
	Version string           // sbx's
	Now     func() time.Time // nil for time.Now
}

func (b *Broker) now() time.Time {
	if b.Now == nil {
		return time.Now()
	}
	return b.Now()
}

func (b *Broker) digest(who Principal, c Command) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", [][]string{{b.Version, who.ID, c.Line, c.Root, c.Dir, c.Shell}, c.Env})))
}

// Place is where a command may run.
type Place string

// The values of Place.
const (
	Refused   Place = "refused"
	Sandboxed Place = "sandboxed"
	Granted   Place = "granted"
)

// Reason is why a command is refused.
type Reason string

// The values of Reason.
const (
	Disabled       Reason = "disabled"
	Pending        Reason = "pending" // the operator has not answered yet
	Denied         Reason = "denied"
	Unknown        Reason = "unknown"
	Expired        Reason = "expired"
	Consumed       Reason = "consumed"
	DigestMismatch Reason = "digest_mismatch"
	WrongPrincipal Reason = "wrong_principal"
)

// Wish is what a caller says beside its command. Its zero value asks for the sandbox.
type Wish struct {
	Host  bool   // ask for a grant
	Grant string // use one
}

// Decision says where a command runs. Only Granted means the host.
type Decision struct {
	Place  Place
	Reason Reason
	Grant  string // with Pending, what to come back with
}

// Decide is the one point that every command of an agent passes. With an error the command is refused.
func (b *Broker) Decide(who Principal, c Command, wish Wish) (Decision, error) {
	switch {
	case wish == Wish{}:
		return Decision{Place: Sandboxed}, nil
	case b == nil:
		return Decision{Place: Refused, Reason: Disabled}, nil
	case !who.Trusted:
		return Decision{Place: Sandboxed}, nil
	case wish.Grant == "":
		id, err := b.ask(who, c)
		return Decision{Refused, Pending, id}, err
	}
	reason := b.use(who, c, wish.Grant)
	decision, event := Decision{Place: Granted}, "used"
	if reason != "" {
		decision, event = Decision{Refused, reason, wish.Grant}, "refused: "+string(reason)
	}
	if reason == Pending || reason == Unknown {
		return decision, nil
	}
	if err := b.record(event, Request{ID: wish.Grant, Principal: who.ID, Line: c.Line, Dir: c.Dir, Digest: b.digest(who, c)}); err != nil {
		return Decision{Place: Refused}, err
	}
	return decision, nil
}

func (b *Broker) ask(who Principal, c Command) (string, error) {
	r := Request{
		Version: formatVersion, ID: strings.ToLower(rand.Text()), Principal: who.ID, Line: c.Line, Root: c.Root, Dir: c.Dir, Shell: c.Shell, Env: c.Own,
		Digest: b.digest(who, c), Expires: b.now().Add(requestLifetime),
	}
	waiting, err := b.Pending()
	switch {
	case err != nil:
		return "", err
	case len(fmt.Sprintf("%+q%+q%+q", c.Line, c.Dir, c.Own)) > maxShown:
		return "", fmt.Errorf("a command for the host can have %d characters, so that a person can read it; shorten it", maxShown)
	case len(waiting) >= maxPending:
		return "", fmt.Errorf("%d requests are waiting already; have the operator answer them with `sbx approve`", maxPending)
	}
	if err := errors.Join(os.MkdirAll(b.Dir, 0o700), b.record("asked", r)); err != nil {
		return "", err
	}
	return r.ID, b.write(r, asked)
}

// use spends a grant before it looks at it, so that a mismatch burns it and of two uses one wins.
func (b *Broker) use(who Principal, c Command, id string) Reason {
	if !isID(id) {
		return Unknown
	}
	if os.Rename(b.file(id, granted), b.file(id, spent)) != nil {
		for state, reason := range map[string]Reason{spent: Consumed, denied: Denied} {
			if _, err := os.Stat(b.file(id, state)); err == nil {
				return reason
			}
		}
		if r, err := b.read(id, asked); err == nil && b.now().After(r.Expires) {
			return Expired
		} else if matches, _ := filepath.Glob(b.file(id, "*")); matches != nil {
			return Pending
		}
		return Unknown
	}
	switch r, err := b.read(id, spent); {
	case err != nil:
		return Unknown
	case r.Principal != who.ID:
		return WrongPrincipal
	case b.now().After(r.Expires) || b.now().Before(r.Expires.Add(-Lifetime)):
		return Expired
	case r.Digest != b.digest(who, c):
		return DigestMismatch
	}
	return ""
}
