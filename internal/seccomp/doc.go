// Package seccomp compiles and loads system call filters, where no OCI runtime does it.
package seccomp
