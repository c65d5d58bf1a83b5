//go:build linux

// Command probe tries a sandbox's boundary from inside. Built without cgo, it runs in any image.
package main

import (
	"fmt"
	"os"
)

var commands = map[string]func(args []string) error{
	"args":      printArgs,
	"hog":       hog,
	"setid":     setID,
	"syscalls":  dangerousSyscalls,
	"harm-init": harmInit,
	"dial":      dial,
	"datagrams": datagrams,
	"lookup":    lookup,
	"pipe":      pipe,
	"loopback":  loopback,
	"load":      load,
	"unbind":    unbind,
	"flood":     flood,
}

func main() {
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "probe:", err)
		os.Exit(1)
	}
}

func printArgs(args []string) error {
	_, err := fmt.Printf("%q\n", args)
	return err
}
