package images

import (
	"crypto/sha256"
	_ "embed" // for the Dockerfile
	"fmt"
)

// NodeRef is the default base of an agent's worker, and where any other gets Node from.
const NodeRef = "node:lts-slim"

//go:embed agent.Dockerfile
var agentDockerfile string

// Recipe is an image that an engine builds, from a Dockerfile with no other files.
type Recipe struct {
	Name       string
	Dockerfile string
	Args       map[string]string
	Bases      []string // the images that it starts from
}

// AgentWorker installs one agent's npm package on base.
func AgentWorker(base, command, npmPackage string) Recipe {
	return Recipe{"agent", agentDockerfile, map[string]string{"BASE": base, "NODE": NodeRef, "COMMAND": command, "PACKAGES": npmPackage}, []string{base, NodeRef}}
}

// Ref changes with the recipe and with the ids of its bases.
func (r Recipe) Ref(baseIDs []string) string {
	return fmt.Sprintf("sbx.invalid/%s:%.8x", r.Name, sha256.Sum256(fmt.Append(nil, r, baseIDs)))
}
