package postgres

import (
	"encoding/binary"
	"math/bits"
)

// HashText returns what hashtext(s) does on a little-endian server: Bob
// Jenkins' lookup3 hash with PostgreSQL's seed.
func HashText(s string) int32 { return int32(HashTextExtended(s, 0)) }

// HashTextExtended returns what hashtextextended(s, seed) does on a
// little-endian server.
func HashTextExtended(s string, seed int64) int64 {
	start := 0x9e3779b9 + 3923095 + uint32(len(s))
	h := lookup3{start, start, start}
	if seed != 0 {
		h[0] += uint32(seed >> 32)
		h[1] += uint32(seed)
		h.mix()
	}
	var block [12]byte
	for ; len(s) >= len(block); s = s[len(block):] {
		copy(block[:], s)
		h.add(&block)
		h.mix()
	}
	// The last word's lowest byte stays empty.
	clear(block[:])
	copy(block[9:], s[copy(block[:8], s):])
	h.add(&block)
	h.finish()
	return int64(h[1])<<32 | int64(h[2])
}

type lookup3 [3]uint32

func (h *lookup3) add(block *[12]byte) {
	for i := range h {
		h[i] += binary.LittleEndian.Uint32(block[4*i:])
	}
}

func (h *lookup3) mix() {
	for round, turn := range [...]int{4, 6, 8, 16, 19, 4} {
		this, next, last := round%3, (round+1)%3, (round+2)%3
		h[this] = (h[this] - h[last]) ^ bits.RotateLeft32(h[last], turn)
		h[last] += h[next]
	}
}

func (h *lookup3) finish() {
	for round, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
		this, last := (round+2)%3, (round+1)%3
		h[this] = (h[this] ^ h[last]) - bits.RotateLeft32(h[last], turn)
	}
}
