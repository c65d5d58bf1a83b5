package git

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sbx/sbx/internal/tree"
)

// ask runs git with the user's configuration in dir, and returns its output.
func (p Program) ask(ctx context.Context, dir string, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := p.Command(ctx, dir, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if words, _, _ := strings.Cut(strings.TrimSpace(complaint.String()), "\n"); err != nil && words != "" {
		err = fmt.Errorf("%.300s", words)
	}
	return string(out), err
}

// Commit returns the id of the commit that a revision names in the repository around dir.
func (p Program) Commit(ctx context.Context, dir, revision string) (string, error) {
	id, err := p.ask(ctx, dir, "rev-parse", "--verify", "--end-of-options", revision+"^{commit}")
	return strings.TrimSpace(id), err
}

// Export writes what a commit has below dir and globs match into the folder target. No attribute or filter has a say.
func (p Program) Export(ctx context.Context, dir, commit string, globs tree.Globs, target string) error {
	listing, err := p.ask(ctx, dir, "ls-tree", "-r", "-z", commit)
	if err != nil {
		return err
	}
	var entries []Entry
	var ids []string
	for _, record := range records(listing) {
		var entry Entry
		var kind string
		record, entry.Name, _ = strings.Cut(record, "\t")
		if _, err := fmt.Sscanf(record, "%o %s %s", &entry.Mode, &kind, &entry.ID); err == nil && kind == "blob" && globs.Match(entry.Name) {
			entries, ids = append(entries, entry), append(ids, entry.ID)
		}
	}
	files, err := tree.Open(target)
	if err != nil {
		return err
	}
	defer files.Close()
	cmd := p.Command(ctx, dir, "cat-file", "--batch=%(objectsize)")
	cmd.Stdin = terminated(ids, "\n")
	out, err := cmd.StdoutPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		return err
	}
	err = writeBlobs(folder{files, os.Geteuid(), os.Getegid()}, entries, bufio.NewReader(out))
	out.Close()
	return cmp.Or(err, cmd.Wait())
}

func writeBlobs(into folder, entries []Entry, blobs *bufio.Reader) error {
	for _, entry := range entries {
		var size int64
		if _, err := fmt.Fscanln(blobs, &size); err != nil {
			return fmt.Errorf("the repository lacks the content of %q; fetch that commit with no --filter", entry.Name)
		}
		info := tree.Info{Mode: fs.FileMode(entry.Mode).Perm(), UID: into.uid, GID: into.gid}
		if entry.Mode == ModeSymlink {
			info.Mode = fs.ModeSymlink
		}
		if err := cmp.Or(into.mkdir(path.Dir(entry.Name)), into.Create(entry.Name, info, io.LimitReader(blobs, size))); err != nil {
			return err
		}
		_, _ = blobs.Discard(1)
	}
	return nil
}
