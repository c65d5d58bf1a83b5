package sandbox

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/sbx/sbx/runtime"
)

// environ is a list of NAME=VALUE in which the last of a name counts.
type environ []string

func (e environ) lookup(name string) (string, bool) {
	for _, variable := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

func (e environ) get(name string) string {
	value, _ := e.lookup(name)
	return value
}

// inheritedNames are the only variables that cross into a sandbox unasked.
var inheritedNames = []string{
	"TERM", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
}

func (e environ) inherited() environ { return e.fill(inheritedNames) }

// fill gives each bare name its value in e, and drops one that has none.
func (e environ) fill(requested []string) (filled environ) {
	for _, variable := range requested {
		if strings.Contains(variable, "=") {
			filled = append(filled, variable)
		} else if value, ok := e.lookup(variable); ok {
			filled = append(filled, variable+"="+value)
		}
	}
	return filled
}

// with returns e, settled, under the policy's own variables.
func (e environ) with(own environ) environ {
	ours, theirs := e.get(javaOptions), own.get(javaOptions)
	if ours != "" && theirs != "" {
		own = append(own, javaOptions+"="+ours+" "+theirs)
	}
	return slices.Concat(e, own).settled()
}

// settled returns each name once, in order.
func (e environ) settled() environ {
	last := map[string]string{}
	for _, variable := range e {
		name, _, _ := strings.Cut(variable, "=")
		last[name] = variable
	}
	return slices.Sorted(maps.Values(last))
}

// proxyEnv sets both spellings, since clients disagree on which they read.
func proxyEnv(proxy netip.AddrPort) (env environ) {
	url := "http://" + proxy.String()
	for name, value := range map[string]string{"http_proxy": url, "https_proxy": url, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0," + runtime.Hostname} {
		env = append(env, name+"="+value, strings.ToUpper(name)+"="+value)
	}
	return env
}

// ofImage returns a Pod's variables without those that the cluster, or sbx for its guest, has set.
func (e environ) ofImage(guests environ) environ {
	return slices.DeleteFunc(e, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, ours := guests.lookup(name)
		return ours || name == "HOSTNAME" || strings.HasPrefix(name, "KUBERNETES_SERVICE_") || strings.HasPrefix(name, "KUBERNETES_PORT")
	})
}
