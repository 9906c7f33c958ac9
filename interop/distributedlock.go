package interop

import (
	"crypto/sha1"
	"encoding/binary"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/txlock/txlock"
)

const (
	packedChars = 9 // of 7 bits each, with one bit left to mark the end
	charBits    = 7
)

var hexKey = regexp.MustCompile(`^([[:xdigit:]]{8})(,?)([[:xdigit:]]{8})$`)

// DistributedLock returns the key of the .NET library DistributedLock for
// new PostgresAdvisoryLockKey(name, allowHashing: true). A name that it accepts
// without hashing has the same key with it.
func DistributedLock(name string) txlock.Key {
	if name == "" {
		return txlock.Key{}
	}
	if len(name) <= packedChars && !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		return halves(pack(name))
	}
	if match := hexKey.FindStringSubmatch(name); match != nil {
		n, _ := strconv.ParseUint(match[1]+match[3], 16, 64) // 16 hex digits always fit
		if match[2] == "," {
			return halves(n)
		}
		return txlock.ID(int64(n))
	}
	sum := sha1.Sum([]byte(name))
	return txlock.ID(int64(binary.LittleEndian.Uint64(sum[:])))
}

// pack returns the characters of name, then a 0 bit, then 1 bits to the end.
func pack(name string) uint64 {
	var bits uint64
	for i := range len(name) {
		bits |= uint64(name[i]) << (64 - charBits*(i+1))
	}
	padding := charBits * (packedChars - len(name))
	return bits | (1<<padding - 1)
}

func halves(n uint64) txlock.Key { return txlock.Pair(int32(n>>32), int32(n)) }
