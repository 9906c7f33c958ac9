package dropped

import "github.com/txlock/txlock"

func inATest() { txlock.XactLock(ctx, tx, key) }
