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
	if c.confirm = true; c.guess == lock.Postgres && !t.takesSeveral() {
		err = t.confirmApart(c)
	} else {
		err = engine.For(c.guess).Confirm(c, t)
	}
	confirmed := c.answered && !c.misdirected() || TurnedAwayByMock(err)
	if c.confirm, c.answered = false, false; confirmed {
		return nil
	}
	return err
}

// severalByType says for each type of wrapper whether it has passed on several
// statements in one text. One that prepares its statements cannot, and PostgreSQL's
// refusal would abort the transaction.
var severalByType sync.Map

func (t *handleTx) takesSeveral() bool {
	several, _ := severalByType.Load(reflect.TypeOf(t.handle))
	return several == true
}

// confirmApart confirms a PostgreSQL transaction without relying on a text of
// several statements. The first time, it finds out whether it could.
func (t *handleTx) confirmApart(c *call) error {
	_, known := severalByType.Load(reflect.TypeOf(t.handle))
	several, err := postgres.ConfirmApart(c, t, !known)
	if err == nil && !known && !c.answered {
		severalByType.Store(reflect.TypeOf(t.handle), several)
	}
	return err
}
