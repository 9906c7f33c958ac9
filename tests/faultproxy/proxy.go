// Package faultproxy is a loopback TCP proxy that counts, delays, silences and
// cuts the traffic between a database client and its server.
package faultproxy

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Proxy forwards connections to one upstream address. Its methods are safe
// for concurrent use.
type Proxy struct {
	listener net.Listener
	upstream *net.TCPAddr
	running  sync.WaitGroup

	cutOnCancel atomic.Bool
	delay       atomic.Int64 // a time.Duration
	requests    atomic.Int64
	silence     atomic.Pointer[chan struct{}] // closed by Resume
	commitCut   atomic.Pointer[chan struct{}] // closed once the cut is made

	mu     sync.Mutex
	links  map[*link]struct{}
	closed bool
}

// Start listens on a free loopback port and forwards to upstream, a host:port
// whose host is localhost or a loopback address.
func Start(upstream string) (*Proxy, error) {
	host, _, err := net.SplitHostPort(upstream)
	if err != nil {
		return nil, fmt.Errorf("faultproxy: upstream: %w", err)
	}
	if host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("faultproxy: upstream %q is not on loopback; fault tests need a server on this machine", upstream)
	}
	addr, err := net.ResolveTCPAddr("tcp", upstream)
	if err != nil {
		return nil, fmt.Errorf("faultproxy: upstream: %w", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	p := &Proxy{listener: listener, upstream: addr, links: map[*link]struct{}{}}
	p.running.Go(p.accept)
	return p, nil
}

// CutOnCancel keeps PostgreSQL's cancel requests from the server from now on,
// and cuts the connection that one is for. lib/pq would otherwise wait on.
func (p *Proxy) CutOnCancel() { p.cutOnCancel.Store(true) }

// Addr returns the host:port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close stops listening, cuts every connection and waits for the proxy's
// goroutines. A second call does nothing.
func (p *Proxy) Close() error {
	p.mu.Lock()
	again := p.closed
	p.closed = true
	p.mu.Unlock()
	if again {
		return nil
	}
	err := p.listener.Close()
	p.Cut()
	p.running.Wait()
	return err
}

// Cut closes both ends of every current connection, even during a silence.
// New connections are still accepted.
func (p *Proxy) Cut() { p.cutIf(func(*link) bool { return true }) }

func (p *Proxy) cutIf(chosen func(*link) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if chosen(l) {
			l.cut()
		}
	}
}

// CutAtCommit cuts the next connection that sends COMMIT, in any letter case:
// the server gets the request, and the client never gets the answer. READ
// COMMITTED and autocommit do not count. The returned channel is closed once
// the cut is made. It cannot see into TLS.
func (p *Proxy) CutAtCommit() <-chan struct{} {
	done := make(chan struct{})
	for !p.commitCut.CompareAndSwap(nil, &done) {
		if armed := p.commitCut.Load(); armed != nil {
			return *armed
		}
	}
	return done
}

// Silence holds back all data and all closes, in both directions and on new
// connections too, until Resume. Sockets stay open, as when a network drops
// packets.
func (p *Proxy) Silence() {
	resumed := make(chan struct{})
	p.silence.CompareAndSwap(nil, &resumed)
}

// Resume ends a silence and delivers what was held back.
func (p *Proxy) Resume() {
	if resumed := p.silence.Swap(nil); resumed != nil {
		close(*resumed)
	}
}

// SetDelay holds back each later request for d, which adds d to a round trip.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// Requests returns how many requests clients have sent. A request is all that
// a client sends before the server next speaks, so this counts round trips.
func (p *Proxy) Requests() int64 { return p.requests.Load() }

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		l := newLink(p, client)
		p.mu.Lock()
		p.links[l] = struct{}{}
		if p.closed {
			l.cut()
		}
		p.mu.Unlock()
		p.running.Go(func() {
			l.run()
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.links, l)
		})
	}
}
