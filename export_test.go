package txlock

// Waiting returns how many of l's callers wait for key.
func (l *Locker) Waiting(key Key) int { return l.queue.Waiting(key.id) }
