package presets

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sbx/sbx/mounts"
)

// aptHome is apt's own folder inside, since the system's are read-only.
const aptHome = mounts.HomeDir + "/.apt"

func (b *builder) apt() error {
	var logins, lent string
	for _, file := range b.withParts("auth.conf", ".conf") {
		logins += b.read(file) + "\n"
	}
	address := regexp.MustCompile(`(?i)\b(https?://|mirror\+file:)\S+`)
	var failure error
	var rewrite func(text, file string) string
	rewrite = func(text, file string) string {
		text = regexp.MustCompile(`(?m)^[ \t]*#.*\n?`).ReplaceAllString(text, "")
		return address.ReplaceAllStringFunc(text, func(match string) string {
			if list, ok := strings.CutPrefix(match, "mirror+file:"); ok && file != list {
				inside := filepath.Join(aptHome, "mirrors", filepath.Base(list))
				b.HostImage.write(inside, rewrite(regexp.MustCompile(`(?m)^mirror\+.*`).ReplaceAllString(b.read(list), ""), list))
				return "mirror+file:" + inside
			}
			u, err := b.reach(match, true)
			if failure = cmp.Or(failure, err); u == nil {
				return ""
			}
			if u.User == nil {
				u.User = findLogin(logins, u)
			}
			if u.User != nil {
				b.lendLogin(u, "", file)
			}
			if password, ok := u.User.Password(); ok {
				lent += fmt.Sprintf("machine %s login %s password %s\n", u.Host, u.User.Username(), password)
			}
			u.User = nil
			return u.String()
		})
	}
	for _, file := range b.withParts("sources.list", ".list", ".sources") {
		if text := b.read(file); text != "" {
			b.HostImage.write(filepath.Join(aptHome, "sources", filepath.Base(file)), rewrite(text, file))
		}
	}
	if failure == nil && len(b.Hosts) == 0 {
		failure = errors.New("this machine has no apt sources to take the hosts from; name the hosts")
	}
	b.HostImage.write(aptHome+"/auth.conf", lent)
	for _, empty := range []string{"status", "lists/partial/.keep", "cache/archives/partial/.keep", "preferences.d/.keep"} {
		b.HostImage.write(aptHome+"/"+empty, "")
	}
	b.HostImage.write(aptHome+"/apt.conf", strings.ReplaceAll(`Dir::Etc "@"; Dir::Etc::parts "/dev/null"; Dir::Etc::sourcelist "/dev/null"; Dir::Etc::sourceparts "@/sources";
Dir::State "@"; Dir::State::status "@/status"; Dir::Cache "@/cache"; APT::Sandbox::User "";
Dir::Etc::trusted "/etc/apt/trusted.gpg"; Dir::Etc::trustedparts "/etc/apt/trusted.gpg.d";
Acquire::https::CaInfo "`+mounts.Certificates+`";
`, "@", aptHome))
	b.Roots = append(b.Roots, b.Etc+"/ssl/certs/ca-certificates.crt") // so that the sandbox has that file
	b.HostImage.set("APT_CONFIG", aptHome+"/apt.conf")
	b.HostImage.Read = []string{b.Etc + "/apt/trusted.gpg", b.Etc + "/apt/trusted.gpg.d", b.Etc + "/apt/keyrings"}
	return failure
}

// withParts returns one of apt's files, and those in its .d folder.
func (b *builder) withParts(name string, extensions ...string) []string {
	files := []string{b.Etc + "/apt/" + name}
	parts, _ := b.facts.Names(files[0] + ".d")
	for _, part := range parts {
		for _, extension := range extensions {
			if filepath.Ext(part) == extension {
				files = append(files, files[0]+".d/"+part)
			}
		}
	}
	return files
}
