package native

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime"
)

// explain adds the remedy to a failed start.
func explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	program, _ := os.Executable()
	return runtime.Errorf(runtime.ErrUnavailable, "%w%s", err, remedy(err, os.DirFS("/proc/sys"), program))
}

func remedy(err error, sysctls fs.FS, program string) string {
	is := func(name, value string) bool {
		text, _ := fs.ReadFile(sysctls, name)
		return strings.TrimSpace(string(text)) == value
	}
	switch denied := errors.Is(err, fs.ErrPermission); {
	case errors.Is(err, unix.EACCES) && strings.Contains(err.Error(), "run the guest"):
		return "; point SBX_SCRATCH at a filesystem that is not mounted noexec"
	case errors.Is(err, unix.ENOSPC):
		return "; allow more with: sudo sysctl user.max_user_namespaces=15000"
	case denied && is("kernel/apparmor_restrict_unprivileged_userns", "1"):
		return "; AppArmor restricts user namespaces here. Allow them for this binary with:\n" + appArmorCommand(program)
	case denied && is("kernel/unprivileged_userns_clone", "0"):
		return "; allow user namespaces with: sudo sysctl kernel.unprivileged_userns_clone=1"
	case denied || errors.Is(err, unix.ENOSYS):
		return "; the native backend cannot work inside most containers, so give this one a Docker daemon"
	}
	return ""
}

// appArmorCommand returns a shell command that installs a profile which only adds user namespaces to program.
func appArmorCommand(program string) string {
	var pattern strings.Builder
	for _, b := range []byte(program) {
		// Anything else could mean something to the shell or to AppArmor's globs.
		if b >= 0x80 || unicode.IsLetter(rune(b)) || unicode.IsDigit(rune(b)) || strings.ContainsRune("/._- ", rune(b)) {
			pattern.WriteByte(b)
		} else {
			fmt.Fprintf(&pattern, `\%03o`, b)
		}
	}
	name := fmt.Sprintf("sbx-%08x", crc32.ChecksumIEEE([]byte(program))) // one for each copy of sbx
	return fmt.Sprintf(`printf '%%s\n' 'abi <abi/4.0>,' 'profile %s "%s" flags=(unconfined) { userns, }' | `+
		`sudo tee /etc/apparmor.d/%[1]s && sudo apparmor_parser -r /etc/apparmor.d/%[1]s`, name, &pattern)
}
