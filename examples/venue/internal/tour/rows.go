package tour

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

const shownColumns = "shard, event, instrument, price, quantity, maker, taker, taker_side"

// ShowTrades waits until a database has its tables and at least so many trades, and writes the latest.
func ShowTrades(ctx context.Context, database string, least int, w io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, database)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for {
		rows, _ := conn.Query(ctx, `select format(E'%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s', `+shownColumns+`)
			from trades order by reported_at desc, event desc limit 10`) // CollectRows returns the error.
		lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err == nil && len(lines) >= least {
			_, err := fmt.Fprintf(w, "  %s\n  %s\n", strings.ReplaceAll(shownColumns, ", ", "\t"), strings.Join(lines, "\n  "))
			return err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("the trades have not reached the database, so see the reporter's log: %w", errors.Join(context.Cause(ctx), err))
		}
	}
}
