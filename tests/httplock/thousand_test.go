// Under -race, net/http's client takes half a minute to feed a thousand streams.

//go:build !race

package httplock_test

import (
	"bytes"
	"net/http"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestThousandWaitingUploadsTakeBoundedMemory(t *testing.T) {
	const waiters, size = 1000, 200 << 10
	s := onPostgres(t)
	files, data := tempFiles(t), noise()
	u := s.uploads(s.byAccount(checksum))
	release := s.hold()
	defer release()
	before := liveHeap()
	for i := range waiters {
		u.send("42", data[i:][:size])
	}
	s.await("every body is read", func() bool { return u.read.Load() == waiters*size })

	// This includes the client, and what the server needs for any request.
	grown := liveHeap() - before
	t.Logf("%d MiB of bodies wait in %d MiB of heap", waiters*size>>20, grown>>20)
	assert.Less(t, grown, int64(64<<20))
	if runtime.GOOS == "linux" {
		assert.NotZero(t, files())
	}
	status, _ := u.post("/accounts/43", bytes.NewReader(data[:2<<20]))
	assert.Equal(t, http.StatusOK, status, "another key is served meanwhile")

	release()
	u.all.Wait()
	assert.Zero(t, files())
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
