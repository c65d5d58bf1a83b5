package images

import (
	"fmt"
	"io"
	"time"

	"github.com/docker/go-units"
)

const progressInterval = 2 * time.Second

// Progress reports a pull in whole lines, which suit a terminal and a CI log alike.
type Progress struct {
	out      io.Writer
	ref      string
	layers   map[string][2]int64
	began    time.Time
	reported time.Time
}

// NewProgress announces the pull of ref on out.
func NewProgress(out io.Writer, ref string) *Progress {
	fmt.Fprintf(out, "sbx: pulling %s\n", ref)
	now := time.Now()
	return &Progress{out: out, ref: ref, layers: map[string][2]int64{}, began: now, reported: now}
}

// Update notes how many of a layer's bytes have arrived.
func (p *Progress) Update(layer string, done, total int64) {
	p.layers[layer] = [2]int64{done, total}
	if time.Since(p.reported) < progressInterval {
		return
	}
	p.reported, done, total = time.Now(), 0, 0
	for _, bytes := range p.layers {
		done, total = done+bytes[0], total+bytes[1]
	}
	fmt.Fprintf(p.out, "sbx: pulling %s: %s of %s\n", p.ref, units.HumanSize(float64(done)), units.HumanSize(float64(total)))
}

// Done announces the end.
func (p *Progress) Done() {
	fmt.Fprintf(p.out, "sbx: pulled %s in %s\n", p.ref, time.Since(p.began).Round(100*time.Millisecond))
}
