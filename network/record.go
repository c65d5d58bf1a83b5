package network

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// RecordVersion is the version of a Record's JSON form.
const RecordVersion = 1

// Bounds of one run's log. What comes after is only counted.
const (
	maxRecords         = 1_000_000
	maxRecordedDenials = 10_000
)

const (
	// announceAfter is how long a connection may last before it is recorded as open.
	announceAfter = time.Second
	flushDelay    = 50 * time.Millisecond
)

// Verdict is what became of a request.
type Verdict string

// The values of Verdict.
const (
	Allowed    Verdict = "allowed"
	Denied     Verdict = "denied"
	Failed     Verdict = "failed"     // it was allowed, and the host could not be reached
	Unrecorded Verdict = "unrecorded" // stands for Count records past a limit
)

// Record is one decision. Its text is printable ASCII, and holds no header or query.
type Record struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Host    string    `json:"host"`
	Port    uint16    `json:"port"` // 0 for a DNS lookup
	Verdict Verdict   `json:"verdict"`
	Rule    string    `json:"rule"`
	Bytes   int64     `json:"bytes"`             // both ways
	Sent    int64     `json:"sent"`              // of those, by the sandbox
	Request string    `json:"request,omitempty"` // the method and path, where the proxy sees them
	Reason  string    `json:"reason,omitempty"`
	Open    bool      `json:"open,omitempty"` // another record with the same Time follows when it ends
	Count   int       `json:"count,omitempty"`
}

// recorder writes Records as JSON Lines, soon after they happen.
type recorder struct {
	mu                       sync.Mutex
	out                      *bufio.Writer // nil if there is no log
	flush                    *time.Timer   // set while one is due
	records, denials, missed int
}

func (r *recorder) add(record Record) {
	if r.out == nil {
		return
	}
	record.Version = RecordVersion
	line, _ := json.Marshal(record)
	r.mu.Lock()
	defer r.mu.Unlock()
	if record.Verdict == Denied {
		r.denials++
	}
	if record.Verdict != Unrecorded && (r.records >= maxRecords || record.Verdict == Denied && r.denials > maxRecordedDenials) {
		r.missed++
		return
	}
	r.records++
	_, _ = r.out.Write(append(line, '\n')) // close reports a failure
	if r.flush == nil {
		r.flush = time.AfterFunc(flushDelay, func() { _ = r.sync() })
	}
}

func (r *recorder) sync() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flush != nil {
		r.flush.Stop()
	}
	r.flush = nil
	return r.out.Flush()
}

func (r *recorder) close() error {
	if r.out == nil {
		return nil
	}
	if r.missed > 0 {
		r.add(Record{Time: time.Now().UTC(), Verdict: Unrecorded, Count: r.missed})
		r.missed = 0
	}
	return r.sync()
}

// Adopt adds another proxy's decision to the log.
func (p *Proxy) Adopt(record Record) { p.log.add(record) }

// visit is a connection or request that is being recorded.
type visit struct {
	proxy          *Proxy
	record         Record
	sent, received atomic.Int64
	announce       *time.Timer
	mu             sync.Mutex
	ended          bool
}

func (p *Proxy) visit(d Decision, request string) *visit {
	v := &visit{proxy: p, record: Record{Time: time.Now().UTC(), Host: d.Target.Host, Port: d.Target.Port, Verdict: Allowed, Rule: printable(d.Rule), Request: printable(request)}}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.announce = time.AfterFunc(announceAfter, func() { v.write(true, nil) })
	return v
}

// end records the visit, once. err is why the host was not reached, if it was not.
func (v *visit) end(err error) { v.write(false, err) }

func (v *visit) write(open bool, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ended {
		return
	}
	v.announce.Stop()
	record := v.record
	v.ended, record.Open, record.Sent = !open, open, v.sent.Load()
	record.Bytes = record.Sent + v.received.Load()
	if decision, denied := errors.AsType[Decision](err); denied {
		record.Verdict, record.Rule, record.Reason = Denied, printable(decision.Rule), decision.Reason
		v.proxy.denials.add(decision)
	} else if err != nil {
		record.Verdict, record.Reason = Failed, printable(err.Error())
	} else if v.proxy.filter.Load().learn {
		v.proxy.learned.add(Target{record.Host, record.Port}, record.Rule)
	}
	v.proxy.log.add(record)
}

// refuse records a denial that came before anything was reached, and returns it.
func (p *Proxy) refuse(err error) error {
	decision, _ := errors.AsType[Decision](err)
	p.visit(decision, "").end(err)
	return err
}

// counted adds what goes through it to a total.
type counted struct {
	io.Reader
	io.Writer
	total *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.total.Add(int64(n))
	return n, err
}

func (c counted) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	c.total.Add(int64(n))
	return n, err
}
