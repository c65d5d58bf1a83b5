package guest

import (
	"io"
	"net"
	"os"
	"runtime/debug"

	"github.com/creack/pty"

	"github.com/sbx/sbx/internal/link"
)

// stdio is a command's three descriptors, indexed by number, with the guest's end of each.
type stdio struct {
	theirs   [3]*os.File
	ours     [3]*os.File // nil where stderr is merged into stdout
	terminal *os.File
}

func newStdio(request *link.Exec) (s *stdio, err error) {
	s = &stdio{}
	if request.Terminal != nil {
		if s.terminal, s.theirs[0], err = pty.Open(); err != nil {
			return nil, err
		}
		s.theirs[1], s.ours[0], s.ours[1] = s.theirs[0], s.terminal, s.terminal
		s.resize(*request.Terminal)
	} else {
		if s.theirs[0], s.ours[0], err = os.Pipe(); err != nil {
			return nil, err
		}
		if s.ours[1], s.theirs[1], err = os.Pipe(); err != nil {
			return nil, err
		}
	}
	if request.MergeStderr {
		s.theirs[2] = s.theirs[1]
		return s, nil
	}
	s.ours[2], s.theirs[2], err = os.Pipe()
	return s, err
}

func (s *stdio) descriptors() []uintptr {
	return []uintptr{s.theirs[0].Fd(), s.theirs[1].Fd(), s.theirs[2].Fd()}
}

func closeAll(files [3]*os.File) {
	for _, f := range files {
		f.Close()
	}
}

func (s *stdio) resize(size link.Size) {
	if s.terminal != nil {
		_ = pty.Setsize(s.terminal, &pty.Winsize{Rows: size.Rows, Cols: size.Cols})
	}
}

// feed copies the host's input to the command and passes its end on. A broken
// link is not that end: the command must not act on input that was cut short.
func (s *stdio) feed(from net.Conn, session *link.Session) {
	_, _ = io.Copy(s.ours[0], from)
	if s.terminal == nil && !session.IsClosed() {
		s.ours[0].Close()
	}
}

// drain copies descriptor fd to the host until no process can write to it.
func (s *stdio) drain(fd int, to net.Conn) {
	defer to.Close()
	file := s.ours[fd]
	var from io.Reader = file
	if file == s.terminal {
		from = link.TerminalOutput{Master: file}
	}
	buffer := make([]byte, 64<<10)
	for file != nil {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
		if n == len(buffer) && n < link.Window/2 {
			buffer = make([]byte, link.Window/2)
			link.Widen(file)
			debug.SetGCPercent(25) // or garbage piles up to 4 MiB, inside the command's memory limit
		}
	}
}
