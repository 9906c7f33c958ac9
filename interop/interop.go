// Package interop makes the keys that locking libraries in other languages
// take on PostgreSQL, so that a Go service and theirs exclude each other.
//
//	err := locker.Do(ctx, interop.Rails("nightly-report"), report)
//
// On MySQL and MariaDB those libraries lock a name and not a number, so these
// keys do not exclude them there. Give that name to txlock.MySQLName.
//
// The keys are plain numbers, and print as such. Names are hashed as their
// UTF-8 bytes. As with [txlock.Name], an empty name gives an invalid key.
package interop

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"math"

	"github.com/txlock/txlock"
)

// Rails returns the key that the with_advisory_lock gem takes for a string. It
// matches an application that does not set WITH_ADVISORY_LOCK_PREFIX.
func Rails(name string) txlock.Key {
	if name == "" {
		return txlock.Key{}
	}
	return txlock.Pair(int32(crc32.ChecksumIEEE([]byte(name))&math.MaxInt32), 0)
}

// DjangoPglock returns the key that django-pglock's pglock.advisory takes for a
// string.
func DjangoPglock(name string) txlock.Key {
	if name == "" {
		return txlock.Key{}
	}
	sum := sha256.Sum256([]byte(name))
	return txlock.ID(int64(binary.LittleEndian.Uint64(sum[:])))
}
