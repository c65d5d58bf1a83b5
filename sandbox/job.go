package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/sbx/sbx/runtime"
)

// Bounds of a sandbox's background commands.
const (
	maxJobs      = 10_000
	maxJobOutput = 64 << 20 // of each stream; the rest is dropped, with a line that says so
)

// Job is a command in the background. It lasts, with its output, as long as its sandbox.
type Job struct {
	ID      int     `json:"id"`
	Command string  `json:"command"`
	Result  *Result `json:"result"` // nil while it runs
}

type job struct {
	Job  // its Result is guarded by the sandbox's lock
	stop context.CancelFunc
}

// jobOrder asks about one job, or about all if ID is 0.
type jobOrder struct {
	ID   int
	Stop bool
}

func jobFile(scratch string, id, fd int) string {
	return filepath.Join(scratch, fmt.Sprintf("job%d.%d", id, fd))
}

func (s *Sandbox) detach(command Command) ([]Job, error) {
	if err := command.check(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.jobs) == maxJobs {
		return nil, fmt.Errorf("a sandbox can start %d jobs; create another", maxJobs)
	}
	id := len(s.jobs) + 1
	stdout, outErr := os.Create(jobFile(s.plan.Scratch, id, 1))
	stderr, errErr := os.Create(jobFile(s.plan.Scratch, id, 2))
	if err := errors.Join(outErr, errErr); err != nil {
		stdout.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	j := &job{Job{ID: id, Command: fmt.Sprintf("%.200s", fmt.Sprintf("%q", command.Args))}, stop}
	s.jobs = append(s.jobs, j)
	command.Stdout, command.Stderr = &capped{stdout, maxJobOutput}, &capped{stderr, maxJobOutput}
	s.serving.Go(func() {
		defer stop()
		result, err := s.Exec(ctx, command)
		if stdout.Close(); errors.Is(err, context.Canceled) { // as it was asked to
			result.Error = ""
		}
		stderr.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		j.Result = &result
	})
	return []Job{j.Job}, nil
}

// capped takes any amount, and keeps the start.
type capped struct {
	io.Writer
	room int
}

func (c *capped) Write(p []byte) (int, error) {
	if c.room < 0 {
		return len(p), nil
	}
	_, err := c.Writer.Write(p[:min(len(p), c.room)])
	if c.room -= len(p); c.room < 0 && err == nil {
		_, err = fmt.Fprintf(c.Writer, "\n[sbx: what came after %d MiB is dropped]\n", maxJobOutput>>20)
	}
	return len(p), err
}

func (s *Sandbox) tendJobs(o jobOrder) (jobs []Job, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	chosen := s.jobs
	if o.ID < 0 || o.ID > len(s.jobs) {
		return nil, fmt.Errorf("the sandbox has no job %d; `sbx job %s` lists them", o.ID, cmp.Or(s.planning.options.Name, s.RunID()))
	} else if o.ID > 0 {
		chosen = s.jobs[o.ID-1 : o.ID]
	}
	for _, j := range chosen {
		if jobs = append(jobs, j.Job); o.Stop {
			j.stop()
		}
	}
	return jobs, nil
}

// Detach starts a command in the background, with no input. Its output is kept for Output.
func (l Live) Detach(command Command) (Job, error) {
	o, err := l.execOrder(command)
	if err != nil {
		return Job{}, err
	}
	o.Detach = true
	return first(l.tell(order{Exec: o}, controlTimeout))
}

func first(a answer, err error) (Job, error) { return append(a.Jobs, Job{})[0], err }

// Jobs returns every job that the sandbox has started.
func (l Live) Jobs() ([]Job, error) {
	a, err := l.tell(order{Job: &jobOrder{}}, controlTimeout)
	return a.Jobs, err
}

// Stop sends a job SIGTERM, and has it killed after its grace.
func (l Live) Stop(id int) error {
	_, err := l.tell(order{Job: &jobOrder{ID: cmp.Or(id, -1), Stop: true}}, controlTimeout)
	return err
}

// Output copies what a job has written. With follow it goes on until the job has ended.
func (l Live) Output(ctx context.Context, id int, follow bool, stdout, stderr io.Writer) (Job, error) {
	var files [2]*os.File
	for {
		// The state comes first, so that the output of a job that has ended is whole.
		j, err := first(l.tell(order{Job: &jobOrder{ID: cmp.Or(id, -1)}}, controlTimeout))
		for i, to := range []io.Writer{stdout, stderr} {
			if files[i] == nil && err == nil {
				if files[i], err = os.Open(jobFile(filepath.Dir(l.socket), id, i+1)); err == nil {
					defer files[i].Close()
				}
			}
			if err == nil {
				_, err = io.Copy(to, files[i])
			}
		}
		if err != nil || !follow || j.Result != nil {
			return j, err
		}
		select {
		case <-time.After(followInterval):
		case <-ctx.Done():
			return j, runtime.Errorf(runtime.ErrUnavailable, "%w", context.Cause(ctx))
		}
	}
}
