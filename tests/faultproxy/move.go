package faultproxy

import (
	"errors"
	"fmt"
	"net"
)

// Move gives p's address to a new proxy for another upstream, as when a host name
// is pointed at a new primary. The connections that p has stay with p and with its
// upstream. Both proxies need closing, and p's Close then gives [net.ErrClosed].
func (p *Proxy) Move(upstream string) (*Proxy, error) {
	addr, err := net.ResolveTCPAddr("tcp", upstream)
	if err != nil {
		return nil, fmt.Errorf("faultproxy: upstream: %w", err)
	}
	if !addr.IP.IsLoopback() {
		return nil, fmt.Errorf("faultproxy: upstream %q is not on loopback", upstream)
	}
	// The socket is passed on open, so that nobody else can take its port.
	socket, err := p.listener.(*net.TCPListener).File()
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	if err := p.listener.Close(); err != nil {
		return nil, fmt.Errorf("faultproxy: %w", errors.Join(err, listener.Close()))
	}
	next := &Proxy{listener: listener, upstream: addr, links: map[*link]struct{}{}}
	next.running.Go(next.accept)
	return next, nil
}
