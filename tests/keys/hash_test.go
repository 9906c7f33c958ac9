// Package keys_test checks the keys that other code already uses against the
// servers, and pins what docs/formats.md says of them.
package keys_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

// basicPlane has characters of up to 3 bytes, with those that mean something in SQL.
var basicPlane = []rune("abcXYZ019 _-:.,;'\"`\\%?$#/*\t\néÉßİıΣςЖ世界€")

func randomText(random *rand.Rand, alphabet []rune, length int) string {
	text := make([]rune, length)
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

func TestHashTextExtendedEqualsTheServers(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(1, 2)), append([]rune("🔒"), basicPlane...)
	var texts []string
	var seeds []int64
	for i := range 3000 {
		texts = append(texts, randomText(random, alphabet, 1+i%50))
		seeds = append(seeds, []int64{0, 1, -1, 1 << 32, math.MinInt64, math.MaxInt64, int64(random.Uint64())}[i%7])
	}
	rows, err := testdb.New(t, testdb.PostgresPgx).Witness(t).Query(
		"SELECT name, seed, hashtextextended(name, seed) FROM unnest($1::text[], $2::int8[]) AS given(name, seed)", texts, seeds)
	require.NoError(t, err)
	defer rows.Close()
	compared := 0
	for ; rows.Next(); compared++ {
		var text string
		var seed, want int64
		require.NoError(t, rows.Scan(&text, &seed, &want))
		require.True(t, txlock.HashTextExtended(text, seed).Equal(txlock.ID(want)), "%q with seed %d", text, seed)
	}
	require.NoError(t, rows.Err())
	require.Equal(t, len(texts), compared)
}

func TestHashTextExtendedIsFrozen(t *testing.T) {
	for text, want := range map[string]int64{"nightly-report": -1761082894366742330, "café": 2866814374384725210, "42": -2402356501652256834} {
		assert.True(t, txlock.HashTextExtended(text, 0).Equal(txlock.ID(want)), text)
	}
	assert.False(t, txlock.HashTextExtended("", 0).Valid())
}
