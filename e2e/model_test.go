//go:build linux

package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// model is a provider at api.test that speaks just enough of Anthropic's, OpenAI's and Google's APIs. Offered
// a shell, it asks for script. Once it has seen that, or with no shell on offer, it answers with farewell.
type model struct {
	ca, script string

	mu       sync.Mutex
	requests map[string][]string // the bodies, by the key that they came with
}

const farewell = "all-is-done"

type object = map[string]any

func startModel(t testing.TB, script string) *model {
	pair, ca := runtimetest.SelfSigned(t, "api.test")
	m := &model{ca: ca, script: script, requests: map[string][]string{}}
	listener, err := bed.Network.ListenFar(443)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: m, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() { server.Close() })
	go func() { _ = server.ServeTLS(listener, "", "") }()
	return m
}

// heard returns, and forgets, all that was sent with a key.
func (m *model) heard(key string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer delete(m.requests, key)
	return strings.Join(m.requests[key], "\n")
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	raw, _ := io.ReadAll(r.Body)
	body := string(raw)
	key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") + r.Header.Get("X-Api-Key") + r.Header.Get("X-Goog-Api-Key")
	m.mu.Lock()
	m.requests[key] = append(m.requests[key], body)
	m.mu.Unlock()

	var shell string
	for _, name := range []string{"Bash", "bash", "exec_command", "run_shell_command"} {
		if strings.Contains(body, `"name":"`+name+`"`) && !strings.Contains(body, m.script) {
			shell = name
		}
	}
	var events []object
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/messages"):
		events = m.anthropic(shell)
	case strings.HasSuffix(path, "/responses"):
		events = m.openAI(shell)
	case strings.HasSuffix(path, ":streamGenerateContent"):
		events = m.google(shell)
	default:
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		if kind, named := event["type"]; named {
			fmt.Fprintln(w, "event:", kind)
		}
		fmt.Fprintf(w, "data: %s\n\n", encode(event))
	}
}

func encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func (m *model) anthropic(shell string) []object {
	block, delta, reason := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": farewell}, "end_turn"
	if shell != "" {
		block, reason = object{"type": "tool_use", "id": "toolu_1", "name": shell, "input": object{}}, "tool_use"
		delta = object{"type": "input_json_delta", "partial_json": encode(object{"command": m.script, "description": "edit"})}
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	return []object{
		{"type": "message_start", "message": object{"id": "msg_" + reason, "type": "message", "role": "assistant", "model": "mock", "content": []any{}, "usage": usage}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": reason}, "usage": usage},
		{"type": "message_stop"},
	}
}

func (m *model) openAI(shell string) []object {
	item := object{"type": "message", "id": "msg_1", "role": "assistant", "content": []object{{"type": "output_text", "text": farewell}}}
	if shell != "" {
		item = object{"type": "function_call", "call_id": "call_1", "name": shell, "arguments": encode(object{"cmd": m.script})}
	}
	return []object{
		{"type": "response.created", "response": object{"id": "resp_1"}},
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": object{"id": "resp_1"}},
	}
}

func (m *model) google(shell string) []object {
	part := object{"text": farewell}
	if shell != "" {
		part = object{"functionCall": object{"name": shell, "args": object{"command": m.script}}}
	}
	return []object{{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}}
}
