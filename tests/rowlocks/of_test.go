package rowlocks_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/gormlock"
)

// GORM takes the first alias in Table for the model's table.
func TestJoinLocksEveryTableThatTableLists(t *testing.T) {
	eachSite(t, servers, threeJobs, func(t *testing.T, s site) {
		for _, table := range []string{"jobs, owners AS o", "owners AS o, jobs", "jobs AS jobs LEFT JOIN owners o ON true"} {
			tx := s.gorm.Begin()
			require.NoError(t, tx.Model(&Job{}).Table(table).Select("jobs.id").Joins("LEFT JOIN runs ON false").
				Scopes(gormlock.ForUpdate()).Find(new([]Job)).Error, table)
			require.Empty(t, s.free(t, "jobs"), table)
			require.NoError(t, tx.Rollback().Error)
		}
	})
}
