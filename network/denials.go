package network

import (
	"slices"
	"sync"
)

// MaxDenials is how many different denials a proxy remembers. Later ones are only counted.
const MaxDenials = 100

// Denial counts the refused requests for one host and port. Its text is printable ASCII.
type Denial struct {
	Host   string `json:"host"`
	Port   uint16 `json:"port"`
	Count  int    `json:"count"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy,omitempty"` // the flag that would allow it
}

func (d Denial) String() string {
	return Decision{Target: Target{d.Host, d.Port}, Reason: d.Reason, Remedy: d.Remedy}.Error()
}

type denialTally struct {
	mu       sync.Mutex
	listed   []Denial
	unlisted int
}

func (t *denialTally) add(d Decision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.listed, func(seen Denial) bool { return d.Target == Target{seen.Host, seen.Port} })
	switch {
	case i >= 0:
		t.listed[i].Count++
	case len(t.listed) < MaxDenials:
		t.listed = append(t.listed, Denial{d.Target.Host, d.Target.Port, 1, d.Reason, d.Remedy})
	default:
		t.unlisted++
	}
}

// Denials returns what was refused, in order of first refusal, and how many
// requests were refused beyond the MaxDenials listed.
func (p *Proxy) Denials() (listed []Denial, unlisted int) {
	p.denials.mu.Lock()
	defer p.denials.mu.Unlock()
	return slices.Clone(p.denials.listed), p.denials.unlisted
}
