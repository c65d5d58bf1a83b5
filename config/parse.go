package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sbx/sbx/sandbox"
)

const (
	// maxFileSize bounds a policy file.
	maxFileSize = 1 << 20
	// fileVersion is the format's version, which a file may state in the key versionKey.
	fileVersion = 1
	versionKey  = "version"
)

// Parse reads a policy file. name is what messages and origins call it.
func Parse(name string, r io.Reader) ([]Setting, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err == nil && len(raw) > maxFileSize {
		err = errors.New("it is larger than 1 MiB; use globs and wildcards to shorten its lists")
	}
	if err != nil {
		return nil, invalid("%s: %w", name, err)
	}
	document := decode(raw)
	listed, err := listKeys(name, document)
	if err != nil {
		return nil, err
	}
	var values map[string]any
	if err := toml.Unmarshal(document, &values); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			name += ":" + strconv.Itoa(line)
		}
		return nil, invalid("%s: %w; write each setting as in allow = [\"example.com\"], in UTF-8 with straight quotes", name, err)
	}

	var settings []Setting
	for _, at := range expand(listed, values) {
		value := values[at.Key]
		if at.Gate != "" {
			defined, _ := values[gatesKey].(map[string]any)
			gate, _ := defined[at.Gate].(map[string]any)
			value = gate[at.Key]
		}
		texts, err := valueTexts(at, value)
		if err != nil {
			return nil, invalid("%s: %w", at.Origin, err)
		}
		if _, isList := value.([]any); isList && at.Key == runKey {
			at.Key = argumentKey
		}
		for _, at.Value = range texts {
			if err := at.check(); err != nil {
				return nil, err
			}
			settings = append(settings, at)
		}
	}
	return settings, nil
}

// expand lists the keys in inline tables too, and gives every gate a run, so that one with none is reported.
func expand(listed []Setting, values map[string]any) (all []Setting) {
	defined, _ := values[gatesKey].(map[string]any)
	seen := map[[2]string]bool{} // those with a line of their own, and those added since
	for _, s := range listed {
		seen[[2]string{s.Gate, s.Key}] = true
	}
	for _, s := range listed {
		names := []string{s.Gate}
		if s.Key == gatesKey && defined != nil { // the gates that nothing else lists
			names = slices.DeleteFunc(slices.Sorted(maps.Keys(defined)), func(name string) bool {
				return slices.ContainsFunc(listed, func(other Setting) bool { return other.Gate == name })
			})
		} else if s.Key != "" {
			all = append(all, s)
		}
		for _, s.Gate = range names {
			gate, _ := defined[s.Gate].(map[string]any)
			for _, s.Key = range append(slices.Sorted(maps.Keys(gate)), runKey) {
				if id := [2]string{s.Gate, s.Key}; s.Gate != "" && !seen[id] {
					all, seen[id] = append(all, s), true
				}
			}
		}
	}
	return all
}

// decode gives a file that has a byte-order mark as plain UTF-8.
func decode(raw []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return text
}

// maxKeys bounds the lines with a key or a table, whose cost to the TOML decoder grows with their square.
const maxKeys = 5000

// listKeys returns each key with its line, and stops at the first that is out of place. A gate's table has no Key.
func listKeys(name string, document []byte) (listed []Setting, _ error) {
	var parser unstable.Parser
	var table []string
	line, counted := 1, 0
	for parser.Reset(document); parser.NextExpression(); {
		expression := parser.Expression()
		var path []string
		for parts := expression.Key(); parts.Next(); {
			offset := int(parts.Node().Raw.Offset)
			path, line, counted = append(path, string(parts.Node().Data)), line+bytes.Count(document[counted:offset], []byte("\n")), offset
		}
		if expression.Kind == unstable.KeyValue {
			path = slices.Concat(table, path)
		} else {
			table = path
		}
		at := Setting{Key: path[0], Origin: fmt.Sprintf("%s:%d", name, line)}
		depth := 1
		if path[0] == gatesKey && len(path) > 1 {
			at.Gate, at.Key, depth = path[1], strings.Join(path[2:min(len(path), 3)], ""), 3
			if err := sandbox.CheckName(at.Gate); err != nil {
				return nil, invalid("%s: %w", at.Origin, err)
			}
		}
		switch err := at.checkKey(); {
		case len(listed) == maxKeys:
			return nil, invalid("%s: a policy can have %d keys; use lists", at.Origin, maxKeys)
		case expression.Kind == unstable.ArrayTable && path[0] == gatesKey:
			return nil, invalid("%s: write each gate as [gates.NAME], in single brackets", at.Origin)
		case at.Key == "" || at.Key == gatesKey && at.Gate == "":
		case err != nil:
			return nil, invalid("%s: %w", at.Origin, err)
		case expression.Kind != unstable.KeyValue || len(path) > depth:
			return nil, invalid("%s: %s is not a table; write %[2]s = ...", at.Origin, at.Key)
		case slices.ContainsFunc(listed, func(earlier Setting) bool { return earlier.Key == at.Key && earlier.Gate == at.Gate }):
			return nil, invalid("%s: %s is set twice; keep one line", at.Origin, at.Key)
		}
		listed = append(listed, at)
	}
	return listed, nil // Unmarshal reports a syntax error
}

