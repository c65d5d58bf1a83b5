//go:build linux || darwin

// Command manual writes sbx's man pages and completions below a folder, for a release.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra/doc"

	"github.com/sbx/sbx/internal/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manual FOLDER")
	}
	root, man, completions := cli.Commands(), filepath.Join(os.Args[1], "man"), filepath.Join(os.Args[1], "completions")
	root.DisableAutoGenTag = true
	if err := errors.Join(
		os.MkdirAll(man, 0o755), os.MkdirAll(completions, 0o755),
		doc.GenManTree(root, &doc.GenManHeader{Source: "sbx", Manual: "sbx manual"}, man),
		root.GenBashCompletionFileV2(completions+"/sbx.bash", true), root.GenZshCompletionFile(completions+"/sbx.zsh"), root.GenFishCompletionFile(completions+"/sbx.fish", true),
	); err != nil {
		log.Fatal(err)
	}
}
