package config

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// SaveAllow adds a rule to the workspace's sbx.toml, and trusts the result if the file was trusted as it stood.
// It writes in place, since a live run ends if its sbx.toml is replaced.
func (s Sources) SaveAllow(rule string) error {
	places, user, err := s.locate()
	if err != nil {
		return err
	}
	file, err := openWorkspaceFile(places.workspace, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	judge := func(text []byte) (*Request, error) {
		settings, err := fromRepository(Parse(FileName, bytes.NewReader(text)))
		if err != nil {
			return nil, err
		}
		return places.judge(user, settings)
	}
	before, judgeErr := judge(raw)
	if err := cmp.Or(err, judgeErr); err != nil {
		return err
	} else if !before.Trusted() { // the command may have written it
		return before
	} else if slices.ContainsFunc(before.settings, func(s Setting) bool { return s.Key == "allow" && s.Gate == "" && s.Value == rule }) {
		return nil
	}
	text := withAllow(decode(raw), rule)
	after, err := judge(text)
	if err != nil {
		return err
	}
	if _, err := file.WriteAt(text, 0); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(text))), after.Trust())
}

// withAllow changes nothing else of a valid document.
func withAllow(document []byte, rule string) []byte {
	line, _ := toml.Marshal(map[string]string{"k": rule})
	quoted := strings.TrimSpace(strings.TrimPrefix(string(line), "k = "))
	if !strings.ContainsAny(rule, `"\`) && quoted == "'"+rule+"'" {
		quoted = `"` + rule + `"`
	}
	newline, end := "\n", len(document)
	if bytes.Contains(document, []byte("\r\n")) {
		newline = "\r\n"
	}
	var parser unstable.Parser
	for parser.Reset(document); parser.NextExpression(); {
		expression := parser.Expression()
		parts := expression.Key()
		parts.Next()
		at := int(parts.Node().Raw.Offset)
		if expression.Kind != unstable.KeyValue { // the first table
			end = bytes.LastIndexByte(document[:at], '\n') + 1
			break
		} else if string(parts.Node().Data) != "allow" {
			continue
		}
		if value := expression.Value(); value.Kind == unstable.String {
			from, to := int(value.Raw.Offset), int(value.Raw.Offset+value.Raw.Length)
			return slices.Concat(document[:from], []byte("["+quoted+", "), document[from:to], []byte("]"), document[to:])
		} else if items := value.Children(); items.Next() {
			quoted += ", "
		}
		at += bytes.IndexByte(document[at:], '[') + 1
		if rest := document[at:]; bytes.HasPrefix(rest, []byte(newline)) { // one item on each line
			at += len(newline)
			quoted = "  " + strings.TrimSpace(quoted) + newline
		}
		return slices.Concat(document[:at], []byte(quoted), document[at:])
	}
	added := "allow = [" + quoted + "]" + newline
	if end > 0 && document[end-1] != '\n' {
		added = newline + added
	}
	return slices.Concat(document[:end], []byte(added), document[end:])
}

// openWorkspaceFile takes only a plain file, since a command may have put anything there.
func openWorkspaceFile(workspace string, flags int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(workspace, FileName), flags|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o644)
	if err != nil && !errors.Is(err, syscall.ELOOP) {
		return nil, invalid("cannot open the policy: %w", err)
	} else if err == nil {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file, nil
		}
		file.Close()
	}
	return nil, invalid("%s is not a plain file; replace it with one, or name a policy with --policy", FileName)
}
