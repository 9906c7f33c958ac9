//go:build unix

package lease_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/tests/testdb"
)

func TestAnotherProcessReleasesByToken(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		c := startChild(t, s.Database, "release")
		require.Equal(t, "ready", c.hear(t))
		c.say(mustLock(t, s.store, key).Token)
		require.Equal(t, "<nil>", c.hear(t))
		requireFree(t, s.rival, key)
	})
}

func TestHolderPausedPastItsTTLCannotPassGuard(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		control := startChild(t, s.Database, "guard")
		require.Equal(t, "ready", control.hear(t))
		control.say("go")
		require.Equal(t, "<nil>", control.hear(t))
		require.Equal(t, "<nil>", control.hear(t))

		c := startChild(t, s.Database, "guard")
		require.Equal(t, "ready", c.hear(t))
		require.NoError(t, c.Signal(syscall.SIGSTOP))
		s.awaitExpiry(t)
		c.say("go")
		require.NoError(t, c.Signal(syscall.SIGCONT))
		require.Contains(t, c.hear(t), "the lease has expired")
		require.Contains(t, c.hear(t), "could not be renewed")
	})
}

func TestOnceIsRepeatedAfterACrash(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		once := func() bool {
			ran, err := s.store.Once(t.Context(), key, time.Hour, func(context.Context) error { return nil })
			require.NoError(t, err)
			return ran
		}
		c := startChild(t, s.Database, "once")
		require.Equal(t, "ready", c.hear(t))
		require.False(t, once())
		require.NoError(t, c.Kill())
		s.awaitExpiry(t)
		require.True(t, once())
		require.False(t, once())
	})
}

func TestManyProcessesMigrateAtOnce(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		mustExec(t, s.witness, "DROP TABLE txlock_leases")
		var children [4]*child
		for i := range children {
			children[i] = startChild(t, s.Database, "migrate")
			require.Equal(t, "ready", children[i].hear(t))
		}
		for _, c := range children {
			c.say("go")
		}
		for _, c := range children {
			require.Equal(t, "<nil>", c.hear(t))
		}
		requireFree(t, s.store, key)
	})
}
