//go:build linux || darwin

// Command sbx runs untrusted commands in hardened containers.
package main

import (
	"os"
	"runtime/debug"
	"time"

	"github.com/sbx/sbx/internal/cli"
	"github.com/sbx/sbx/sandbox"
)

func main() {
	// Linked packages fill most of the smallest heap, and a collection would cost each start a millisecond.
	usual := debug.SetGCPercent(400)
	time.AfterFunc(200*time.Millisecond, func() { debug.SetGCPercent(usual) })

	os.Exit(cli.Main(sandbox.Self(), os.Args[1:]))
}
