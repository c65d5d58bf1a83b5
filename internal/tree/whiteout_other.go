//go:build !linux

package tree

import "errors"

func makeWhiteout(int, string) error { return errors.ErrUnsupported }
