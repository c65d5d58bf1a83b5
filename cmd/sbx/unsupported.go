//go:build !linux && !darwin

package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "sbx: this system is not supported: a sandbox shows the workspace at its own path "+
		"and runs as its owner, which takes Linux or macOS; on Windows, run sbx inside WSL 2")
	os.Exit(125)
}
