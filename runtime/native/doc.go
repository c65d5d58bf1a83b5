// Package native runs sandboxes with no daemon, no image, no root and no other
// program. It needs Linux 5.14 or later with user namespaces.
//
// It compiles the Plan's OCI spec into a list of system calls, which a cloned
// child makes before it becomes the guest.
package native

// Name returns "native".
func (*Backend) Name() string { return "native" }

// Close does nothing: a sandbox's process goes with its Remove.
func (*Backend) Close() error { return nil }
