package mcp

import (
	"fmt"
	"strings"
	"sync"
)

// maxOutput bounds each text in an answer. Of more, the start and the end are kept.
const maxOutput = 32 << 10

// buffer holds what has been written and not yet taken.
type buffer struct {
	mu         sync.Mutex
	head, tail []byte
	dropped    int64
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := min(len(p), maxOutput/2-len(b.head))
	if b.head, b.tail = append(b.head, p[:n]...), append(b.tail, p[n:]...); len(b.tail) > maxOutput {
		b.trim()
	}
	return len(p), nil
}

func (b *buffer) trim() {
	extra := max(len(b.tail)-maxOutput/2, 0)
	b.tail, b.dropped = b.tail[:copy(b.tail, b.tail[extra:])], b.dropped+int64(extra)
}

func (b *buffer) size() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int64(len(b.head)+len(b.tail)) + b.dropped
}

// take empties the buffer.
func (b *buffer) take() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.trim()
	text := string(b.head) + string(b.tail)
	if b.dropped > 0 {
		text = fmt.Sprintf("%s\n[sbx: %d bytes are left out here]\n%s", b.head, b.dropped, b.tail)
	}
	b.head, b.tail, b.dropped = nil, nil, 0
	return strings.ToValidUTF8(text, "\uFFFD")
}
