package network

import (
	"net/netip"
	"slices"
)

// restrictedRanges are the ranges that netip has no predicate for, most specific first.
var restrictedRanges = []struct {
	prefix netip.Prefix
	class  string
}{
	{netip.MustParsePrefix("169.254.169.254/32"), metadata},
	{netip.MustParsePrefix("168.63.129.16/32"), metadata},   // Azure
	{netip.MustParsePrefix("100.100.100.200/32"), metadata}, // Alibaba
	{netip.MustParsePrefix("100.64.0.0/10"), private},       // carrier-grade NAT, Tailscale
	{netip.MustParsePrefix("0.0.0.0/8"), reserved},
	{netip.MustParsePrefix("192.0.0.0/24"), reserved},
	{netip.MustParsePrefix("198.18.0.0/15"), reserved},
	{netip.MustParsePrefix("240.0.0.0/4"), reserved},
	{netip.MustParsePrefix("2001::/32"), reserved}, // Teredo
}

const (
	metadata = "a cloud metadata address"
	private  = "a private address"
	reserved = "a reserved address"
)

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")
)

// restrictedClass says why addr is not a public address, or returns "" if it is one.
func restrictedClass(addr netip.Addr, own []netip.Addr) string {
	switch raw := addr.As16(); {
	case nat64.Contains(addr):
		return restrictedClass(netip.AddrFrom4([4]byte(raw[12:])), own)
	case sixToFour.Contains(addr) && !slices.Contains(own, addr):
		return restrictedClass(netip.AddrFrom4([4]byte(raw[2:6])), own)
	}
	for _, r := range restrictedRanges {
		if r.prefix.Contains(addr) {
			return r.class
		}
	}
	switch {
	case addr.IsLoopback():
		return "a loopback address"
	case addr.IsLinkLocalUnicast():
		return "a link-local address"
	case addr.IsPrivate():
		return private
	case !addr.IsGlobalUnicast(), addr.Is6() && !globalIPv6.Contains(addr):
		return reserved
	case slices.Contains(own, addr):
		return "this machine's own address"
	}
	return ""
}
