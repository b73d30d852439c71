package reporter

import (
	"context"
	_ "embed" // For the schema.
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

//go:embed schema.sql
var schema string

// databaseTimeout is how long one step may take. Then the connection is dropped, and made again.
const databaseTimeout = time.Minute

// position is the first event that the database lacks.
type position struct {
	shard   string
	lineage lineage
	next    uint64
}

type database struct{ conn *pgx.Conn }

// connect also makes the tables, if they are not there.
func connect(ctx context.Context, config *pgx.ConnConfig) (*database, error) {
	connecting, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(connecting, config)
	if err != nil {
		return nil, err
	}
	db := &database{conn}
	err = db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		// A reporter whose machine dies in mid-transaction must not keep its locks.
		_, err := tx.Exec(ctx, `set idle_in_transaction_session_timeout = '1min'; select pg_advisory_xact_lock(hashtext('venue schema'))`)
		if err != nil {
			return err
		}
		var made bool
		if err := tx.QueryRow(ctx, `select to_regclass('positions') is not null`).Scan(&made); err != nil || made {
			return err
		}
		_, err = tx.Exec(ctx, schema)
		return err
	})
	if err != nil {
		db.close()
		return nil, err
	}
	return db, nil
}

func (db *database) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = db.conn.Close(ctx) // It is closed in any case.
}

func (db *database) transact(ctx context.Context, do func(context.Context, pgx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	return pgx.BeginTxFunc(ctx, db.conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error { return do(ctx, tx) })
}

// join returns the next event of a lineage, which is at least at.next. If that is 0, and the shard
// is known only in other lineages, the error is pgx.ErrNoRows.
func (db *database) join(ctx context.Context, at position) (next uint64, err error) {
	err = db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, `
			insert into positions (shard, lineage, next_event)
			select $1, $2, greatest($3::bigint, 1)
			where $3::bigint > 0 or (select coalesce(bool_or(lineage = $2), true) from positions where shard = $1)
			on conflict (shard, lineage) do update set next_event = greatest(positions.next_event, excluded.next_event)
			returning next_event`, at.shard, at.lineage.String(), at.next).Scan(&next)
	})
	return next, err
}

// commit stores a batch only if the position is still where the batch starts. The update waits for
// any other transaction that has moved it, and then sees its outcome.
func (db *database) commit(ctx context.Context, b *batch) error {
	return db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		moved, err := tx.Exec(ctx, `update positions set next_event = $4 where shard = $1 and lineage = $2 and next_event = $3`,
			b.from.shard, b.from.lineage.String(), b.from.next, b.next)
		if err != nil {
			return err
		}
		if moved.RowsAffected() == 0 {
			return errors.New("another reporter has moved the position: that does no harm, but one is enough")
		}
		if err := copyRows(ctx, tx, "trades", tradeColumns, b.trades); err != nil {
			return err
		}
		return copyRows(ctx, tx, "order_history", historyColumns, b.history)
	})
}

func copyRows(ctx context.Context, tx pgx.Tx, table string, columns []string, rows []row) (err error) {
	if len(rows) > 0 {
		_, err = tx.CopyFrom(ctx, pgx.Identifier{table}, columns, pgx.CopyFromRows(rows))
	}
	return err
}
