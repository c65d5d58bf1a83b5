package mounts

import (
	"path/filepath"
	"slices"
	"strings"
)

// stores are the places that hold credentials or give control of the machine,
// as shell words. One whose variable is unset does not apply.
var stores = []string{
	"~/.ssh", "~/.aws", "~/.gnupg", "~/.azure", "~/.kube", "~/.docker",
	"~/.netrc", "~/.npmrc", "~/.pypirc", "~/.pgpass", "~/.vault-token", "~/.git-credentials",
	"~/.cargo/credentials", "~/.cargo/credentials.toml",
	"~/.config/gcloud", "~/.config/gh", "~/.config/git/credentials", "~/.config/containers/auth.json",
	"$XDG_CONFIG_HOME/gh", "$XDG_CONFIG_HOME/git/credentials", "$XDG_CONFIG_HOME/containers/auth.json",
	"$AWS_SHARED_CREDENTIALS_FILE", "$AWS_CONFIG_FILE", "$AWS_WEB_IDENTITY_TOKEN_FILE", "$AZURE_CONFIG_DIR",
	"$CLOUDSDK_CONFIG", "$GOOGLE_APPLICATION_CREDENTIALS", "$GH_CONFIG_DIR", "$GNUPGHOME", "$KUBECONFIG", "$NETRC",
	"$DOCKER_CONFIG", "$DOCKER_CERT_PATH", "$REGISTRY_AUTH_FILE", "$NPM_CONFIG_USERCONFIG",
	"$CARGO_HOME/credentials", "$CARGO_HOME/credentials.toml",

	// Coding agents' logins.
	"~/.claude.json", "~/.claude/.credentials.json", "$CLAUDE_CONFIG_DIR/.credentials.json", "$CLAUDE_CONFIG_DIR/.claude.json",
	"~/.codex/auth.json", "$CODEX_HOME/auth.json",
	"~/.gemini/oauth_creds.json", "~/.gemini/antigravity-cli/antigravity-oauth-token",
	"~/.grok/auth.json", "$GROK_HOME/auth.json",
	"~/.config/muse/auth.json", "$XDG_CONFIG_HOME/muse/auth.json",
	"~/.local/share/opencode", "$XDG_DATA_HOME/opencode",

	// Sockets: container engines, the ssh agent, the session bus.
	"/run/docker.sock", "/var/run/docker.sock", "/run/docker", "/run/containerd", "/run/podman", "/run/crio", "/run/k3s",
	"/run/dbus", "/run/systemd", "~/.colima", "~/.lima", "~/.orbstack", "~/.rd/docker.sock",
	"$XDG_RUNTIME_DIR/docker.sock", "$XDG_RUNTIME_DIR/docker", "$XDG_RUNTIME_DIR/podman", "$XDG_RUNTIME_DIR/containers",
	"$XDG_RUNTIME_DIR/containerd-rootless", "$XDG_RUNTIME_DIR/gnupg", "$XDG_RUNTIME_DIR/keyring",
	"$XDG_RUNTIME_DIR/bus", "$XDG_RUNTIME_DIR/systemd",
	"$SSH_AUTH_SOCK", "$DOCKER_HOST", "$CONTAINER_HOST", "$CONTAINERD_ADDRESS",
}

// Stores returns the rules that hide credential stores, and the files inside them that may stay readable.
func Stores(homes []string, getenv func(string) string) (rules []Rule, harmless []string) {
	for _, word := range stores {
		head, rest, _ := strings.Cut(word, "/")
		bases := []string{"/"}
		if head == "~" {
			bases = homes
		} else if name, ok := strings.CutPrefix(head, "$"); ok {
			bases = []string{strings.TrimPrefix(getenv(name), "unix://")}
			if name == "KUBECONFIG" {
				bases = filepath.SplitList(bases[0])
			}
		}
		for _, base := range slices.DeleteFunc(slices.Clone(bases), func(base string) bool { return !filepath.IsAbs(base) }) {
			rules = append(rules, StoreRule(filepath.Join(base, rest), "credential store"))
		}
	}
	for _, home := range homes {
		harmless = append(harmless, filepath.Join(home, ".ssh/known_hosts"))
	}
	return rules, harmless
}

// StoreRule hides path as a credential store.
func StoreRule(path, origin string) Rule {
	return Rule{Path: path, Access: Hide, Origin: origin, Optional: true, Store: true}
}
