package txlocktest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/txlocktest"
)

func TestExpectForUpdateWorksUnderPrepareStmt(t *testing.T) {
	eachBed(t, everyDialect, func(t *testing.T, b bed) {
		pool, mock := b.open()
		db, err := gorm.Open(mockDialector(b.dialect, pool, mock), &gorm.Config{Logger: logger.Discard, PrepareStmt: true})
		require.NoError(t, err)
		jobs := func(db *gorm.DB) *gorm.DB { return db.WithContext(b.ctx).Table(" jobs").Select("id") }
		query := jobs(db.Session(&gorm.Session{DryRun: true})).Find(new([]int)).Statement.SQL.String()
		for range 2 {
			mock.ExpectBegin()
			txlocktest.ExpectForUpdate(mock, query).WillReturnRows(twoJobs())
			mock.ExpectCommit()
			var ids []int
			require.NoError(t, db.Transaction(func(tx *gorm.DB) error { return jobs(tx).Scopes(gormlock.ForUpdate()).Find(&ids).Error }))
			assert.Equal(t, []int{2, 5}, ids)
		}
		require.NoError(t, mock.ExpectationsWereMet())
	})
}
