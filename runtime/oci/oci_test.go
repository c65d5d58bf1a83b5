package oci

import (
	"testing"

	"github.com/sbx/sbx/internal/golden"
)

func TestSpec(t *testing.T) { golden.Check(t, "testdata/spec.json", Spec(golden.Plan())) }
