package main

import (
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/txlock/txlock/tests/faultproxy"
)

// A seat is a place for one worker at a time, behind a proxy of its own.
type seat struct {
	route  route
	dsn    string
	random *rand.Rand
	worker *process

	mu      sync.Mutex
	proxies []*faultproxy.Proxy // the last has the seat's address; none on SQLite
}

// connect puts a proxy in front of the server that the seat's route names.
func (s *seat) connect(c *cluster) error {
	addr, dsn := c.primary.Addr, c.workerDSN
	switch {
	case addr == "":
		s.dsn = dsn + s.route.Parameters
		return nil
	case s.route.PgBouncer:
		addr, dsn = c.pgBouncer.Addr, c.pgBouncer.DSN
	case c.pgpool != nil:
		addr, dsn = c.pgpool.Addr, c.pgpool.DSN
	}
	proxy, err := faultproxy.Start(addr)
	if err != nil {
		return err
	}
	if s.route.PgBouncer {
		proxy.CutOnCancel() // PgBouncer 1.18 can exit on one.
	}
	s.proxies, s.dsn = append(s.proxies, proxy), strings.Replace(dsn, addr, proxy.Addr(), 1)+s.route.Parameters
	return nil
}

func (s *seat) proxy() *faultproxy.Proxy {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.proxies[len(s.proxies)-1]
}

// move points the seat's address at another server. Open connections stay as they are.
func (s *seat) move(upstream string) error {
	next, err := s.proxy().Move(upstream)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.proxies = append(s.proxies, next)
	return nil
}

func (s *seat) close() {
	if s.worker != nil {
		_ = s.worker.kill()
	}
	for _, p := range s.proxies {
		_ = p.Close()
	}
}
