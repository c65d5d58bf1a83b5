package guest

import (
	"os"
	"strconv"
	"strings"
)

// limitEvents counts how often the kernel has enforced the sandbox's limits.
type limitEvents struct{ oomKills, refusedForks int64 }

func readLimitEvents() limitEvents {
	return limitEvents{
		oomKills:     cgroupValue("memory", "memory.oom_control", "memory.events", "oom_kill "),
		refusedForks: cgroupValue("pids", "pids.events", "pids.events", "max "),
	}
}

// cgroupValue returns the number that follows key in a file of the sandbox's
// own cgroup, under its version 1 or version 2 name, or 0 if there is none.
func cgroupValue(controller, v1, v2, key string) int64 {
	text, err := os.ReadFile("/sys/fs/cgroup/" + v2)
	if err != nil {
		text, _ = os.ReadFile("/sys/fs/cgroup/" + controller + "/" + v1)
	}
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key); ok {
			number, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return number
		}
	}
	return 0
}
