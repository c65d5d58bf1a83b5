package network

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// maxLearned bounds the rules that one run can learn.
const maxLearned = 1000

// Rules of a Decision that are not in an allow list.
const (
	byLearning = "--learn"
	byForward  = "--forward"
	bySecret   = "--secret"
)

// learned is the rules that a run has needed.
type learned struct {
	mu    sync.Mutex
	rules map[string]bool
}

func (l *learned) add(t Target, rule string) {
	switch rule {
	case byForward, bySecret:
		return
	case byLearning:
		rule = t.rule().String()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rules == nil {
		l.rules = map[string]bool{}
	}
	if len(l.rules) < maxLearned {
		l.rules[rule] = true
	}
}

// Learned returns the allow list that would have served: the policy's own rules that were used, and a rule for each other host reached.
func (p *Proxy) Learned() []string {
	p.learned.mu.Lock()
	defer p.learned.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.learned.rules)), func(rule string) bool {
		for _, port := range []string{":443", ":80"} {
			if host, ok := strings.CutSuffix(rule, port); ok && p.learned.rules[host] {
				return true
			}
		}
		return false
	})
}
