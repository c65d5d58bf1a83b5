package tree

import (
	"iter"
	"path"
	"strconv"
	"strings"
)

// Name is text that may be any bytes, which JSON would otherwise change. It is stored with Go's escapes.
type Name string

// MarshalText implements encoding.TextMarshaler.
func (n Name) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(n))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Name) UnmarshalText(text []byte) error {
	name, err := strconv.Unquote(`"` + string(text) + `"`)
	*n = Name(name)
	return err
}

// Upward yields a relative name and each folder above it, but not ".".
func Upward(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at := name; at != "." && at != "/" && yield(at); {
			at = path.Dir(at)
		}
	}
}

// Set holds names, each of which stands for all that is below it too. Case is
// ignored, since it may be on the disk where a name ends up.
type Set map[string]bool

// NewSet returns a set of names.
func NewSet[T ~string](names ...T) Set {
	set := Set{}
	for _, name := range names {
		set[strings.ToLower(string(name))] = true
	}
	return set
}

// Covers reports whether name is in the set or below a member.
func (s Set) Covers(name string) bool {
	if len(s) == 0 {
		return false
	}
	for at := range Upward(strings.ToLower(name)) {
		if s[at] {
			return true
		}
	}
	return false
}
