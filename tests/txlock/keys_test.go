package txlock_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

// Releases that run side by side must exclude each other, so these never change.
func TestKeyNumbersAreFrozen(t *testing.T) {
	for want, key := range map[int64]txlock.Key{
		7440995589958059143: txlock.Name("nightly-report"),
		4097093253131737194: txlock.Namespace("account").ID(42),
		42:                  txlock.ID(42),
		759228614:           txlock.HashText("nightly-report"),
		-1477818771:         txlock.HashText(""),
		1075015857:          txlock.HashText("a"),
		1021725223:          txlock.HashText("hello world"),
		1400155871:          txlock.HashText("hello world!"),
		1803541471:          txlock.HashText("héllo 世界"),
	} {
		got, ok := key.ID()
		require.True(t, ok)
		require.Equal(t, want, got, key)
		_, _, ok = key.Pair()
		require.False(t, ok)
	}
}

func TestKeyOrderIsFrozen(t *testing.T) {
	want := []txlock.Key{
		{}, txlock.ID(math.MinInt64), txlock.ID(-1), txlock.ID(0), txlock.ID(math.MaxInt64),
		txlock.Pair(math.MinInt32, 5), txlock.Pair(0, -1), txlock.Pair(0, 0), txlock.Pair(0, 1), txlock.Pair(1, math.MinInt32),
	}
	got := slices.Clone(want)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(got), func(i, j int) { got[i], got[j] = got[j], got[i] })
	slices.SortFunc(got, txlock.Key.Compare)
	require.Equal(t, want, got)
}

func TestKeysWithTheSameNumbersAreEqual(t *testing.T) {
	require.True(t, txlock.Name("account:-42").Equal(txlock.Namespace("account").ID(-42)))
	require.True(t, txlock.Name("import:a.csv").Equal(txlock.Namespace("import").Name("a.csv")))
	require.True(t, txlock.HashText("a").Equal(txlock.ID(1075015857)))
	require.False(t, txlock.Name("a").Equal(txlock.Name("A")))
	require.False(t, txlock.ID(0).Equal(txlock.Pair(0, 0)))
	require.False(t, txlock.ID(0).Equal(txlock.Key{}))

	a, b, ok := txlock.Pair(-1, math.MinInt32).Pair()
	require.Equal(t, []any{int32(-1), int32(math.MinInt32), true}, []any{a, b, ok})
	_, ok = txlock.Pair(1, 2).ID()
	require.False(t, ok)
}

func TestKeyPrintsItsName(t *testing.T) {
	require.Equal(t, "account:42", txlock.Namespace("account").ID(42).String())
	require.Equal(t, "-7", txlock.ID(-7).String())
	require.Equal(t, "1,-2", txlock.Pair(1, -2).String())
	long := txlock.Name(strings.Repeat("世", 1<<18)).String()
	require.Less(t, len(long), 210)
	require.True(t, utf8.ValidString(long))
}

var keySink txlock.Key

func TestMakingAKeyAllocatesAtMostOnce(t *testing.T) {
	name, ns := strings.Repeat("n", 40), txlock.Namespace("account")
	require.Zero(t, testing.AllocsPerRun(100, func() { keySink = txlock.Name(name[:20]) }))
	require.LessOrEqual(t, testing.AllocsPerRun(100, func() { keySink = txlock.Name(name) }), 1.0)
	require.LessOrEqual(t, testing.AllocsPerRun(100, func() { keySink = ns.ID(math.MinInt64) }), 1.0)
	require.LessOrEqual(t, testing.AllocsPerRun(100, func() { keySink = ns.Name("a.csv") }), 1.0)
	require.True(t, keySink.Valid())
}

func TestHashesMatchTheServer(t *testing.T) {
	db := testdb.New(t, testdb.PostgresPgx).Open(t)
	random, alphabet := rand.New(rand.NewPCG(7, 7)), []rune("aZ09 '\"\\\n\x01\x7féß世界🔒")
	for range 1000 {
		runes := make([]rune, random.IntN(60))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		var hashText, name int64
		require.NoError(t, db.QueryRow(`SELECT hashtext($1), ('x' || left(encode(sha256(convert_to($1, 'UTF8')), 'hex'), 16))::bit(64)::int8`,
			string(runes)).Scan(&hashText, &name))
		got, _ := txlock.HashText(string(runes)).ID()
		require.Equal(t, hashText, got, "%q", runes)
		got, _ = txlock.Name(string(runes)).ID()
		require.Equal(t, name, got, "%q", runes)
	}
}
