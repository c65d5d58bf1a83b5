package presets

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

func (b *builder) npm() error {
	settings, public, err := b.npmSettings()
	if err != nil {
		return err
	}
	if settings["registry"].value == "" {
		return fmt.Errorf("%w, so sbx cannot ask for its registry; put registry=URL in ~/.npmrc, or name the hosts", errNoTool)
	}
	lines := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if key != "registry" && (!strings.HasPrefix(key, "@") || !strings.HasSuffix(key, ":registry")) {
			continue
		}
		u, err := b.reach(settings[key].value, strings.TrimSuffix(settings[key].value, "/") != strings.TrimSuffix(public, "/"))
		if err != nil {
			return err
		} else if u == nil {
			return fmt.Errorf("%s in your npm configuration is not an HTTP URL; repair it", key)
		}
		b.npmLogin(u, settings, settings[key].file, lines)
		if lines[key] = u.String(); key == "registry" {
			b.set("COREPACK_NPM_REGISTRY", strings.TrimSuffix(u.String(), "/"))
		}
	}
	var npmrc strings.Builder
	for _, key := range slices.Sorted(maps.Keys(lines)) {
		fmt.Fprintf(&npmrc, "%s=%s\n", key, lines[key])
	}
	b.write("~/.npmrc", npmrc.String())
	b.Roots = append(b.Roots, settings["cafile"].value)
	return nil
}

// npmSettings returns what `npm config` would, outside any project, and the registry that npm comes with.
func (b *builder) npmSettings() (settings map[string]setting, public string, _ error) {
	builtIn, err := b.defaults("npm", []string{"npm_config_userconfig=" + os.DevNull, "npm_config_update_notifier=false", "npm_config_logs_max=0", "npm_config_cache=" + os.DevNull},
		"config", "get", "globalconfig", "registry")
	if err != nil && !errors.Is(err, errNoTool) {
		return nil, "", err
	}
	settings = map[string]setting{}
	for _, line := range builtIn {
		key, value, _ := strings.Cut(line, "=")
		settings[key] = setting{value: value}
	}
	public = settings["registry"].value

	fromEnv := map[string]setting{}
	for _, variable := range b.Environ {
		// Under `npm run`, these variables repeat the project's own .npmrc.
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(strings.ToLower(name), "npm_config_") && b.getenv("npm_execpath") == "" && value != "" {
			if name = name[len("npm_config_"):]; !strings.HasPrefix(name, "//") {
				name = strings.ToLower(name)
			}
			fromEnv[name] = setting{value: value}
		}
	}
	files := []string{cmp.Or(fromEnv["globalconfig"].value, settings["globalconfig"].value), cmp.Or(fromEnv["userconfig"].value, b.Home+"/.npmrc")}
	for _, file := range files {
		if err := b.readINI(settings, file); err != nil {
			return nil, "", err
		}
	}
	if settings["registry"].file == files[0] { // so npm's answer was not its own
		public = ""
	}
	maps.Copy(settings, fromEnv)
	variable := regexp.MustCompile(`\$\{(\w+)\??\}`)
	for key, s := range settings {
		s.value = variable.ReplaceAllStringFunc(s.value, func(match string) string { return b.getenv(strings.Trim(match, "${?}")) })
		settings[key] = s
	}
	return settings, public, nil
}

// npmLogin adds the lines for the login that npm would pick: the one for the longest start of the registry's URL.
func (b *builder) npmLogin(u *url.URL, settings map[string]setting, file string, lines map[string]string) {
	basic := func(prefix, path, user, password, file string) {
		if password = b.lend(u, path, password, file); password != "" {
			lines[prefix+":_auth"] = base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
		}
	}
	decoded := func(s setting) string {
		plain, _ := base64.StdEncoding.DecodeString(s.value)
		return string(plain)
	}
	if login := u.User; login != nil {
		password, _ := login.Password()
		u.User = nil
		basic("//"+u.Host+strings.TrimSuffix(u.Path, "/")+"/", u.Path, login.Username(), password, file)
		return
	}
	for path := strings.TrimSuffix(u.Path, "/") + "/"; ; path = path[:strings.LastIndex(path[:len(path)-1], "/")+1] {
		for _, prefix := range []string{"//" + u.Host + path, "//" + u.Host + strings.TrimSuffix(path, "/")} {
			token, auth, password := settings[prefix+":_authToken"], settings[prefix+":_auth"], settings[prefix+":_password"]
			switch {
			case token.value != "":
				if placeholder := b.lend(u, path, token.value, token.file); placeholder != "" {
					lines[prefix+":_authToken"] = placeholder
				}
			case auth.value != "":
				user, password, _ := strings.Cut(decoded(auth), ":")
				basic(prefix, path, user, password, auth.file)
			case password.value != "":
				basic(prefix, path, settings[prefix+":username"].value, decoded(password), password.file)
			default:
				continue
			}
			return
		}
		if path == "/" {
			return
		}
	}
}
