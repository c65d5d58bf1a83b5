//go:build linux && !amd64

package main

func legacySetID(uintptr) {}
