package config

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxFileSize bounds a policy file.
	MaxFileSize = 1 << 20
	// FileVersion is the format's version, which a file may state in the key versionKey.
	FileVersion = 1
	versionKey  = "version"
)

// Parse reads a policy file. name is what messages and origins call it.
func Parse(name string, r io.Reader) ([]Setting, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err == nil && len(raw) > MaxFileSize {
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
	for _, at := range listed {
		texts, err := valueTexts(at.Key, values[at.Key])
		if err != nil {
			return nil, invalid("%s: %w", at.Origin, err)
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

// decode gives a file that has a byte-order mark as plain UTF-8.
func decode(raw []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return text
}

// listKeys returns each top-level key with its line, and stops at the first unknown or repeated one.
func listKeys(name string, document []byte) (listed []Setting, _ error) {
	var parser unstable.Parser
	for parser.Reset(document); parser.NextExpression(); {
		parts := parser.Expression().Key()
		parts.Next()
		at := Setting{Key: string(parts.Node().Data), Origin: fmt.Sprintf("%s:%d", name, parser.Shape(parts.Node().Raw).Start.Line)}
		switch _, known := FindKey(at.Key); {
		case !known && at.Key != versionKey:
			return nil, invalid("%s: %w", at.Origin, unknownKey(at.Key))
		case parser.Expression().Kind != unstable.KeyValue || !parts.IsLast():
			return nil, invalid("%s: %s is not a table; write %[2]s = ...", at.Origin, at.Key)
		case slices.ContainsFunc(listed, func(earlier Setting) bool { return earlier.Key == at.Key }):
			return nil, invalid("%s: %s is set twice; keep one line", at.Origin, at.Key)
		}
		listed = append(listed, at)
	}
	return listed, nil // Unmarshal reports a syntax error
}

func unknownKey(name string) error {
	name = name[:min(len(name), 100)]
	distance := func(k Key) int { return levenshtein.ComputeDistance(strings.ToLower(name), k.Name) }
	nearest := slices.MinFunc(keys(), func(a, b Key) int { return distance(a) - distance(b) })
	return fmt.Errorf("the key %q is unknown; the nearest is %s", name, nearest.Name)
}

// valueTexts turns a value into what the key's flag would be given.
func valueTexts(name string, value any) (texts []string, _ error) {
	if name == versionKey {
		if value != int64(FileVersion) {
			return nil, fmt.Errorf("this sbx reads only version = %d; upgrade it", FileVersion)
		}
		return nil, nil
	}
	key, _ := FindKey(name)
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		switch item.(type) {
		case string:
			texts = append(texts, fmt.Sprint(item))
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
	var alone Config
	if err := alone.Apply(s); err != nil {
		return err
	}
	if err := alone.Policy.Validate(); err != nil {
		return invalid("%s: %w", s.Origin, err)
	}
	return nil
}
