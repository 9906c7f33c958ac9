package main

import (
	"net/http"
	"strconv"

	"github.com/gin-gonic/gin"
	"github.com/jmoiron/sqlx"
	"github.com/labstack/echo/v4"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/echolock"
	"github.com/txlock/txlock/ginlock"
	"github.com/txlock/txlock/httplock"
	"github.com/txlock/txlock/sqlxlock"
)

func accountKey(id string) (txlock.Key, error) {
	n, err := strconv.ParseInt(id, 10, 64)
	return accounts.ID(n), err
}

// order returns the status of the answer.
func order(r *http.Request, id string) int {
	tx, _ := httplock.Tx[*sqlx.Tx](r.Context())
	if _, err := tx.ExecContext(r.Context(), orderSQL, id); err != nil {
		return http.StatusInternalServerError
	}
	return http.StatusCreated
}

func ginRoutes(db *sqlx.DB) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	perAccount := ginlock.Middleware(sqlxlock.New(db, txlock.NoWait), func(c *gin.Context) (txlock.Key, error) {
		return accountKey(c.Param("id"))
	})
	router := gin.New()
	router.POST("/accounts/:id/orders", perAccount, func(c *gin.Context) { c.Status(order(c.Request, c.Param("id"))) })
	return router
}

func echoRoutes(db *sqlx.DB) http.Handler {
	perAccount := echolock.Middleware(sqlxlock.New(db, txlock.NoWait), func(c echo.Context) (txlock.Key, error) {
		return accountKey(c.Param("id"))
	})
	router := echo.New()
	router.POST("/accounts/:id/orders", func(c echo.Context) error { return c.NoContent(order(c.Request(), c.Param("id"))) }, perAccount)
	return router
}
