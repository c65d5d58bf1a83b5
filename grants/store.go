package grants

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"
)

const (
	formatVersion = 1
	// recordFile is in a Broker's folder. It has a JSON line for everything that was asked, answered and used.
	recordFile = "record.jsonl"
	// fileRetention is how long a refusal can still say why.
	fileRetention = 24 * time.Hour
)

// A request is a file whose ending is its state. It moves on by being renamed, which only one process can do.
const (
	asked    = "asked"
	deciding = "deciding"
	granted  = "granted"
	denied   = "denied"
	spent    = "spent"
)

// Request is a command that waits for the operator. Its texts are the caller's, and hostile.
type Request struct {
	Version   int       `json:"version"`
	ID        string    `json:"id"`
	Principal string    `json:"principal"`
	Line      string    `json:"command"`
	Root      string    `json:"root,omitempty"`
	Dir       string    `json:"dir"`
	Shell     string    `json:"shell,omitempty"`
	Env       []string  `json:"env,omitempty"` // only what the caller adds
	Digest    string    `json:"digest"`
	Expires   time.Time `json:"expires,omitzero"`
}

func isID(text string) bool {
	return len(text) == 26 && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

func (b *Broker) file(id, state string) string { return filepath.Join(b.Dir, id+"."+state) }

func (b *Broker) write(r Request, state string) error {
	encoded, err := json.Marshal(r)
	return errors.Join(err, atomicwriter.WriteFile(b.file(r.ID, state), encoded, 0o600))
}

func (b *Broker) read(id, state string) (r Request, _ error) {
	encoded, err := os.ReadFile(b.file(id, state))
	if err = errors.Join(err, json.Unmarshal(encoded, &r)); err == nil && r.Version != formatVersion {
		err = errors.ErrUnsupported
	}
	return r, err
}

func (b *Broker) record(event string, r Request) error {
	r.Version, r.Expires = formatVersion, time.Time{}
	line, _ := json.Marshal(struct {
		Time  time.Time `json:"time"`
		Event string    `json:"event"`
		Request
	}{b.now().UTC(), event, r})
	file, err := os.OpenFile(filepath.Join(b.Dir, recordFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.Write(append(line, '\n'))
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("nothing is granted that cannot be recorded: %w", err)
	}
	return nil
}

// Pending returns the requests that wait, oldest first.
func (b *Broker) Pending() (waiting []Request, _ error) {
	entries, err := os.ReadDir(b.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		id, state, _ := strings.Cut(entry.Name(), ".")
		if info, err := entry.Info(); err == nil && isID(id) && time.Since(info.ModTime()) > fileRetention {
			_ = os.Remove(filepath.Join(b.Dir, entry.Name()))
		} else if state == asked {
			if r, err := b.read(id, asked); err == nil && b.now().Before(r.Expires) {
				waiting = append(waiting, r)
			}
		}
	}
	slices.SortFunc(waiting, func(a, b Request) int { return a.Expires.Compare(b.Expires) })
	return waiting, err
}

// Answer approves or denies a request that Pending has returned. Only the operator may call it.
func (b *Broker) Answer(r Request, approve bool) error {
	if !isID(r.ID) || b.now().After(r.Expires) || os.Rename(b.file(r.ID, asked), b.file(r.ID, deciding)) != nil {
		return errors.New("the request has expired, or has been answered already")
	}
	defer os.Remove(b.file(r.ID, deciding))
	state := map[bool]string{true: granted, false: denied}[approve]
	if err := b.record(state, r); err != nil {
		return err
	}
	r.Expires = b.now().Add(Lifetime)
	return b.write(r, state)
}
