package sqltext

import (
	"hash/maphash"
	"strings"
	"sync/atomic"

	"github.com/txlock/txlock/internal/lock"
)

// A program sends the same few locking queries again and again, and reading one
// costs a short transaction several percent. So the latest are kept, each in the
// slot that its hash chooses.
var (
	cache     [128]atomic.Pointer[Query]
	cacheSeed = maphash.MakeSeed()
)

const longestCached = 1024 // bytes

// Read reads query as d does by default. It accepts any text, and leaves finding
// fault to [Query.Check]. The result may be shared, and never changes.
func Read(query string, d lock.Dialect) *Query {
	query = strings.TrimPrefix(query, byteOrderMark)
	slot := &cache[(maphash.String(cacheSeed, query)+uint64(d.Family()))%uint64(len(cache))]
	q := slot.Load()
	if q == nil || q.parser.text != query || q.parser.family != d.Family() {
		if q = read(query, d, readings(query, d)[0]); len(query) <= longestCached {
			slot.Store(q)
		}
	}
	return q
}
