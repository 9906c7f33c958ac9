package sqldriver

import (
	"reflect"
	"sync"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// confirm has the middleware or the server vouch for a transaction that the
// handle's type does not prove.
func (t *handleTx) confirm(c *call) (err error) {
	if t.proof != unproven {
		return nil
	}
	var prepares bool
	if c.confirm = true; c.guess == lock.Postgres {
		prepares, err = t.prepares(c)
	}
	switch {
	case err != nil || c.answered:
	case prepares:
		err = postgres.ConfirmApart(c, t)
	default:
		err = engine.For(c.guess).Confirm(c, t)
	}
	confirmed := c.answered && !c.misdirected() || TurnedAwayByMock(err)
	if c.confirm, c.answered = false, false; confirmed {
		return nil
	}
	return err
}

// preparesByType says for each type of wrapper whether it prepares its statements.
// Such a one cannot send several in one text, and PostgreSQL's refusal would abort the transaction.
var preparesByType sync.Map

// prepares asks the server about the first handle of each type.
func (t *handleTx) prepares(c *call) (bool, error) {
	handleType := reflect.TypeOf(t.handle)
	if prepares, known := preparesByType.Load(handleType); known {
		return prepares == true, nil
	}
	prepares, err := postgres.Prepares(Undeclared(c), t)
	if err == nil && !c.answered {
		preparesByType.Store(handleType, prepares)
	}
	return prepares, err
}
