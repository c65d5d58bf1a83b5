package link

import (
	"bytes"
	"fmt"
	"io"
	"net"
	goruntime "runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func FuzzReceive(f *testing.F) {
	var valid bytes.Buffer
	_ = Send(&valid, Event{Exit: &Exit{Code: 3, StartError: "x"}})
	f.Add(valid.Bytes())
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		event, err := Receive[Event](bytes.NewReader(wire), MaxGuestMessage)
		if err != nil {
			return
		}
		var again bytes.Buffer
		_ = Send(&again, event)
		if got, err := Receive[Event](&again, MaxHostMessage); err != nil || !cmp.Equal(got, event) {
			t.Fatalf("%+v came back as %+v, %v", event, got, err)
		}
	})
}

func TestOversizeMessageIsRefusedUnread(t *testing.T) {
	if _, err := Receive[Event](strings.NewReader("\x00\x01\x00\x01"), MaxGuestMessage); !strings.Contains(fmt.Sprint(err), "limit") {
		t.Fatalf("got %v", err)
	}
}

func TestOnlyARemoteLinkEndsInSilence(t *testing.T) {
	for _, remote := range []bool{true, false} {
		inBubble(t, func(t *testing.T) {
			ours, theirs := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, theirs) }()
			session, err := Guest(ours, remote)
			if err != nil {
				t.Fatal(err)
			}
			defer session.Close()
			time.Sleep(silenceLimit + time.Second)
			if session.IsClosed() != remote {
				t.Errorf("remote=%t: closed=%t", remote, session.IsClosed())
			}
		})
	}
}

func TestTunnelTellsHalfCloseFromClose(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		hostEnd, guestEnd := net.Pipe()
		host, _ := Host(hostEnd, false)
		guest, _ := Guest(guestEnd, false)
		defer host.Close()
		defer guest.Close()
		client, _ := OpenTunnel(guest)
		server, _ := Tunnels(host).Accept()

		fmt.Fprint(client, "question")
		_ = client.(*tunnel).CloseWrite()
		if got, err := io.ReadAll(server); string(got) != "question" {
			t.Fatalf("got %q, %v", got, err)
		}
		synctest.Wait()
		if _, err := fmt.Fprint(server, "answer"); err != nil {
			t.Fatal(err)
		}
		client.Close()
		synctest.Wait()
		if _, err := server.Write(nil); err == nil {
			t.Fatal("a write to a closed peer succeeded")
		}
	})
}

// inBubble runs test on a fake clock, and then empties yamux's pool of that clock's timers.
func inBubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, test)
	goruntime.GC()
	goruntime.GC()
}
