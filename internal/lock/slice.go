package lock

import "time"

// A long wait at the server goes in slices. The first outlasts PostgreSQL's
// deadlock_timeout, so that the server still finds cycles. Each new one starts at
// the back of the server's queue, so they double until one outlasts those ahead.
const (
	FirstSlice   = 2 * time.Second
	LongestSlice = 24 * time.Hour
)
