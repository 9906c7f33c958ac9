package httplock_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
)

// noise is what uploads are cut from, so that a byte out of place changes a checksum.
var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 20<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
})

// uploads is a server that all requests reach over one HTTP/2 connection.
type uploads struct {
	t      *testing.T
	server *httptest.Server
	read   atomic.Int64 // bytes of bodies that the server has read
	all    sync.WaitGroup
}

type countingBody struct {
	io.ReadCloser
	count *atomic.Int64
}

func (b countingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.count.Add(int64(n))
	return n, err
}

func (s *site) uploads(h http.Handler) *uploads {
	u := &uploads{t: s.t}
	u.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			r.Body = countingBody{r.Body, &u.read}
			h.ServeHTTP(w, r)
		}
	}))
	var connections atomic.Int32
	u.server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context { connections.Add(1); return ctx }
	u.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	// The client's buffer for each stream is as large as a frame may be.
	u.server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 2000, MaxReadFrameSize: 16 << 10}
	u.server.EnableHTTP2 = true
	u.server.StartTLS()
	u.server.Client().Timeout = 2 * patience
	s.t.Cleanup(func() {
		u.all.Wait()
		u.server.Close()
		assert.EqualValues(s.t, 1, connections.Load())
	})
	u.post("/", nil)
	return u
}

func (u *uploads) post(path string, body io.Reader) (status int, answer string) {
	res, err := u.server.Client().Post(u.server.URL+path, "", body)
	if !assert.NoError(u.t, err) {
		return 0, ""
	}
	assert.Equal(u.t, 2, res.ProtoMajor)
	return res.StatusCode, bodyOf(u.t, res)
}

// send uploads in the background, and expects the handler to get every byte.
func (u *uploads) send(id string, data []byte) {
	u.all.Go(func() {
		status, answer := u.post("/accounts/"+id, bytes.NewReader(data))
		assert.Equal(u.t, http.StatusOK, status)
		assert.Equal(u.t, fmt.Sprint(crc32.ChecksumIEEE(data)), answer)
	})
}

func checksum(w http.ResponseWriter, r *http.Request) {
	sum := crc32.NewIEEE()
	if _, err := io.Copy(sum, r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprint(w, sum.Sum32())
}

func (s *site) byAccount(h http.HandlerFunc, opts ...httplock.Option) http.Handler {
	keyOf := func(r *http.Request) (txlock.Key, error) { return accountKey(filepath.Base(r.URL.Path)) }
	return httplock.Middleware(s.locker, keyOf, append(opts, s.record())...)(h)
}

// tempFiles gives the test a temporary directory, and returns a function that
// counts the files that it holds or that are open in it without a name.
func tempFiles(t *testing.T) func() int {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	return func() int {
		named, _ := os.ReadDir(dir)
		n := len(named)
		descriptors, _ := filepath.Glob("/proc/self/fd/*")
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, dir) {
				n++
			}
		}
		return n
	}
}

func TestUploadsOnOneHTTP2ConnectionAllFinish(t *testing.T) {
	eachStack(t, func(_ *testing.T, s *site, k stack) {
		for count, size := range map[int]int{2: 2 << 20, 40: 100 << 10} {
			s.run(fmt.Sprint(count), func(t *testing.T, s *site) {
				u := s.uploads(k.app(t, route{first: func(*http.Request) {}, handlers: handlers{plain: checksum}}))
				for i := range count {
					u.send("42", noise()[i:][:size])
				}
			})
		}
	})
}

