package faultproxy

import (
	"bytes"
	"context"
	"net"
	"regexp"
	"sync/atomic"
	"time"
)

const bufferSize = 64 << 10

// commitWord cannot ask for a word boundary in front, where PostgreSQL's
// protocol puts a length byte that may look like a letter.
var commitWord = regexp.MustCompile(`(?i)(auto|_)?commit\b`)

// cancelRequest opens the connection by which a PostgreSQL client cancels a
// statement: the message's length and its code.
var cancelRequest = []byte{0, 0, 0, 16, 0x04, 0xd2, 0x16, 0x2e}

// keyData opens the message that gives a client the key for such a request.
var keyData = []byte{'K', 0, 0, 0, 12}

const keySize = 8

// A link is one client's connection and its twin to the server.
type link struct {
	proxy   *Proxy
	client  net.Conn
	alive   context.Context
	cancel  context.CancelFunc
	server  atomic.Pointer[net.TCPConn]
	key     atomic.Pointer[[keySize]byte]
	waiting atomic.Bool // the client has spoken since the server last did
}

func newLink(p *Proxy, client net.Conn) *link {
	alive, cancel := context.WithCancel(context.Background())
	return &link{proxy: p, client: client, alive: alive, cancel: cancel}
}

func (l *link) cut() {
	l.cancel()
	l.client.Close()
	if server := l.server.Load(); server != nil {
		server.Close()
	}
}

func (l *link) run() {
	defer l.cut()
	if !l.pass() {
		return
	}
	server, err := net.DialTCP("tcp", nil, l.proxy.upstream)
	if err != nil {
		return
	}
	l.server.Store(server)
	l.proxy.running.Go(func() {
		defer l.cut()
		l.forwardAnswers(server)
	})
	l.forwardRequests(server)
}

// pass waits out a silence and reports whether the link is still uncut.
func (l *link) pass() bool {
	if resumed := l.proxy.silence.Load(); resumed != nil {
		select {
		case <-*resumed:
		case <-l.alive.Done():
		}
	}
	return l.alive.Err() == nil
}

func (l *link) forwardRequests(server net.Conn) {
	buf := make([]byte, bufferSize)
	for first := true; ; first = false {
		n, err := l.client.Read(buf)
		if key, cancels := bytes.CutPrefix(buf[:n], cancelRequest); first && cancels && l.proxy.cutOnCancel.Load() {
			l.proxy.cutIf(func(other *link) bool {
				theirs := other.key.Load()
				return theirs != nil && bytes.Equal(theirs[:], key)
			})
			return
		}
		if n > 0 && !l.waiting.Swap(true) {
			l.proxy.requests.Add(1)
			if d := time.Duration(l.proxy.delay.Load()); d > 0 && sleep(l.alive, d) != nil {
				return
			}
		}
		if !l.pass() || err != nil {
			return
		}
		if done := l.claimCommitCut(buf[:n]); done != nil {
			// Closing the client first leaves the answer no way through.
			l.client.Close()
			_, _ = server.Write(buf[:n])
			close(done)
			return
		}
		if _, err := server.Write(buf[:n]); err != nil {
			l.pass()
			return
		}
	}
}

func (l *link) forwardAnswers(server net.Conn) {
	buf := make([]byte, bufferSize)
	for {
		n, err := server.Read(buf)
		if !l.pass() || err != nil {
			return
		}
		l.waiting.Store(false)
		if l.proxy.cutOnCancel.Load() && l.key.Load() == nil {
			if _, rest, _ := bytes.Cut(buf[:n], keyData); len(rest) >= keySize {
				l.key.Store(new([keySize]byte(rest)))
			}
		}
		if _, err := l.client.Write(buf[:n]); err != nil {
			l.pass()
			return
		}
	}
}

// claimCommitCut disarms CutAtCommit and returns its channel, if it is armed
// and request commits.
func (l *link) claimCommitCut(request []byte) chan struct{} {
	done := l.proxy.commitCut.Load()
	if done == nil {
		return nil
	}
	for _, match := range commitWord.FindAllSubmatch(request, -1) {
		if match[1] == nil && l.proxy.commitCut.CompareAndSwap(done, nil) {
			return *done
		}
	}
	return nil
}
