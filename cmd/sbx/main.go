//go:build linux || darwin

// Command sbx runs untrusted commands in hardened containers.
package main

import (
	"os"

	"github.com/sbx/sbx/internal/cli"
	"github.com/sbx/sbx/sandbox"
)

func main() {
	os.Exit(cli.Main(sandbox.Self(), os.Args[1:]))
}
