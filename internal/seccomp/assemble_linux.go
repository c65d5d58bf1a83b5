package seccomp

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets in the kernel's struct seccomp_data, on a little-endian machine.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

// Assemble compiles the part of the OCI profile language that runtime.Seccomp uses.
// go-seccomp-bpf's own compiler cannot compare masked arguments.
func Assemble(profile *specs.LinuxSeccomp) ([]bpf.RawInstruction, error) {
	machine, err := arch.GetInfo("")
	if err != nil {
		return nil, err
	}
	rules := map[int][]specs.LinuxSyscall{}
	for _, rule := range profile.Syscalls {
		for _, name := range rule.Names {
			if number, ok := machine.SyscallNames[name]; ok {
				rules[number] = append(rules[number], rule)
			}
		}
	}
	numbers := slices.Sorted(maps.Keys(rules))
	otherwise := verdict(profile.DefaultAction, profile.DefaultErrnoRet)

	// Each span of numbers with one meaning becomes one leaf of a search tree.
	spans := []span{}
	begin := func(first int, body ...bpf.Instruction) {
		if last := len(spans) - 1; last < 0 || !slices.Equal(spans[last].body, body) {
			spans = append(spans, span{uint32(first), body})
		}
	}
	newest := numbers[len(numbers)-1]
	for number := range newest + 1 {
		var body []bpf.Instruction
		for _, rule := range rules[number] {
			check, err := assembleRule(rule)
			if err != nil {
				return nil, err
			}
			body = append(body, check...)
		}
		begin(number, append(body, otherwise)...)
	}
	// As under runc, a call newer than the profile does not exist, so that libc falls back. That covers x32 too.
	if profile.DefaultAction != specs.ActAllow {
		otherwise = verdict(specs.ActErrno, new(uint(unix.ENOSYS)))
	}
	begin(newest+1, otherwise)

	return bpf.Assemble(append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: archOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(machine.ID), SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		bpf.LoadAbsolute{Off: numberOffset, Size: 4},
	}, search(spans)...))
}

// span is the system calls from first up to the next span's first.
type span struct {
	first uint32
	body  []bpf.Instruction // always returns
}

func search(spans []span) []bpf.Instruction {
	if len(spans) == 1 {
		return spans[0].body
	}
	middle := len(spans) / 2
	low, high := search(spans[:middle]), search(spans[middle:])
	return slices.Concat([]bpf.Instruction{
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: spans[middle].first, SkipTrue: 1},
		bpf.Jump{Skip: uint32(len(low))}, // a conditional jump reaches only 255
	}, low, high)
}

// assembleRule returns the rule's verdict if all its arguments match, and falls through otherwise.
func assembleRule(rule specs.LinuxSyscall) ([]bpf.Instruction, error) {
	code := []bpf.Instruction{verdict(rule.Action, rule.ErrnoRet)}
	for _, arg := range rule.Args {
		mask, want := arg.Value, arg.ValueTwo
		if arg.Op == specs.OpEqualTo {
			mask, want = math.MaxUint64, arg.Value
		} else if arg.Op != specs.OpMaskedEqual {
			return nil, fmt.Errorf("the seccomp comparison %s is unknown", arg.Op)
		}
		for half := range uint32(2) {
			if halfMask := uint32(mask >> (32 * half)); halfMask != 0 {
				code = slices.Insert(code, 0, bpf.Instruction(bpf.LoadAbsolute{Off: argsOffset + 8*uint32(arg.Index) + 4*half, Size: 4}),
					bpf.Instruction(bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: halfMask}),
					bpf.Instruction(bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(want >> (32 * half)), SkipTrue: uint8(len(code))}))
			}
		}
	}
	return code, nil
}

// verdict denies every action that it does not know.
func verdict(action specs.LinuxSeccompAction, errno *uint) bpf.Instruction {
	switch action {
	case specs.ActAllow:
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	case specs.ActNotify:
		return bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
	}
	if errno == nil {
		errno = new(uint(unix.EPERM))
	}
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(*errno)}
}
