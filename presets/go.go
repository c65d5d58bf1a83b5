package presets

import (
	"cmp"
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"
	"strings"
)

func (b *builder) golang() error {
	builtIn, err := b.defaults("go", []string{"GOENV=off", "GOTOOLCHAIN=local"}, "env", "GOPROXY", "GOSUMDB")
	if err != nil && !errors.Is(err, errNoTool) {
		return err
	}
	builtIn = append(builtIn, "", "")
	config := b.configHome()
	if goruntime.GOOS == "darwin" {
		config = b.Home + "/Library/Application Support"
	}
	saved := map[string]setting{}
	if err := b.readINI(saved, cmp.Or(b.getenv("GOENV"), config+"/go/env")); err != nil {
		return err
	}
	get := func(name string) string { return cmp.Or(b.getenv(name), saved[name].value) }

	list := cmp.Or(get("GOPROXY"), builtIn[0])
	if list == "" {
		return fmt.Errorf("%w, so sbx cannot ask for its proxy; set GOPROXY, or name the hosts", errNoTool)
	}
	var inside strings.Builder
	for rest := list; rest != ""; {
		end := strings.IndexAny(rest+",", ",|")
		proxy, separator := strings.TrimSpace(rest[:end]), rest[end:min(end+1, len(rest))]
		if rest = rest[end+len(separator):]; strings.Contains(proxy, ".") && !strings.Contains(proxy, ":/") {
			proxy = "https://" + proxy
		}
		u, err := b.reach(proxy, !slices.Contains(strings.Split(builtIn[0], ","), proxy))
		if err != nil {
			return err
		} else if u != nil {
			b.lendLogin(u, u.Path, saved["GOPROXY"].file)
			proxy = u.String()
		}
		inside.WriteString(proxy + separator)
	}
	b.set("GOPROXY", inside.String())
	for _, name := range []string{"GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB", "GOINSECURE"} {
		b.set(name, get(name))
	}

	// Its value is a name, perhaps with a key, and perhaps a URL after that.
	if words := strings.Fields(cmp.Or(get("GOSUMDB"), builtIn[1])); len(words) > 0 && words[0] != "off" {
		name, _, _ := strings.Cut(words[0], "+")
		if _, err := b.reach(append(words[1:], "https://"+name)[0], name != builtIn[1]); err != nil {
			return err
		}
	}
	return b.privateModules(cmp.Or(get("GONOPROXY"), get("GOPRIVATE")))
}

// privateModules allows the hosts that go fetches from directly, where a pattern names them exactly.
func (b *builder) privateModules(patterns string) error {
	var netrc string
	var seen []string
	for pattern := range strings.SplitSeq(patterns, ",") {
		host, _, _ := strings.Cut(strings.TrimSpace(pattern), "/")
		if !strings.Contains(host, ".") || strings.ContainsAny(host, "*?[") || slices.Contains(seen, host) {
			continue
		}
		seen = append(seen, host)
		u, err := b.reach("https://"+host, true)
		if err != nil {
			return err
		}
		if b.lendLogin(u, "", ""); u.User != nil {
			password, _ := u.User.Password()
			netrc += fmt.Sprintf("machine %s login %s password %s\n", u.Hostname(), u.User.Username(), cmp.Or(password, "none"))
		}
	}
	if netrc != "" {
		b.write("~/.netrc", netrc)
	}
	return nil
}
