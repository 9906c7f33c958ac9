package httplock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync"
	"time"
)

const (
	// drainDelay spares a request whose key is free from having its body copied.
	drainDelay = 10 * time.Millisecond
	// refusalDelay is how long a request may wait although its body cannot be
	// kept. A free key is taken in that time, whatever the size of the upload.
	refusalDelay = 500 * time.Millisecond
	// chunkSize is small because each waiting request has a buffer of this size.
	chunkSize = 8 << 10
)

// bodyLimits are the settings of [ReadAhead] and [WaitingBodies].
type bodyLimits struct{ readAhead, each, total int64 }

// body is a request's body, of which the start is read before the key is held.
// It yields the same bytes and the same error as its source.
type body struct {
	source io.ReadCloser
	limits bodyLimits

	drainTimer *time.Timer
	waitEnded  chan struct{}
	drained    chan struct{} // closed when nothing more is read in the background

	mu      sync.Mutex
	spool   spool
	stopped bool     // the wait has ended, so nothing more goes into the spool
	unkept  []byte   // read from source, and comes after the spool
	err     error    // what source returned after that
	stuck   *failure // why the rest of source cannot be read ahead
	refused bool     // the wait was cancelled because of that
}

// readAhead returns r's body, or nil if it needs no care. It reads a short body
// at once, so that a slow sender does not hold the key.
//
// HTTP/2 streams share their connection's flow-control window. Unread bodies of
// waiting requests would fill it and stall the key's holder, so these are read
// in the background until endWait. If one cannot be kept, cancelWait is called.
func readAhead(r *http.Request, limits bodyLimits, cancelWait context.CancelFunc) *body {
	short := r.ContentLength > 0 && r.ContentLength <= limits.readAhead
	multiplexed := r.ProtoMajor >= 2 && r.ContentLength != 0
	if r.Body == nil || !short && !multiplexed {
		return nil
	}
	limits.each = max(limits.each, limits.readAhead)
	b := &body{source: r.Body, limits: limits}
	if short {
		// Outer middleware may have put a longer body in place, by decompressing.
		b.fill(make([]byte, min(r.ContentLength+1, chunkSize)), limits.readAhead)
	} else if r.ContentLength > limits.each {
		b.stuck = b.tooLarge()
	}
	if multiplexed && !errors.Is(b.err, io.EOF) {
		b.waitEnded, b.drained = make(chan struct{}), make(chan struct{})
		b.drainTimer = time.AfterFunc(drainDelay, func() { b.drain(cancelWait) })
	}
	return b
}

// drain reads the body for as long as the request waits.
func (b *body) drain(cancelWait context.CancelFunc) {
	defer close(b.drained)
	patience := time.NewTimer(refusalDelay)
	defer patience.Stop()
	b.fill(make([]byte, chunkSize), math.MaxInt64)
	if b.stuck == nil {
		return
	}
	select {
	case <-b.waitEnded:
	case <-patience.C:
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.refused = !b.stopped; b.refused {
			cancelWait()
		}
	}
}

// fill reads until the spool has size bytes, or there is a reason to stop.
func (b *body) fill(chunk []byte, size int64) {
	for more := b.stuck == nil; more; {
		n, err := readGuarded(b.source, chunk)
		more = b.keep(chunk[:n], err, size)
	}
}

// readGuarded turns a panic into an error, as net/http does not guard the
// goroutine that drains.
func readGuarded(source io.Reader, p []byte) (n int, err error) {
	defer func() {
		if p := recover(); p != nil {
			n, err = 0, fmt.Errorf("httplock: panic in the request body's Read: %v", p)
		}
	}()
	return source.Read(p)
}

// keep stores the result of one read, and reports whether to read on.
func (b *body) keep(chunk []byte, readErr error, size int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unkept, b.err = chunk, readErr
	if b.stopped {
		return false
	}
	if readErr != nil && !errors.Is(readErr, io.EOF) {
		b.stuck = unreadable(readErr)
	} else if b.spool.size+int64(len(chunk)) > b.limits.each {
		b.stuck = b.tooLarge()
	} else if err := b.spool.add(chunk, b.limits.total); err != nil {
		b.stuck = &failure{http.StatusServiceUnavailable, fmt.Errorf("httplock: no room for the body of a request that waits for its key: %w", err)}
	} else {
		b.unkept = nil
	}
	return b.stuck == nil && readErr == nil && b.spool.size < size
}

func (b *body) tooLarge() *failure {
	return &failure{http.StatusRequestEntityTooLarge, fmt.Errorf("httplock: the request has to wait for its key, "+
		"and its body is over %d bytes, the most that WaitingBodies allows", b.limits.each)}
}

func unreadable(err error) *failure {
	status := http.StatusBadRequest
	if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
		status = http.StatusRequestEntityTooLarge
	}
	return &failure{status, fmt.Errorf("httplock: read the body of a request that waits for its key: %w", err)}
}

// endWait stops reading ahead. If the body has cancelled the wait, it says why.
func (b *body) endWait() *failure {
	if b == nil || b.drainTimer == nil {
		return nil
	}
	if b.drainTimer.Stop() {
		close(b.drained)
	}
	close(b.waitEnded)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	if b.refused {
		return b.stuck
	}
	return nil
}

func (b *body) Read(p []byte) (int, error) {
	// The spool comes before any waiting: the sender may want an answer to what
	// it has sent before it sends more.
	if n, err := b.readSpool(p); !errors.Is(err, io.EOF) {
		return n, err
	}
	if b.drained != nil {
		<-b.drained
	}
	if n, err := b.readUnkept(p); n > 0 || err != nil || len(p) == 0 {
		return n, err
	}
	return b.source.Read(p)
}

func (b *body) readSpool(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n, err := b.spool.Read(p)
	if errors.Is(err, io.EOF) && b.spool.size > 0 {
		b.spool.free()
	}
	return n, err
}

func (b *body) readUnkept(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unkept) == 0 {
		return 0, b.err
	}
	n := copy(p, b.unkept)
	b.unkept = b.unkept[n:]
	return n, nil
}

func (b *body) Close() error { return b.source.Close() }

// free gives back what the body holds, when its request has been served.
func (b *body) free(w http.ResponseWriter) {
	if b == nil {
		return
	}
	if b.drained != nil {
		select {
		case <-b.drained:
		default:
			// A read is under way, and outer middleware may reuse its reader once
			// we return. Where there are no deadlines, the end of the stream ends it.
			if http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) == nil {
				<-b.drained
			}
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spool.free()
	b.unkept, b.err = nil, http.ErrBodyReadAfterClose
}
