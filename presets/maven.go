package presets

import (
	"encoding/xml"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// mavenSettings is the part of settings.xml that says where artifacts come from.
type mavenSettings struct {
	XMLName  xml.Name          `xml:"settings"`
	Servers  []mavenServer     `xml:"servers>server"`
	Mirrors  []mavenRepository `xml:"mirrors>mirror"`
	Profiles []mavenProfile    `xml:"profiles>profile"`
	Active   []string          `xml:"activeProfiles>activeProfile"`
}

type mavenServer struct {
	ID       string `xml:"id"`
	Username string `xml:"username"`
	Password string `xml:"password"`
}

type mavenRepository struct {
	ID       string `xml:"id"`
	URL      string `xml:"url"`
	MirrorOf string `xml:"mirrorOf,omitempty"`
}

type mavenProfile struct {
	ID           string            `xml:"id"`
	ByDefault    bool              `xml:"activation>activeByDefault"`
	Repositories []mavenRepository `xml:"repositories>repository"`
	Plugins      []mavenRepository `xml:"pluginRepositories>pluginRepository"`
}

func (b *builder) maven() error {
	file := b.Home + "/.m2/settings.xml"
	var settings mavenSettings
	if text := b.read(file); strings.TrimSpace(text) != "" {
		decoder := xml.NewDecoder(strings.NewReader(text))
		decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
		if decoder.Decode(&settings) != nil {
			return fmt.Errorf("%q is not valid; `mvn help:effective-settings` says why", file)
		}
	}
	variable := regexp.MustCompile(`\$\{env\.\w+\}`)
	expand := func(text string) string {
		return variable.ReplaceAllStringFunc(strings.TrimSpace(text), func(match string) string { return b.getenv(match[len("${env.") : len(match)-1]) })
	}

	settings.Profiles = slices.DeleteFunc(settings.Profiles, func(p mavenProfile) bool { return !p.ByDefault && !slices.Contains(settings.Active, p.ID) })
	lists, logins := [][]mavenRepository{settings.Mirrors}, settings.Servers
	settings.Servers, settings.Active = nil, nil
	for _, profile := range settings.Profiles {
		lists, settings.Active = append(lists, profile.Repositories, profile.Plugins), append(settings.Active, profile.ID)
	}
	for _, list := range lists {
		for i, repository := range list {
			u, err := b.reach(expand(repository.URL), true)
			if err != nil {
				return err
			} else if u == nil {
				continue
			}
			u.User = nil
			list[i].URL = u.String()
			known := func(s mavenServer) bool { return s.ID == repository.ID }
			switch j := slices.IndexFunc(logins, known); {
			case j < 0 || slices.ContainsFunc(settings.Servers, known):
			case strings.HasPrefix(expand(logins[j].Password), "{"):
				b.Notices = append(b.Notices, fmt.Sprintf("@maven: the password for %s is encrypted, and is not passed; write ${env.NAME} in its place", u.Host))
			default:
				settings.Servers = append(settings.Servers, mavenServer{repository.ID, expand(logins[j].Username), b.lend(u, u.Path, expand(logins[j].Password), file)})
			}
		}
	}
	text, err := xml.MarshalIndent(settings, "", "  ")
	if b.write("~/.m2/settings.xml", string(text)); err != nil || slices.ContainsFunc(settings.Mirrors, mirrorsCentral) {
		return err
	}
	return b.allow("repo.maven.apache.org:443", "repo1.maven.org:443")
}

func mirrorsCentral(mirror mavenRepository) bool {
	names := strings.Split(strings.Join(strings.Fields(mirror.MirrorOf), ""), ",")
	return !slices.Contains(names, "!central") && slices.ContainsFunc(names, func(name string) bool { return name == "*" || name == "external:*" || name == "central" })
}
