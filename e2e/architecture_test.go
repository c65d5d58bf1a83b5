//go:build linux

package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sbx/sbx/"

// layers lists the packages from the top. Imports run down or sideways, never up.
var layers = [][]string{
	{"e2e", "e2e/testbed", "e2e/fixtures"},
	{"cmd/sbx", "internal/manual"},
	{"internal/cli", "internal/doctor", "internal/mcp"},
	{"backends", "config", "gates", "agents", "grants"},
	{"sandbox"},
	{"runtime/docker", "runtime/containerd", "runtime/native", "runtime/kubernetes"},
	{"runtime", "runtime/oci", "internal/golden", "runtime/runtimetest", "runtime/runtimetest/probe"},
	{"workspace", "workspace/git", "presets"},
	{"internal/guest"},
	{"relay"},
	{"mounts", "network", "images", "internal/link", "internal/seccomp", "internal/tree"},
}

// confined names imports that only some packages may have.
var confined = []struct {
	prefix string
	to     []string
	why    string
}{
	{"github.com/docker/docker/", []string{"runtime/docker"}, "its successor has another module path"},
	{"github.com/docker/cli/", []string{"runtime/docker", "images"}, "images reads registry credentials for every backend"},
	{"github.com/containerd/containerd/", []string{"runtime/containerd"}, "a backend is the only importer of its SDK"},
	{"k8s.io/", []string{"runtime/kubernetes"}, "the same"},
	{module + "runtime/docker", []string{"backends"}, "a program links only the backends that it uses"},
	{module + "runtime/containerd", []string{"backends"}, "the same"},
	{module + "runtime/kubernetes", []string{"backends"}, "the same"},
	{module + "runtime/native", []string{"backends"}, "the same"},
	{"github.com/elazarl/goproxy", []string{"network"}, "its defaults are unsafe, and are overridden in one place"},
	{"github.com/modelcontextprotocol/", []string{"internal/mcp", "internal/cli"}, "the library needs no protocol"},
	{"github.com/spf13/cobra", []string{"internal/cli", "internal/manual"}, "the library has no flags"},
}

func TestImports(t *testing.T) {
	// A pattern of import paths would have go download modules that no build needs.
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "../...")
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	layerOf := func(path string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, strings.TrimPrefix(path, module)) })
	}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		pkg := strings.TrimPrefix(fields[0], module)
		if layerOf(pkg) < 0 {
			t.Errorf("%s is in no layer", pkg)
		}
		for _, imported := range fields[1:] {
			if strings.HasPrefix(imported, module) && layerOf(imported) < layerOf(pkg) {
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			}
			for _, rule := range confined {
				if strings.HasPrefix(imported, rule.prefix) && !slices.Contains(rule.to, pkg) && layerOf(pkg) > 0 {
					t.Errorf("%s must not import %s: %s", pkg, imported, rule.why)
				}
			}
		}
	}
}
