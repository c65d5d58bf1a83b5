package presets

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const pypi = "https://pypi.org/simple"

func (b *builder) pip() error {
	read := map[string]setting{}
	for _, file := range []string{
		b.Etc + "/xdg/pip/pip.conf", b.Etc + "/pip.conf", b.Home + "/.pip/pip.conf", b.Home + "/Library/Application Support/pip/pip.conf",
		b.configHome() + "/pip/pip.conf", b.getenv("PIP_CONFIG_FILE"),
	} {
		one := map[string]setting{}
		if err := b.readINI(one, file, "global", "install"); err != nil {
			return err
		}
		for _, key := range slices.Sorted(maps.Keys(one)) {
			read[strings.ReplaceAll(strings.ToUpper(key), "-", "_")] = one[key]
		}
	}
	get := func(key string) setting { return cmp.Or(setting{value: b.getenv("PIP_" + key)}, read[key]) }

	for _, key := range []string{"INDEX_URL", "EXTRA_INDEX_URL"} {
		s := cmp.Or(get(key), setting{value: b.getenv("UV_" + key)})
		if key == "INDEX_URL" {
			s.value = cmp.Or(s.value, b.getenv("UV_DEFAULT_INDEX"), pypi)
		}
		var inside []string
		for index := range strings.FieldsSeq(s.value) {
			public := strings.TrimSuffix(index, "/") == pypi
			u, err := b.reach(index, !public)
			if err == nil && public {
				err = b.allow("files.pythonhosted.org:443")
			}
			if err != nil {
				return err
			} else if u != nil {
				b.lendLogin(u, "", s.file) // an index keeps its files under another path
				inside = append(inside, u.String())
			}
		}
		b.set("PIP_"+key, strings.Join(inside, " "))
		b.set("UV_"+key, strings.Join(inside, " "))
	}
	b.set("PIP_TRUSTED_HOST", strings.Join(strings.Fields(get("TRUSTED_HOST").value), " "))
	b.Roots = append(b.Roots, get("CERT").value)
	return nil
}
