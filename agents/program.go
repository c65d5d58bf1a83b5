package agents

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/mounts"
)

// maxPackages bounds what an npm package brings along.
const maxPackages = 200

// findProgram returns the agent's real file on the host, and what must be shown for it to run.
func (l *launch) findProgram() (program string, shown []string, _ error) {
	facts, list := mounts.NewFacts(), l.getenv("PATH")
	var writable []string
	if !mounts.Within(l.home, l.workspace) { // where the user's own programs are
		writable = []string{l.workspace}
	}
	if filepath.IsAbs(l.Command) {
		list = filepath.Dir(l.Command)
	}
	if program, _ = facts.FindProgram(filepath.Base(l.Command), list, writable); program == "" {
		return "", nil, invalid("%s is not on PATH; install it, or name an image to install it in with --image", l.Command)
	}
	program = facts.Resolve(program).Real
	dir := filepath.Dir(program)
	switch root := packageRoot(program); {
	case root != "" && (l.Release || strings.HasSuffix(program, "js")):
		return program, withDependencies(facts, root), nil
	case !l.Release:
		return program, []string{program}, nil
	case !mounts.Within(l.home, dir) && !slices.ContainsFunc(filepath.SplitList(list), func(shared string) bool { return facts.Resolve(shared).Real == dir }):
		return program, []string{dir}, nil
	}
	// Other programs are in that folder too.
	names, _ := facts.Names(dir)
	for _, name := range names {
		if strings.HasPrefix(name, filepath.Base(l.Command)) && facts.Lstat(filepath.Join(dir, name)).Link == "" {
			shown = append(shown, filepath.Join(dir, name))
		}
	}
	return program, append(shown, program), nil
}

// packageRoot returns the folder of the npm package that a file is in, or "".
func packageRoot(path string) string {
	const modules = "/node_modules/"
	i := strings.LastIndex(path, modules)
	if i < 0 {
		return ""
	}
	parts := strings.Split(path[i+len(modules):], "/")
	if strings.HasPrefix(parts[0], "@") && len(parts) > 1 {
		return path[:i+len(modules)] + parts[0] + "/" + parts[1]
	}
	return path[:i+len(modules)] + parts[0]
}

// withDependencies adds the packages that Node would find for one, where they lie outside it.
func withDependencies(facts *mounts.Facts, root string) []string {
	found := []string{root}
	for i := 0; i < len(found) && len(found) < maxPackages; i++ {
		var manifest struct{ Dependencies, OptionalDependencies map[string]any }
		text, _ := facts.ReadFile(filepath.Join(found[i], "package.json"))
		_ = json.Unmarshal(text, &manifest) // with none, it needs none
		for _, name := range slices.Concat(slices.Sorted(maps.Keys(manifest.Dependencies)), slices.Sorted(maps.Keys(manifest.OptionalDependencies))) {
			for dir := found[i]; dir != "/" && filepath.IsLocal(name); dir = filepath.Dir(dir) {
				if path := filepath.Join(dir, "node_modules", name); facts.Resolve(path).IsDir() {
					for _, spelling := range []string{path, facts.Resolve(path).Real} {
						if !mounts.Within(spelling, root) && !slices.Contains(found, spelling) {
							found = append(found, spelling)
						}
					}
					break
				}
			}
		}
	}
	return found
}
