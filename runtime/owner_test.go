package runtime

import (
	"os/exec"
	"testing"
)

func FuzzParseOwner(f *testing.F) {
	f.Add(Owner{1, 2, 3, 4, 5}.String())
	f.Add("v1-1-1-1-0-1")
	f.Add("v1-1-1-1-4294967295-1/../..")
	f.Fuzz(func(t *testing.T, text string) {
		// A pid of 0 or below would name a whole group of processes.
		if owner, err := parseOwner(text); err == nil && (owner.String() != text || int32(owner.PID) <= 0) {
			t.Fatalf("%q reads as %+v", text, owner)
		}
	})
}

func TestCheck(t *testing.T) {
	self, err := CurrentOwner()
	ended := exec.Command("true")
	if err != nil || ended.Run() != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		change func(*Owner)
		want   Liveness
	}{
		"itself":            {func(*Owner) {}, Alive},
		"renamed machine":   {func(o *Owner) { o.Machine++ }, Alive},
		"ended":             {func(o *Owner) { o.PID = uint32(ended.Process.Pid) }, Dead},
		"reused pid":        {func(o *Owner) { o.Started-- }, Dead},
		"earlier boot":      {func(o *Owner) { o.Boot++ }, Rebooted},
		"another namespace": {func(o *Owner) { o.Namespace++; o.Started-- }, Unknown},
		"another machine":   {func(o *Owner) { o.Machine++; o.Boot++ }, Unknown},
	} {
		other := self
		c.change(&other)
		if got := self.Check(other); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
