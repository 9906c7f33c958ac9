package simulation_test

import "slices"

// server is a table of advisory locks. As in PostgreSQL, each key has a queue,
// and nobody passes a waiter that they conflict with.
type server map[int64]*serverLock

type serverLock struct{ holders, queue []*request }

// request is one session's hold on a key, or its wait for it.
type request struct {
	conn    *conn
	key     int64
	shared  bool
	granted chan struct{} // of a wait
}

func (r *request) conflicts(others []*request) bool {
	return slices.ContainsFunc(others, func(o *request) bool { return o.conn != r.conn && (!o.shared || !r.shared) })
}

func (s server) busy(r *request) bool {
	l := s[r.key]
	return l != nil && (r.conflicts(l.holders) || r.conflicts(l.queue))
}

func (s server) try(r *request) bool {
	if s.busy(r) {
		return false
	}
	if s[r.key] == nil {
		s[r.key] = new(serverLock)
	}
	s[r.key].holders = append(s[r.key].holders, r)
	return true
}

// enqueue follows a try that failed.
func (s server) enqueue(r *request) {
	r.granted = make(chan struct{})
	s[r.key].queue = append(s[r.key].queue, r)
}

// drop ends a hold or a wait.
func (s server) drop(r *request) {
	l := s[r.key]
	if l == nil {
		return
	}
	same := func(o *request) bool { return o == r }
	l.holders, l.queue = slices.DeleteFunc(l.holders, same), slices.DeleteFunc(l.queue, same)
	for len(l.queue) > 0 && !l.queue[0].conflicts(l.holders) {
		close(l.queue[0].granted)
		l.holders, l.queue = append(l.holders, l.queue[0]), l.queue[1:]
	}
	if len(l.holders) == 0 {
		delete(s, r.key)
	}
}

func (s server) holds(c *conn, key int64) bool {
	return s[key] != nil && slices.ContainsFunc(s[key].holders, func(r *request) bool { return r.conn == c })
}
