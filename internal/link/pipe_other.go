//go:build !linux

package link

import "os"

// Widen does nothing here, where a pipe's size is fixed.
func Widen(*os.File) {}
