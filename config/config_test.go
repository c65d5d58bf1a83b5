package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/sbx/sbx/internal/golden"
)

const sample = "version = 1\n# a comment\nallow = [\n  \"a.test\",\n  'b.test',\n]\nhide = \"keys\"\ntimeout = 90\ncpus = 1.5\n"

func TestParseReadsAFileHoweverItWasSaved(t *testing.T) {
	want := []Setting{{Key: "allow", Value: "a.test", Origin: "f:3"}, {Key: "allow", Value: "b.test", Origin: "f:3"}, {Key: "hide", Value: "keys", Origin: "f:7"}, {Key: "timeout", Value: "90", Origin: "f:8"}, {Key: "cpus", Value: "1.5", Origin: "f:9"}}
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, text := range []string{sample, crlf, "\ufeff" + crlf, utf16, strings.TrimSpace(sample)} {
		got, err := Parse("f", strings.NewReader(text))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", text, err, diff)
		}
	}
}

var badFiles = map[string]string{
	"\nalow = []":                    `f:2: the key "alow" is unknown; the nearest is allow`,
	"allow-cidr = []":                "the nearest is allow_cidr",
	"Allow = []":                     "the nearest is allow",
	"[env]\nA = 'b'":                 "f:1: env is not a table",
	"hide = []\nhide = []":           "f:2: hide is set twice",
	"allow = [1]":                    "list of quoted strings",
	"image = ['a']":                  "takes one value",
	"\n\ntimeout = 'soon'":           `f:3: "soon" is not a valid timeout`,
	"\nallow = ['https://a.test/x']": "f:2: --allow",
	"\nallow = [“a.test”]":           "f:2: toml:",
	"version = 2":                    "upgrade",
}

