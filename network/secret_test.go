package network

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// pieces gives a text in reads of chosen sizes.
type pieces []string

func (p *pieces) Read(buffer []byte) (int, error) {
	if len(*p) == 0 {
		return 0, io.EOF
	}
	n := copy(buffer, (*p)[0])
	if (*p)[0] = (*p)[0][n:]; (*p)[0] == "" {
		*p = (*p)[1:]
	}
	return n, nil
}

func TestScrubbingIgnoresHowAStreamIsCut(t *testing.T) {
	letters := func(least int) *rapid.Generator[string] {
		return rapid.StringOfN(rapid.SampledFrom([]rune("ab")), least, 6, -1)
	}
	rapid.Check(t, func(t *rapid.T) {
		s := scrubber{}.with(rapid.SliceOfN(letters(4), 1, 3).Draw(t, "secrets")...)
		parts := pieces(rapid.SliceOf(letters(1)).Draw(t, "parts"))
		whole, eager := strings.Join(parts, ""), rapid.IntRange(0, 2).Draw(t, "eager")
		got, err := io.ReadAll(&scrubbed{scrubber: s, source: &parts, eager: eager})
		if err != nil || len(got) != len(whole) || eager == 0 && string(got) != s.text(whole) || s.text(string(got)) != string(got) {
			t.Fatalf("%q gives %q, %v", whole, got, err)
		}
	})
}

func TestEverySpellingIsScrubbed(t *testing.T) {
	const value = `to/ken+"value"`
	s := scrubber{}.with(spellings(value)...)
	quoted, _ := json.Marshal(value)
	forms := []string{value, url.QueryEscape(value), string(quoted)}
	for _, user := range []string{"", "a", "ab"} {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(user+":"+value)), base64.StdEncoding.EncodeToString([]byte(user+value+":x")))
	}
	for _, form := range forms {
		if got := s.text(form); strings.Count(got, "*") < len(value) {
			t.Errorf("%s becomes %s", form, got)
		}
	}
}

// TestRepliesAreScrubbed has an origin that hides what it knows in each part of a reply.
func TestRepliesAreScrubbed(t *testing.T) {
	const value = "real-value"
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	fmt.Fprint(packer, "packed "+value)
	packer.Close()
	for reply, want := range map[string]string{
		"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + packed.String():                                        "packed **********",
		"HTTP/1.1 200 OK\r\nContent-Encoding: br\r\n\r\nunreadable":                                                  "cannot be checked",
		"HTTP/1.1 302 " + value + "\r\nLocation: /" + value + "\r\n\r\n":                                             "Location: /**********",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: T\r\n\r\n1\r\nx\r\n0\r\nT: " + value + "\r\n\r\n": "T: **********",
		"broken " + value + "\r\n\r\n":                                                                               "**********",
	} {
		host := Rule{Host: "a.test", Port: 443}
		b := newBench(t, Config{Secrets: []Secret{{Host: host, Placeholder: "placeholder", Value: value}}})
		b.proxy.Filter.AddSecretHost(host)
		client := b.send("GET http://a.test:443/ HTTP/1.1\r\nHost: a.test\r\nRange: bytes=0-3\r\nAuthorization: placeholder\r\nConnection: close\r\n\r\n")
		origin := b.wrap(b.origin.Accept())
		if r, err := http.ReadRequest(origin.lines); err != nil || r.Header.Get("Range") != "" || r.Header.Get("Authorization") != "placeholder" {
			t.Errorf("in the clear, the origin got %v, %v", r, err)
		}
		fmt.Fprint(origin, reply)
		origin.Close()
		if got, _ := io.ReadAll(client); !strings.Contains(string(got), want) || strings.Contains(string(got), value) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

// FuzzRequestPath checks that whatever is let through stays below the allowed path, even for a server that decodes twice.
func FuzzRequestPath(f *testing.F) {
	for _, seed := range []string{"/ok/a", "/ok/../x", "/ok/%2e%2E/x", "/ok/..%2Fx", "/ok/%252e%252e/x", "/ok/..;/x", `/ok/..\x`, "/x/..//ok/@a%2fb/", "/ok/No;x/y"} {
		f.Add(seed)
	}
	filter, _ := Rules{Allow: []string{"GET a.test/ok/**"}, Deny: []string{"* a.test/ok/no/**"}}.Compile()
	filter.AddSecretHost(Rule{Host: "a.test", Port: 443})
	f.Fuzz(func(t *testing.T, given string) {
		u, err := url.ParseRequestURI(given)
		if err != nil || !filter.judgeRequest(Target{"a.test", 443}, &http.Request{Method: http.MethodGet, URL: u}).Allowed {
			if given == "/ok/a" || strings.HasPrefix(given, "/x/..//ok/@a%2fb/") && len(given) == 17 {
				t.Fatal("it is denied")
			}
			return
		}
		for sent, decodings := u.EscapedPath(), 0; decodings < 2; decodings++ {
			if sent, err = url.PathUnescape(sent); err != nil {
				return
			}
			read := path.Clean(strings.ReplaceAll(sent, `\`, "/")) + "/"
			if !strings.HasPrefix(read, "/ok/") || strings.HasPrefix(strings.ToLower(read), "/ok/no/") {
				t.Fatalf("it is sent as %s", u.EscapedPath())
			}
		}
	})
}

func TestAFloodOfDenialsIsCounted(t *testing.T) {
	var log bytes.Buffer
	p := NewProxy(Config{Filter: &Filter{}, Log: &log})
	for range maxRecordedDenials + 7 {
		_ = p.refuse(Decision{})
	}
	p.visit(Decision{Target: Target{"late.test", 443}}, "").end(nil)
	if err := p.Close(); err != nil || bytes.Count(log.Bytes(), []byte("\n")) != maxRecordedDenials+2 || !bytes.Contains(log.Bytes(), []byte("late.test")) ||
		!bytes.HasSuffix(log.Bytes(), []byte(`"count":7}`+"\n")) {
		t.Errorf("%v, and the log ends with %s", err, log.Bytes()[log.Len()-300:])
	}
}
