package guest

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
)

// exec accepts a command's three streams and runs it in the background.
func (g *guest) exec(control net.Conn, request *link.Exec) (err error) {
	var streams [3]net.Conn
	for fd := range streams {
		if streams[fd], err = g.session.Accept(); err != nil {
			return err
		}
	}
	files, err := newStdio(request)
	if err != nil { // too many commands at once, which must not end the others
		for _, stream := range streams {
			stream.Close()
		}
		defer control.Close()
		return errors.Join(link.Send(control, link.Event{Exit: &link.Exit{Code: 126, StartError: err.Error()}}), link.Send(control, link.Event{Drained: true}))
	}
	go func() {
		defer control.Close()
		defer closeAll(files.ours)
		defer streams[0].Close()
		var outputs sync.WaitGroup
		outputs.Go(func() { files.drain(1, streams[1]) })
		outputs.Go(func() { files.drain(2, streams[2]) })
		go files.feed(streams[0], g.session)

		exit := g.run(control, request, files)
		_ = link.Send(control, link.Event{Exit: &exit})
		outputs.Wait()
		_ = link.Send(control, link.Event{Drained: true})
	}()
	return nil
}

// run returns when the command, and everything that it started, has ended.
func (g *guest) run(control net.Conn, request *link.Exec, files *stdio) link.Exit {
	before := readLimitEvents()
	if info, err := os.Stat(request.Dir); err != nil || !info.IsDir() {
		closeAll(files.theirs)
		return link.Exit{Code: 126, StartError: "its folder does not exist"}
	}
	pid, family, ended, err := g.spawner.start(link.Texts(request.Args), &syscall.ProcAttr{
		Dir:   request.Dir,
		Env:   link.Texts(request.Env),
		Files: files.descriptors(),
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: files.terminal != nil},
	})
	closeAll(files.theirs)
	if errors.Is(err, fs.ErrNotExist) {
		return link.Exit{Code: 127, StartError: "not found"}
	} else if err != nil {
		return link.Exit{Code: 126, StartError: err.Error()}
	}
	go obey(control, pid, files)
	status, crowded := awaitCounting(ended)
	g.spawner.endFamily(family)

	after := readLimitEvents()
	exit := link.Exit{OOMKilled: after.oomKills > before.oomKills, PidsHit: crowded || after.refusedForks > before.refusedForks}
	if status.Signaled() {
		exit.Signal = uint8(status.Signal())
	} else {
		exit.Code = uint8(status.ExitStatus())
	}
	return exit
}

// obey carries out the host's orders until it closes the control stream.
func obey(control net.Conn, pid int, files *stdio) {
	for {
		order, err := link.Receive[link.Control](control, link.MaxHostMessage)
		switch {
		case err != nil:
			return
		case order.Signal != "":
			_ = unix.Kill(-pid, unix.SignalNum(order.Signal))
		case order.Resize != nil:
			files.resize(*order.Resize)
		case order.CloseOutput == 1 || order.CloseOutput == 2:
			files.ours[order.CloseOutput].Close()
		}
	}
}
