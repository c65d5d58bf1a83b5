package relay

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// ServeDNS answers at addr for as long as ctx lasts: over TCP, and over UDP where the sandbox has that.
func (l *Loopback) ServeDNS(ctx context.Context, addr netip.AddrPort) error {
	streams, err := Listen(addr)
	if err != nil {
		return err
	}
	go Accept(ctx, streams, func(client net.Conn) {
		for {
			_ = client.SetDeadline(time.Now().Add(time.Minute))
			var size uint16
			err := binary.Read(client, binary.BigEndian, &size)
			query := make([]byte, min(size, maxQuery))
			if _, readErr := io.ReadFull(client, query); err != nil || readErr != nil {
				return
			}
			answer := l.answer(ctx, query)
			if _, err := client.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...)); err != nil {
				return
			}
		}
	})
	if packets, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(addr)); err == nil {
		context.AfterFunc(ctx, func() { packets.Close() })
		go func() {
			for query := make([]byte, maxQuery); ctx.Err() == nil; {
				if n, client, err := packets.ReadFromUDPAddrPort(query); err == nil {
					_, _ = packets.WriteToUDPAddrPort(l.answer(ctx, query[:n]), client)
				}
			}
		}()
	}
	return nil
}

const maxQuery = 1500

// answer gives an allowed name one IPv4 address and no other record. Any other name does not exist.
func (l *Loopback) answer(ctx context.Context, query []byte) []byte {
	var parser dnsmessage.Parser
	header, headerErr := parser.Start(query)
	question, err := parser.Question()
	if headerErr != nil || err != nil {
		return nil
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	host, wanted := strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")), question.Type == dnsmessage.TypeA
	addr, err := netip.AddrFrom4([4]byte{127, 0, 0, 1}), error(nil)
	switch {
	case !wanted && question.Type != dnsmessage.TypeAAAA:
		err = errDenied
	case host != "localhost" && !strings.HasSuffix(host, ".localhost"):
		addr, err = l.Resolve(ctx, host, !wanted) // a lookup asks for both kinds, and counts once
	}
	switch {
	case errors.Is(err, errDenied):
		reply.RCode = dnsmessage.RCodeNameError
	case err != nil:
		reply.RCode = dnsmessage.RCodeServerFailure
	case wanted:
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 1}, Body: &dnsmessage.AResource{A: addr.As4()},
		}}
	}
	packed, _ := reply.Pack()
	return packed
}
