//go:build linux

package stored

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/netpath/client"
)

// These are from docs/reference/protocol.md. Nothing here uses the protocol's own code.
const (
	versionAt, kindAt, flagsAt, sessionAt, numberAt, bodyAt = 1, 2, 3, 16, 24, 32
	feedPortAt                                              = bodyAt + 4
	replyHeaderSize                                         = 16
	// The parts of a signature, back from the datagram's end.
	signatureSize, runBack, counterBack, tagSize = 36, 32, 24, 16

	kindOpen, kindRequests, kindQuery                                   = 1, 2, 4
	kindOpened, kindReplies, kindUnsupported, kindChallenge, kindResult = 129, 130, 134, 137, 141

	codeUnknownType, codeMalformed = 0xFF00, 0xFF01
)

var le = binary.LittleEndian

// turn is a client's datagram and the node's answer. A file of them has a line of hexadecimal for
// each, after "> " and "< ".
type turn struct{ question, answer []byte }

func (g generation) turns(t *testing.T, name string) (all []turn) {
	t.Helper()
	for words := range slices.Chunk(strings.Fields(string(g.read(t, name+".txt"))), 4) {
		question, err1 := hex.DecodeString(words[1])
		answer, err2 := hex.DecodeString(words[3])
		must(t, errors.Join(err1, err2))
		all = append(all, turn{question, answer})
	}
	if len(all) == 0 {
		t.Fatalf("%s is empty", name)
	}
	return all
}

func (g generation) writeTurns(t *testing.T, name string, all []turn) {
	var text []byte
	for _, turn := range all {
		text = fmt.Appendf(text, "> %x\n< %x\n", turn.question, turn.answer)
	}
	g.write(t, name+".txt", text)
}

// socket is a UDP port on loopback.
type socket struct{ *net.UDPConn }

func newSocket(t *testing.T) socket {
	t.Helper()
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return socket{conn}
}

func (s socket) addr() netip.AddrPort { return s.LocalAddr().(*net.UDPAddr).AddrPort() }

func (s socket) send(datagram []byte, to netip.AddrPort) { _, _ = s.WriteToUDPAddrPort(datagram, to) } // Its answer would be missed.

// receive returns nil after a silence, or once the socket is closed.
func (s socket) receive(patience time.Duration) ([]byte, netip.AddrPort) {
	_ = s.SetReadDeadline(time.Now().Add(patience))
	buffer := make([]byte, 2048)
	n, from, err := s.ReadFromUDPAddrPort(buffer)
	if err != nil {
		return nil, from
	}
	return buffer[:n], from
}

// next returns the next datagram that starts with a prefix.
func (s socket) next(t *testing.T, prefix []byte) []byte {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; {
		datagram, _ := s.receive(time.Until(deadline))
		if datagram == nil {
			t.Fatalf("the node sends nothing that starts with %x", prefix)
		}
		if bytes.HasPrefix(datagram, prefix) {
			return datagram
		}
	}
}

// serve answers each datagram, unless answer returns nil, until stop is called or the test ends.
func serve(t *testing.T, answer func(s socket, question []byte) []byte) (addr netip.AddrPort, stop func()) {
	s, done := newSocket(t), make(chan struct{})
	go func() {
		defer close(done)
		for question, from := s.receive(time.Hour); question != nil; question, from = s.receive(time.Hour) {
			if datagram := answer(s, question); datagram != nil {
				s.send(datagram, from)
			}
		}
	}()
	stop = func() {
		_ = s.Close()
		<-done
	}
	t.Cleanup(stop)
	return s.addr(), stop
}

// secret is a client's, or nil for a conversation without keys.
type secret []byte

func (key secret) sign(datagram []byte) []byte {
	if key == nil {
		return datagram
	}
	mac, signed := hmac.New(sha256.New, key), datagram[:len(datagram)-tagSize]
	mac.Write(signed)
	return slices.Concat(signed, mac.Sum(nil)[:tagSize])
}

func (key secret) split(datagram []byte) (body, signature []byte) {
	if key == nil {
		return datagram[bodyAt:], nil
	}
	return datagram[bodyAt : len(datagram)-signatureSize], datagram[len(datagram)-signatureSize : len(datagram)-tagSize]
}

// parties are those of the conversation "signed" or "unsigned".
type parties struct {
	secret   secret
	options  client.Options
	nodeArgs []string
}

var conversations = []string{"unsigned", "signed"}

