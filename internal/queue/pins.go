package queue

import (
	"database/sql"
	"sync"
)

// pinned counts, for each pool, the connections that long locks occupy. It is
// global because several Lockers may share a pool.
var pinned = struct {
	sync.Mutex

	pools map[*sql.DB]*pins
}{pools: make(map[*sql.DB]*pins)}

type pins struct {
	count int
	freed chan struct{}
}

// Pin counts one more of db's connections as occupied and returns nil, unless
// that would make more than limit. Then it returns a channel that closes when
// one is freed. A limit below 1 is none.
func Pin(db *sql.DB, limit int) (freed <-chan struct{}) {
	pinned.Lock()
	defer pinned.Unlock()
	p := pinned.pools[db]
	if p == nil {
		p = new(pins)
		pinned.pools[db] = p
	}
	if limit < 1 || p.count < limit {
		p.count++
		return nil
	}
	if p.freed == nil {
		p.freed = make(chan struct{})
	}
	return p.freed
}

// Unpin undoes a [Pin] that returned nil.
func Unpin(db *sql.DB) {
	pinned.Lock()
	defer pinned.Unlock()
	p := pinned.pools[db]
	if p.freed != nil {
		close(p.freed)
		p.freed = nil
	}
	if p.count--; p.count == 0 {
		delete(pinned.pools, db)
	}
}
