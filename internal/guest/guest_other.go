//go:build !linux

package guest

import "errors"

func run(Options) error { return errors.New("the guest runs only on Linux") }
