package echo

import (
	"github.com/labstack/echo/v4"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
)

func mistakes(locker *txlock.Locker) {
	echo.WrapMiddleware(httplock.Middleware(locker)) // want "commits the failed request; use echolock.Middleware"
	locked := httplock.Middleware(locker)
	echo.WrapMiddleware(locked) // want "echolock"
}

func Middleware() func(any) any { return nil }

func correct(locker *txlock.Locker, other func(any) any) {
	echo.WrapMiddleware(Middleware())
	replaced := httplock.Middleware(locker)
	replaced = other
	echo.WrapMiddleware(replaced)
}
