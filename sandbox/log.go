package sandbox

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// A run's record is kept for logRetention, if it is among the latest maxLogs.
const (
	logRetention = 14 * 24 * time.Hour
	maxLogs      = 5000
)

const (
	logTimeFormat  = "20060102T150405.000000Z"
	pruneInterval  = time.Hour
	followInterval = 50 * time.Millisecond
)

func (f Folders) logs() string { return filepath.Join(f.State, "logs") }

// createLog returns a run's record, locked until it is closed. Its name sorts by time.
func (h *host) createLog(runID string) (*os.File, error) {
	if err := os.MkdirAll(h.logs(), 0o700); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%s-%s-%s.jsonl", time.Now().UTC().Format(logTimeFormat), workspace.Key(h.workspace), runID)
	file, err := os.OpenFile(filepath.Join(h.logs(), name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	return file, err
}

// listLogs returns the records' names, the latest first.
func (f Folders) listLogs() (names []string) {
	entries, _ := os.ReadDir(f.logs())
	for _, entry := range slices.Backward(entries) {
		if strings.HasSuffix(entry.Name(), ".jsonl") {
			names = append(names, entry.Name())
		}
	}
	return names
}

// pruneLogs does nothing if it has run within the last interval.
func (f Folders) pruneLogs(interval time.Duration) {
	marker := filepath.Join(f.logs(), ".pruned")
	if info, err := os.Stat(marker); err == nil && time.Since(info.ModTime()) < interval || os.WriteFile(marker, nil, 0o600) != nil {
		return
	}
	oldest := time.Now().UTC().Add(-logRetention).Format(logTimeFormat)
	for i, name := range f.listLogs() {
		if i < maxLogs && name >= oldest {
			continue
		}
		if file, err := os.Open(filepath.Join(f.logs(), name)); err == nil {
			if !isWritten(file) {
				_ = os.Remove(file.Name())
			}
			file.Close()
		}
	}
}

func isWritten(log *os.File) bool { return unix.Flock(int(log.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil }

// Log is the record of one run's network decisions.
type Log struct{ RunID, Path string }

// Log returns the sandbox's record.
func (s *Sandbox) Log() Log { return s.log }

// FindLog returns a run's record or, if runID is "", that of the latest run in a workspace.
func FindLog(hostEnv []string, runID, dir string) (Log, error) {
	places, err := FindFolders(hostEnv)
	part := "-" + runID + ".jsonl"
	if runID == "" && err == nil {
		dir, err = places.Workspace(dir)
		part = "-" + workspace.Key(dir) + "-"
	}
	if err != nil {
		return Log{}, err
	}
	for _, name := range places.listLogs() {
		if strings.Contains(name, part) {
			return Log{strings.TrimSuffix(name[strings.LastIndex(name, "-")+1:], ".jsonl"), filepath.Join(places.logs(), name)}, nil
		}
	}
	if runID == "" {
		return Log{}, runtime.Errorf(runtime.ErrNotFound, "no run in %q has a record; name the workspace with -C, or a run by its id", dir)
	}
	return Log{}, runtime.Errorf(runtime.ErrNotFound, "the run %.40q has no record; they are kept for %.0f days", runID, logRetention.Hours()/24)
}

// Read calls visit for each record. With follow it goes on until the run has ended.
func (l Log) Read(ctx context.Context, follow bool, visit func(network.Record) error) error {
	file, err := os.Open(l.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	var line []byte
	for lines := bufio.NewReader(file); ctx.Err() == nil; {
		piece, err := lines.ReadBytes('\n')
		if line = append(line, piece...); errors.Is(err, io.EOF) && follow {
			if follow = isWritten(file); follow { // and otherwise once more, for its last lines
				time.Sleep(followInterval)
			}
			continue
		} else if errors.Is(err, io.EOF) { // a crash can leave half a line
			return nil
		}
		var record network.Record
		if err := errors.Join(err, json.Unmarshal(line, &record)); err != nil || record.Version != network.RecordVersion {
			return fmt.Errorf("%q has a line that this sbx cannot read; upgrade it, or read the file itself", l.Path)
		}
		if err := visit(record); err != nil {
			return err
		}
		line = line[:0]
	}
	return ctx.Err()
}
