package grants

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	caller  = Principal{ID: "caller", Trusted: true}
	command = Command{Line: "make deploy", Root: "/p", Dir: "/p/sub", Shell: "/bin/sh", Env: []string{"A=1", "B=2"}}
)

type fixture struct {
	*testing.T
	Broker
	clock time.Time
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, clock: time.Now()}
	f.Broker = Broker{Dir: filepath.Join(t.TempDir(), "grants"), Version: "v1", Now: func() time.Time { return f.clock }}
	return f
}

func (f *fixture) ask() Request {
	f.Helper()
	decision, err := f.Decide(caller, command, Wish{Host: true})
	waiting, _ := f.Pending()
	i := slices.IndexFunc(waiting, func(r Request) bool { return r.ID == decision.Grant })
	if err != nil || decision.Place != Refused || decision.Reason != Pending || i < 0 {
		f.Fatalf("asking gave %+v, %v", decision, err)
	}
	return waiting[i]
}

func (f *fixture) answer(approve bool) string {
	f.Helper()
	r := f.ask()
	if err := f.Answer(r, approve); err != nil {
		f.Fatal(err)
	}
	return r.ID
}

// want uses a grant. With no reason it must be accepted.
func (f *fixture) want(reason Reason, who Principal, c Command, id string) {
	f.Helper()
	if got, err := f.Decide(who, c, Wish{Grant: id}); err != nil || got.Reason != reason || (got.Place == Granted) != (reason == "") {
		f.Errorf("want the reason %q, got %+v, %v", reason, got, err)
	}
}

func TestLife(t *testing.T) {
	f := newFixture(t)
	f.want(Pending, caller, command, f.ask().ID)
	f.want(Denied, caller, command, f.answer(false))
	for _, id := range []string{strings.Repeat("a", 26), "../" + recordFile, "*"} {
		f.want(Unknown, caller, command, id)
	}

	inTime, late, unanswered := f.answer(true), f.answer(true), f.ask()
	f.clock = f.clock.Add(Lifetime)
	f.want("", caller, command, inTime)
	f.want(Consumed, caller, command, inTime)
	f.clock = f.clock.Add(time.Second)
	f.want(Expired, caller, command, late)

	f.clock = f.clock.Add(requestLifetime)
	f.want(Expired, caller, command, unanswered.ID)
	if f.Answer(unanswered, true) == nil {
		t.Error("an expired request was approved")
	}
	record, _ := os.ReadFile(filepath.Join(f.Dir, recordFile))
	for _, event := range []string{"asked", "granted", "denied", "used", "refused: consumed", "refused: expired"} {
		if !strings.Contains(string(record), `"event":"`+event+`"`) {
			t.Errorf("%q is not recorded", event)
		}
	}
	if strings.Contains(string(record), "A=1") {
		t.Error("the host's environment is recorded")
	}
}

func TestMismatchBurns(t *testing.T) {
	f := newFixture(t)
	for _, change := range []func(*Command){
		func(c *Command) { c.Line += " " },
		func(c *Command) { c.Root = "/q" },
		func(c *Command) { c.Dir = "/p" },
		func(c *Command) { c.Shell = "/bin/bash" },
		func(c *Command) { c.Env = []string{"A=1 B=2"} },
		func(c *Command) { c.Env = []string{"A=1", "B=2", "LD_PRELOAD=x"} },
		func(*Command) { f.Version += ".1" },
	} {
		id, other := f.answer(true), command
		change(&other)
		f.want(DigestMismatch, caller, other, id)
		f.want(Consumed, caller, command, id)
	}
	id := f.answer(true)
	f.want(WrongPrincipal, Principal{ID: "other", Trusted: true}, command, id)
	f.want(Consumed, caller, command, id)
}

func TestOneOfManyWins(t *testing.T) {
	f := newFixture(t)
	for range 20 {
		var wins atomic.Int32
		var racing sync.WaitGroup
		id := f.answer(true)
		for range 8 {
			racing.Go(func() {
				if decision, _ := f.Decide(caller, command, Wish{Grant: id}); decision.Place == Granted {
					wins.Add(1)
				} else if decision.Reason != Consumed {
					t.Errorf("a loser got %+v", decision)
				}
			})
		}
		if racing.Wait(); wins.Load() != 1 {
			t.Fatalf("%d uses won", wins.Load())
		}
	}
}

func TestWhoGetsNone(t *testing.T) {
	f := newFixture(t)
	id := f.answer(true)
	for _, wish := range []Wish{{}, {Host: true}, {Grant: id}} {
		if got, _ := f.Decide(Principal{ID: caller.ID}, command, wish); got != (Decision{Place: Sandboxed}) {
			t.Errorf("an untrusted caller got %+v", got)
		}
	}
	if got, _ := (*Broker)(nil).Decide(caller, command, Wish{Grant: id}); got != (Decision{Place: Refused, Reason: Disabled}) {
		t.Errorf("with no broker: %+v", got)
	}
	if _, err := f.Decide(caller, Command{Line: strings.Repeat(" ", maxShown)}, Wish{Host: true}); err == nil {
		t.Error("a command that is too long to read was taken")
	}
	for range maxPending {
		f.ask()
	}
	if _, err := f.Decide(caller, command, Wish{Host: true}); err == nil {
		t.Error("a flood of requests was taken")
	}

	record := filepath.Join(f.Dir, recordFile)
	if os.Remove(record) != nil || os.Mkdir(record, 0o700) != nil {
		t.Fatal("cannot break the record")
	}
	if got, err := f.Decide(caller, command, Wish{Grant: id}); err == nil || got.Place != Refused {
		t.Errorf("with no record: %+v, %v", got, err)
	}
}

func TestRunHasExactlyItsEnvironment(t *testing.T) {
	t.Setenv("OUTER", "leak")
	for _, env := range [][]string{nil, {"A=1"}} {
		var out strings.Builder
		status, err := Run(t.Context(), Command{Line: `echo "$OUTER$A $PWD"; exit 3`, Dir: "/", Shell: "/bin/sh", Env: env}, &out, &out)
		if want := strings.TrimPrefix(strings.Join(env, ""), "A=") + " /\n"; status != 3 || err != nil || out.String() != want {
			t.Errorf("got %d, %v, %q", status, err, &out)
		}
	}
}
