package lease_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/testdb"
	"github.com/txlock/txlock/lease"
)

func BenchmarkLockAndRelease(b *testing.B) {
	for _, target := range testdb.All {
		b.Run(target.Name, func(b *testing.B) {
			ctx, store := b.Context(), lease.New(testdb.New(b, target).Open(b))
			require.NoError(b, store.Migrate(ctx))
			for b.Loop() {
				l, err := store.Lock(ctx, key)
				require.NoError(b, err)
				require.NoError(b, store.Release(ctx, key, l.Token))
			}
		})
	}
}
