package orders

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spindle/spindle/appliance/exchange"
)

// Header is the first line of an order file.
const Header = "action,id,instrument,side,price,quantity"

// maxRowSize bounds the memory that a file without line ends can take, in bytes.
const maxRowSize = 64 << 10

const (
	actionColumn = iota
	idColumn
	instrumentColumn
	sideColumn
	priceColumn
	quantityColumn
)

var (
	columns = strings.Split(Header, ",")
	actions = map[string]Action{"limit": Limit, "ioc": IOC, "reduce": Reduce, "cancel": Cancel}
	sides   = map[string]exchange.Side{"buy": exchange.Buy, "sell": exchange.Sell}
)

// File checks a whole order file, so that a mistake is found before any order is sent.
func File(path string) (Flow, error) {
	if info, err := os.Stat(path); err != nil {
		return Flow{}, fmt.Errorf("order file: %w", err)
	} else if !info.Mode().IsRegular() {
		return Flow{}, fmt.Errorf("%s is not a regular file: orders are checked first and read again to be sent, so save them in one", path)
	}
	flow := Flow{Each: func(use func(Source) error) error {
		file, err := os.Open(path)
		if err != nil {
			return fmt.Errorf("order file: %w", err)
		}
		defer file.Close()
		return use(NewReader(path, file))
	}}
	err := flow.Each(func(s Source) (err error) {
		flow.Count, err = count(s)
		return err
	})
	return flow, err
}

// Reader reads an order file as a stream.
type Reader struct {
	name    string
	input   io.LimitedReader
	csv     *csv.Reader
	started bool
	row     []string
	err     error // The first mistake in the row.
}

// NewReader reads CSV from r. name is for its errors.
func NewReader(name string, r io.Reader) *Reader {
	reader := &Reader{name: name, input: io.LimitedReader{R: r}}
	reader.csv = csv.NewReader(&reader.input)
	reader.csv.ReuseRecord, reader.csv.FieldsPerRecord = true, -1
	return reader
}

// Next returns the next order. An error names the line and the column.
func (r *Reader) Next() (Order, error) {
	if !r.started {
		r.started = true
		if err := r.readHeader(); err != nil {
			return Order{}, err
		}
	}
	if err := r.readRow(); err != nil {
		return Order{}, err
	}
	if len(r.row) != len(columns) {
		line, _ := r.csv.FieldPos(0)
		return Order{}, fmt.Errorf("%s, line %d has %d fields: give each row the %d of %s", r.name, line, len(r.row), len(columns), Header)
	}
	r.err = nil
	o := r.order()
	return o, r.err
}

func (r *Reader) readHeader() error {
	err := r.readRow()
	if err == nil {
		r.row[0] = strings.TrimPrefix(r.row[0], "\uFEFF")
	}
	if errors.Is(err, io.EOF) || err == nil && !slices.Equal(r.row, columns) {
		return fmt.Errorf("%s does not start with the header of an order file: make its first line %s", r.name, Header)
	}
	return err
}

func (r *Reader) readRow() (err error) {
	r.input.N = maxRowSize
	switch r.row, err = r.csv.Read(); {
	case r.input.N == 0:
		return fmt.Errorf("%s has a row of over %d bytes: check for a quote that is never closed", r.name, maxRowSize)
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("%s: %w", r.name, err)
	}
	return err
}

func (r *Reader) order() Order {
	o := Order{Action: actions[r.row[actionColumn]]}
	if o.Action == 0 {
		r.refuse(actionColumn, "use limit, ioc, reduce or cancel")
	}
	o.ID = r.number(idColumn)
	if o.Action == Limit || o.Action == IOC {
		var err error
		name := r.row[instrumentColumn]
		if o.Instrument, err = exchange.ParseInstrument(name); err != nil || strings.TrimSpace(name) != name {
			r.refuse(instrumentColumn, "use a name of 1 to 16 bytes, without spaces around it")
		}
		if o.Side = sides[r.row[sideColumn]]; o.Side == 0 {
			r.refuse(sideColumn, "use buy or sell")
		}
		o.Price = r.number(priceColumn)
	}
	if o.Action != Cancel {
		o.Quantity = r.number(quantityColumn)
	}
	return o
}

func (r *Reader) number(column int) int64 {
	n, err := strconv.ParseInt(r.row[column], 10, 64)
	if err != nil || n <= 0 {
		cure := "use a whole number from 1 to 9223372036854775807"
		if column == priceColumn {
			cure += ", in ticks"
		}
		r.refuse(column, cure)
	}
	return n
}

func (r *Reader) refuse(column int, cure string) {
	if r.err == nil {
		line, _ := r.csv.FieldPos(column)
		r.err = fmt.Errorf("%s, line %d, column %d: %s %.40q: %s", r.name, line, column+1, columns[column], r.row[column], cure)
	}
}