func (g generation) parties(t *testing.T, name string) (p parties) {
	t.Helper()
	if p.options = (client.Options{Client: 7, Window: 64}); name == "unsigned" {
		return p
	}
	all := g.files(t, "test-keys")
	keys := all.writeTo(t, t.TempDir())
	var err1, err2 error
	p.secret, err1 = hex.DecodeString(strings.Fields(string(all[clientKey]))[3])
	p.options.Key, err2 = client.LoadKey(filepath.Join(keys, clientKey))
	must(t, errors.Join(err1, err2))
	p.nodeArgs = []string{"--node-key", filepath.Join(keys, "node-test-only-a.key")}
	return p
}

func (g generation) startFor(t *testing.T, p parties) *child.Node {
	return spindle.start(t, g.unpack(t, "lone"), p.nodeArgs...)
}

// converse is the client's side. Since it also meets each generation's recorded answers, it must
// go on asking the same.
func converse(t *testing.T, addr netip.AddrPort, o client.Options) {
	s, name := dial(t, addr, o), instrument("TALK")
	_, err1 := client.Send(s, exchange.Place{ID: 1, Price: 100, Quantity: 10, Instrument: name, Side: exchange.Sell})
	_, err2 := client.Send(s, exchange.Place{ID: 2, Price: 100, Quantity: 3, Instrument: name, Side: exchange.Buy, IOC: true})
	must(t, errors.Join(err1, err2))
	if acks := poll(t, s); len(acks) != 2 || acks[0].Open != 10 || acks[1].Filled != 3 {
		t.Errorf("two orders: %+v", acks)
	}
	if ack, err := client.Call[exchange.Ack](t.Context(), s, exchange.Reduce{ID: 1, Quantity: 2}); err != nil || ack.Open != 5 {
		t.Errorf("a reduction: %+v, %v", ack, err)
	}
	depth, err := client.Query[exchange.Depth](t.Context(), s, exchange.GetDepth{Instrument: name})
	if asks := depth.Asks.Items(); err != nil || len(asks) != 1 || asks[0].Quantity != 5 {
		t.Errorf("a query: %+v, %v", asks, err)
	}
	wantRejection(t, s, exchange.Cancel{ID: 9}, exchange.CodeUnknownOrder)
	wantRejection(t, s, client.Payload{Type: 999}, codeUnknownType)
	must(t, s.Close())
}

func wantRejection[M client.Message](t *testing.T, s *client.Session, request M, code uint16) {
	t.Helper()
	_, err := client.Call[exchange.Ack](t.Context(), s, request)
	if rejected, ok := errors.AsType[*client.RejectedError](err); !ok || rejected.Code != code {
		t.Fatalf("%+v: got %v, and want code %d", request, err, code)
	}
}

// recordConversations stands between a client and a node, and loses the first answer to request 3.
func (g generation) recordConversations(t *testing.T) {
	for _, name := range conversations {
		p, back := g.parties(t, name), newSocket(t)
		node := g.startFor(t, p)
		var turns []turn
		lost := false
		addr, stop := serve(t, func(front socket, question []byte) []byte {
			back.send(question, node.Listen)
			answer, _ := back.receive(time.Minute)
			for resent := question; resent != nil; {
				resent, _ = front.receive(time.Millisecond)
			}
			if turns = append(turns, turn{question, answer}); !lost && question[kindAt] == kindRequests && le.Uint64(question[numberAt:]) == 3 {
				lost = true
				return nil
			}
			return answer
		})
		converse(t, addr, p.options)
		stop()
		g.writeTurns(t, name, turns)
	}
}

// renaming has what a live node chose in place of each recorded session, run and ticket.
type renaming struct{ sessions, runs, tickets map[uint64]uint64 }

func rename(field []byte, chosen map[uint64]uint64) {
	if live, ok := chosen[le.Uint64(field)]; ok {
		le.PutUint64(field, live)
	}
}

func (r renaming) learn(recorded, live []byte) {
	fromEnd := func(datagram []byte, back int) uint64 { return le.Uint64(datagram[len(datagram)-back:]) }
	switch recorded[kindAt] {
	case kindOpened:
		r.sessions[le.Uint64(recorded[sessionAt:])] = le.Uint64(live[sessionAt:])
	case kindChallenge:
		r.runs[fromEnd(recorded, runBack)], r.tickets[fromEnd(recorded, counterBack)] = fromEnd(live, runBack), fromEnd(live, counterBack)
	}
}

