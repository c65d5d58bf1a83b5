package presets

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// cargoConfig is the part of Cargo's configuration that says where crates come from.
type cargoConfig struct {
	Source     map[string]cargoSource   `toml:"source,omitempty"`
	Registries map[string]cargoRegistry `toml:"registries,omitempty"`
	Registry   struct {
		Providers []string `toml:"global-credential-providers"`
	} `toml:"registry"`
	HTTP struct {
		CAInfo string `toml:"cainfo"`
	} `toml:"http,omitempty"`
}

type cargoSource struct {
	Registry    string `toml:"registry,omitempty"`
	ReplaceWith string `toml:"replace-with,omitempty"`
}

type cargoRegistry struct {
	Index string `toml:"index,omitempty"`
	Token string `toml:"token,omitempty"`
}

func (b *builder) cargo() error {
	home := cmp.Or(b.getenv("CARGO_HOME"), b.Home+"/.cargo")
	var config, credentials cargoConfig
	for name, into := range map[string]*cargoConfig{"config": &config, "credentials": &credentials} {
		if toml.Unmarshal([]byte(cmp.Or(b.read(home+"/"+name), b.read(home+"/"+name+".toml"))), into) != nil {
			return fmt.Errorf("%s/%s.toml is not valid; `cargo config get` says why", home, name)
		}
	}
	inside := cargoConfig{Source: map[string]cargoSource{}, Registries: map[string]cargoRegistry{}}
	inside.Registry.Providers = []string{"cargo:token"}
	for _, name := range slices.Sorted(maps.Keys(config.Source)) {
		index, _, err := b.cargoIndex(home, config.Source[name].Registry, "")
		if err != nil {
			return err
		}
		// A folder on the host is not there inside.
		replacement := config.Source[name].ReplaceWith
		if next := config.Source[replacement]; next == (cargoSource{}) && config.Registries[replacement].Index == "" {
			replacement = ""
		}
		if index+replacement != "" {
			inside.Source[name] = cargoSource{index, replacement}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Registries)) {
		variable := "CARGO_REGISTRIES_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		token := cmp.Or(b.getenv(variable+"_TOKEN"), credentials.Registries[name].Token, config.Registries[name].Token)
		index, token, err := b.cargoIndex(home, cmp.Or(b.getenv(variable+"_INDEX"), config.Registries[name].Index), token)
		if err != nil {
			return err
		} else if index != "" {
			inside.Registries[name] = cargoRegistry{Index: index}
			b.set(variable+"_TOKEN", token)
		}
		if config.Registries[name].Token != "" {
			b.Hide = append(b.Hide, home+"/config", home+"/config.toml")
		}
	}
	b.Roots = append(b.Roots, config.HTTP.CAInfo)
	// Cargo reads this in every folder above a project, so it works wherever CARGO_HOME is.
	text, err := toml.Marshal(inside)
	if b.Fixed = map[string]string{"/.cargo/config.toml": string(text)}; err != nil || inside.Source["crates-io"].ReplaceWith != "" {
		return err
	}
	return b.allow("index.crates.io:443", "static.crates.io:443")
}

// cargoIndex allows an index, and the host that Cargo last saw it serve downloads from. It returns the index and its token as the sandbox gets them.
func (b *builder) cargoIndex(home, index, token string) (string, string, error) {
	address, sparse := strings.CutPrefix(index, "sparse+")
	u, err := b.reach(address, true)
	if u == nil {
		return "", "", err
	}
	u.User = nil
	seen, _ := b.facts.Names(home + "/registry/index")
	for _, name := range seen {
		var served struct{ DL string }
		if strings.HasPrefix(name, u.Hostname()+"-") && json.Unmarshal([]byte(b.read(home+"/registry/index/"+name+"/config.json")), &served) == nil {
			_, _ = b.reach(served.DL, false) // the index chose it, not the operator
		}
	}
	if index = u.String(); sparse {
		index = "sparse+" + index
	}
	return index, b.lend(u, "", token, ""), nil
}
