package ring_test

import (
	"fmt"
	"log"

	"github.com/spindle/spindle/ring"
)

// A diamond: two handlers work side by side, and a third follows both.
func Example() {
	type order struct{ quantity, price, value, fee int }
	r, err := ring.New[order](1024)
	if err != nil {
		log.Fatal(err)
	}
	value := &ring.Handler[order]{Event: func(_ uint64, o *order, _ bool) error {
		o.value = o.quantity * o.price
		return nil
	}}
	fee := &ring.Handler[order]{Event: func(_ uint64, o *order, _ bool) error {
		o.fee = o.quantity / 10
		return nil
	}}
	bill := &ring.Handler[order]{Event: func(seq uint64, o *order, _ bool) error {
		fmt.Println("order", seq, "costs", o.value+o.fee)
		return nil
	}}
	r.Handle(value, fee).Then(bill)
	producer := r.Producer(nil)
	r.Start()

	for _, quantity := range []int{10, 20} {
		seq, err := producer.Claim(1)
		if err != nil {
			log.Fatal(err)
		}
		*r.At(seq) = order{quantity: quantity, price: 5}
		producer.Publish(seq, 1)
	}
	r.Close()
	if err := r.Wait(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// order 0 costs 51
	// order 1 costs 102
}

// Records of varying length, polled by hand.
func ExampleRecords() {
	r, err := ring.NewRecords(1<<16, 256)
	if err != nil {
		log.Fatal(err)
	}
	writer, poller := r.Writer(nil), r.Poller(nil)
	r.Start()

	for _, text := range []string{"short", "somewhat longer"} {
		seq, record, err := writer.TryClaim(len(text))
		if err != nil {
			log.Fatal(err)
		}
		copy(record.Payload(), text)
		writer.Publish(seq)
	}
	r.Close()
	for !poller.Done() {
		poller.Poll(func(_ uint64, record *ring.Record, endOfBatch bool) {
			fmt.Printf("%s %v\n", record.Payload(), endOfBatch)
		})
	}
	// Output:
	// short false
	// somewhat longer true
}
