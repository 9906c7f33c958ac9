package faultproxy_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txlock/txlock/tests/faultproxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// connect returns a proxy and both ends of a connection through it.
func connect(t testing.TB) (proxy *faultproxy.Proxy, client, server net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	proxy, err = faultproxy.Start(listener.Addr().String())
	require.NoError(t, err)
	client, err = net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	server, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, proxy.Close())
		client.Close()
		server.Close()
	})
	return proxy, client, server
}

func send(t testing.TB, from net.Conn, text string) {
	_, err := io.WriteString(from, text)
	require.NoError(t, err)
}

func receive(t testing.TB, at net.Conn, text string) {
	require.NoError(t, at.SetReadDeadline(time.Now().Add(time.Minute)))
	got := make([]byte, len(text))
	_, err := io.ReadFull(at, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func relay(t testing.TB, from, to net.Conn, text string) {
	send(t, from, text)
	receive(t, to, text)
}

func readError(t testing.TB, at net.Conn, wait time.Duration) error {
	require.NoError(t, at.SetReadDeadline(time.Now().Add(wait)))
	_, err := at.Read(make([]byte, 1))
	return err
}

func TestRequestsCountsTurnsRatherThanWrites(t *testing.T) {
	proxy, client, server := connect(t)
	relay(t, server, client, "greeting")
	relay(t, client, server, "one")
	relay(t, client, server, "still one")
	require.EqualValues(t, 1, proxy.Requests())
	relay(t, server, client, "answer")
	relay(t, client, server, "two")
	require.EqualValues(t, 2, proxy.Requests())
}

func TestSilenceHoldsBackDataAndClosesUntilResume(t *testing.T) {
	proxy, client, server := connect(t)
	proxy.Silence()
	send(t, server, "answer")
	require.ErrorIs(t, readError(t, client, 50*time.Millisecond), os.ErrDeadlineExceeded)
	proxy.Resume()
	receive(t, client, "answer")

	proxy.Silence()
	send(t, client, "last words")
	require.NoError(t, client.Close())
	require.ErrorIs(t, readError(t, server, 50*time.Millisecond), os.ErrDeadlineExceeded)
	proxy.Resume()
	receive(t, server, "last words")
	require.ErrorIs(t, readError(t, server, time.Minute), io.EOF)
}

func TestCutClosesBothEndsEvenInSilence(t *testing.T) {
	proxy, client, server := connect(t)
	relay(t, client, server, "hello")
	proxy.Silence()
	proxy.Cut()
	require.ErrorIs(t, readError(t, client, time.Minute), io.EOF)
	require.ErrorIs(t, readError(t, server, time.Minute), io.EOF)
}

func TestCutAtCommitDeliversTheRequestButNoAnswer(t *testing.T) {
	proxy, client, server := connect(t)
	cut := proxy.CutAtCommit()
	for _, harmless := range []string{"BEGIN READ COMMITTED", "SET autocommit = 1", "SHOW synchronous_commit"} {
		relay(t, client, server, harmless)
		relay(t, server, client, "ok")
	}
	relay(t, client, server, "Q\x00\x00\x00\x0bCommit\x00")
	<-cut
	require.ErrorIs(t, readError(t, client, time.Minute), io.EOF)
	require.ErrorIs(t, readError(t, server, time.Minute), io.EOF)
}

func TestDelayHoldsARequestAndEndsWithTheProxy(t *testing.T) {
	proxy, client, server := connect(t)
	relay(t, client, server, "first")
	proxy.SetDelay(time.Hour)
	relay(t, client, server, "the same request is not delayed again")
	relay(t, server, client, "nor is an answer")
	send(t, client, "second")
	require.ErrorIs(t, readError(t, server, 50*time.Millisecond), os.ErrDeadlineExceeded)
}

func TestUpstreamMustBeOnLoopback(t *testing.T) {
	for _, upstream := range []string{"192.0.2.1:5432", "db.invalid:5432", ":5432"} {
		_, err := faultproxy.Start(upstream)
		require.ErrorContains(t, err, "not on loopback")
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, delay := range []time.Duration{0, time.Millisecond} {
		b.Run(delay.String(), func(b *testing.B) {
			proxy, client, server := connect(b)
			proxy.SetDelay(delay)
			for b.Loop() {
				relay(b, client, server, "request")
				relay(b, server, client, "answer")
			}
		})
	}
}
