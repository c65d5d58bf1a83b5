package agents

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
)

// settings is a JSON or TOML document.
type settings = map[string]any

// readSettings returns the user's file without whatever could be a token. An absent one is empty.
func readSettings(path string) (settings, error) {
	text, err := readText(os.DirFS(filepath.Dir(path)), filepath.Base(path))
	if errors.Is(err, fs.ErrNotExist) && filepath.Ext(path) == ".json" {
		text, err = readText(os.DirFS(filepath.Dir(path)), filepath.Base(path)+"c")
	}
	read := settings{}
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && strings.TrimSpace(text) == "":
		return read, nil
	case err != nil:
	case filepath.Ext(path) == ".toml":
		err = toml.Unmarshal([]byte(text), &read)
	default:
		var plain []byte
		if plain, err = hujson.Standardize([]byte(text + "\n")); err == nil { // which may have comments
			decoder := json.NewDecoder(strings.NewReader(string(plain)))
			decoder.UseNumber()
			err = decoder.Decode(&read)
		}
	}
	if err != nil || read == nil { // whose text could quote a token
		return nil, invalid("cannot read %q to take the tokens out of it; make it a valid file of up to 1 MiB", path)
	}
	withoutTokens(read)
	return read, nil
}

var (
	// tokenHolders are dropped whole. An MCP server can have a token anywhere, its arguments included.
	tokenHolders = []string{"env", "environment", "headers", "httpheaders", "queryparams", "mcp", "mcpservers", "shellenvironmentpolicy", "otel"}
	tokenWords   = []string{"token", "apikey", "secret", "password", "credential", "authorization", "accesskey", "privatekey"}
)

// withoutTokens changes value in place, and reports whether it can stay at all.
func withoutTokens(value any) bool {
	switch value := value.(type) {
	case settings:
		for key, field := range value {
			name := strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(key))
			text, isText := field.(string)
			named := isText && !strings.HasPrefix(text, "{env:") && slices.ContainsFunc(tokenWords, func(word string) bool { return strings.Contains(name, word) })
			if named || slices.Contains(tokenHolders, name) || !withoutTokens(field) {
				delete(value, key)
			}
		}
	case []any:
		return !slices.ContainsFunc(value, func(item any) bool { return !withoutTokens(item) })
	case string:
		address, err := url.Parse(value)
		return err != nil || address.Host == "" || address.User == nil && address.RawQuery == ""
	}
	return true
}

// overlay sets fields in a document, at any depth. fill is applied to their keys and texts.
func overlay(document, fields settings, fill *strings.Replacer) {
	for key, field := range fields {
		switch key = fill.Replace(key); field := field.(type) {
		case settings:
			inner, ok := document[key].(settings)
			if !ok {
				inner = settings{}
			}
			document[key] = inner
			overlay(inner, field, fill)
		case string:
			document[key] = fill.Replace(field)
		default:
			document[key] = field
		}
	}
}

func encodeSettings(path string, document settings) (string, error) {
	encode := func(value any) ([]byte, error) { return json.MarshalIndent(value, "", "  ") }
	if filepath.Ext(path) == ".toml" {
		encode = toml.Marshal
	}
	text, err := encode(document)
	if err != nil {
		return "", fmt.Errorf("write %s: %w", path, err)
	}
	return string(text) + "\n", nil
}
