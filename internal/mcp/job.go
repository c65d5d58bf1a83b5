package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx/sbx/sandbox"
)

const (
	// maxJobs bounds those that run, or whose end has not been read.
	maxJobs = 64
	maxWait = 5 * time.Minute
	// settle is how long output must pause before it counts as an answer.
	settle       = 50 * time.Millisecond
	writeTimeout = 5 * time.Second
)

// job is a command in the background, with stdout and stderr as one.
type job struct {
	output buffer
	input  *os.File
	stop   context.CancelFunc
	done   chan struct{}
	result sandbox.Result // valid once done is closed
}

func (s *Server) start(box *sandbox.Sandbox, command sandbox.Command, in runInput) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.jobs) == maxJobs {
		return 0, fmt.Errorf("there are %d jobs already; stop or read some", maxJobs)
	}
	stdin, input, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	ctx, stop := context.WithCancel(context.Background())
	j := &job{input: input, stop: stop, done: make(chan struct{})}
	command.Stdin, command.Stdout, command.Stderr = io.MultiReader(strings.NewReader(in.Input), stdin), &j.output, &j.output
	if in.Terminal {
		command.Terminal = &sandbox.Terminal{Size: func() (rows, cols int) { return 40, 120 }}
		command.Env = append([]string{"TERM=xterm"}, command.Env...)
	}
	s.count++
	s.jobs[s.count] = j
	s.busy.Go(func() {
		defer close(j.done)
		defer stop()
		var err error
		if j.result, err = box.Exec(ctx, command); errors.Is(err, context.Canceled) { // as it was asked to
			j.result.Error = ""
		}
		stdin.Close()
		input.Close()
	})
	return s.count, nil
}

type jobInput struct {
	Job int `json:"job"`
}

type readInput struct {
	jobInput
	WaitSeconds float64 `json:"wait_seconds,omitempty" jsonschema:"how long to wait for output or its end; up to 300"`
}

type writeInput struct {
	jobInput
	Input string `json:"input" jsonschema:"with its newline; on a terminal, \\u0003 is Ctrl-C"`
	Close bool   `json:"close,omitempty" jsonschema:"end its input after that"`
}

// withJob acts on a job, waits for its answer, and forgets a job whose end it reports.
func (s *Server) withJob(ctx context.Context, id int, wait time.Duration, act func(*job) error) (_ *sdk.CallToolResult, out runOutput, _ error) {
	s.mu.Lock()
	j := s.jobs[id]
	s.mu.Unlock()
	if j == nil {
		return nil, out, fmt.Errorf("there is no job %d, or its end has been read", id)
	} else if err := act(j); err != nil {
		return nil, out, err
	}
	out.Job = id
	for deadline, seen := time.Now().Add(wait), int64(-1); out.Outcome == ""; {
		size := j.output.size()
		if time.Now().After(deadline) && seen >= 0 || size > 0 && size == seen {
			break
		}
		seen = size
		select {
		case <-j.done:
			out.ended(j.result)
			s.mu.Lock()
			delete(s.jobs, id)
			s.mu.Unlock()
		case <-time.After(settle):
		case <-ctx.Done():
			return nil, out, ctx.Err()
		}
	}
	out.Stdout = j.output.take()
	return nil, out, nil
}

func (s *Server) read(ctx context.Context, _ *sdk.CallToolRequest, in readInput) (*sdk.CallToolResult, runOutput, error) {
	return s.withJob(ctx, in.Job, time.Duration(min(in.WaitSeconds, maxWait.Seconds())*float64(time.Second)), func(*job) error { return nil })
}

func (s *Server) write(ctx context.Context, _ *sdk.CallToolRequest, in writeInput) (*sdk.CallToolResult, runOutput, error) {
	return s.withJob(ctx, in.Job, time.Second, func(j *job) error {
		_ = j.input.SetWriteDeadline(time.Now().Add(writeTimeout))
		if _, err := io.WriteString(j.input, in.Input); err != nil {
			return errors.New("the job does not take that input; read it to see why")
		} else if in.Close {
			return j.input.Close()
		}
		return nil
	})
}

func (s *Server) stop(ctx context.Context, _ *sdk.CallToolRequest, in jobInput) (*sdk.CallToolResult, runOutput, error) {
	return s.withJob(ctx, in.Job, 0, func(j *job) error {
		j.stop()
		<-j.done
		return nil
	})
}
