package seccomp

import (
	"encoding/binary"
	"flag"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sbx/sbx/runtime"
)

// TestMain fixes the property test's seed. Flags such as -rapid.seed=0 still override it.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

// TestFilterMeansWhatTheProfileSays runs the compiled filter on every system call, with random arguments.
func TestFilterMeansWhatTheProfileSays(t *testing.T) {
	machine, _ := arch.GetInfo("")
	for _, network := range []runtime.Network{runtime.LoopbackOnly, runtime.RelayNetwork} {
		profile := runtime.Seccomp(network)
		raw, err := Assemble(profile)
		if err != nil {
			t.Fatal(err)
		}
		program, _ := bpf.Disassemble(raw)
		vm, err := bpf.NewVM(program)
		if err != nil {
			t.Fatal(err)
		}
		run := func(number int, id uint32, args []uint64) int {
			data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(number)), id) // the VM reads each word big-endian
			for _, arg := range append([]uint64{0}, args...) {
				data = binary.BigEndian.AppendUint64(data, arg<<32|arg>>32)
			}
			verdict, _ := vm.Run(data)
			return verdict
		}
		values := rapid.SampledFrom([]uint64{0, 1, 2, 8, 10, 16, 38, 0x40, 0o755, 0o4755, 0o2000, unix.CLONE_NEWUSER, 1<<32 | 2, 0xffffffff})
		rapid.Check(t, func(t *rapid.T) {
			args := rapid.SliceOfN(values, 6, 6).Draw(t, "args")
			for number, name := range machine.SyscallNumbers {
				if allowed := run(number, uint32(machine.ID), args) == unix.SECCOMP_RET_ALLOW; allowed != allows(profile, name, args) {
					t.Fatalf("%s: allowed=%t", name, allowed)
				}
			}
			if run(1, uint32(arch.I386.ID), args) == unix.SECCOMP_RET_ALLOW || run(arch.X32.SeccompMask|1, uint32(machine.ID), args) == unix.SECCOMP_RET_ALLOW {
				t.Fatal("a 32-bit call is allowed")
			}
		})
	}
}

func allows(profile *specs.LinuxSeccomp, name string, args []uint64) bool {
	return slices.ContainsFunc(profile.Syscalls, func(rule specs.LinuxSyscall) bool {
		return rule.Action == specs.ActAllow && slices.Contains(rule.Names, name) && !slices.ContainsFunc(rule.Args, func(want specs.LinuxSeccompArg) bool {
			if want.Op == specs.OpEqualTo {
				return args[want.Index] != want.Value
			}
			return args[want.Index]&want.Value != want.ValueTwo
		})
	})
}
