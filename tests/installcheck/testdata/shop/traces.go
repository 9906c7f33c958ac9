package main

import (
	"context"
	"database/sql"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/otellock"
)

func requireSpans(ctx context.Context, pool *sql.DB) {
	spans := tracetest.NewSpanRecorder()
	locker := txlock.New(pool, otellock.Trace(otellock.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))))
	err := locker.Transact(ctx, accounts.ID(account), func(context.Context, *sql.Tx) error { return nil })
	if n := len(spans.Ended()); err != nil || n != 2 {
		log.Fatalf("%d spans in place of one for the wait and one for the hold: %v", n, err)
	}
}