// checkKey reports a key that does not exist where s has it.
func (s Setting) checkKey() error {
	_, known := FindKey(s.Key)
	switch _, forGates := findGateKey(s.Key); {
	case s.Gate == "" && (known || s.Key == versionKey):
	case s.Gate != "" && s.Key == "backend":
		return errors.New("all gates run on one backend; set it above the first table")
	case s.Gate != "" && (known || forGates && !strings.HasSuffix(s.Key, "[]")):
	default:
		return unknownKey(s.Key, s.Gate != "")
	}
	return nil
}

func unknownKey(name string, inGate bool) error {
	name = name[:min(len(name), 100)]
	var valid []string
	for _, key := range keys() {
		valid = append(valid, key.Name)
	}
	for _, key := range gateKeys {
		if valid = append(valid, key.name); !inGate {
			valid[len(valid)-1] = gatesKey
		}
	}
	distance := func(key string) int { return levenshtein.ComputeDistance(strings.ToLower(name), key) }
	return fmt.Errorf("the key %q is unknown; the nearest is %s", name, slices.MinFunc(valid, func(a, b string) int { return distance(a) - distance(b) }))
}

// valueTexts turns a value into what the key's flag would be given.
func valueTexts(at Setting, value any) (texts []string, _ error) {
	name := at.Key
	switch {
	case name == versionKey && at.Gate == "":
		if value != int64(fileVersion) {
			return nil, fmt.Errorf("this sbx reads only version = %d; upgrade it", fileVersion)
		}
		return nil, nil
	case name == gatesKey && at.Gate == "":
		return nil, errors.New("write each gate as a table, [gates.NAME]")
	case name == runKey && (value == nil || strings.Trim(fmt.Sprint(value), "[] \t\r\n") == ""):
		return nil, fmt.Errorf("the gate %.70q has nothing to run; give its table run = \"...\"", at.Gate)
	}
	if err := at.checkKey(); err != nil {
		return nil, err
	}
	key, _ := FindKey(name)
	if _, forGates := findGateKey(name); forGates {
		key.List = true
	}
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		switch item.(type) {
		case string:
			texts = append(texts, strings.ReplaceAll(fmt.Sprint(item), "\r\n", "\n")) // in a script of several lines
		case bool:
			if key.Switch {
				texts = append(texts, fmt.Sprint(item))
			}
		case int64, float64:
			if key.Number {
				texts = append(texts, fmt.Sprint(item))
			}
		}
	}
	switch {
	case key.List && len(texts) != len(items):
		return nil, fmt.Errorf("%s takes a list of quoted strings", name)
	case !key.List && (isList || len(texts) != 1):
		return nil, fmt.Errorf("%s takes one value, in quotes", name)
	}
	return texts, nil
}

// check tries a setting alone, so that a bad value is reported with its line.
func (s Setting) check() error {
	if _, forGates := findGateKey(s.Key); forGates {
		return nil
	}
	var alone Config
	if err := alone.Apply(s); err != nil {
		return err
	}
	if err := alone.Policy.Validate(); err != nil {
		return invalid("%s: %w", s.Origin, err)
	}
	return nil
}