func TestWaitingBodyPastALimitIsRefused(t *testing.T) {
	s := onPostgres(t)
	const mib = 1 << 20
	unknownLength := func(size int) io.Reader { return io.MultiReader(bytes.NewReader(noise()[:size])) }
	for name, c := range map[string]struct {
		opt      httplock.Option
		maxBytes int64
		noDisk   bool
		body     io.Reader
		status   int
		cause    string
	}{
		"declared length": {opt: httplock.WaitingBodies(mib, 8*mib), body: bytes.NewReader(noise()[:mib+1]), status: 413, cause: "over 1048576 bytes"},
		"endless body":    {body: zeros{}, status: 413, cause: "over 67108864 bytes"},
		"total":           {opt: httplock.WaitingBodies(8*mib, mib), body: unknownLength(mib + 1), status: 503, cause: "1048576 bytes already"},
		"no disk":         {noDisk: true, body: unknownLength(17 * mib), status: 503, cause: "no such file"},
		"outer MaxBytes":  {maxBytes: 1000, body: unknownLength(2 * mib), status: 413, cause: "too large"},
	} {
		s.run(name, func(t *testing.T, s *site) {
			files := tempFiles(t)
			if c.noDisk {
				t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
			}
			h := s.byAccount(checksum, c.opt)
			if c.maxBytes > 0 {
				h = http.MaxBytesHandler(h, c.maxBytes)
			}
			u := s.uploads(h)
			release := s.hold()
			defer release()
			status, _ := u.post("/accounts/42", c.body)
			assert.Equal(t, c.status, status)
			assert.ErrorContains(t, receive(t, s.failures), c.cause)
			s.await("the file is closed", func() bool { return files() == 0 })

			// All of the room is back: a body exactly at the limit waits, and is served.
			size, start := int(cmp.Or(c.maxBytes, mib)), u.read.Load()
			u.send("42", noise()[:size])
			s.await("the body is read", func() bool { return u.read.Load() == start+int64(size) })
		})
	}
}

func TestLimitsDoNotApplyToARequestThatGetsItsKey(t *testing.T) {
	// A real server on a busy machine could take the half second that is allowed.
	free := lockerFunc(func(fn func(context.Context, string) error) error { return fn(t.Context(), "") })
	u := (&site{t: t}).uploads(httplock.Middleware(free, theKey, httplock.WaitingBodies(0, 0))(http.HandlerFunc(checksum)))
	u.send("42", noise()[:3<<20])
	u.send("43", noise()[:100])
}

func TestClientsThatLeaveTakeTheirBodiesAlong(t *testing.T) {
	s := onPostgres(t)
	files := tempFiles(t)
	u := s.uploads(s.byAccount(unreachable(t)))
	s.hold()
	body, send := io.Pipe()
	ctx, leave := context.WithCancel(t.Context())
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, u.server.URL+"/accounts/42", body)
	require.NoError(t, err)
	u.all.Go(func() { _, err := u.server.Client().Do(req); assert.Error(t, err) })
	_, err = send.Write(noise())
	require.NoError(t, err)
	s.await("the body is read", func() bool { return u.read.Load() == int64(len(noise())) })
	leave()
	require.NoError(t, send.CloseWithError(context.Canceled))
	assert.ErrorIs(t, receive(t, s.failures), context.Canceled)
	s.await("the file is closed", func() bool { return files() == 0 })
}

func TestFullDuplexRequestCanWaitForItsKey(t *testing.T) {
	s := onPostgres(t)
	u := s.uploads(s.byAccount(func(w http.ResponseWriter, r *http.Request) {
		for lines := bufio.NewScanner(r.Body); lines.Scan() && lines.Text() != "end"; {
			fmt.Fprintln(w, strings.ToUpper(lines.Text()))
			w.(http.Flusher).Flush()
		}
	}))
	// With "end" alone the handler returns while the sender is silent.
	for _, words := range [][]string{{"one", "two", "three", "end"}, {"end"}} {
		release, start := s.hold(), u.read.Load()
		body, send := io.Pipe()
		u.all.Go(func() {
			defer release()
			fmt.Fprintln(send, words[0])
			assert.Eventually(t, func() bool { return u.read.Load() > start }, patience, time.Millisecond)
		})
		res, err := u.server.Client().Post(u.server.URL+"/accounts/42", "", body)
		require.NoError(t, err)
		answers := bufio.NewScanner(res.Body)
		for i, next := range words[1:] {
			require.True(t, answers.Scan())
			assert.Equal(t, strings.ToUpper(words[i]), answers.Text())
			fmt.Fprintln(send, next)
		}
		assert.False(t, answers.Scan())
		assert.NoError(t, answers.Err())
		require.NoError(t, send.Close())
		require.NoError(t, res.Body.Close())
	}
}
