package network

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
)

// scrubber blanks some texts out. The stars that it leaves keep every length right.
type scrubber [][]byte

func (s scrubber) with(texts ...string) scrubber {
	s = slices.Clip(s)
	for _, text := range texts {
		if text != "" && !slices.ContainsFunc(s, func(known []byte) bool { return string(known) == text }) {
			s = append(s, []byte(text))
		}
	}
	return s
}

// blank finds the texts in source and overwrites those places in target, a copy of it.
func (s scrubber) blank(target, source []byte) {
	for _, text := range s {
		for at, done := 0, 0; ; at++ {
			i := bytes.Index(source[at:], text)
			if i < 0 {
				break
			}
			for at, done = at+i, max(done, at+i); done < at+len(text); done++ {
				target[done] = '*'
			}
		}
	}
}

func (s scrubber) text(text string) string {
	if !slices.ContainsFunc(s, func(secret []byte) bool { return strings.Contains(text, string(secret)) }) {
		return text
	}
	blanked := []byte(text)
	s.blank(blanked, []byte(text))
	return string(blanked)
}

func (s scrubber) header(header http.Header) {
	for _, values := range header {
		for i := range values {
			values[i] = s.text(values[i])
		}
	}
}

// undecided returns how many of data's last bytes could be the start of a text.
func (s scrubber) undecided(data []byte) (n int) {
	for _, text := range s {
		for tail := data[max(len(data)-len(text)+1, 0):]; len(tail) > n; tail = tail[1:] {
			if tail[0] == text[0] && bytes.HasPrefix(text, tail) {
				n = len(tail)
			}
		}
	}
	return n
}

// scrubbed is a stream without its scrubber's texts, however they are split between reads.
// It holds back only what could be the start of one, so events arrive as they happen.
type scrubbed struct {
	scrubber
	source io.Reader
	eager  int // a possible start of up to this many bytes is not waited on; only the rest is blanked

	raw, clean  []byte // the same bytes, as they came and as they go
	sent, ready int    // offsets in them
	err         error
}

func (s *scrubbed) Read(p []byte) (int, error) {
	for s.sent == s.ready && s.err == nil && len(p) > 0 {
		decided := len(s.raw) - s.undecided(s.raw)
		s.raw, s.clean, s.sent = slices.Delete(s.raw, 0, decided), slices.Delete(s.clean, 0, decided), s.sent-decided
		var n int
		n, s.err = s.source.Read(p)
		s.raw, s.clean = append(s.raw, p[:n]...), append(s.clean, p[:n]...)
		s.blank(s.clean, s.raw)
		if s.ready = len(s.raw); s.err != io.EOF { //nolint:errorlint // a Reader's own end
			if held := s.undecided(s.raw); held > s.eager {
				s.ready = max(s.sent, s.ready-held)
			}
		}
	}
	n := copy(p, s.clean[s.sent:s.ready])
	if s.sent += n; s.sent < s.ready {
		return n, nil
	}
	return n, s.err
}

// Redactor blanks some values out, in every spelling that the proxy knows. Its zero value changes nothing.
type Redactor struct{ texts scrubber }

// NewRedactor passes over values that are shorter than minSecretLength.
func NewRedactor(values ...string) (r Redactor) {
	for _, value := range values {
		if len(value) >= minSecretLength {
			r.texts = r.texts.with(spellings(value)...).with(strings.ToLower(value)) // as in a host's name
		}
	}
	return r
}

// Text redacts a text.
func (r Redactor) Text(text string) string { return r.texts.text(text) }

// Error redacts an error's text, and keeps its class.
func (r Redactor) Error(err error) error { return redactedError{r.Text(err.Error()), err} }

type redactedError struct {
	text  string
	cause error
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.cause }

// Reader redacts a stream, however the values are split between reads.
func (r Redactor) Reader(source io.Reader) io.Reader {
	if r.texts == nil {
		return source
	}
	return &scrubbed{scrubber: r.texts, source: source}
}

// Writer is the same for writes. Closing it passes on what was held back.
func (r Redactor) Writer(to io.Writer) io.WriteCloser {
	reader, writer := io.Pipe()
	w := &redactingWriter{writer, make(chan error, 1)}
	go func() {
		_, err := io.Copy(to, r.Reader(reader))
		reader.CloseWithError(err)
		w.done <- err
	}()
	return w
}

type redactingWriter struct {
	*io.PipeWriter
	done chan error
}

func (w *redactingWriter) Close() error {
	w.PipeWriter.Close()
	return <-w.done
}
