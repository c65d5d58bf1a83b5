package images

import (
	"fmt"
	"path/filepath"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/types"
)

// DockerConfigDir returns the folder of the user's Docker configuration, or "" if there is no telling.
func DockerConfigDir(getenv func(string) string) string {
	if dir := getenv("DOCKER_CONFIG"); dir != "" || getenv("HOME") == "" {
		return dir
	}
	return filepath.Join(getenv("HOME"), ".docker")
}

// LoadDockerConfig reads the configuration in dir. For "", or a folder without one, it is empty.
func LoadDockerConfig(dir string) (*configfile.ConfigFile, error) {
	if dir == "" {
		return configfile.New(""), nil
	}
	file, err := config.Load(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; mend the file, or point DOCKER_CONFIG at another folder", err)
	}
	return file, nil
}

// Credentials asks the configuration in dir, and so its credential helpers, for a registry's login.
func Credentials(dir, registry string) (types.AuthConfig, error) {
	file, err := LoadDockerConfig(dir)
	if err != nil {
		return types.AuthConfig{}, err
	}
	return file.GetAuthConfig(registry)
}