func (r renaming) apply(recorded []byte, key secret) []byte {
	datagram := slices.Clone(recorded)
	if rename(datagram[sessionAt:], r.sessions); key == nil {
		return datagram
	}
	rename(datagram[len(datagram)-runBack:], r.runs)
	if slices.Contains([]byte{kindOpen, kindOpened, kindChallenge}, datagram[kindAt]) && le.Uint64(datagram[len(datagram)-runBack:]) != 0 {
		rename(datagram[len(datagram)-counterBack:], r.tickets)
	}
	return key.sign(datagram)
}

func splitReplies(body []byte) (replies [][]byte) {
	for len(body) >= replyHeaderSize {
		size := min(replyHeaderSize+int(le.Uint16(body)), len(body))
		replies, body = append(replies, body[:size]), body[size:]
	}
	return replies
}

// sameReply lets a payload grow at its end, and a rejection have another reason.
func sameReply(live, recorded []byte) bool {
	if le.Uint16(recorded[2:]) == 0 {
		recorded = recorded[:replyHeaderSize+2]
	}
	return bytes.HasPrefix(live[2:], recorded[2:])
}

func TestANodeAnswersARecordedClient(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		for _, name := range conversations {
			p, s := g.parties(t, name), newSocket(t)
			node, r := g.startFor(t, p), renaming{map[uint64]uint64{}, map[uint64]uint64{}, map[uint64]uint64{}}
			for i, turn := range g.turns(t, name) {
				s.send(r.apply(turn.question, p.secret), node.Listen)
				live := s.next(t, nil)
				r.learn(turn.answer, live)
				want := r.apply(turn.answer, p.secret)
				if want[kindAt] == kindOpened {
					le.PutUint16(want[feedPortAt:], node.Feed.Port())
				}
				if !s.answersAlike(t, live, want, p.secret) {
					t.Fatalf("%s, turn %d: the node answers\n%x, and not\n%x", name, i+1, live, want)
				}
			}
		}
	})
}

// answersAlike reads on if the node has put replies into several datagrams.
func (s socket) answersAlike(t *testing.T, live, want []byte, key secret) bool {
	const knownFlags = 3
	if !bytes.Equal(key.sign(live), live) || !bytes.Equal(live[:flagsAt], want[:flagsAt]) ||
		live[flagsAt]&knownFlags != want[flagsAt] || !bytes.Equal(live[flagsAt+1:bodyAt], want[flagsAt+1:bodyAt]) {
		return false
	}
	body, signature := key.split(live)
	wantBody, wantSignature := key.split(want)
	if want[kindAt] != kindReplies && want[kindAt] != kindResult {
		return bytes.Equal(signature, wantSignature) && bytes.HasPrefix(body, wantBody)
	}
	replies, wanted := splitReplies(body), splitReplies(wantBody)
	for len(replies) > 0 && len(replies) < len(wanted) {
		body, _ = key.split(s.next(t, nil))
		replies = append(replies, splitReplies(body)...)
	}
	return bytes.Equal(signature, wantSignature) && slices.EqualFunc(replies, wanted, sameReply)
}

func TestAClientUnderstandsARecordedNode(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		for _, name := range conversations {
			p, turns := g.parties(t, name), g.turns(t, name)
			addr, _ := serve(t, func(_ socket, question []byte) []byte { return recordedAnswer(turns, question, p.secret) })
			p.options.Timeout = 10 * time.Second
			converse(t, addr, p.options)
		}
	})
}

// recordedAnswer answers only what is, but for its nonce and counter, a recorded question.
func recordedAnswer(turns []turn, question []byte, key secret) []byte {
	hasNonce := question[kindAt] == kindOpen || question[kindAt] == kindQuery
	essence := func(datagram []byte) []byte {
		if datagram = slices.Clone(datagram); hasNonce {
			clear(datagram[numberAt:bodyAt])
		}
		if key != nil {
			return datagram[:len(datagram)-counterBack]
		}
		return datagram
	}
	i := slices.IndexFunc(turns, func(t turn) bool { return bytes.Equal(essence(t.question), essence(question)) })
	if i < 0 || !bytes.Equal(key.sign(question), question) {
		return nil
	}
	answer := slices.Clone(turns[i].answer)
	if hasNonce {
		copy(answer[numberAt:bodyAt], question[numberAt:])
	}
	if key != nil && answer[kindAt] != kindChallenge {
		copy(answer[len(answer)-counterBack:], question[len(question)-counterBack:])
	}
	return key.sign(answer)
}
