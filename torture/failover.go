package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"
)

// A failover is a way to make the standby the primary. There is one in each round.
type failover struct {
	fault fault
	// prepare runs between rounds, unless it is nil.
	prepare func(context.Context, *cluster) error
	// strike leaves the new primary in the cluster, and may use up to outage.
	strike func(ctx context.Context, c *cluster, outage time.Duration) error
	// unprotected is the kinds of operation that promise nothing while it goes on.
	unprotected []kind
}

// A commit that is cancelled while it waits for the standby can be read, and is lost
// with the old primary. An operation that only reads cannot tell.
var promotion = &failover{faultPromotion, attachStandby, promote, []kind{kindShared, kindDo, kindSession}}

// The old primary keeps its locks. A write or the end of a Do finds out that they
// are void, but nothing tells a transaction that only reads, or a Session.
var switchover = &failover{faultSwitchover, nil, switchOver, []kind{kindShared, kindSession}}

// A period is the time that one failover took.
type period struct{ from, to instant }

// protected returns the history without the operations that f leaves unprotected.
func (f *failover) protected(history []*op, failovers []period) []*op {
	return slices.DeleteFunc(history, func(o *op) bool {
		return slices.ContainsFunc(failovers, func(p period) bool {
			return o.Call < p.to && o.Return > p.from && slices.Contains(f.unprotected, o.Kind)
		})
	})
}

func attachStandby(ctx context.Context, c *cluster) (err error) {
	// The copy comes first, so that it does not wait for a standby of its own.
	if c.standby, err = newNode(c.set.Standby(ctx, c.primary.Server)); err != nil {
		return err
	}
	if err := c.primary.exec(ctx, "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"); err != nil {
		return err
	}
	return c.primary.await(ctx, "SELECT count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = 'sync'")
}

// promote first takes the standby away, so that the old primary is stopped with
// commits that wait for it and that the new primary will never have.
func promote(ctx context.Context, c *cluster, outage time.Duration) error {
	c.standby.Stop()
	time.Sleep(outage)
	c.primary.Kill()
	_ = c.primary.admin.Close()
	c.primary, c.standby = c.standby, nil
	if err := c.primary.Start(ctx); err != nil {
		return err
	}
	return c.primary.await(ctx, "SELECT pg_promote()")
}

// switchOver leaves the old primary running, with its clients, as a replica.
func switchOver(ctx context.Context, c *cluster, _ time.Duration) error {
	if err := c.primary.exec(ctx, "SET GLOBAL read_only = 1"); err != nil {
		return err
	}
	file, position, err := logEnd(ctx, c.primary)
	if err != nil {
		return err
	}
	if err := c.standby.await(ctx, fmt.Sprintf("SELECT MASTER_POS_WAIT('%s', %d, 1) >= 0", file, position)); err != nil {
		return err
	}
	c.primary, c.standby = c.standby, c.primary
	if err := follow(ctx, c.standby, c.primary); err != nil {
		return err
	}
	return c.primary.exec(ctx, "STOP SLAVE", "RESET SLAVE ALL", "SET GLOBAL read_only = 0")
}

// follow has replica repeat whatever primary writes from now on.
func follow(ctx context.Context, replica, primary *node) error {
	file, position, err := logEnd(ctx, primary)
	if err != nil {
		return err
	}
	account, err := mysql.ParseDSN(primary.DSN)
	if err != nil {
		return err
	}
	var port int
	if err := primary.admin.GetContext(ctx, &port, "SELECT @@port"); err != nil {
		return err
	}
	return replica.exec(ctx, "SET GLOBAL read_only = 1",
		fmt.Sprintf("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %d, MASTER_USER = '%s', MASTER_PASSWORD = '%s', "+
			"MASTER_LOG_FILE = '%s', MASTER_LOG_POS = %d, MASTER_USE_GTID = no", port, account.User, account.Passwd, file, position),
		"START SLAVE")
}

func logEnd(ctx context.Context, n *node) (file string, position int64, err error) {
	var included, excluded string
	err = n.admin.QueryRowContext(ctx, "SHOW MASTER STATUS").Scan(&file, &position, &included, &excluded)
	return file, position, err
}
