//go:build linux

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"strconv"
	"strings"
)

// natsSubject names the stream too. The answers go to subjects below "r", so there is one connection.
const natsSubject = "s"

// The three ways to publish. The batches are those of NATS's ADR-50, and have one answer each.
var (
	natsPlain  = protocol{"publish", greetNATS, repeat(plainPublish), decodeNATS}
	natsAtomic = protocol{"atomic batches", greetNATS, inBatches(appendAtomic), decodeNATS}
	natsFast   = protocol{"fast batches", greetNATS, inBatches(appendFast), decodeNATS}
)

var (
	payload      = fmt.Appendf(nil, " %d\r\n%s\r\n", len(message), message[:])
	plainPublish = append([]byte("PUB "+natsSubject+" r.r"), payload...)
)

func greetNATS(conn *bufio.ReadWriter) error {
	fmt.Fprint(conn, `CONNECT {"verbose":false,"pedantic":false,"headers":true,"no_responders":true}`, "\r\nSUB r.> 1\r\nPING\r\n")
	if err := conn.Flush(); err != nil {
		return err
	}
	for {
		switch line, err := conn.ReadString('\n'); {
		case err != nil || line == "PONG\r\n":
			return err
		case strings.HasPrefix(line, "-ERR"):
			return fmt.Errorf("it answered %q", line)
		}
	}
}

// inBatches publishes a lone message plainly, which is quicker.
func inBatches(appendMessage func(out []byte, batch, sequence int64, last bool) []byte) func([]byte, int) []byte {
	var batch int64
	return func(out []byte, count int) []byte {
		if count == 1 {
			return append(out, plainPublish...)
		}
		batch++
		for i := 1; i <= count; i++ {
			out = appendMessage(out, batch, int64(i), i == count)
		}
		return out
	}
}

func appendAtomic(out []byte, batch, sequence int64, last bool) []byte {
	header := make([]byte, 0, 128)
	header = strconv.AppendInt(append(header, "NATS/1.0\r\nNats-Batch-Id:"...), batch, 36)
	header = strconv.AppendInt(append(header, "\r\nNats-Batch-Sequence:"...), sequence, 10)
	out = append(out, "HPUB "+natsSubject+" "...)
	if last {
		header = append(header, "\r\nNats-Batch-Commit:1"...)
		out = append(out, "r.r "...)
	}
	header = append(header, "\r\n\r\n"...)
	out = append(strconv.AppendInt(out, int64(len(header)), 10), ' ')
	out = append(strconv.AppendInt(out, int64(len(header)+len(message)), 10), "\r\n"...)
	return append(append(append(out, header...), message[:]...), "\r\n"...)
}

// appendFast says all in the reply's subject: r.BATCH.FLOW.GAPS.SEQUENCE.OPERATION.$FI
func appendFast(out []byte, batch, sequence int64, last bool) []byte {
	operation := ".1.$FI" // Append.
	if sequence == 1 {
		operation = ".0.$FI" // Start.
	} else if last {
		operation = ".2.$FI" // Commit.
	}
	out = strconv.AppendInt(append(out, "PUB "+natsSubject+" r."...), batch, 36)
	out = strconv.AppendInt(append(out, ".65535.fail."...), sequence, 10)
	return append(append(out, operation...), payload...)
}

// decodeNATS relies on JetStream's answers being one line of JSON.
func decodeNATS(in []byte) (used, answered int, _ error) {
	for {
		line, rest, whole := bytes.Cut(in[used:], []byte("\r\n"))
		var body []byte
		if bytes.HasPrefix(line, []byte("MSG ")) {
			body, rest, whole = bytes.Cut(rest, []byte("\r\n"))
		}
		switch {
		case !whole:
			return used, answered, nil
		case bytes.HasPrefix(body, []byte(`{"stream":`)):
			answered += acknowledged(body)
		case bytes.HasPrefix(body, []byte(`{"type":"ack"`)): // A fast batch's progress.
		case bytes.HasPrefix(line, []byte("PING")), bytes.HasPrefix(line, []byte("INFO ")):
		default:
			return 0, 0, fmt.Errorf("it answered %.300q", in[used:])
		}
		used = len(in) - len(rest)
	}
}

func acknowledged(ack []byte) int {
	_, count, batch := bytes.Cut(ack, []byte(`"count":`))
	if !batch {
		return 1
	}
	n, _ := strconv.ParseUint(string(bytes.TrimSuffix(count, []byte("}"))), 10, 31) // With 0 the trial fails.
	return int(n)
}