func TestParseErrors(t *testing.T) {
	cases := map[string]string{strings.Repeat("#", maxFileSize+1): "1 MiB", "hide = " + strings.Repeat("[", 100_000): "f:1"}
	maps.Copy(cases, badFiles)
	for text, want := range cases {
		if _, err := Parse("f", strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.50q: got %.300v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for text := range badFiles {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if settings, err := Parse("f", strings.NewReader(text)); err == nil {
			if err := new(Config).Apply(settings...); err != nil {
				t.Fatalf("%q was accepted, and then: %v", text, err)
			}
		}
	})
}

func newSources(t *testing.T, userFile string) (s Sources, writeProject func(string)) {
	write := func(path, text string) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	home := t.TempDir()
	write(home+"/.config/sbx/config.toml", userFile)
	s = Sources{Environ: []string{"HOME=" + home}, Workspace: t.TempDir()}
	return s, func(text string) { write(s.Workspace+"/"+FileName, text) }
}

func untrusted(t *testing.T, s Sources) bool {
	t.Helper()
	_, err := s.Load(t.Context())
	_, refused := errors.AsType[*Request](err)
	if err != nil && !refused {
		t.Fatal(err)
	}
	return refused
}

func TestOnlyTighteningNeedsNoTrust(t *testing.T) {
	s, write := newSources(t, "timeout = '10m'\nworkspace_mode = 'ro'")
	for text, widens := range map[string]bool{
		"deny = ['a.test']\nhide = ['x']\nprotect = ['y']\nallow = []":              false,
		"timeout = '1m'\nmemory = '1g'\ncpus = 1\npids = 100\nnetwork = 'filtered'": false,

		"timeout = '11m'": true, "timeout = 0": true, "pids = 513": true, "workspace_mode = 'rw'": true, "workspace_mode = 'overlay'": true,
		"allow = ['a.test']": true, "read = ['x']": true, "write = ['x']": true, "env = ['TOKEN']": true, "image = 'x'": true,
		"network = 'open'": true, "resolve = ['a.test=127.0.0.1']": true, "allow_cidr = ['10.0.0.0/8']": true, "egress = 'relay'": true,
	} {
		if write(text); untrusted(t, s) != widens {
			t.Errorf("%q: want widens=%t", text, widens)
		}
	}
}

func TestTrustCoversNoMoreThanWasShown(t *testing.T) {
	s, write := newSources(t, "")
	const agreed = "allow = ['*.a.test', 'b.test']\ndeny = ['no.a.test']\n"
	write(agreed)
	request, err := s.Request()
	if err := errors.Join(err, request.Trust()); err != nil {
		t.Fatal(err)
	}
	for text, trusted := range map[string]bool{
		agreed: true,
		"# reworded\ndeny = 'no.a.test'\nallow = ['b.test', '*.a.test']\nhide = ['x']": true,
		"allow = ['b.test']\ndeny = ['no.a.test']":                                     true,
		agreed + "env = ['TOKEN']":                                                     false,
		"allow = ['*.a.test', 'b.test']":                                               false,
	} {
		if write(text); untrusted(t, s) == trusted {
			t.Errorf("%q: want trusted=%t", text, trusted)
		}
	}
	write(agreed)
	moved := s
	moved.Workspace += "-moved"
	if err := os.CopyFS(moved.Workspace, os.DirFS(s.Workspace)); err != nil || !untrusted(t, moved) {
		t.Errorf("the trust holds in another folder: %v", err)
	}
}

func TestPrecedence(t *testing.T) {
	s, write := newSources(t, "timeout = '10m'\npids = 100\ncpus = 4\ndeny = ['user.test']\nbackend = 'native'")
	write("timeout = '5m'\ncpus = 3\ndeny = ['project.test']")
	s.Flags = []Setting{{Key: "cpus", Value: "8", Origin: "--cpus"}, {Key: "deny", Value: "flag.test", Origin: "--deny"}}
	c, err := s.Load(t.Context())
	got := []any{err, c.Backend, c.Policy.Pids, c.Policy.Timeout, c.Policy.CPUs, c.Policy.Deny}
	if diff := cmp.Diff([]any{nil, "native", int64(100), 5 * time.Minute, 8.0, []string{"user.test", "project.test", "flag.test"}}, got); diff != "" {
		t.Error(diff)
	}
}

// TestSchema keeps the file for editors in step with the keys.
func TestSchema(t *testing.T) {
	properties := map[string]any{versionKey: map[string]any{"const": fileVersion, "description": "the format's version"}}
	for _, key := range Keys() {
		property := map[string]any{"description": strings.ReplaceAll(key.Help, "`", ""), "type": "string", "enum": key.Choices}
		switch {
		case key.Switch:
			property["type"] = "boolean"
		case key.List && key.Number:
			property["type"], property["items"] = []string{"array", "string", "number"}, map[string]any{"type": []string{"string", "number"}}
		case key.List:
			property["type"], property["items"] = []string{"array", "string"}, map[string]any{"type": "string", "enum": key.Choices}
			delete(property, "enum")
		case key.Number:
			property["type"] = []string{"string", "number"}
		}
		properties[key.Name] = property
	}
	closed := json.RawMessage(`{"not": {"$comment": "no other key is valid"}}`)
	inGate := map[string]any{}
	for _, key := range Keys() {
		inGate[key.Name] = map[string]any{"$ref": "#/properties/" + key.Name}
	}
	delete(inGate, "backend")
	for _, key := range gateKeys {
		inGate[key.name] = map[string]any{"description": key.help, "type": []string{"array", "string"}, "items": map[string]any{"type": "string"}}
	}
	properties[gatesKey] = map[string]any{"description": "checks for sbx gate, by name", "type": "object", "additionalProperties": map[string]any{
		"type": "object", "required": []string{runKey}, "properties": inGate, "additionalProperties": closed,
	}}
	golden.Check(t, "../docs/sbx.schema.json", map[string]any{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": FileName, "type": "object",
		"properties": properties, "additionalProperties": closed,
	})
}
