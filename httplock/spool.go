package httplock

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync/atomic"
)

// maxInMemory is how much of all spools together is kept in memory.
const maxInMemory = 16 << 20

// The bytes in all of the process's spools, and those of them that are in memory.
var spooled, spooledInMemory byteCount

type byteCount struct{ atomic.Int64 }

// addWithin adds n unless the count would then be over limit.
func (c *byteCount) addWithin(n, limit int64) bool {
	if c.Add(n) > limit {
		c.Add(-n)
		return false
	}
	return true
}

// spool keeps bytes in memory while the process has room for them, and the rest
// in a temporary file. All writing comes before the first read.
type spool struct {
	size     int64
	inMemory int64
	memory   bytes.Buffer
	file     *os.File
	unlinked bool  // the file has no name any more
	offset   int64 // of the next read of the file
}

// add keeps all of p or none of it. total is the limit for all spools together.
func (s *spool) add(p []byte, total int64) error {
	n := int64(len(p))
	if !spooled.addWithin(n, total) {
		return fmt.Errorf("the bodies of waiting requests take %d bytes already, the most that WaitingBodies allows", total)
	}
	if s.file == nil && spooledInMemory.addWithin(n, maxInMemory) {
		s.memory.Write(p)
		s.inMemory += n
	} else if err := s.addToFile(p); err != nil {
		spooled.Add(-n)
		return err
	}
	s.size += n
	return nil
}

func (s *spool) addToFile(p []byte) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "httplock-"); err != nil {
			return err
		}
		// Without a name, not even a crash leaves the file behind. Windows refuses this.
		s.unlinked = os.Remove(s.file.Name()) == nil
	}
	_, err = s.file.WriteAt(p, s.size-s.inMemory)
	return err
}

func (s *spool) Read(p []byte) (int, error) {
	if s.memory.Len() > 0 {
		return s.memory.Read(p)
	}
	unread := s.size - s.inMemory - s.offset
	if unread == 0 {
		return 0, io.EOF
	}
	n, err := s.file.ReadAt(p[:min(int64(len(p)), unread)], s.offset)
	s.offset += int64(n)
	if err != nil {
		return n, fmt.Errorf("httplock: read the request's body back from its temporary file: %v", err)
	}
	return n, nil
}

// free empties the spool and gives its room back.
func (s *spool) free() {
	spooled.Add(-s.size)
	spooledInMemory.Add(-s.inMemory)
	if s.file != nil {
		_ = s.file.Close()
		if !s.unlinked {
			_ = os.Remove(s.file.Name())
		}
	}
	*s = spool{}
}
